"""The ways in which users load a model. Each is a `Loader`."""
