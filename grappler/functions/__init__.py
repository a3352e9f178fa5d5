"""Function bodies as graphs, and the library that holds them."""
