"""Drops the parts of a MetaGraph that its user has no need of, and so lets the nodes behind them go."""

from collections.abc import Sequence

from grappler.program import collections, object_graph, signatures
from grappler.program.program import Program


def keep_signatures(program: Program, keys: Sequence[str]) -> None:
    """--signature: just these, and what a loader needs."""
    signatures.keep_signatures(program.meta_graph, keys)
    object_graph.keep_serving_functions(program.meta_graph, keys)
    collections.keep_only(program.meta_graph, collections.LOADING_KEYS)
    program.is_for_serving = True


def forget_training(program: Program, keeps_signatures: bool) -> None:
    """A GraphDef has no objects or collections to dangle. Besides its outputs it needs only what sets it up."""
    meta_graph = program.meta_graph
    meta_graph.ClearField("object_graph_def")
    if program.roles.fetch or signatures.serving_keys(meta_graph):
        collections.keep_only(meta_graph, collections.LOADING_KEYS)
    if not keeps_signatures:
        signatures.keep_signatures(meta_graph, ())
