"""TensorFlow's message types and op signatures, as data."""
