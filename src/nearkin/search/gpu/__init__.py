"""Exact search on a CUDA device, reached through `search/devices.py`. docs/gpu.md explains the method."""
