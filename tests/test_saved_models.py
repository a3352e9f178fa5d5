"""Optimized, a model still loads wherever it did."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import grappler
from support.cli import run_cli
from support.graphs import assert_same, flag, floats, new_graph, noise, v1
from support.saved_models import assert_serves_the_same, read_meta_graph, serve

CALLS = [("serving_default", {"x": noise(2)})]


@pytest.fixture(scope="module")
def module_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("module")
    (folder / "words.txt").write_text("a\nb\n")

    @tf.custom_gradient
    def halved_gradient(x):
        return tf.identity(x), lambda upstream: upstream / 2.0

    module = tf.Module()
    module.weight, module.offset = tf.Variable([1.5, -2.0]), tf.constant(noise(200))
    initializer = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(initializer, -1)
    inner = tf.function(lambda x: halved_gradient(x * module.weight) + tf.stop_gradient(module.weight) * module.weight)

    @tf.function(input_signature=[tf.TensorSpec([2])])
    def predict(x):
        for _ in tf.range(3):
            x = inner(x) * 0.5 if x[0] > 0 else tf.tanh(x * module.weight)
        return x + module.offset[:2]

    module.predict = predict
    module.look_up = tf.function(lambda word: module.table.lookup(word), input_signature=[tf.TensorSpec([], tf.string)])
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    tf.saved_model.save(module, folder / "model", {"serving_default": predict, "look_up": module.look_up}, options)
    return folder / "model"


def test_both_loaders_give_the_same_answers(module_folder, tmp_path):
    result = grappler.optimize(module_folder)
    result.save(tmp_path / "out")
    assert_serves_the_same(module_folder, tmp_path / "out", [*CALLS, ("look_up", {"word": "b"})])
    reasons = {call["reason"][:18] for call in result.report["calls_not_inlined"]}
    assert reasons == {"it is the saver's,", "the model can be f", "a copy of its body"}
    assert grappler.optimize(tmp_path / "out").to_bytes() == result.to_bytes()


def gradient(folder, loss):
    model = tf.saved_model.load(folder)
    with tf.GradientTape() as tape:
        value = loss(model)
    return tape.gradient(value, model.weight)


def test_gradients_through_control_flow_stay(module_folder, tmp_path):
    grappler.optimize(module_folder).save(tmp_path / "out")
    assert_same(
        *(gradient(folder, lambda model: model.predict([1.0, 2.0])) for folder in (module_folder, tmp_path / "out"))
    )


def test_v1_saved_model_keeps_its_gradients(tmp_path):
    with new_graph(), v1.Session() as session:
        x, weight = floats(), tf.Variable(3.0)
        session.run(weight.initializer)
        v1.saved_model.simple_save(
            session, str(tmp_path / "in"), {"x": x}, {"y": x * weight * tf.stop_gradient(weight)}
        )
    grappler.optimize(tmp_path / "in").save(tmp_path / "out")
    model = tf.saved_model.load(tmp_path / "out")
    with tf.GradientTape() as tape:
        y = model.signatures["serving_default"](tf.constant(1.0))["y"]
    assert tape.gradient(y, model.variables) == [3.0]


def test_static_shape_that_a_gradient_needs_stays(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
    def norm(shape):
        matrix = tf.identity(tf.reshape(module.weight, shape))
        matrix.set_shape([1, 2])
        return tf.linalg.svd(matrix)[0]

    module = tf.Module()
    module.weight, module.norm = tf.Variable([3.0, 4.0]), norm
    tf.saved_model.save(module, tmp_path / "in")
    grappler.optimize(tmp_path / "in").save(tmp_path / "out")
    assert_same(gradient(tmp_path / "out", lambda model: model.norm([1, 2])), np.float32([0.6, 0.8]))


def test_custom_gradient_stays(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(3.0)
    tripled = tf.custom_gradient(lambda x: (tf.identity(x), lambda upstream: upstream * 3.0))
    module.loss = tf.function(lambda: tf.function(tripled)(module.weight * 2.0), input_signature=[])
    tf.saved_model.save(module, tmp_path / "in")
    grappler.optimize(tmp_path / "in").save(tmp_path / "out")
    assert gradient(tmp_path / "out", lambda model: model.loss()) == 6.0


@pytest.mark.parametrize("calls", [CALLS, [("look_up", {"word": "a"})]])
def test_signature_keeps_only_what_serves_it(module_folder, tmp_path, calls):
    ((key, _),) = calls
    result = grappler.optimize(module_folder, signature=key)
    result.save(tmp_path / "out")
    assert_serves_the_same(module_folder, tmp_path / "out", calls)
    assert list(tf.saved_model.load(tmp_path / "out").signatures) == [key]
    assert ("Tanh" in result.report["ops_after"]) == (key == "serving_default")
    assert "StopGradient" not in result.report["ops_after"]
    assert {call["reason"][:18] for call in result.report["calls_not_inlined"]} == {"it is the saver's,"}


def test_keras_model_loads_and_trains_the_same(tmp_path):
    layers = tf_keras.layers
    model = tf_keras.Sequential(
        [layers.Input((4, 3)), layers.SimpleRNN(3), layers.BatchNormalization(), layers.Dense(1)]
    )
    model.save(tmp_path / "in")
    grappler.optimize(tmp_path / "in").save(tmp_path / "out")
    outcomes = []
    for name in ("in", "out"):
        loaded = tf_keras.models.load_model(tmp_path / name, compile=False)
        traced = tf.saved_model.load(tmp_path / name)
        with tf.GradientTape() as tape:
            loss = tf.square(traced(noise(2, 4, 3), True))
        outcomes.append([loaded(noise(2, 4, 3)), loss, tape.gradient(loss, traced.trainable_variables)])
    assert_same(*outcomes, tolerance=1e-4)


def test_meta_graph_imports_restores_and_trains(tmp_path):
    with new_graph(control_flow_v2=False), v1.Session() as session:
        x, p, weight = floats(), flag(), v1.Variable(2.0, name="w", use_resource=False)
        (y,) = tf.while_loop(lambda y: y < 9.0, lambda y: [y * weight + tf.square(1.0)], [x])
        loss = tf.identity(tf.cond(p, lambda: tf.identity(y), lambda: -y), "loss")
        v1.add_to_collection("mine", tf.identity(x, "collected"))
        v1.train.GradientDescentOptimizer(0.01).minimize(loss)
        session.run(weight.initializer)
        v1.train.Saver().save(session, str(tmp_path / "in"))
    grappler.optimize(tmp_path / "in.meta", fetch="loss").save(tmp_path / "out.meta")
    losses = []
    for name in ("in.meta", "out.meta"):
        with tf.Graph().as_default(), v1.Session() as session:
            v1.train.import_meta_graph(str(tmp_path / name)).restore(session, str(tmp_path / "in"))
            session.run(v1.get_collection("train_op"), feed := {"x:0": 1.0, "p:0": True})
            losses.append(session.run(["loss:0", v1.get_collection("mine"), v1.trainable_variables()], feed))
    assert_same(*losses)

    assert run_cli("optimize", tmp_path / "in.meta", "-o", tmp_path / "out.pb", "--fetch", "loss").status == 0
    left = {node.name for node in v1.GraphDef.FromString((tmp_path / "out.pb").read_bytes()).node}
    assert {"loss", "save/restore_all"} <= left and not {"GradientDescent", "collected"} & left

    grappler.optimize(tmp_path / "in.meta", fetch="loss").save(tmp_path / "folder")
    assert read_meta_graph(tmp_path / "folder").signature_def["serving_default"].inputs.keys() == {"x", "p"}
    assert_same(serve(tmp_path / "folder", [("serving_default", {"x": 1.0, "p": True})]), [{"loss": np.float32(15)}])
