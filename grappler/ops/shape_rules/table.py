"""The table of rules, and the rules that several families share."""

from collections.abc import Callable
from typing import TypeAlias, TypeVar

from grappler.ops.facts import Attrs, Fact, Shape

Rule: TypeAlias = Callable[..., Fact | list[Fact]]
_RuleT = TypeVar("_RuleT", bound=Rule)

SHAPE_RULES: dict[str, Rule] = {}


def rule(ops: str) -> Callable[[_RuleT], _RuleT]:
    """Registers a function as the rule of these ops, whose names are separated by white space."""

    def register(function: _RuleT) -> _RuleT:
        SHAPE_RULES.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def shaped_like_input(index: int, ops: str) -> None:
    """The first output of these ops has the shape of one input."""

    @rule(ops)
    def like_input(attrs: Attrs, *inputs: Fact) -> Fact:
        return Fact(inputs[index].shape)


def always_shaped(shapes: list[Shape], ops: str) -> None:
    """The outputs of these ops have these shapes, whatever the inputs."""

    @rule(ops)
    def fixed(attrs: Attrs, *inputs: Fact) -> list[Fact]:
        return [Fact(shape) for shape in shapes]
