"""Checking a graph against another, by structure or by running both in TensorFlow."""
