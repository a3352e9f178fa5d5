"""Timing models side by side in stock TensorFlow, each in a process of its own."""
