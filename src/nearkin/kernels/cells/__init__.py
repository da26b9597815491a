"""Brute force over cells of coded rows, on the register tile that the lists and graphs borrow."""
