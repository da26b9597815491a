"""Exact search of dense rows under the tuned metrics, and the choice of structure."""
