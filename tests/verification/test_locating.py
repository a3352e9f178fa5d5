import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import grappler
from support.cli import run_cli
from support.graphs import flag, floats, new_graph, noise, v1


def located(original, optimized, **options):
    """The first tensor's name, and all that is said of it."""
    with pytest.raises(grappler.GrapplerError, match="the models differ") as caught:
        grappler.verify(original, optimized, locate=True, **options)
    found = re.search(r"the first tensor that differs is '(.*?):0'.*", str(caught.value))
    assert found, caught.value
    return found[1], found[0]


def node_of(graph_def, suffix):
    (node,) = (node for node in graph_def.node if node.name.endswith(suffix))
    return node


def edited(graph_def, suffix, op=None):
    """With another op at that node, or else with the first element of that constant changed."""
    copy = v1.GraphDef.FromString(graph_def.SerializeToString())
    node = node_of(copy, suffix)
    if op is None:
        value = tf.make_ndarray(node.attr["value"].tensor)
        value.flat[0] += 1
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value))
    else:
        node.op = op
    return copy


@pytest.fixture(scope="module")
def network():
    with new_graph() as graph:
        y = floats([2, 6, 6, 3])
        for seed, layer in enumerate("abc"):
            y = tf.nn.conv2d(
                y, tf.constant(noise(3, 3, 3, 3, seed=seed), name=f"{layer}/w"), 1, "SAME", name=f"{layer}/conv"
            )
            statistics = (noise(3, seed=4 * seed + index) + 2 for index in range(4))
            y = tf.tanh(
                v1.nn.fused_batch_norm(y, *statistics, is_training=False, name=f"{layer}/norm")[0], f"{layer}/act"
            )
        tf.identity(y, "out")
    return graph.as_graph_def()


@pytest.mark.parametrize(
    ("suffix", "op", "first", "cause"),
    [
        ("b/act", "Sigmoid", "b/act", "its op is Sigmoid"),
        ("b/w/scaled", None, "b/conv", "its input 'b/w' differs from 'b/w/scaled'"),
        ("b/conv/bias", None, "b/norm", "its op is BiasAdd"),
    ],
)
def test_folded_batch_norms_do_not_mislead(network, suffix, op, first, cause):
    folded = grappler.optimize(network, fetch="out").to_graph_def(v1.GraphDef)
    name, said = located(network, edited(folded, suffix, op), fetch="out")
    assert name == first and cause in said


def test_a_scale_that_nothing_makes_up_for_is_a_difference(network):
    scaled = v1.GraphDef.FromString(network.SerializeToString())
    tensor = node_of(scaled, "b/w").attr["value"].tensor
    tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(tensor) * 2))
    assert located(network, scaled, fetch="out")[0] == "b/conv"


def test_the_command(network, tmp_path):
    for name, graph_def in {"a.pb": network, "b.pb": edited(edited(network, "c/w"), "a/act", "Sin")}.items():
        (tmp_path / name).write_bytes(graph_def.SerializeToString())
    finished = run_cli("verify", tmp_path / "a.pb", tmp_path / "b.pb", "--locate")
    assert finished.status == 1 and "the first tensor that differs is 'a/act:0' (Tanh)" in finished.stdout
    finished = run_cli("verify", tmp_path / "a.pb", tmp_path / "a.pb", "--locate")
    assert finished.status == 0 and "first tensor" not in finished.stdout


def test_a_result(network):
    assert located(network, grappler.optimize(edited(network, "c/w"), fetch="out"))[0] == "c/conv"


@pytest.mark.parametrize("inliner", ["grappler", "tensorflow"])
def test_through_calls_that_one_has_inlined(tmp_path, inliner):
    module = tf.Module()
    module.kernel = tf.Variable(noise(4, 4), name="kernel")
    inner = tf.function(lambda x: tf.sin(tf.tanh(x @ module.kernel, "squash"), "wave"))
    serve = tf.function(lambda x: {"Identity": tf.exp(inner(x))}).get_concrete_function(tf.TensorSpec([2, 4], name="x"))
    tf.saved_model.save(module, tmp_path, serve)
    if inliner == "grappler":
        frozen = grappler.optimize(tmp_path, freeze=True).to_graph_def(v1.GraphDef)
    else:
        frozen = convert_variables_to_constants_v2(serve).graph.as_graph_def()
    assert located(tmp_path, edited(frozen, "squash", "Sigmoid"))[0].endswith("PartitionedCall/squash")


@pytest.mark.parametrize(
    ("suffix", "first"),
    [("then", "outer/inner/then"), ("else", "outer/else"), ("step", "loop/Exit_1"), ("last", "last")],
)
def test_branches_and_loops(suffix, first):
    with new_graph(control_flow_v2=False) as graph:
        x, p = floats([3]), flag()

        def nested():
            return tf.cond(tf.size(x) > 0, lambda: tf.sin(x, "then"), lambda: -x, name="inner")

        y = tf.cond(p, nested, lambda: tf.sin(x * 2, "else"), name="outer")
        y = tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.sin(y, "step")), (0, y), name="loop")[1]
        tf.identity(tf.sin(y, "last"), "out")
    original, inputs = graph.as_graph_def(), {"p": np.array(suffix != "else")}
    assert located(original, edited(original, suffix, "Cos"), fetch="out", inputs=inputs)[0] == first


def test_neither_random_tensors_nor_harmless_differences_come_first():
    with new_graph() as graph:
        x = floats([3])
        tf.add(x, tf.random.uniform([3]), "noisy")
        tf.identity(tf.sin(tf.square(tf.negative(x, "sign")), "fault"), "out")
    original = graph.as_graph_def()
    changed = edited(edited(original, "sign", "Abs"), "fault", "Cos")
    assert located(original, changed, fetch=["noisy", "out"])[0] == "fault"


def test_with_options_that_change_the_model_on_purpose(tmp_path):
    with new_graph(control_flow_v2=False), v1.Session() as session:
        x = tf.negative(floats([3], "raw"), "cut")
        y = tf.multiply(x, v1.get_variable("w", initializer=noise(3)), "scaled")
        y = tf.cond(flag("is_training"), lambda: tf.nn.dropout(y, 0.5), lambda: y)
        tf.exp(tf.sin(y, "fault"), "out")
        tf.train.ExponentialMovingAverage(0.5).apply(v1.trainable_variables())
        session.run(v1.global_variables_initializer())
        session.run(v1.trainable_variables()[0].assign(noise(3, seed=1)))
        meta = v1.train.Saver().save(session, str(tmp_path / "model")) + ".meta"
    options = {"fetch": "out", "cut_at": "cut", "inference": True, "ema": True, "rename": {"cut": "a", "out": "b"}}
    frozen = grappler.optimize(meta, freeze=True, **options).to_graph_def(v1.GraphDef)
    assert located(meta, edited(frozen, "fault", "Cos"), **options)[0] == "fault"
    assert "(Exp, now 'b:0')" in located(meta, edited(frozen, "b", "Cos"), **options)[1]


def test_a_result_with_new_names_and_an_inner_fetch():
    def model(inner):
        call = tf.function(lambda x: tf.exp(tf.sin(inner(x, "fault")), "inner") + 1, autograph=False)
        with new_graph() as graph:
            tf.identity(call(floats([3])), "out")
        return graph.as_graph_def()

    result = grappler.optimize(model(tf.cos), fetch="PartitionedCall/inner", rename={"x": "rows"})
    assert located(model(tf.tanh), result)[0] == "PartitionedCall/fault"


def test_it_says_when_it_cannot(network):
    with pytest.raises(grappler.GrapplerError, match=r"the models differ.*cannot be located"):
        grappler.verify(network, edited(network, "b/act", "NoSuchOp"), fetch="out", locate=True)
