"""A graph's nodes as Python sees them: kinds, attributes, tensors and shapes."""
