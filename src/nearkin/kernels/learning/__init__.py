"""Learning a table's metric, and placing rows under it."""
