"""The core's classes, as they are with our catalog, kinds and facts."""

from typing import TypeAlias

from grappler.graph.catalog import Catalog
from grappler.graph.kinds import Kind
from grappler.ops.facts import Fact
from grappler_core import dataflow, edit, graph

Nodes: TypeAlias = graph.Nodes[Catalog, Kind]
Graph: TypeAlias = graph.Graph[Catalog, Kind]
Edit: TypeAlias = edit.Edit[Catalog, Kind, Fact]
Facts: TypeAlias = dataflow.Facts[Fact]
Tensor: TypeAlias = tuple[int, int]  # node, port
