"""With no options, a SavedModel gives the gradients that it gave, and is no larger."""

import numpy as np
import pytest
import tensorflow as tf

import grappler
from support.graphs import assert_same, floats, new_graph, v1
from support.saved_models import assert_no_larger, assert_serves_the_same, train_step

X = np.float32([[0.5, -3.0], [1.0, 2.0]])


@tf.custom_gradient
def log1pexp(x):
    exp = tf.exp(x)
    return tf.math.log(1 + exp), lambda upstream: upstream * 3 * (1 - 1 / (1 + exp))


def unread_result(x, w):
    return tf.function(lambda: (x * 2.0, x * w))()[0]


def declared_shape(x, w, through=tf.identity):
    """Only set_shape tells the rank, without which the gradient of svd fails."""
    matrix = through(tf.reshape(x * w, tf.boolean_mask([2, 2], tf.abs(x[0]) > 0)))
    matrix.set_shape([2, 2])
    return tf.linalg.svd(matrix)[0]


def loop_of_conds(x, w):
    for i in tf.range(tf.shape(x)[0]):
        x = tf.tanh(x * w) if i % 2 == 0 else x * x
    return x


def second_derivative(x, w):
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = loop_of_conds(x, w)
        slope = inner.gradient(y, x)
    return outer.gradient(slope, w)


def in_loop(body):
    return lambda x, w: tf.while_loop(lambda i, _: i < 2, lambda i, h: (i + 1, body(h, w)), (0, x))[1]


def in_cond(test, body):
    return lambda x, w: tf.cond(test(x), lambda: body(x, w), lambda: x + w)


def layer(x, w):
    return tf.tanh(x * w * (tf.constant(2.0) + 1.0))


def at_run_time(x):
    return x[0, 0] > 0


def always(_):
    return tf.identity(tf.constant(2)) > 1


FLOWS = {
    "cond": in_cond(at_run_time, layer),
    "constant cond": in_cond(always, layer),
    "loop": in_loop(layer),
    "cond in loop": in_loop(in_cond(at_run_time, layer)),
    "constant cond in loop": in_loop(in_cond(always, layer)),
    "loop in constant cond": in_cond(always, in_loop(layer)),
    "loop in loop": in_loop(in_loop(layer)),
    "scan": lambda x, w: tf.scan(lambda h, row: layer(h + row, w), x),
    "declared shape": declared_shape,
    "shape declared on a product with one": lambda x, w: declared_shape(x, w, lambda matrix: matrix * 1.0),
    "shape declared on a double negation": lambda x, w: declared_shape(x, w, lambda matrix: tf.negative(-matrix)),
}
FUNCTIONS = {
    "custom gradients": lambda x, w: log1pexp(tf.function(log1pexp)(log1pexp(x * w))),
    "swishes": lambda x, w: tf.nn.silu(tf.function(tf.nn.silu)(tf.nn.silu(x * w))),
    "unread result": unread_result,
    "shape declared in a call": lambda x, w: tf.function(declared_shape)(x, w),
    "second derivative": second_derivative,
}


@pytest.mark.parametrize("name", FLOWS | FUNCTIONS)
def test_tf2_model(name, tmp_path):
    module, body = tf.Module(), (FLOWS | FUNCTIONS)[name]
    module.w = tf.Variable([1.0, 2.0])
    module.f = tf.function(lambda x: body(x, module.w), input_signature=[tf.TensorSpec([None, 2], name="x")])
    tf.saved_model.save(module, tmp_path / "in", module.f)
    grappler.optimize(tmp_path / "in").save(tmp_path / "out")
    expected, actual = (train_step(tmp_path / folder, {"x": X}) for folder in ("in", "out"))
    assert len(expected[1]) == 2
    assert_same(expected, actual, tolerance=1e-5)
    assert_no_larger(tmp_path / "in", tmp_path / "out")


def v1_gradients(folder):
    with new_graph(control_flow_v2=False) as graph, v1.Session() as session:
        signature = v1.saved_model.loader.load(session, ["serve"], str(folder)).signature_def["serving_default"]
        x, y = (graph.get_tensor_by_name(info.name) for info in (signature.inputs["x"], signature.outputs["y"]))
        return session.run(tf.gradients(y, [x, *v1.trainable_variables()]), {x: X})


def save_v1(folder, body):
    with new_graph(control_flow_v2=False), v1.Session() as session:
        x, w = floats([2, 2]), v1.Variable([1.0, 2.0], use_resource=False)
        y = body(x, w) + 1
        session.run(w.initializer)
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})


@pytest.mark.parametrize("name", FLOWS)
def test_tf1_model(name, tmp_path):
    save_v1(tmp_path / "in", FLOWS[name])
    grappler.optimize(tmp_path / "in").save(tmp_path / "out")
    assert_same(v1_gradients(tmp_path / "in"), v1_gradients(tmp_path / "out"), tolerance=1e-5)
    assert_no_larger(tmp_path / "in", tmp_path / "out")


def test_tf1_loop_that_no_output_needs_still_goes(tmp_path):
    save_v1(tmp_path / "in", lambda x, w: [in_loop(layer)(x, w), x * w][1])
    result = grappler.optimize(tmp_path / "in")
    result.save(tmp_path / "out")
    assert "Enter" not in result.report["ops_after"]
    assert_same(v1_gradients(tmp_path / "in"), v1_gradients(tmp_path / "out"))


def test_graph_that_would_grow_is_left_as_it_was(tmp_path):
    module, spec = tf.Module(), [tf.TensorSpec([], name="x")]
    module.f = tf.function(lambda x: x + tf.square(tf.range(1000.0)), input_signature=spec)
    module.g = tf.function(lambda x: x * (tf.constant(2.0) + 1.0), input_signature=spec)
    tf.saved_model.save(module, tmp_path / "in", module.f)
    result = grappler.optimize(tmp_path / "in")
    result.save(tmp_path / "out")
    assert_no_larger(tmp_path / "in", tmp_path / "out")
    assert_serves_the_same(tmp_path / "in", tmp_path / "out", [("serving_default", {"x": 1.0})])
    assert (result.report["ops_after"]["Range"], result.report["ops_after"]["AddV2"]) == (1, 1)
    assert "would have grown" in result.report["notes"][0]
    assert "Range" not in grappler.optimize(tmp_path / "in", signature="serving_default").report["ops_after"]
