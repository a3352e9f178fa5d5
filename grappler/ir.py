"""Look at a graph and change it: the classes of what `grappler.load` gives. docs/extending.md is the manual."""

from grappler.api.editable import Program
from grappler.rewrite.editing import Edit
from grappler.rewrite.views import Graph, Node, Tensor

__all__ = ["Edit", "Graph", "Node", "Program", "Tensor"]
