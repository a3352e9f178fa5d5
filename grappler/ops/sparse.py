"""Ops on sparse and ragged tensors."""

from grappler.ops.dims import chain, dim_at, dims_from, merge, with_rank
from grappler.ops.elements import as_partial_shape, as_shape
from grappler.ops.facts import Attrs, Fact
from grappler.ops.table import always_shaped, shape_rule

always_shaped([(None,), (None,)], "RaggedRange")
always_shaped([(None, None), (None,), (None,)], "DenseToDenseSetOperation")


@shape_rule("SparseToDense")
def sparse_to_dense(attrs: Attrs, indices: Fact, shape: Fact, values: Fact, default: Fact) -> Fact:
    return Fact(as_shape(shape))


@shape_rule("SparseReshape")
def sparse_reshape(attrs: Attrs, indices: Fact, shape: Fact, new_shape: Fact) -> list[Fact]:
    rank = dim_at(new_shape.shape, 0)
    return [Fact((dim_at(indices.shape, 0), rank)), Fact((rank,))]


@shape_rule("SparseReorder")
def sparse_reorder(attrs: Attrs, indices: Fact, values: Fact, shape: Fact) -> list[Fact]:
    return [Fact(with_rank(indices.shape, 2)), Fact(with_rank(values.shape, 1))]


@shape_rule("SparseFillEmptyRows")
def fill_empty_rows(attrs: Attrs, indices: Fact, values: Fact, shape: Fact, default: Fact) -> list[Fact]:
    n_rows = dim_at(as_shape(shape), 0)
    return [Fact((None, dim_at(indices.shape, 1))), Fact((None,)), Fact((n_rows,)), Fact((dim_at(indices.shape, 0),))]


@shape_rule("SparseTensorDenseMatMul")
def sparse_mat_mul(attrs: Attrs, indices: Fact, values: Fact, shape: Fact, dense: Fact) -> Fact:
    rows = with_rank(as_shape(shape), 2)[1 if attrs["adjoint_a"] else 0]
    return Fact((rows, dim_at(dense.shape, 0 if attrs["adjoint_b"] else 1)))


@shape_rule("RaggedTensorToTensor")
def ragged_to_dense(attrs: Attrs, shape: Fact, values: Fact, default: Fact, *partitions: Fact) -> Fact:
    ragged_rank = sum(kind != b"FIRST_DIM_SIZE" for kind in attrs["row_partition_types"])
    dense = chain(with_rank(None, 1 + ragged_rank), dims_from(values.shape, 1))
    return Fact(merge(dense, as_partial_shape(shape)))
