"""What every approximate algorithm is given: tuning for a recall, filters and reduction."""
