"""A module for each command, holding a function of the same name.

Every command is imported for `--help`, so each imports NumPy, Polars and the models only when it runs.
"""
