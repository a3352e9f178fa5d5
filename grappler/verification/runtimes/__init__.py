"""Converts a model and runs it in its target's runtime. Each runtime is a row of the table, and a module."""
