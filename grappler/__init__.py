"""Prune, inline, fold and freeze TensorFlow graphs, without TensorFlow."""

from grappler._version import __version__
from grappler.errors import GrapplerError

__all__ = ["GrapplerError", "__version__"]
