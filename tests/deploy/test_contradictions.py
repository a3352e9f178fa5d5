import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_nodes
from support.graphs import flag, floats, new_graph, noise, v1

# What reads an input of (2, 4), a shape that it takes too, and one that it does not.
CASES = {
    "Reshape": (lambda x: tf.reshape(x, [8]), (1, 8), (1, 4)),
    "Reshape with -1": (lambda x: tf.reshape(x, [-1, 8]), (4, 4), (3, 4)),
    "MatMul": (lambda x: tf.matmul(x, noise(3, 4), transpose_b=True), (5, 4), (2, 3)),
    "AddV2": (lambda x: x + noise(2, 4), (1, 4), (3, 4)),
    "ConcatV2": (lambda x: tf.concat([x, noise(2, 1)], -1), (2, 9), (1, 4)),
    "Conv2D": (lambda x: tf.nn.conv2d(x[None, None], noise(1, 1, 4, 2), 1, "SAME"), (3, 4), (2, 3)),
    "EnsureShape": (lambda x: tf.ensure_shape(x, [2, None]), (2, 1), (1, 4)),
    "Reshape in a call": (tf.function(lambda x: tf.reshape(x, [8])), (1, 8), (1, 4)),
}


@pytest.mark.parametrize("case", CASES)
def test_shape_that_a_node_cannot_take_is_refused(case):
    build, fitting, contradicting = CASES[case]
    with new_graph() as graph:
        tf.identity(build(floats([2, 4])), "y")
    result = grappler.optimize(graph.as_graph_def(), fetch="y", shape={"x": fitting})
    (answer,) = evaluate_nodes(result.to_graph_def(v1.GraphDef), ["y"], {"x": noise(*fitting)})
    assert answer.size and not result.report["notes"]
    with pytest.raises(ValueError, match=f"the {case.split()[0]} '.*' would get"):
        grappler.optimize(graph.as_graph_def(), fetch="y", shape={"x": contradicting})


def test_node_in_a_branch_is_a_note_and_one_that_no_output_needs_is_nothing():
    with new_graph(control_flow_v2=False) as graph:
        x = floats([2, 4])
        tf.identity(tf.cond(flag(), lambda: tf.reshape(x, [2, 4], "fixed"), lambda: x), "y")
        tf.negative(x, "z")
    notes = {
        name: grappler.optimize(graph.as_graph_def(), fetch=name, shape={"x": "1,4"}).report["notes"] for name in "yz"
    }
    assert "'cond/fixed'" in notes["y"][0] and not notes["z"]


@pytest.mark.parametrize("freeze", [False, True])
def test_signature_of_a_trainable_model_is_checked_too(freeze, tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    module.f = tf.function(lambda x: tf.reshape(x, [8], "flatten") * module.scale)
    tf.saved_model.save(module, tmp_path, module.f.get_concrete_function(tf.TensorSpec([2, 4], name="x")))
    with pytest.raises(ValueError, match="flatten"):
        grappler.optimize(tmp_path, shape={"x": "1,4"}, freeze=freeze)
