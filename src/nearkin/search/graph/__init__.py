"""The `hnsw` algorithm."""
