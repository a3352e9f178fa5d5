"""What the nodes of a graph mean: traits, attributes, tensors and shapes."""
