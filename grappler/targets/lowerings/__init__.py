"""Rewrites of what some runtime lacks into what it has. A target lists those that it needs."""
