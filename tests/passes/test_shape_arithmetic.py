"""Shape arithmetic that goes although the sizes are unknown."""

import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_nodes
from support.graphs import check, flag, floats, new_graph, noise, ops, v1


def filled_like(x, value):
    return tf.fill([tf.shape(x)[0], 2], value)


def test_a_batch_size_is_asked_for_once_across_reshapes():
    with new_graph():
        x = hidden = floats([None, 3, 4])
        outputs = []
        for layer in range(3):
            hidden = tf.reshape(tf.tanh(tf.reshape(hidden, [-1, 4])), [-1, 3, 4])
            outputs.append(filled_like(hidden, layer))
        result = check(outputs, [{x: noise(n, 3, 4)} for n in (0, 1, 5)])
    assert (result.ops["Shape"], result.ops["Pack"]) == (1, 1)


def test_a_batch_that_meets_its_mask_again_keeps_its_size():
    with new_graph():
        x, mask = floats([None, 2]), floats([None, 2], "mask")
        once = x + mask
        outputs = [filled_like(tensor, index) for index, tensor in enumerate([x, once, (once + x) * mask])]
        result = check(outputs, [{x: noise(m, 2), mask: noise(n, 2)} for m, n in [(1, 3), (3, 1), (3, 3), (1, 0)]])
    assert result.ops["Shape"] == 2


def test_a_size_is_not_taken_from_a_tensor_that_needs_another_input():
    with new_graph() as graph:
        x, y = floats([None]), floats((), "y")
        tf.shape(x * y, name="first")
        tf.shape(tf.tanh(tf.tanh(x)), name="second")
    result = grappler.optimize(graph.as_graph_def(), fetch=["first", "second"])
    assert evaluate_nodes(result.to_graph_def(v1.GraphDef), ["second"], {"x": noise(3)})[0] == [3]


def test_a_size_is_not_taken_from_a_branch():
    with new_graph(control_flow_v2=False):
        x, p = floats([None]), flag()
        no, yes = ops.Switch(data=x, pred=p)
        taken = tf.tanh(yes)
        merged = ops.Merge(inputs=[no, taken * tf.cast(tf.shape(taken), tf.float32)[0]]).output
        assert check(tf.shape(merged), [{x: noise(3), p: value} for value in (True, False)]).ops["Shape"] == 2


def test_a_size_is_not_taken_from_a_query_that_waits():
    with new_graph():
        x, y = floats([None]), floats((), "y")
        with tf.control_dependencies([ops.CheckNumerics(tensor=y, message="")]):
            first = tf.shape(x)
        assert check([first, tf.shape(tf.tanh(x))], {x: noise(3), y: 1.0}).ops["Shape"] == 2


@pytest.mark.parametrize(("other_rows", "n_sums"), [(None, 1), (1, 0)])
def test_a_gradient_does_not_undo_a_broadcast_that_cannot_happen(other_rows, n_sums):
    with new_graph():
        x, y = floats([None, 3]), floats([other_rows, 3], "y")
        total = tf.tanh(x + y)
        (gradient,) = tf.gradients(total, x, total)
        feeds = [{x: noise(n, 3), y: noise(other_rows or 4, 3)} for n in (1, 4)]
        assert check(gradient, feeds).ops["Sum"] == n_sums


def feeds_of_any_rank(x):
    return [{x: noise(*shape)} for shape in [(), (1,), (0, 3), (7, 300), (2, 1, 5)]]


@pytest.mark.parametrize("reduce", [ops.Sum, ops.Mean, ops.Prod, ops.Max, ops.Min])
@pytest.mark.parametrize(("first_axis", "keep_dims", "n_ranks"), [(0, False, 0), (0, True, 1), (-1, False, 1)])
def test_reduction_of_an_unknown_number_of_axes(reduce, first_axis, keep_dims, n_ranks):
    with new_graph():
        x = floats(None)
        axes = tf.range(first_axis, tf.rank(x) + first_axis)
        assert check(reduce(input=x, axis=axes, keep_dims=keep_dims), feeds_of_any_rank(x)).ops["Rank"] == n_ranks


def spread_over(x, gradient, axes):
    """As TensorFlow 1 wrote the gradient of a sum."""
    shape = tf.shape(x)
    rank = ops.Size(input=shape)
    axes = (axes + rank) % rank
    kept = ops.DynamicStitch(indices=[tf.range(rank), axes], data=[shape, tf.fill(ops.Shape(input=axes), 1)])
    return tf.tile(tf.reshape(gradient, kept), shape // tf.maximum(kept, 1))


def test_gradient_of_a_reduction_of_all_axes_is_a_fill():
    with new_graph():
        x = floats(None)
        result = check(spread_over(x, tf.reduce_sum(x), tf.range(tf.rank(x))), feeds_of_any_rank(x))
    assert set(result.ops) == {"Placeholder", "Const", "Reshape", "Sum", "Shape", "Fill", "Identity"}


def test_gradient_of_a_reduction_of_as_many_axes_as_another_tensor_has_stays():
    with new_graph():
        x, y = floats(None), floats(None, "y")
        axes = tf.range(tf.rank(y))
        result = check(spread_over(x, tf.reduce_sum(x, axes), axes), {x: noise(2, 3), y: noise(4)})
    assert result.ops["DynamicStitch"] == result.ops["Tile"] == 1


def cell(x, state):
    keep, new = tf.split(x, 2, -1)
    gate = tf.sigmoid(keep)
    return gate * state + (1 - gate) * tf.tanh(new)


@pytest.mark.parametrize("fill", [ops.ZerosLike, ops.OnesLike])
def test_arithmetic_for_a_fill_only_broadcasts(fill):
    with new_graph():
        x, state = floats(None), floats(None, "state")
        feeds = [{x: noise(*a), state: noise(*b)} for a, b in [((3, 4), (1, 2)), ((1, 2), (5, 0, 3)), ((4,), ())]]
        result = check(fill(x=cell(x, state)), feeds)
    assert result.ops["Mul"] == 1 and not {"Sigmoid", "Tanh", "Sub", "AddV2"} & set(result.ops)


def test_a_fill_reads_the_input_that_has_its_shape():
    with new_graph():
        state = floats([None, 2])
        result = check(ops.ZerosLike(x=cell(state @ noise(2, 4), state)), {state: noise(3, 2)})
    assert set(result.ops) == {"Placeholder", "ZerosLike", "Identity"}


@pytest.mark.parametrize("use", ["read", "fetch", "feed"])
def test_arithmetic_whose_value_matters_stays(use):
    with new_graph():
        x = floats([None])
        value = tf.tanh(tf.exp(x))
        outputs = [ops.ZerosLike(x=-value), *[value] * (use == "read")]
        feed = {x: noise(3)} | ({value: noise(5)} if use == "feed" else {})
        result = check(outputs, feed, fetch=[value.name] * (use == "fetch"))
    assert (result.ops["Tanh"], result.ops["Neg"]) == (1, 0)


def test_parts_of_a_split_that_is_fed_may_differ():
    with new_graph():
        first, second = tf.split(x := floats([None]), 2)
        assert check(ops.ZerosLike(x=first + second), {x: noise(2), second: noise(5)}).ops["AddV2"] == 1


def test_a_fill_stays_in_the_branch_of_a_bypassed_input():
    with new_graph(control_flow_v2=False):
        x, p = floats([None]), flag()
        no, yes = ops.Switch(data=1.0, pred=p)
        merged = ops.Merge(inputs=[ops.ZerosLike(x=x * yes), ops.OnesLike(x=x * no)]).output
        assert not check(merged, [{x: noise(3), p: value} for value in (True, False)]).ops["Mul"]
