"""Gives nodes their new names wherever a MetaGraph speaks of them."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import astuple
from typing import Any

from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.graph.core import Graph
from grappler.graph.names import node_name
from grappler.program import collections
from grappler.program.program import Program
from grappler.program.references import COLLECTED_MESSAGES, Path, Reference, find_references
from grappler.program.roles import Roles
from grappler.schema.fields import Use
from grappler.schema.messages import Message, message_class, serialize

_OF_NO_NODE = (Use.FUNCTION, Use.GRADIENT, Use.ALIAS, Use.TRACE)


def renamed(name: str, names: Mapping[str, str]) -> str:
    """`name` is a node's, or a tensor's."""
    return name.replace(node := node_name(name), names.get(node, node), 1)


def rename_nodes(program: Program, scope: Scope, names: Mapping[str, str]) -> None:
    """Before the scope gets the graph in which its nodes have these new names. If it raises, nothing has changed."""
    if not names:
        return
    meta_graph = deepcopy(program.meta_graph)
    _rename_references(meta_graph, program.module.top.graph, names, scope.name)
    program.meta_graph = meta_graph
    if not scope.name:
        program.roles = Roles(*([renamed(name, names) for name in role] for role in astuple(program.roles)))
        program.cuts = {cut: renamed(name, names) for cut, name in program.cuts.items()}


def _rename_references(meta_graph: Message, graph: Graph, names: Mapping[str, str], function: str) -> None:
    references = find_references(meta_graph, graph)
    for reference in references:
        if reference.function == function and reference.use not in _OF_NO_NODE and node_name(reference.name) in names:
            _rename(meta_graph, reference, renamed(reference.name, names))
    for key in meta_graph.collection_def if not function else ():
        if listed := collections.node_list(meta_graph, key):
            meta_graph.collection_def[key].node_list.value[:] = [renamed(name, names) for name in listed]


def _rename(meta_graph: Message, reference: Reference, name: str) -> None:
    if reference.path[0] != "collection_def":
        _set(meta_graph, reference.path, reference.name, name)
    elif len(reference.path) == 3:
        raise InputError(f"the collection {reference.path[1]!r} names {reference.name!r} in a message of unknown type")
    elif len(reference.path) > 3:
        _, key, position, *path = reference.path
        collection = meta_graph.collection_def[key]
        entry = collections.serialized_entries(meta_graph, str(key))[int(position)]
        _set(
            message := message_class(COLLECTED_MESSAGES[str(key)]).FromString(entry), tuple(path), reference.name, name
        )
        if collection.HasField("any_list"):
            collection.any_list.value[position].value = serialize(message)
        else:
            collection.bytes_list.value[position] = serialize(message)


def _set(holder: Any, path: Path, old: str, new: str) -> None:
    *steps, last = path
    for step in steps:
        holder = getattr(holder, str(step)) if hasattr(holder, "DESCRIPTOR") else holder[step]
    if hasattr(holder, "DESCRIPTOR"):
        setattr(holder, str(last), new)
    elif last == old:  # a map's key
        holder[new] = holder.pop(old)
    else:
        holder[last] = new
