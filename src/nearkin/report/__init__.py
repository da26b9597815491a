"""What a table model is worth, in plots and on one page."""
