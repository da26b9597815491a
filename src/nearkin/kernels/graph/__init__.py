"""Building and walking a navigable graph."""
