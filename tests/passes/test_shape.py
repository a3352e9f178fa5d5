import pytest
import tensorflow as tf

import grappler
from support.graphs import check, flag, floats, new_graph, noise, ops
from support.wiring import graph_def, node

PASSES = ["shape"]


def test_known_queries_become_constants():
    with new_graph():
        x, y = floats([2, 3]), floats([None], "y")
        queries = [ops.Shape(input=-x), ops.Size(input=x), ops.Rank(input=y), *ops.ShapeN(input=[x, y])]
        result = check(queries, [{x: noise(2, 3), y: noise(n)} for n in (1, 5)], passes=PASSES)
    assert [result.ops[op] for op in ("Shape", "Size", "Rank", "ShapeN", "Neg")] == [0, 0, 0, 1, 0]


def test_fed_tensor_has_an_unknown_shape():
    with new_graph():
        x = floats([2])
        inner = tf.tanh(x)
        assert check(ops.Shape(input=inner), {inner: noise(2)}, passes=PASSES).ops["Shape"] == 1


@pytest.mark.parametrize(("producer", "is_scalar"), [(21, False), (22, True)])
def test_empty_shape_of_an_old_placeholder_is_unknown(producer, is_scalar):
    graph = graph_def(node("x", "Placeholder", shape={"shape": {}}), node("out", "Rank", "x"))
    graph.versions.producer = producer
    assert ("Const" in grappler.optimize(graph, fetch="out").report["ops_after"]) == is_scalar


def test_variable_that_may_be_resized_has_an_unknown_shape():
    with new_graph():
        variable = ops.VariableV2(shape=[1], dtype=tf.float32)
        init = ops.Assign(ref=variable, value=[1.0, 2.0], validate_shape=False).op
        assert check(ops.Shape(input=variable), init=[init]).ops["Shape"] == 1


@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize(("step", "n_left"), [(lambda x: x * 2.0, 0), (lambda x: tf.concat([x, x], 0), 1)])
def test_shapes_through_loops(v2, step, n_left):
    with new_graph(v2):
        x, invariants = floats([2]), [tf.TensorShape([]), tf.TensorShape([None])]
        _, y = tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, step(y)), [0, x], invariants)
        assert check(ops.Shape(input=y), {x: noise(2)}, passes=PASSES).ops["Shape"] == n_left


@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize(("size", "n_left"), [(2, 0), (3, 1)])
def test_shapes_through_branches(v2, size, n_left):
    with new_graph(v2):
        x, p = floats([2]), flag()
        y = tf.cond(p, lambda: -x, lambda: tf.ones([size]))
        feeds = [{x: noise(2), p: value} for value in (True, False)]
        assert check(ops.Shape(input=y), feeds, passes=PASSES).ops["Shape"] == n_left


def test_shapes_through_calls_keep_unknown_sizes_apart():
    positives = tf.function(lambda x: tf.where(x > 0.0)[:, 0], experimental_attributes={"_noinline": True})
    with new_graph():
        x, y = floats([3]), floats([3], "y")
        sizes = [ops.Shape(input=positives(tensor)) for tensor in (x, y)]
        result = check([tf.equal(*sizes), ops.Rank(input=positives(x))], {x: [1, 1, 0], y: [1, 0, 0]})
    assert (result.ops["Equal"], result.ops["Rank"]) == (1, 0)


@pytest.mark.parametrize(("keep_dims", "n_sizes"), [(False, 1), (True, 0)])
def test_product_of_a_shape_is_a_size(keep_dims, n_sizes):
    with new_graph():
        x = floats([None, None])
        product = ops.Prod(input=tf.shape(x), axis=[0], keep_dims=keep_dims)
        assert check(product, {x: noise(2, 3)}, passes=PASSES).ops["Size"] == n_sizes


@pytest.mark.parametrize(("axis", "n_left"), [(1, 0), (0, 2)])
def test_ratio_of_sizes(axis, n_left):
    with new_graph():
        x = floats([None, 4])
        ratio = tf.size(x) // ops.Size(input=tf.reduce_sum(x, axis))
        result = check(ratio, [{x: noise(n, 4)} for n in (1, 3)], passes=PASSES)
    assert result.ops["Size"] + result.ops["FloorDiv"] == n_left
