"""A stand-in for Amazon SageMaker's built-in k-NN algorithm. It needs the `serve` extra."""
