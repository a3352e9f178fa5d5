"""The core's classes, as they are with our catalog, kinds and facts."""

from typing import TypeAlias

from grappler.graph.catalog import Catalog
from grappler.graph.kinds import Kind
from grappler_core import dataflow, edit, graph

Nodes: TypeAlias = graph.Nodes[Catalog, Kind]
Graph: TypeAlias = graph.Graph[Catalog, Kind]
Edit: TypeAlias = edit.Edit[Catalog, Kind]
Facts: TypeAlias = dataflow.Facts
Tensor: TypeAlias = tuple[int, int]  # node, port
