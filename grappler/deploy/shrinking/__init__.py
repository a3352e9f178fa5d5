"""--weights: large float constants are stored in fewer bits. The model still computes in floats."""

import math
from collections.abc import Callable
from typing import NamedTuple

from grappler.deploy.lifting import lift_constants
from grappler.deploy.shrinking.encodings import Encoded, as_fp16, as_int8, errors_of
from grappler.deploy.shrinking.expansion import MAX_FOLDED_BYTES, Expander, partial_readers
from grappler.deploy.shrinking.uses import Uses, channel_axes
from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.program.program import Program, Weight
from grappler.rewrite.context import Context
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.wording import format_bytes
from grappler_core.flags import CONST, FRAME_EDGE

MIN_ELEMENTS = 1024
MIN_VECTOR_ELEMENTS = 1 << 16  # shorter ones are biases and statistics: they weigh little, and their errors much


class _Storage(NamedTuple):
    encode: Callable[[Array, tuple[int, ...]], Encoded]
    n_bytes: int  # of an element
    max_error: float  # several times that of ordinary weights
    suits_elementwise_ops: bool


_STORAGES = {
    "fp16": _Storage(lambda weight, _: as_fp16(weight), 2, 1e-3, suits_elementwise_ops=True),
    "int8": _Storage(as_int8, 1, 1e-1, suits_elementwise_ops=False),
}


def shrink_weights(program: Program, context: Context, storage: str, has_init_op: bool) -> None:
    """With `has_init_op`, the next step has a weight of any size expanded once, as the model loads."""
    module, trace = program.module, context.trace
    lift_constants(module, lambda kind: _is_weight(kind, module.catalog.encoded_size(kind)))
    graph = module.top.graph
    edit, uses = context.edit(graph), Uses(module.library)
    kinds = {kind for kind in graph.kinds_having(CONST) if _is_weight(kind, module.catalog.encoded_size(kind))}
    weights = []
    for node in [node for node in graph.having(CONST) if graph.kind(node) in kinds and graph.is_constant(node)]:
        trace.progress(f"storing as {storage}: {edit.name(node)}")
        weights.append(weight := _shrink(edit, uses, node, storage, has_init_op))
        if weight.reason is None:
            trace.hits[f"store_as_{storage}"] += 1
            trace.changed(edit, node, f"is stored as {storage}, with a relative error of {weight.relative_error:.1e}")
        else:
            trace.stays(edit, node, weight.reason, despite="--weights")
    module.top.graph = edit.commit()
    program.weights = [*program.weights, *weights]
    trace.notes += _summary(weights, storage)


def _is_weight(kind: Kind, n_bytes: int) -> bool:
    if n_bytes < MIN_ELEMENTS or kind.n_inputs != 0 or kind.attrs["dtype"] not in dtypes.FLOATS:
        return False
    if (value := kind.value) is None or n_bytes < value.nbytes // 2:  # it lists few of its values
        return False
    return value.size >= (MIN_VECTOR_ELEMENTS if value.size == max(value.shape, default=1) else MIN_ELEMENTS)


def _shrink(edit: Edit, finder: Uses, node: int, storage: str, has_init_op: bool) -> Weight:
    value = edit.kind(node).value
    assert value is not None
    method, uses = _STORAGES[storage], finder.of(edit, node)
    weight = Weight(edit.name(node), value.shape, value.dtype.name, value.nbytes, value.nbytes)
    if value.itemsize <= method.n_bytes:
        return weight._replace(reason="it has 16 bits already")
    if edit.follows(node, FRAME_EDGE):
        return weight._replace(reason="it is made in or after a TF1 loop")
    if not uses or any(use.needs_exact_values for use in uses):
        return weight._replace(reason="it is an output, is compared, or fills a table")
    if not method.suits_elementwise_ops and all(use.is_elementwise for use in uses):
        return weight._replace(reason="it is used element by element, where no sum evens out the errors")

    axes, readers = channel_axes(uses, value.ndim), None
    if value.nbytes >= MAX_FOLDED_BYTES:
        readers = partial_readers(edit, node, value.shape, axes)
        if has_init_op:  # a table that is only gathered need never be expanded
            readers = readers if readers and not readers.products else None
        elif readers is None:
            return weight._replace(reason="TensorFlow would expand it in each call; write a SavedModel to avoid that")

    encoded = method.encode(value, axes)
    relative_error, max_error = errors_of(value, encoded)
    if not math.isfinite(relative_error):
        return weight._replace(reason="a value would overflow, or is not finite")
    if relative_error > method.max_error:
        return weight._replace(reason=f"its relative error would be {relative_error:.1e}")
    expander = Expander(edit, node, encoded)
    for gather in readers.gathers if readers else ():
        expander.gather_first(gather)
    for product in readers.products if readers else ():
        expander.split(product)
    expander.expand_whole()
    n_bytes = sum(part.nbytes for part in encoded if part is not None)
    return weight._replace(stored_as=storage, bytes_after=n_bytes, relative_error=relative_error, max_error=max_error)


def _summary(weights: list[Weight], storage: str) -> list[str]:
    shrunk, left = [w for w in weights if w.reason is None], [w for w in weights if w.reason is not None]
    notes = [] if weights else [f"no float constant is large enough to be stored as {storage}"]
    if shrunk:
        worst = max(shrunk, key=lambda weight: weight.relative_error)
        before, after = sum(w.bytes_before for w in shrunk), sum(w.bytes_after for w in shrunk)
        notes.append(
            f"stored as {storage}: {len(shrunk):,} of {len(weights):,} weights, {format_bytes(before)} in "
            f"{format_bytes(after)}; the largest relative error is {worst.relative_error:.1e}, of {worst.name!r}"
        )
    if left:
        largest = max(left, key=lambda weight: weight.bytes_before)
        notes.append(
            f"not stored as {storage}: {format_bytes(sum(w.bytes_before for w in left))} of weights. "
            f"The largest is {largest.name!r}: {largest.reason}"
        )
    return notes
