"""Integer inputs that a model looks up, in an embedding or in a table. Small numbers reach only a corner of it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from grappler.ops.traits import ENTERS, VARIABLES, op_set
from grappler.rewrite.views import Graph, Tensor
from grappler.schema import dtypes
from grappler.verification.samples import Input
from grappler.verification.subject import Subject
from grappler.verification.tables import Keys

# Each takes its table first, and the ids second.
_GATHERS = op_set("Gather GatherV2 ResourceGather")
_FINDS = op_set("LookupTableFind LookupTableFindV2")
_COPIES = ENTERS | op_set("Identity ReadVariableOp")
_MAKES_OTHER_NUMBERS = _FINDS | op_set("Shape ShapeN Size Rank Range")


def with_ids(inputs: list[Input], subject: Subject, outputs: Iterable[str], keys: Keys) -> list[Input]:
    """The same inputs, each with its `ids` if it is looked up on the way to these outputs."""
    integers = {
        spec.tensor: spec for spec in inputs if spec.dtype in dtypes.INTEGERS and spec.sparse_part in ("", "values")
    }
    if not integers:
        return inputs
    inlined = subject.inlined
    graph = Graph(inlined.graph, inlined.module.shapes.analyze)
    numbers = [each for each in keys if each.dtype != object]
    found: dict[str, Input] = {}
    for name in inlined.needed(outputs, {spec.tensor for spec in inputs}):
        if (node := graph[name]).op in _FINDS and numbers:
            ids: dtypes.Array | range = np.concatenate(numbers)
        elif node.op in _GATHERS and (n_rows := _count_rows(node.inputs[0])):
            ids = range(n_rows)
        else:
            continue
        for source in integers.keys() & _sources(node.inputs[1]):
            known = found[source].ids if source in found else None
            if known is None or len(ids) < len(known):  # the smallest embedding sets the limit
                found[source] = replace(integers[source], ids=ids)
    return [found.get(spec.tensor, spec) for spec in inputs]


def _count_rows(table: Tensor) -> int | None:
    while table.node.op in _COPIES:
        table = table.node.inputs[0]
    shape = table.node.attrs.get("shape") if table.node.op in VARIABLES else table.shape
    return shape[0] if shape and isinstance(shape[0], int) else None


def _sources(ids: Tensor) -> Iterator[str]:
    """The integer tensors whose values may end up in this one."""
    pending, seen = [ids], {ids}
    for tensor in pending:
        if tensor.dtype in dtypes.INTEGERS:
            yield tensor.name
            if tensor.node.op not in _MAKES_OTHER_NUMBERS:
                sources = tensor.node.inputs[:1] if tensor.node.op in _GATHERS else tensor.node.inputs
                pending += (source for source in sources if source not in seen)
                seen.update(sources)
