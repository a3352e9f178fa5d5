"""Tells the random numbers that regularize training, such as dropout's, from those that a model is meant to draw."""

from typing import NamedTuple

from grappler.ops.groups import ADDS, DIVISIONS
from grappler.ops.traits import INPUTS, VARIABLES, op_set
from grappler.program.activations import SELECTS, Value
from grappler.program.scalars import Scalars

UNIFORMS = op_set("RandomUniform StatelessRandomUniform StatelessRandomUniformV2 StatefulUniform")
NORMALS = op_set("RandomStandardNormal StatelessRandomNormal StatelessRandomNormalV2 StatefulStandardNormalV2")
DRAWS = UNIFORMS | NORMALS
RESHAPES = op_set("Cast Reshape ExpandDims Squeeze BroadcastTo Tile")

_HOLDS_ABOVE = {"Greater": True, "GreaterEqual": True, "Less": False, "LessEqual": False}


class Mask(NamedTuple):
    """Ones and zeros, or booleans, that are drawn at random."""

    value: Value
    draw: Value
    threshold: Value
    is_chance: bool  # the threshold is the chance of a one, and not that of a zero

    @property
    def has_one_chance(self) -> bool:
        """As far as is known. A sampler has a chance for each element, which the model computes."""
        scalars = Scalars()
        return scalars.of(self.threshold) is not None or all(map(may_be_setting, scalars.unknowns))

    def chance(self, scalars: Scalars) -> float | None:
        """That of a one."""
        threshold = scalars.of(self.threshold)
        return threshold if threshold is None or self.is_chance else 1 - threshold


class Dropping(NamedTuple):
    """A node that keeps some elements of an operand by a mask."""

    node: Value
    kept_slot: int
    keeps_at: int  # the mask's value where it does


def find_masks(draw: Value) -> list[Mask]:
    """Those made from a uniform draw."""
    masks, queue = [], [draw]
    for unit in queue:
        for reader, slot in unit.readers(RESHAPES):
            if reader.op not in (*ADDS, "Mul", *_HOLDS_ABOVE):
                continue
            other = reader.input(1 - slot)
            if reader.op in _HOLDS_ABOVE:
                masks.append(Mask(reader, draw, other, _HOLDS_ABOVE[reader.op] == bool(slot)))
            elif floors := [node for node, _ in reader.readers() if node.op == "Floor" and reader.op in ADDS]:
                masks += [Mask(floor, draw, other, True) for floor in floors]
            elif Scalars().of(other) == (reader.op == "Mul") and reader not in queue:  # u * (1 - 0) + 0
                queue.append(reader)
    return masks


def may_be_setting(value: Value) -> bool:
    if value.op in INPUTS:
        return value.kind.n_inputs is not None and value.activation.module.shapes.declared_shape(value.kind) in (
            None,
            (),
            (1,),
        )
    if value.op == "Const":
        return value.array is not None and value.array.size == 1
    source = value.origin({"ReadVariableOp"})
    return source.op in VARIABLES and source.attrs["shape"] in ((), (1,))


def droppings(mask: Mask) -> list[Dropping]:
    """Where the mask is applied: by a product or a quotient, or by a choice between a tensor and one number."""
    found, queue = [], [mask.value]
    for value in queue:
        for reader, slot in value.readers(RESHAPES):
            if reader.op == "Mul" or (reader.op in DIVISIONS and slot == 0):
                found.append(Dropping(reader, 1 - slot, 1))
            elif reader.op in SELECTS and slot == 0:
                if_one, if_zero = (Scalars().of(way) for way in reader.inputs[1:])
                if (if_one, if_zero) == (1, 0):  # a cast by other means
                    queue.append(reader)
                elif 0 in (if_one, if_zero):
                    found.append(Dropping(reader, 1, 1) if if_zero == 0 else Dropping(reader, 2, 0))
    return found


def shape_slot(draw: Value) -> int:
    return 2 if draw.op.startswith("Stateful") else 0


class Jitter(NamedTuple):
    """A node that adds Gaussian noise around 0 to an operand, or multiplies it by noise around 1."""

    node: Value
    kept_slot: int


def find_jitter(draw: Value) -> list[Jitter]:
    """Where a normal draw is applied with a fixed spread. A VAE computes its spread, and a GAN adds to nothing."""
    found: list[Jitter] = []
    queue: list[tuple[Value, float | None]] = [(draw, None)]  # until it has a mean, what is added is the sample's mean
    for value, mean in queue:
        for reader, slot in value.readers({"Cast"}):
            if reader.op in (*ADDS, "Mul"):
                other = reader.input(1 - slot)
                if (number := Scalars().of(other)) is not None:
                    scaled = None if mean is None else mean * number
                    queue.append((reader, scaled if reader.op == "Mul" else (mean or 0) + number))
                elif mean == (reader.op == "Mul") and (reader.op == "Mul" or _has_shape_of(draw, other)):
                    found.append(Jitter(reader, 1 - slot))
    return found


def _has_shape_of(draw: Value, signal: Value) -> bool:
    """A noise layer asks for its input's shape. Where that is a constant, it cannot be told from other uses."""
    shape = draw.input(shape_slot(draw)).origin()
    return shape.op != "Shape" or shape.input(0).origin({"Cast"}) == signal.origin({"Cast"})
