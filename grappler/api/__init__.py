"""What the library and the command both call: options, items, the steps of a run, and its result."""
