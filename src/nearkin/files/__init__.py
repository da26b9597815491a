"""Reading and writing people's tables."""
