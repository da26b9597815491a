"""The k-d tree and the ball tree."""
