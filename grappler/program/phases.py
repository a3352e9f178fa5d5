"""The inputs that say whether a model is being trained. They are found by what they steer, not by their names."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from grappler.functions.calls import USES_FUNCTION
from grappler.ops.groups import FUSED_BATCH_NORMS
from grappler.ops.traits import IFS, INPUTS, op_set
from grappler.program import noise
from grappler.program.activations import SELECTS, Activation, Scalars, Value, gate_of
from grappler.program.program import Program
from grappler.schema import dtypes
from grappler_core.prune import close_fanin

_LAYERS = op_set("MatMul BatchMatMul BatchMatMulV2 Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput Einsum")
_DECAYS = op_set("AssignSub AssignSubVariableOp")
_SIGNS = noise.UNIFORMS | noise.NORMALS | FUSED_BATCH_NORMS | _DECAYS | {"SquaredDifference", "Square"}
_TRAINS, _OWN_STATISTICS, _STORED_STATISTICS = range(3)


class LearningPhase(NamedTuple):
    name: str  # of the placeholder
    value: dtypes.Array  # at inference
    role: str  # "flag", "keep_prob" or "rate"


def find_learning_phases(program: Program) -> list[LearningPhase]:
    """In the order of the graph, those that the caller feeds included."""
    return _Search(Activation(program.module)).run()


class _Search:
    def __init__(self, top: Activation) -> None:
        self._top, graph = top, top.graph
        self._found: dict[int, tuple[float, str]] = {}
        self._candidates = {
            node: shape or ()
            for node in graph.with_ops(INPUTS)
            if graph.kind(node).n_inputs is not None
            and graph.attrs(node)["dtype"] != dtypes.STRING
            and dtypes.to_numpy(graph.attrs(node)["dtype"]) is not None
            and (shape := top.module.shapes.declared_shape(graph.kind(node))) in (None, (), (1,))
        }

    def run(self) -> list[LearningPhase]:
        if not self._candidates:
            return []
        for choice in self._top.find(IFS | SELECTS | {"Merge"}):
            self._try_flag(choice)
        for draw in self._top.find(noise.UNIFORMS):
            for mask in noise.find_masks(draw):
                self._try_rate(mask)
        graph = self._top.graph
        return [
            LearningPhase(
                graph.name(node),
                np.full((1,) * len(self._candidates[node]), value, dtypes.to_numpy(graph.attrs(node)["dtype"])),
                role,
            )
            for node, (value, role) in sorted(self._found.items())
        ]

    def _trials(self, value: Value) -> Iterator[tuple[int, float, Scalars]]:
        """0 and 1 for each input behind the value that is still in doubt."""
        scalars = Scalars()
        scalars.of(value)
        behind = {unknown.node for unknown in scalars.unknowns if unknown.activation is self._top}
        for node in sorted(behind & self._candidates.keys() - self._found.keys()):
            for number in (0.0, 1.0):
                yield node, number, Scalars({node: number})

    def _try_rate(self, mask: noise.Mask) -> None:
        for node, number, scalars in self._trials(mask.threshold):
            if any(mask.chance(scalars) == dropping.keeps_at for dropping in noise.droppings(mask)):
                is_flag = self._top.graph.attrs(node)["dtype"] in dtypes.INTEGERS | {dtypes.BOOL}
                self._found.setdefault(node, (number, "flag" if is_flag else "keep_prob" if number else "rate"))

    def _try_flag(self, choice: Value) -> None:
        if choice.op == "Merge":
            gate = gate_of(choice.input(0)) if len(choice.inputs) == 2 else None
            if gate is None:
                return
            condition, ways = gate.input(1), choice.inputs[:: 1 if gate.port else -1]
        else:
            condition, ways = choice.input(0), choice.inputs[1:]
        trials = [
            (node, number, outcome)
            for node, number, scalars in self._trials(condition)
            if self._top.graph.attrs(node)["dtype"] in dtypes.INTEGERS | {dtypes.BOOL}
            and (outcome := scalars.of(condition)) is not None
        ]
        if trials and (at_inference := self._side_that_serves(choice, ways)) is not None:
            for node in {node for node, _, _ in trials}:
                numbers = [
                    number for other, number, outcome in trials if (other, bool(outcome)) == (node, at_inference)
                ]
                if len(numbers) == 1:
                    self._found[node] = numbers[0], "flag"

    def _side_that_serves(self, choice: Value, ways: list[Value]) -> bool | None:
        """The condition's value at inference, if one side is the other in training mode."""
        activation = choice.activation
        if choice.op in IFS:
            sides = [list(callee.find(_SIGNS | _LAYERS)) for callee in activation.callees(choice.node)]
        else:
            first, second = (close_fanin(activation.graph, roots=[way.node]) > 0 for way in ways)
            sides = [_signs_among(activation, first & ~second), _signs_among(activation, second & ~first)]
        if len(sides) != 2:
            return None
        if_true, if_false = map(_Side, sides)
        return False if if_true.trains(if_false) else True if if_false.trains(if_true) else None


def _signs_among(activation: Activation, is_among: dtypes.Array) -> list[Value]:
    graph = activation.graph
    own = [Value(activation, node) for node in graph.with_ops(_SIGNS | _LAYERS) if is_among[node]]
    callees = [callee for node in graph.having(USES_FUNCTION) if is_among[node] for callee in activation.callees(node)]
    return [*filter(Value.is_sound, own), *(value for callee in callees for value in callee.find(_SIGNS | _LAYERS))]


class _Side:
    """What only one side of a choice runs."""

    def __init__(self, nodes: list[Value]) -> None:
        self._nodes = nodes
        self.signs = Counter(map(_sign_of, nodes))

    @cached_property
    def weights(self) -> set[object]:
        operands = (value for node in self._nodes if node.op in _LAYERS for value in node.inputs)
        origins = (value.origin({"ReadVariableOp", "Cast"}) for value in operands)
        return {
            origin.activation.graph.kind(origin.node) if origin.op == "Const" else origin
            for origin in origins
            if origin.op in ("Const", "Variable", "VariableV2", "VarHandleOp")
        }

    def trains(self, other: "_Side") -> bool:
        # A choice between two networks is no learning phase, though one of them has dropout.
        if not self.weights <= other.weights:
            return False
        # A layer norm has its own statistics too, but no twin with stored ones.
        swaps_statistics = (
            self.signs[_OWN_STATISTICS] > other.signs[_OWN_STATISTICS]
            and self.signs[_STORED_STATISTICS] < other.signs[_STORED_STATISTICS]
        )
        return swaps_statistics or (self.signs[_TRAINS] > 0 and not other.signs[_TRAINS])


def _sign_of(node: Value) -> int | None:
    op = node.op
    if op in FUSED_BATCH_NORMS:
        return _OWN_STATISTICS if node.attrs["is_training"] else _STORED_STATISTICS
    if op in noise.UNIFORMS:
        trains = any(map(noise.droppings, noise.find_masks(node)))
    elif op in noise.NORMALS:
        trains = bool(noise.find_jitter(node))
    elif op in _DECAYS:
        trains = node.input(1).origin().op in ("Mul", "Sub")
    else:
        trains = op not in _LAYERS and is_batch_deviation(node)
    return _TRAINS if trains else None


def is_batch_deviation(square: Value) -> bool:
    """Whether the node squares the distance from a mean over the batch, as a variance does."""
    difference = square if square.op == "SquaredDifference" else square.input(0).origin()
    if difference.op not in ("SquaredDifference", "Sub"):
        return False
    mean = difference.input(1).origin(noise.RESHAPES)
    return mean.op == "Mean" and (axes := mean.input(1).array) is not None and 0 in axes
