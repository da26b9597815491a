"""The `ivf` and `ivf_pq` algorithms."""
