"""Inverted lists, with rows coded in bytes or by product quantisation."""
