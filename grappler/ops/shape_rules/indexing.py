"""Ops that gather, scatter, group or search by index."""

from grappler.ops.facts import UNKNOWN, Attrs, Fact, Shape
from grappler.ops.shape_rules.dims import chain, dim_at, dims_before, dims_from, merge, positive_axis, with_rank
from grappler.ops.shape_rules.elements import as_shape, as_size, integer, integers, picked_along
from grappler.ops.shape_rules.table import always_shaped, rule, shaped_like_input

shaped_like_input(0, "TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate")
shaped_like_input(1, "LowerBound UpperBound")
always_shaped([(None,), (None,)], "ListDiff")


def _gathered(params: Fact, indices: Fact, axis: int, batch_dims: int) -> Fact:
    if params.shape is None or indices.shape is None:
        return UNKNOWN
    if batch_dims < 0:
        batch_dims = positive_axis(batch_dims, len(indices.shape))
    axis = positive_axis(axis, len(params.shape))
    if batch_dims > axis:
        raise ValueError("the axis is a batch dimension")
    shape = chain(params.shape[:axis], indices.shape[batch_dims:], params.shape[axis + 1 :])
    positions = None if params.elements is None or batch_dims else integers(indices)
    return Fact(shape) if positions is None else picked_along(params, shape, axis, positions)


@rule("Gather")
def gather(attrs: Attrs, params: Fact, indices: Fact) -> Fact:
    return _gathered(params, indices, 0, 0)


@rule("GatherV2")
def gather_v2(attrs: Attrs, params: Fact, indices: Fact, axis: Fact) -> Fact:
    known_axis, batch_dims = integer(axis), attrs["batch_dims"]
    if known_axis is not None:
        return _gathered(params, indices, known_axis, batch_dims)
    if params.shape is None or indices.shape is None:
        return UNKNOWN
    return Fact(with_rank(None, len(params.shape) - 1 + len(indices.shape[batch_dims:])))


@rule("ResourceGather")
def resource_gather(attrs: Attrs, handle: Fact, indices: Fact) -> Fact:
    return _gathered(Fact(handle.content), indices, max(attrs["batch_dims"], 0), attrs["batch_dims"])


def _gathered_nd(params: Shape, indices: Shape) -> Fact:
    depth = dim_at(indices, -1)
    return Fact(chain(dims_before(indices, -1), dims_from(params, depth))) if isinstance(depth, int) else UNKNOWN


@rule("GatherNd")
def gather_nd(attrs: Attrs, params: Fact, indices: Fact) -> Fact:
    return _gathered_nd(params.shape, indices.shape)


@rule("ResourceGatherNd")
def resource_gather_nd(attrs: Attrs, handle: Fact, indices: Fact) -> Fact:
    return _gathered_nd(handle.content, indices.shape)


@rule("ScatterNd")
def scatter_nd(attrs: Attrs, indices: Fact, updates: Fact, shape: Fact) -> Fact:
    return Fact(as_shape(shape))


@rule("""
    SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSum
""")
def sorted_segments(attrs: Attrs, data: Fact, *ids: Fact) -> Fact:
    return Fact(chain((None,), dims_from(data.shape, 1)))


@rule("""
    SparseSegmentMeanGrad SparseSegmentMeanWithNumSegments SparseSegmentSqrtNGrad SparseSegmentSqrtNWithNumSegments
    SparseSegmentSumGrad SparseSegmentSumWithNumSegments
""")
def counted_segments(attrs: Attrs, data: Fact, indices: Fact, ids: Fact, n_rows: Fact) -> Fact:
    return Fact(chain((as_size(n_rows),), dims_from(data.shape, 1)))


@rule("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum")
def unsorted_segments(attrs: Attrs, data: Fact, ids: Fact, n_segments: Fact) -> Fact:
    if ids.shape is None:
        return UNKNOWN
    return Fact(chain((as_size(n_segments),), dims_from(data.shape, len(ids.shape))))


@rule("Bincount")
def bincount(attrs: Attrs, values: Fact, size: Fact, weights: Fact) -> Fact:
    return Fact((as_size(size),))


@rule("Where")
def where(attrs: Attrs, condition: Fact) -> Fact:
    return Fact((None, None if condition.shape is None else len(condition.shape)))


@rule("Unique")
def unique(attrs: Attrs, x: Fact) -> list[Fact]:
    return [Fact((None,)), Fact(with_rank(x.shape, 1))]


@rule("UniqueWithCounts")
def unique_with_counts(attrs: Attrs, x: Fact) -> list[Fact]:
    return [*unique(attrs, x), Fact((None,))]


@rule("TopKV2")
def top_k(attrs: Attrs, x: Fact, k: Fact) -> list[Fact]:
    return [Fact(chain(dims_before(x.shape, -1), (as_size(k),)))] * 2


@rule("InTopK InTopKV2")
def in_top_k(attrs: Attrs, predictions: Fact, targets: Fact, *k: Fact) -> Fact:
    return Fact(merge(targets.shape, (dim_at(predictions.shape, 0),)))
