"""The run of nodes after a layer that each scale or shift its channels by constants."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from grappler.graph.core import Edit
from grappler.ops.groups import ADDS, BIAS_ADDS, CHANNELS_FIRST, DIVISIONS, FUSED_BATCH_NORMS
from grappler.passes.fold_batch_norms.layers import TRANSPOSED_CONVOLUTIONS, VIEWS, Layer
from grappler.schema.dtypes import Array

_GLOBAL_NORM = "BatchNormWithGlobalNormalization"
_ARITHMETIC = ADDS | DIVISIONS | {"Sub", "Mul"}
STEP_OPS = _ARITHMETIC | BIAS_ADDS | FUSED_BATCH_NORMS | {_GLOBAL_NORM}
_STAYING_OPS = BIAS_ADDS | VIEWS

# A term this much smaller than the bias is an epsilon, which their sum would lose.
EPSILON_RATIO = 2.0**-14


class Step(NamedTuple):
    """x * scale + shift, or shift - x. Each is a float64 scalar, or a vector with an entry per channel."""

    node: int
    scale: Array | None = None
    shift: Array | None = None
    negates: bool = False


class Obstacle(NamedTuple):
    node: int
    reason: str


@dataclass
class Chain:
    """The steps together give x * scale + shift. Only the last one's value is read by other nodes."""

    layer: Layer
    scale: Array
    shift: Array
    steps: list[Step] = field(default_factory=list)
    obstacles: list[Obstacle] = field(default_factory=list)  # what would have been the next step

    @classmethod
    def empty(cls, layer: Layer) -> "Chain":
        return cls(layer, np.ones(layer.n_channels), np.zeros(layer.n_channels))

    @property
    def nodes(self) -> list[int]:
        return [step.node for step in self.steps]

    @property
    def has_scale(self) -> bool:
        return any([step.scale is not None for step in self.steps])

    def append(self, step: Step) -> None:
        if step.scale is not None or step.negates:
            factor = -1.0 if step.scale is None else step.scale
            self.scale, self.shift = self.scale * factor, self.shift * factor
        self.shift = self.shift + (0.0 if step.shift is None else step.shift)
        self.steps.append(step)


def may_have_chain(edit: Edit, node: int) -> bool:
    """Whether more than a bias follows the layer. That tells most layers apart before any constant is read."""
    while len(readers := edit.consumers(node)) == 1 and edit.op(readers[0][0]) in _STAYING_OPS:
        node = readers[0][0]
    return any([edit.op(reader) in STEP_OPS for reader, _, _ in readers])


def follow_chain(edit: Edit, layer: Layer, any_scale: bool) -> Chain:
    """Up to the first scale that is no batch norm's, unless `any_scale`.

    In a filter, `/ 49` makes the sum of 49 ones less than 1. Nobody counts on the last bit of a batch norm.
    """
    chain = _longest_chain(edit, layer)
    lone = None if any_scale else _first_lone_scale(edit, chain)
    if lone is None:
        return chain
    shorter = Chain.empty(layer)
    for step in chain.steps[:lone]:
        shorter.append(step)
    shorter.obstacles = [Obstacle(chain.steps[lone].node, "it is no batch norm, so rounding anew needs --aggressive")]
    return shorter


def _first_lone_scale(edit: Edit, chain: Chain) -> int | None:
    """The index of its step. An unfused batch norm multiplies by a vector, perhaps divides by one, then adds one."""
    per_channel = (chain.layer.n_channels,)
    scales: list[int] = []  # those that wait for their shift
    for index, step in enumerate(chain.steps):
        if step.scale is not None and step.shift is None:
            scales.append(index)
            if step.scale.shape != per_channel:
                break
        elif scales:
            is_offset = step.scale is None and step.shift is not None and step.shift.shape == per_channel
            if not is_offset or step.negates or all(edit.op(chain.steps[i].node) != "Mul" for i in scales):
                break
            scales = []
    return scales[0] if scales else None


def _longest_chain(edit: Edit, layer: Layer) -> Chain:
    chain, last = Chain.empty(layer), layer.output
    while edit.is_private(last):
        [(node, slot, _)] = edit.consumers(last)
        if edit.op(node) not in STEP_OPS or not edit.is_rewritable(node):
            return chain
        step = _read_step(edit, layer, node, slot)
        if isinstance(step, Step):
            step = _objection(edit, chain, step) or step
        if isinstance(step, str):
            chain.obstacles = [Obstacle(node, step)]
            return chain
        chain.append(step)
        last = node
    readers = [node for node, _, port in edit.consumers(last) if port == 0 and edit.op(node) in STEP_OPS]
    chain.obstacles = [Obstacle(node, f"the value of {edit.name(last)} is needed elsewhere too") for node in readers]
    return chain


def _objection(edit: Edit, chain: Chain, step: Step) -> str | None:
    layer = chain.layer
    if step.shift is None:
        return None
    if step.scale is None and chain.steps and _is_faint(step.shift, chain.shift):
        return "it adds an epsilon, which would vanish in the bias"
    if edit.op(layer.node) in TRANSPOSED_CONVOLUTIONS and step.shift.size == 1 and edit.op(step.node) in _ARITHMETIC:
        # With groups there are more channels than the filter tells, and a BiasAdd does not broadcast.
        sizes = edit.fact(edit.input(layer.node, 0)).elements
        if not sizes or sizes[1 if layer.channel_axis == 1 else -1] != layer.n_channels:
            return "the number of channels is not certain"
    return None


def _is_faint(term: Array, bias: Array) -> bool:
    """log((1 - x) + 1e-9) is finite at x = 1."""
    return bool(term.any() and (np.abs(term) < EPSILON_RATIO * np.abs(bias)).all())


def _read_step(edit: Edit, layer: Layer, node: int, slot: int) -> Step | str:
    """What the node does to its input at `slot`, or why that is no step."""
    op, others, operands = edit.op(node), edit.inputs(node), []
    del others[slot]
    for tensor in others:
        if (value := edit.constant(tensor)) is None:
            return "its other inputs are not all constants"
        if value.size > layer.n_channels or value.dtype.kind not in "fV":  # bfloat16 is of kind V
            return "its constant is not one number per channel"
        operands.append(value.astype(np.float64))
    if op in _ARITHMETIC:
        return _read_arithmetic(op, layer, node, slot, operands[0])

    channels_first = CHANNELS_FIRST.get(edit.attrs(node).get("data_format", b"NHWC"))
    if slot != 0 or channels_first is None or layer.channel_axis != (1 if channels_first else layer.rank - 1):
        return "it works along another axis than the channels"
    if any([operand.shape != (layer.n_channels,) for operand in operands]):
        return "its constant is not one number per channel"
    return Step(node, shift=operands[0]) if op in BIAS_ADDS else _read_batch_norm(edit, node, operands)


def _read_arithmetic(op: str, layer: Layer, node: int, slot: int, constant: Array) -> Step | str:
    sizes = dict(enumerate(constant.shape, layer.rank - constant.ndim))  # by the output's axis
    n_entries = sizes.get(layer.channel_axis, 1)
    if constant.ndim > layer.rank or constant.size != n_entries or n_entries not in (1, layer.n_channels):
        return "its constant is not one number per channel"
    constant = constant.reshape(-1) if constant.ndim else constant
    if op in ADDS:
        return Step(node, shift=constant)
    if op == "Sub":
        return Step(node, shift=constant, negates=True) if slot else Step(node, shift=-constant)
    if op == "Mul":
        return Step(node, scale=constant)
    return "it divides by the layer's output" if slot else Step(node, scale=1 / constant)


def _read_batch_norm(edit: Edit, node: int, operands: list[Array]) -> Step | str:
    attrs = edit.attrs(node)
    if edit.op(node) == _GLOBAL_NORM:
        mean, variance, beta, gamma = operands
        scale = (gamma if attrs["scale_after_normalization"] else 1) / np.sqrt(variance + attrs["variance_epsilon"])
    elif attrs["is_training"]:
        return "it is in training mode"
    elif edit.has_named_later_outputs(node) or any(port for _, _, port in edit.consumers(node)):
        return "its statistics are read, or may be fetched"
    else:
        gamma, beta, mean, variance = operands
        scale = gamma / np.sqrt(variance + attrs["epsilon"])
    return Step(node, scale, beta - mean * scale)
