"""The table of evaluators, and the checks that every one of them needs."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np

from grappler.ops.facts import Attrs
from grappler.schema.dtypes import (
    BFLOAT16,
    BOOL,
    COMPLEX64,
    COMPLEX128,
    COMPLEXES,
    DOUBLE,
    FLOAT,
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    INTEGERS,
    STRING,
    Array,
    from_numpy,
)

# A kernel takes (attrs, *inputs) and gives an array, a numpy scalar, or a list of them. It declines by raising.
Kernel: TypeAlias = Callable[..., Any]
_KernelT = TypeVar("_KernelT", bound=Kernel)

INDICES = frozenset({INT32, INT64})
SIGNED = INDICES | {INT8, INT16}
WIDE_FLOATS = frozenset({FLOAT, DOUBLE})
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEXES
ANY = NUMBERS | {BOOL, STRING}

_MAX_KERNEL_RANK = 7  # many kernels are compiled for no more

# Half is absent: its kernels compute in float32, where its subnormals are normal.
_SMALLEST_NORMAL = {
    **dict.fromkeys([FLOAT, BFLOAT16, COMPLEX64], 2.0**-126),
    **dict.fromkeys([DOUBLE, COMPLEX128], 2.0**-1022),
}

EVALUATORS: dict[str, Callable[..., list[Array]]] = {}


def evaluator(
    ops: str, dtypes: frozenset[int] = ANY, *, operand: int = 0, computes: bool = False
) -> Callable[[_KernelT], _KernelT]:
    """Registers a kernel for these ops, whose names are separated by white space.

    `dtypes` are those that the input at index `operand` may have. A kernel that `computes` with floats, and does
    not just move them, declines subnormal inputs and outputs: TensorFlow flushes those to zero on most CPUs.
    """

    def register(kernel: _KernelT) -> _KernelT:
        def checked(attrs: Attrs, *inputs: Array) -> list[Array]:
            x = inputs[operand]
            require(from_numpy(x.dtype) in dtypes and x.ndim <= _MAX_KERNEL_RANK)
            result = kernel(attrs, *inputs)
            outputs = list(map(_as_array, result)) if isinstance(result, list) else [_as_array(result)]
            if computes:
                require(not any(map(has_subnormals, (*inputs, *outputs))))
            return outputs

        EVALUATORS.update(dict.fromkeys(ops.split(), checked))
        return kernel

    return register


def require(condition: object) -> None:
    """Declines to evaluate unless the condition holds."""
    if not condition:
        raise ValueError("TensorFlow raises here, or its answer depends on the platform")


def _as_array(value: Any) -> Array:
    return np.array(value, dtype=object) if isinstance(value, bytes) else np.asarray(value)


def has_subnormals(x: Array) -> bool:
    smallest = _SMALLEST_NORMAL.get(from_numpy(x.dtype))
    if smallest is None:
        return False
    if x.dtype.kind == "c":
        return has_subnormals(x.real) or has_subnormals(x.imag)
    if x.size == 1:
        return bool(0 < abs(x.item()) < smallest)
    return bool(np.count_nonzero(x[np.abs(x) < smallest]))
