"""--clear-devices and --strip-defaults."""

import pytest
import tensorflow as tf
from tensorflow.python.framework.meta_graph import strip_graph_default_valued_attrs

import grappler
from support.graphs import assert_same, floats, new_graph, noise, v1
from support.saved_models import assert_serves_the_same, read_meta_graph


def all_nodes(graph_def):
    return [*graph_def.node, *(node for function in graph_def.library.function for node in function.node_def)]


def placed_on(device):
    def body(y):
        with tf.device(device):
            return y * 0.5

    with new_graph() as graph:
        x = floats([3])
        with tf.device(device):
            hidden = tf.exp(x)
        with v1.colocate_with(hidden):
            hidden = tf.sin(hidden)
        tf.identity(tf.while_loop(lambda y: y[0] > 0.1, lambda y: [body(y)], [hidden])[0], "y")
    return graph.as_graph_def()


def run(graph_def):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return session.run("y:0", {"x:0": noise(3)})


def test_devices_and_colocation_go():
    result = grappler.optimize(placed_on("/job:worker/device:GPU:1"), fetch="y", freeze=True, clear_devices=True)
    graph_def = result.to_graph_def(v1.GraphDef)
    assert not any(node.device or "_class" in node.attr for node in all_nodes(graph_def))
    assert_same(run(placed_on("")), run(graph_def))
    assert not result.report["notes"]


@pytest.mark.parametrize(
    ("device", "is_foreign"),
    [("/gpu:0", True), ("/job:ps/cpu:0", True), ("/cpu:1", True), ("/job:localhost/replica:0/task:0/cpu:0", False)],
)
def test_a_device_that_a_plain_session_lacks_gets_a_note(device, is_foreign):
    notes = grappler.optimize(placed_on(device), fetch="y", freeze=True).report["notes"]
    assert is_foreign == any("--clear-devices" in note for note in notes)


@pytest.mark.parametrize("freeze", [False, True])
def test_no_default_is_left_that_tensorflow_would_strip(tmp_path, freeze):
    with new_graph(), v1.Session() as session:
        x, kernel = floats([None, 3]), v1.get_variable("kernel", initializer=noise(3, 3))
        y = tf.cond(x[0, 0] > 0, lambda: tf.matmul(x, kernel, transpose_b=True), lambda: x @ kernel)
        session.run(kernel.initializer)
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": y})
    grappler.optimize(tmp_path / "in", freeze=freeze, strip_defaults=True).save(tmp_path / "out")
    written = v1.MetaGraphDef.FromString(read_meta_graph(tmp_path / "out").SerializeToString())
    stripped = v1.MetaGraphDef.FromString(written.SerializeToString())
    strip_graph_default_valued_attrs(stripped)
    assert written == stripped
    calls = [("serving_default", {"x": sign * noise(2, 3)}) for sign in (1, -1)]
    assert_serves_the_same(tmp_path / "in", tmp_path / "out", calls)
