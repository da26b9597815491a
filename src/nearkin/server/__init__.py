"""Serving a saved file over HTTP. It needs the `serve` extra."""
