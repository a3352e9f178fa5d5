"""Whether a rewrite may use an op: its TensorFlow or converter must have it, with a kernel for the dtype."""

import json
from collections.abc import Collection, Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any
from weakref import WeakKeyDictionary

from grappler.functions.module import Module
from grappler.graph.signatures import Signature
from grappler.ops.traits import op_set
from grappler.schema import dtypes

_WITHOUT_GRADIENT = op_set("Floor Ceil Rint FloorDiv")  # they have a function for it, which gives none
_OPS_READ: WeakKeyDictionary[Module, Collection[str]] = WeakKeyDictionary()


@cache
def _table(name: str) -> Any:
    return json.loads(files("grappler.schema").joinpath(f"{name}.json").read_bytes())


@cache
def _first_producers() -> dict[str, int]:
    return {op: int(producer) for producer, ops in _table("op_history").items() for op in ops}


def has_op(module: Module, op: str) -> bool:
    """A producer of 0 tells nothing: tools that freeze or cut graphs drop the version."""
    if module.reader_ops is not None:
        return op in module.reader_ops
    if not 0 < module.graph_header.versions.producer < _first_producers().get(op, 0):
        return True
    if module not in _OPS_READ:
        _OPS_READ[module] = module.graph_read.count_ops().keys()
    return op in _OPS_READ[module]  # several releases may share a version


def lacking_dtype(op: str, signature: Signature, attrs: Mapping[str, Any]) -> str | None:
    """The name of a dtype among the attributes that the op does not take, or has no CPU kernel for."""
    for name, allowed in _allowed_dtypes(op, signature):
        if (given := attrs.get(name)) is not None:
            for dtype in [given] if isinstance(given, int) else given:
                if dtype not in allowed:
                    return dtypes.name_of(dtype)
    return None


@lru_cache(maxsize=1024)
def _allowed_dtypes(op: str, signature: Signature) -> list[tuple[str, frozenset[int]]]:
    with_kernel, allowed = _table("kernels")["dtypes"].get(op, {}), []
    for attr in signature.op_def.attr:
        if limits := [
            frozenset(types) for types in (attr.allowed_values.list.type, with_kernel.get(attr.name)) if types
        ]:
            allowed.append((attr.name, frozenset.intersection(*limits)))
    return allowed


@cache
def has_gradient(op: str) -> bool:
    return op in _table("kernels")["gradients"] and op not in _WITHOUT_GRADIENT
