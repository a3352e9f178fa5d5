"""What `where=` may ask of the tensors of a match."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from grappler.errors import InputError
from grappler.ops import dims
from grappler.rewrite.expressions import Expression
from grappler.rewrite.views import Tensor
from grappler_core import match

_NO_ALTERNATIVES = "conditions are joined only with &; list the choices in one, as in rank(x, 2, 3), or add two rules"


@dataclass(frozen=True, eq=False)
class Condition:
    step: int  # of the matcher
    subjects: tuple[Expression, ...]
    allowed: tuple[Any, ...] = ()

    def __eq__(self, value: object) -> "Condition":  # type: ignore[override]
        """`rank(x) == 2` is `rank(x, 2)`."""
        return replace(self, allowed=(value,))

    __hash__ = object.__hash__

    def __and__(self, other: "Condition | Conditions") -> "Conditions":
        return Conditions([self]) & other

    def __or__(self, other: object) -> NoReturn:
        raise InputError(_NO_ALTERNATIVES)

    def __bool__(self) -> bool:
        """A visitor has tensors instead of variables, and asks at once."""
        tensors = [subject for subject in self.subjects if isinstance(subject, Tensor)]
        if self.step != match.SAME_SHAPE or len(tensors) != 2:
            raise InputError("a condition is tested by the matcher: give it as where=, and join several with &")
        return dims.same_shape(*(tensor._symbolic_shape for tensor in tensors))


class Conditions(list[Condition]):
    def __and__(self, other: "Condition | Conditions") -> "Conditions":
        return Conditions([*self, *conditions_in(other)])

    def __or__(self, other: object) -> NoReturn:
        raise InputError(_NO_ALTERNATIVES)


def conditions_in(where: Any) -> Iterator[Condition]:
    for item in where if isinstance(where, list | tuple) else [where]:
        if isinstance(item, Condition):
            yield item
        elif isinstance(item, Conditions):
            yield from item
        else:
            raise InputError(f"where= takes same_shape, rank and dtype, not {item!r}")


def same_shape(a: Expression, b: Expression) -> Condition:
    """The two have the same shape in every run, even if that is not fully known."""
    return Condition(match.SAME_SHAPE, (a, b))


def rank(tensor: Expression, *ranks: int) -> Condition:
    """The tensor is known to have one of these numbers of dimensions."""
    return Condition(match.RANK, (tensor,), ranks)


def dtype(tensor: Expression, *dtypes: Any) -> Condition:
    """The tensor has one of these types, each a name such as "float32" or a numpy type."""
    return Condition(match.DTYPE, (tensor,), dtypes)


def computed(tensor: Expression) -> Condition:
    """It is no Const."""
    return Condition(match.COMPUTED, (tensor,))


def unshared(constant: Expression) -> Condition:
    """Nothing else reads it, so that a rewritten copy takes its place."""
    return Condition(match.UNSHARED, (constant,))
