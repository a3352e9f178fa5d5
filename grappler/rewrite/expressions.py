"""The language of patterns and replacements. An expression is plain data, and is checked where it is used."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from grappler.errors import InputError


class Expression:
    """Stands for a tensor. Wherever one is expected, a number or an array will do too."""

    __slots__ = ()
    __array_ufunc__ = None  # so that `array * x` is an expression, and no array of them

    def __add__(self, other: Any) -> "Call":
        return _ADD(self, other)

    def __radd__(self, other: Any) -> "Call":
        return _ADD(other, self)

    def __sub__(self, other: Any) -> "Call":
        return op.Sub(self, other)

    def __rsub__(self, other: Any) -> "Call":
        return op.Sub(other, self)

    def __mul__(self, other: Any) -> "Call":
        return op.Mul(self, other)

    def __rmul__(self, other: Any) -> "Call":
        return op.Mul(other, self)

    def __truediv__(self, other: Any) -> "Call":
        return _DIVIDE(self, other)

    def __rtruediv__(self, other: Any) -> "Call":
        return _DIVIDE(other, self)

    def __pow__(self, other: Any) -> "Call":
        return op.Pow(self, other)

    def __neg__(self) -> "Call":
        return op.Neg(self)

    def __matmul__(self, other: Any) -> NoReturn:
        raise InputError("@ may be one of several ops; write op.MatMul(x, w) or op.BatchMatMulV2(x, w)")

    __rmatmul__ = __matmul__


@dataclass(frozen=True)
class Variable(Expression):
    name: str
    is_constant: bool = False


RESULT = Variable("result")  # the tensor that a rule replaces


@dataclass(frozen=True, eq=False)
class Literal(Expression):
    value: Any
    is_approximate: bool = False


@dataclass(frozen=True)
class Op:
    names: tuple[str, ...]  # an operator has several, of which a replacement takes the first that fits
    declaration: bytes = b""  # the OpDef of one that TensorFlow lacks

    def __call__(self, *inputs: Any, **attrs: Any) -> "Call":
        return Call(self, tuple(_flatten(inputs)), attrs)

    def __str__(self) -> str:
        return self.names[0]


@dataclass(frozen=True, eq=False)
class Call(Expression):
    """A node. As a tensor, it is the node's first output."""

    op: Op
    inputs: tuple[Expression, ...]
    attrs: Mapping[str, Any] = field(default_factory=dict)

    def __getitem__(self, port: int) -> "Output":
        return Output(self, port)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"take the outputs of {self.op} by their index")


@dataclass(frozen=True, eq=False)
class Output(Expression):
    node: "Call | Shared"
    port: int


@dataclass(frozen=True, eq=False)
class Shared(Expression):
    pattern: Expression

    def __getitem__(self, port: int) -> Output:
        return Output(self, port)


@dataclass(frozen=True, eq=False)
class AnyOf(Expression):
    patterns: tuple[Expression, ...]


class _Ops:
    """`op.Relu(x)` is a node of that op. Its inputs come by position, and its attributes by name."""

    def __getattr__(self, name: str) -> Op:
        if name.startswith("__"):
            raise AttributeError(name)
        return Op((name,))

    def declare(
        self, name: str, inputs: Sequence[str] = (), outputs: Sequence[str] = (), attrs: Sequence[str] = ()
    ) -> Op:
        """A pure op that TensorFlow lacks, in the notation of its REGISTER_OP: "x: T", "alpha: float = 0.2"."""
        from grappler.rewrite.declarations import declare_op

        return Op((name,), declare_op(name, inputs, outputs, attrs))


op = _Ops()
_ADD, _DIVIDE = Op(("AddV2", "Add")), Op(("RealDiv", "Div"))


def tensors(names: str) -> tuple[Variable, ...]:
    """A variable for each of these names, separated by spaces or commas. Each matches any tensor."""
    return _variables(names, is_constant=False)


def constants(names: str) -> tuple[Variable, ...]:
    """Like `tensors`, but each matches only a constant, whose value a rule's function gets."""
    return _variables(names, is_constant=True)


def _variables(names: str, is_constant: bool) -> tuple[Variable, ...]:
    words = names.replace(",", " ").split() if isinstance(names, str) else []
    if not words or not all(word.isidentifier() and word != RESULT.name for word in words):
        raise InputError(f"variables are named as in Python, but not {RESULT.name!r}, in one string; got {names!r}")
    return tuple([Variable(word, is_constant) for word in words])


def about(value: float) -> Literal:
    """Matches a constant that is this number, give or take the rounding of its dtype."""
    return Literal(value, is_approximate=True)


def any_of(*patterns: Any) -> AnyOf:
    """Matches whichever of these does, trying them in order."""
    return AnyOf(tuple(map(as_expression, patterns)))


def shared(pattern: Any) -> Shared:
    """Matches an inner node even if others read it too, so that it stays for them."""
    return Shared(as_expression(pattern))


def as_expression(value: Any) -> Expression:
    return value if isinstance(value, Expression) else Literal(value)


def holds_expressions(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(item, Expression) for item in value)


def _flatten(inputs: Sequence[Any]) -> Iterator[Expression]:
    """An op such as ConcatV2 takes its list of tensors as a list, or one by one."""
    for value in inputs:
        yield from map(as_expression, value if holds_expressions(value) else [value])
