"""Sparse rows, and the metrics that have no screen."""
