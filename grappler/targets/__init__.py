"""The runtimes that a model can be made ready for. Each is a module that describes itself as a `Target`."""
