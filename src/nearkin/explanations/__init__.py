"""The cases behind a prediction, and ways to show them."""
