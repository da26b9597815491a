"""Exact search of sparse rows, and under the metrics that have no screen."""
