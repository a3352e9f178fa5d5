"""The commands and the code of docs/recipes.md run as they are written, and give models with the right answers."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from grappler.testing import count_op_nodes
from support.cli import run_cli
from support.graphs import assert_same, floats, new_graph, noise, v1

_, *_SECTIONS = re.split(r"^## ", (Path(__file__).parents[1] / "docs" / "recipes.md").read_text(), flags=re.MULTILINE)
RECIPES = dict(section.split("\n", 1) for section in _SECTIONS)
IMAGES = noise(4, 6, 6, 3)
CHECKS = {}


def recipe(title):
    """Registers a check. It builds the recipe's input, calls `follow`, and looks at what that left."""
    return lambda check: CHECKS.setdefault(title, check)


def follow(text, monkeypatch, **variables):
    """Returns the variables of its Python blocks, with what each command printed as `printed`."""
    variables |= {"tf": tf, "images": IMAGES, "printed": []}
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, flags=re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(block, variables)
            continue
        for program, *arguments in map(shlex.split, block.replace("\\\n", " ").splitlines()):
            if program == "grappler":
                finished = run_cli(*arguments)
                assert finished.status == 0, finished.stderr
                variables["printed"].append(finished.stdout)
            else:
                assert [program, arguments[0]] == ["python", "-m"]
                monkeypatch.setattr(sys, "argv", arguments[1:])
                runpy.run_module(arguments[1], run_name="__main__")
    return variables


def run_file(path, fetch, feed):
    """In a plain session, which does not forgive a missing device."""
    with new_graph(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(Path(path).read_bytes()), name="")
        return session.run(fetch, feed)


def classifier(images, is_training):
    def variable(name, *shape, **options):
        return v1.get_variable(name, initializer=noise(*shape, seed=len(name)) / 2 + options.pop("mean", 0), **options)

    features = tf.nn.conv2d(images, variable("filter", 3, 3, 3, 4), 1, "VALID")
    scale, offset = variable("gamma", 4, mean=1), variable("beta", 4)
    moving = [variable(name, 4, mean=1, trainable=False) for name in ("moving_mean", "moving_variance")]
    if is_training:
        features, *moments = v1.nn.fused_batch_norm(features, scale, offset)
        for average, moment in zip(moving, moments, strict=True):
            v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, v1.assign_sub(average, (average - moment) * 0.1))
    else:
        features, *_ = v1.nn.fused_batch_norm(features, scale, offset, *moving, is_training=False)
    features = tf.reduce_mean(tf.nn.relu(features), [1, 2])
    features = tf.nn.dropout(features, 0.5) if is_training else features
    return tf.nn.bias_add(features @ variable("kernel", 4, 2), variable("bias", 2), name="logits")


def train():
    """Returns the answers of the author's evaluation graph."""
    with new_graph(), v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
        batches = v1.data.Dataset.from_tensor_slices((IMAGES, [0, 1, 1, 0])).repeat().batch(2)
        images, labels = v1.data.make_one_shot_iterator(batches).get_next()
        with tf.device("/device:GPU:0"):
            loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, classifier(images, True)))
        with tf.control_dependencies(v1.get_collection(v1.GraphKeys.UPDATE_OPS)):
            descend = v1.train.GradientDescentOptimizer(0.5).minimize(loss)
        with tf.control_dependencies([descend]):
            step = tf.train.ExponentialMovingAverage(0.5).apply(v1.trainable_variables())
        session.run(v1.global_variables_initializer())
        for _ in range(4):
            session.run(step)
        v1.train.Saver().save(session, "./model.ckpt")
    with new_graph(), v1.Session() as session:
        logits = classifier(IMAGES, False)
        v1.train.Saver(tf.train.ExponentialMovingAverage(0.5).variables_to_restore()).restore(session, "./model.ckpt")
        return session.run(logits)


@recipe("From someone else's training checkpoint")
def check_checkpoint(follow):
    expected = train()
    summary, nodes, _, differences, verdict = follow()["printed"]
    assert_same(expected, run_file("model.pb", "scores:0", {"image:0": IMAGES}), 1e-5)
    assert re.search(r"^logits +BiasAdd +float32 +\[., 2\]", nodes, re.MULTILINE)
    assert re.search(r"kernel/ExponentialMovingAverage \(variable.*\(constant.* same", differences)
    assert "the models agree" in verdict

    (suggested,) = re.findall(r"grappler (optimize .*)", summary)
    arguments = shlex.split(suggested)
    assert run_cli(*arguments).status == 0
    written = arguments[arguments.index("-o") + 1]
    assert_same(expected, run_file(written, "logits:0", {"IteratorGetNext:0": IMAGES}), 1e-5)


@recipe("Wrap a .pb as a SavedModel")
def check_wrapping(follow):
    with new_graph() as graph:
        tf.nn.softmax(tf.reduce_mean(floats([None, 6, 6, 3], "input_1"), [1, 2]) @ noise(3, 2), name="dense/Softmax")
    Path("frozen.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert_same(run_file("frozen.pb", "dense/Softmax:0", {"input_1:0": IMAGES}), follow()["scores"], 1e-6)


def export():
    """Returns the model's answers."""
    module = tf.Module()
    module.filter, module.bias = tf.Variable(noise(6, 6, 3, 2)), tf.Variable(noise(2))

    @tf.function(input_signature=[tf.TensorSpec([None, 6, 6, 3], name="image")])
    def serve(image):
        return {"scores": tf.sigmoid(tf.nn.bias_add(tf.nn.conv2d(image, module.filter, 1, "VALID"), module.bias))}

    tf.saved_model.save(module, "saved_model", serve)
    return serve(IMAGES)["scores"].numpy()


@recipe("Serving")
def check_serving(follow):
    expected = export()
    follow()
    served = tf.saved_model.load("serving/1").signatures["serving_default"]
    assert_same(expected, served(image=tf.constant(IMAGES))["scores"], 1e-6)
    assert count_op_nodes(served.graph.as_graph_def(), "VarHandleOp") == 0


@recipe("OpenCV")
def check_opencv(follow):
    expected = export()
    assert_same(expected, np.moveaxis(follow(cv2=pytest.importorskip("cv2"))["scores"], 1, -1), 1e-4)


@recipe("ONNX")
def check_onnx(follow):
    pytest.importorskip("tf2onnx")
    runtime, expected = pytest.importorskip("onnxruntime"), export()
    follow()
    assert_same(expected, runtime.InferenceSession("model.onnx").run(["scores:0"], {"image:0": IMAGES})[0], 1e-4)


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(title, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CHECKS[title](lambda **variables: follow(RECIPES[title], monkeypatch, **variables))
