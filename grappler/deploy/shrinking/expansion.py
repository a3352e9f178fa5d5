"""The nodes that make floats of a stored weight again, placed so that a call does not pay for them."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from grappler.deploy.shrinking.encodings import Encoded
from grappler.deploy.shrinking.uses import Use, gathered_axis, output_axis
from grappler.graph.core import Edit, Tensor
from grappler.ops.groups import CHANNELS_FIRST
from grappler.schema import dtypes
from grappler.schema.dtypes import Array

# As it loads a graph, TensorFlow folds no larger tensor than this, and computes a larger one in each call.
MAX_FOLDED_BYTES = 10 << 20


class Product(NamedTuple):
    """A layer whose outputs can be computed from slices of its weight, and joined."""

    node: int
    slot: int
    weight_axis: int
    result_axis: int
    transpose: int | None  # the node between the weight and the layer


class Readers(NamedTuple):
    """Those of a large weight that can do without all of it as floats."""

    gathers: list[int]
    products: list[Product]


def partial_readers(edit: Edit, weight: int, shape: tuple[int, ...], axes: tuple[int, ...]) -> Readers | None:
    """None if some consumer needs the whole weight. `axes` are those of its channels."""
    if edit.controls(weight):  # they may be all that keeps a consumer in its branch
        return None
    readers = Readers([], [])
    for node, slot, _ in edit.consumers(weight):
        if (gathered_axis(Use(edit, node, slot), len(shape)),) == axes:
            readers.gathers.append(node)
        elif products := _products(edit, node, slot, shape):
            readers.products.extend(products)
        else:
            return None
    is_squared = len({product.node for product in readers.products}) < len(readers.products)
    return None if is_squared else readers


def _products(edit: Edit, node: int, slot: int, shape: tuple[int, ...]) -> list[Product]:
    """All that this consumer of the weight stands for, or none."""
    if not edit.is_rewritable(node):
        return []
    if len(shape) == 2 and (axis := output_axis(Use(edit, node, slot), 2)) is not None:
        return [Product(node, slot, axis, slot - 2, None)]
    if edit.op(node) == "Conv2D" and slot == 1 and len(shape) == 4:
        channels = 1 if CHANNELS_FIRST.get(edit.attrs(node)["data_format"]) else 3
        image = edit.shape(edit.input(node, 0)) or ()
        has_one_group = len(image) == 4 and image[channels] == shape[2]
        return [Product(node, slot, 3, channels, None)] if has_one_group else []
    if edit.op(node) == "Transpose" and not edit.controls(node):
        order, users = edit.constant(edit.input(node, 1)), edit.consumers(node)
        axes = [output_axis(Use(edit, user, place), 2) for user, place, _ in users]
        if order is not None and order.tolist() == [1, 0] and None not in axes:
            pairs = zip(users, axes, strict=True)
            return [Product(user, place, int(not axis), place - 2, node) for (user, place, _), axis in pairs]
    return []


class Expander:
    def __init__(self, edit: Edit, weight: int, encoded: Encoded) -> None:
        self._edit, self._weight = edit, weight
        self._dtype, self._stored_type = edit.dtype((weight, 0)), dtypes.from_numpy(encoded.values.dtype)
        self._shape, self._scale = encoded.values.shape, encoded.scale
        self._values = self._constant(f"/{encoded.values.dtype.name}", encoded.values)
        self._scales = None if encoded.scale is None else self._constant("/scale", encoded.scale)

    def expand_whole(self) -> None:
        """The weight's node goes on giving its value."""
        edit, weight = self._edit, self._weight
        if edit.controls(weight):  # the expansion waits for nothing, and so can run once
            whole = self._expanded(edit.add("/expanded", edit.kind(weight), [], weight), self._values, self._scales)
            edit.rewrite(weight, edit.catalog.kind("Identity", T=self._dtype), [whole])
        else:
            self._expanded(weight, self._values, self._scales)

    def gather_first(self, gather: int) -> None:
        """Gather(values * scales, ids) => Gather(values, ids) * Gather(scales, ids)."""
        edit, kind, rest = self._edit, self._edit.kind(gather), self._edit.inputs(gather)[1:]
        narrow = edit.catalog.modified(kind, Tparams=self._stored_type)
        values = self._beside(gather, edit.add("/values", narrow, [self._values, *rest], gather))
        scales = self._scales and self._beside(gather, edit.add("/scales", kind, [self._scales, *rest], gather))
        self._expanded(gather, values, scales)

    def split(self, product: Product) -> None:
        """x @ w => Concat(x @ w[:, :n], x @ w[:, n:], ...), with slices that TensorFlow folds."""
        edit, node, size = self._edit, product.node, self._shape[product.weight_axis]
        itemsize = 8 if self._dtype == dtypes.DOUBLE else 4
        max_width = max(1, (MAX_FOLDED_BYTES - 1) // (itemsize * math.prod(self._shape) // size))
        n_slices = math.ceil(size / max_width)
        inputs, results = edit.inputs(node), []
        for start, stop in pairwise(size * index // n_slices for index in range(n_slices + 1)):
            piece = self._slice(product.weight_axis, start, stop)
            if (transpose := product.transpose) is not None:
                piece = edit.add("/slice", edit.kind(transpose), [piece, edit.input(transpose, 1)], transpose), 0
            inputs[product.slot] = piece
            results.append(self._beside(node, edit.add("/slice", edit.kind(node), inputs, node)))
        axis = self._constant("/axis", np.array(product.result_axis, np.int32))
        if len(results) > 1:
            edit.rewrite(node, edit.catalog.kind("ConcatV2", N=len(results), T=self._dtype), [*results, axis])

    def _slice(self, axis: int, start: int, stop: int) -> Tensor:
        edit, weight = self._edit, self._weight
        begin, sizes = np.zeros(len(self._shape), np.int32), np.array(self._shape, np.int32)
        begin[axis], sizes[axis] = start, stop - start
        inputs = [self._values, self._constant("/begin", begin), self._constant("/size", sizes)]
        values = edit.add_op("/slice", "Slice", inputs, weight, T=self._stored_type, Index=dtypes.INT32)
        scales = self._scales
        if self._scale is not None and self._scale.shape[axis] > 1:
            scales = self._constant("/scale", self._scale.take(range(start, stop), axis))
        return self._expanded(edit.add("/expanded", edit.catalog.kind("NoOp"), [], weight), values, scales)

    def _expanded(self, node: int, values: Tensor, scales: Tensor | None) -> Tensor:
        """Make `node` compute values * scales."""
        edit = self._edit
        cast = edit.catalog.kind("Cast", SrcT=self._stored_type, DstT=self._dtype)
        if scales is None:
            edit.rewrite(node, cast, [values])
        else:
            floats = edit.add("/cast", cast, [values], node), 0
            edit.rewrite(node, edit.catalog.kind("Mul", T=self._dtype), [floats, scales])
        return node, 0

    def _constant(self, suffix: str, value: Array) -> Tensor:
        return self._edit.add(suffix, self._edit.catalog.constant(value), [], self._weight), 0

    def _beside(self, original: int, node: int) -> Tensor:
        """The node waits for what `original` waits for."""
        for control in self._edit.controls(original):
            self._edit.add_control(node, control)
        return node, 0
