"""The inputs or the outputs of two models, paired by signature key or by name."""

from typing import Any

from grappler.graph.names import node_name, split_name, tensor_name
from grappler.ops.traits import INPUTS, PLACEHOLDERS
from grappler.program import signatures
from grappler.program.guesses import likely_outputs
from grappler.program.program import Program
from grappler.program.survey import json_shape
from grappler.schema import dtypes

MAX_GUESSED_OUTPUTS = 10


def compare_ends(a: Program, b: Program, side: str) -> list[dict[str, Any]]:
    """`side` is "inputs" or "outputs"."""
    first, second = _Ends(a, side), _Ends(b, side)
    first.name_after(second)
    second.name_after(first)
    return [
        {"name": label, "status": _status(*pair), "a": pair[0], "b": pair[1]}
        for label in first.tensors | second.tensors
        if any(pair := (first.describe(label), second.describe(label)))
    ]


def _status(a: dict[str, Any] | None, b: dict[str, Any] | None) -> str:
    if a is None or b is None:
        return "only_in_b" if a is None else "only_in_a"
    return "same" if (a["dtype"], a["shape"]) == (b["dtype"], b["shape"]) else "changed"


class _Ends:
    def __init__(self, program: Program, side: str) -> None:
        self._program, self._side, self._graph = program, side, program.module.top.graph
        self._facts = program.module.shapes.analyze(self._graph)
        self._has_signature = bool(signatures.serving_keys(program.meta_graph))
        self.tensors = signatures.tensors_by_key(program.meta_graph, side) if self._has_signature else self._guess()

    def _guess(self) -> dict[str, str]:
        graph = self._graph
        if self._side == "outputs":
            names = likely_outputs(graph, self._program.module.library)[:MAX_GUESSED_OUTPUTS]
        else:  # a default that is a string is a saver's file name
            inputs = (node for node in graph.with_ops(INPUTS) if graph.kind(node).output_types)
            names = [
                graph.name(node)
                for node in inputs
                if graph.op(node) in PLACEHOLDERS or graph.kind(node).output_types != (dtypes.STRING,)
            ]
        return {name: tensor_name(name) for name in names}

    def name_after(self, other: "_Ends") -> None:
        """Without a signature, a model has an end of the other's if it has a node of that key's or tensor's name."""
        if self._has_signature:
            return
        for label, theirs in other.tensors.items():
            if label not in self.tensors and (found := next(filter(self._can_be_end, (label, theirs)), None)):
                self.tensors.pop(found.removesuffix(":0"), None)
                self.tensors[label] = tensor_name(found)

    def _can_be_end(self, name: str) -> bool:
        node = self._graph.find(node_name(name))
        return node is not None and (self._side == "outputs" or self._graph.op(node) in INPUTS)

    def describe(self, label: str) -> dict[str, Any] | None:
        if label not in self.tensors:
            return None
        name, port = split_name(self.tensors[label])
        node = self._graph.find(name)
        dtype = dtypes.INVALID if node is None else self._graph.kind(node).output_type(port)
        return {
            "tensor": tensor_name(self.tensors[label]),
            "dtype": dtypes.name_of(dtype) if dtype else None,
            "shape": json_shape(self._facts.of((node, port)).shape) if node is not None and dtype else None,
        }
