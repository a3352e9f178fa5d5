import numpy as np
import pytest
import tensorflow as tf

from support.graphs import check, flag, floats, new_graph, noise, ops, v1

PASSES = ["constfold"]


def test_chain_folds_in_one_run_to_dense_constants():
    with new_graph():
        x = floats([3])
        first, second = tf.split(tf.exp(tf.range(6.0)) * 0.5, 2)
        result = check(x * first + second, {x: noise(3)}, tolerance=1e-6, passes=PASSES)
    assert result.ops == {"Placeholder": 1, "Const": 2, "Mul": 1, "AddV2": 1, "Identity": 1}
    assert all(node.attr["value"].tensor.tensor_content for node in result.nodes.values() if node.op == "Const")


def test_fetched_node_folds_under_its_name():
    with new_graph():
        total = tf.add(1, 2, "total")
        assert check(total, fetch=["total:0"], passes=PASSES).nodes["total"].op == "Const"


def test_fed_constant_default_random_and_quantization_marker_stay():
    with new_graph():
        fed, default = tf.constant(2.0), v1.placeholder_with_default(3.0, ())
        marker = ops.FakeQuantWithMinMaxArgs(inputs=noise(4))
        outputs = [-fed, -default, marker, tf.random.uniform([]) < 2.0]
        result = check(outputs, [{}, {fed: 5.0, default: 6.0}], passes=PASSES)
    assert [result.ops[op] for op in ("Neg", "FakeQuantWithMinMaxArgs", "RandomUniform")] == [2, 1, 1]


def test_what_tensorflow_would_fail_on_stays():
    with new_graph(control_flow_v2=False):
        p = flag()
        assert check(tf.cond(p, lambda: tf.constant(1) // 0, lambda: tf.constant(2)), {p: False}).ops["FloorDiv"] == 1


@pytest.mark.parametrize(("size", "n_fills"), [(1000, 0), (2000, 1), (1 << 20, 1)])
def test_growth_budget(size, n_fills):
    with new_graph():
        x = floats()
        assert (
            check(tf.reduce_max(x * ops.Fill(dims=[size], value=2.0)), {x: 1.0}, passes=PASSES).ops["Fill"] == n_fills
        )


@pytest.mark.parametrize(("is_shared", "n_transposes"), [(False, 0), (True, 1)])
def test_shared_weights_are_not_stored_twice(is_shared, n_transposes):
    with new_graph():
        x, weights = floats([1, 64]), tf.constant(noise(64, 64))
        y = x @ tf.transpose(weights)
        assert check(y @ weights if is_shared else y, {x: noise(1, 64)}, passes=PASSES).ops["Transpose"] == n_transposes


def test_constants_stay_in_their_branch_and_frame():
    with new_graph(control_flow_v2=False):
        x, p = floats([2]), flag()
        branch = tf.cond(p, lambda: tf.constant(2) * 3, lambda: tf.size(x) + 1)
        _, total = tf.while_loop(lambda i, _: i < 3, lambda i, total: (i + 1, total + tf.size(x) * 2), [0, 0])
        result = check([branch, total], [{x: noise(2), p: value} for value in (True, False)])
    assert result.ops["Size"] == result.ops["Mul"] == 0


def test_known_shape_goes_on_waiting_for_a_side_effect():
    with new_graph():
        count = ops.VariableV2(shape=(), dtype=tf.int32)
        size = ops.Size(input=ops.AssignAdd(ref=count, value=1))
        result = check(size + count, init=[ops.Assign(ref=count, value=0).op])
    assert (result.ops["Size"], result.ops["AssignAdd"]) == (0, 1)


def test_flatten_with_an_unknown_batch():
    with new_graph():
        x = floats([None, 2, 3])
        shape = tf.shape(x)
        flat = tf.reshape(x, [shape[0], shape[1] * shape[2]])
        result = check(flat, [{x: noise(n, 2, 3)} for n in (0, 1, 4)], passes=PASSES)
    assert result.ops == {"Placeholder": 1, "Const": 1, "Reshape": 1, "Identity": 1}


def test_true_is_not_taken_for_a_size_of_one():
    with new_graph():
        x = floats([None, 2])
        is_pair = tf.equal(tf.shape(x)[1], 2)
        rows = tf.fill([ops.Rank(input=x[0])], tf.shape(x)[1])
        assert check([is_pair, rows], {x: noise(3, 2)}).ops.keys() == {"Const", "Placeholder"}


def test_two_unknown_dimensions_stay_computed():
    with new_graph():
        x = floats([None, None])
        swapped = tf.reshape(x, [tf.shape(x)[1], tf.shape(x)[0]])
        assert check(swapped, [{x: noise(2, 3)}, {x: noise(4, 1)}]).ops["Shape"] == 1


IDLE = {
    "Reshape": lambda x: tf.reshape(x, tf.shape(x)),
    "Transpose": lambda x: ops.Transpose(x=x, perm=[0, 1, 2]),
    "Cast": lambda x: ops.Cast(x=x, DstT=tf.float32),
    "Tile": lambda x: tf.tile(x, [1, 1, 1]),
    "Pad": lambda x: tf.pad(x, [[0, 0]] * 3),
    "Slice": lambda x: tf.slice(x, [0, 0, 0], [-1, 1, 3]),
    "StridedSlice": lambda x: x[:, :, :3],
    "ReverseV2": lambda x: tf.reverse(x, [1]),
    "Sum": lambda x: tf.reduce_sum(x, 1, keepdims=True),
    "Split": lambda x: tf.split(x, 1)[0],
    "ConcatV2": lambda x: tf.concat([x, np.zeros((0, 1, 3), "f")], 0),
    "SelectV2": lambda x: tf.where(True, x, 0.0),
    "EnsureShape": lambda x: tf.ensure_shape(x, [None, 1, 3]),
}
BUSY = {
    "Reshape": lambda x: tf.reshape(x, [-1, 3, 1]),
    "Transpose": lambda x: ops.Transpose(x=x, perm=[2, 1, 0]),
    "Cast": lambda x: tf.cast(x, tf.float16),
    "Tile": lambda x: tf.tile(x, [2, 1, 1]),
    "Pad": lambda x: tf.pad(x, [[0, 1]] * 3),
    "Slice": lambda x: tf.slice(x, [1, 0, 0], [-1, 1, 3]),
    "StridedSlice": lambda x: x[:, :, ::-1],
    "ReverseV2": lambda x: tf.reverse(x, [0]),
    "Sum": lambda x: tf.reduce_sum(x, 1),
    "ConcatV2": lambda x: tf.concat([x, np.zeros((1, 1, 3), "f")], 0),
    "SelectV2": lambda x: tf.where(False, x, 0.0),
    "EnsureShape": lambda x: tf.ensure_shape(x, [2, 1, 3]),
}


@pytest.mark.parametrize(
    ("op", "build", "n_left"), [(*item, 0) for item in IDLE.items()] + [(*item, 1) for item in BUSY.items()]
)
def test_op_goes_only_if_it_has_nothing_to_do(op, build, n_left):
    with new_graph():
        x = floats([None, 1, 3])
        assert check(build(x), {x: noise(2, 1, 3)}, passes=PASSES).ops[op] == n_left


@pytest.mark.parametrize(("shape", "n_left"), [([2], 0), ([None], 1)])
def test_zeros_like(shape, n_left):
    with new_graph():
        x = floats(shape)
        assert check(ops.ZerosLike(x=x), {x: noise(2)}, passes=PASSES).ops["ZerosLike"] == n_left


FOLDED = {
    "Erf": tf.math.erf,
    "Softmax": tf.nn.softmax,
    "Elu": tf.nn.elu,
    "Softplus": tf.nn.softplus,
    "Round": lambda x: tf.round(x + 2),
    "Einsum": lambda x: tf.einsum("ab,cb->ac", x, x),
    "TopKV2": lambda x: list(tf.math.top_k(x, 2)),
    "SpaceToBatchND": lambda x: tf.space_to_batch(x, [2], [[1, 1]]),
    "MatrixDiagV3": tf.linalg.diag,
    "MatrixSetDiagV3": lambda x: tf.linalg.set_diag(x, tf.linalg.diag_part(x) * 2),
    "UnsortedSegmentSum": lambda x: tf.math.unsorted_segment_sum(x, [1, -1, 1], 2),
    "TensorScatterUpdate": lambda x: tf.tensor_scatter_nd_update(x, [[1, 2]], [7.0]),
    "StatelessRandomGetKeyCounter": lambda x: tf.random.stateless_uniform(x.shape, [1, 2]),
    "Conv2D": lambda x: tf.nn.conv2d(x[None, ..., None], x[..., None, None], 1, "SAME"),
}


@pytest.mark.parametrize("op", FOLDED)
def test_calls_as_python_writes_them_fold(op):
    with new_graph() as graph:
        result = check(FOLDED[op](tf.constant(noise(3, 4))), tolerance=1e-6)
    assert op in {operation.type for operation in graph.get_operations()} and op not in result.ops
