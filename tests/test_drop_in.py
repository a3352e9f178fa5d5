"""OptimizeGraph in the place of TensorFlow's, under the code that really calls it."""

import warnings

import numpy as np
import pytest
import tensorflow as tf
import tf_keras as keras
from google.protobuf import text_format
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
from tensorflow.python.grappler import tf_optimizer as theirs

import grappler
from grappler import tf_optimizer as ours
from support.graphs import floats, new_graph, v1

X = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4)
SPEC = tf.TensorSpec(X.shape, name="x")
layers = keras.layers


def sequence(*stack):
    return keras.Sequential([keras.Input(X.shape[1:], X.shape[0]), *stack])


def branching():
    dense = sequence(layers.Dense(4))
    return lambda x: tf.cond(tf.reduce_max(x) > 0, lambda: dense(x), lambda: -x)


def looking_up():
    table, embedding = layers.IntegerLookup(vocabulary=[3, 5, 7]), layers.Embedding(4, 2)
    return lambda x: embedding(table(tf.cast(x * 8, tf.int64)))


MODELS = {
    "dropout": lambda: sequence(layers.Dense(4), layers.BatchNormalization(), layers.Dropout(0.5, seed=1)),
    "cond": branching,
    "table": looking_up,
    "lstm": lambda: sequence(layers.LSTM(2)),
    "gru": lambda: sequence(layers.Masking(), layers.Bidirectional(layers.GRU(2))),
}
CONVERTIBLE = [name for name in MODELS if name != "table"]  # converters read a table's entries from a SavedModel


def sampled(names, *sample):
    return [pytest.param(name, marks=() if name in sample else pytest.mark.sweep) for name in names]


@pytest.fixture
def with_each(monkeypatch):
    """Runs a function with TensorFlow's OptimizeGraph, then with ours."""

    def run(function):
        expected, calls = function(), []

        def counting(*arguments, **keywords):
            calls.append(arguments)
            return ours.OptimizeGraph(*arguments, **keywords)

        with monkeypatch.context() as patch:
            patch.setattr(theirs, "OptimizeGraph", counting)
            got = function()
        assert calls
        return expected, got

    return run


def count_calls(function):
    return sum(op.type.endswith("PartitionedCall") for op in function.graph.get_operations())


def traced(name):
    model = MODELS[name]()
    inner = tf.function(lambda x: model(x))
    return tf.function(lambda x: inner(x), input_signature=[SPEC])


@pytest.mark.filterwarnings("ignore:grappler does not lower")
@pytest.mark.parametrize("name", sampled(MODELS, "dropout", "cond", "table"))
def test_convert_variables_to_constants(name, with_each):
    model = traced(name)
    function = model.get_concrete_function()
    captured = {inner.name: outer for outer, inner in function.graph.captures}

    def freeze():
        flags = [(lower, aggressive) for lower in (False, True) for aggressive in (False, True)]
        return [convert_variables_to_constants_v2(function, *pair) for pair in flags]

    for expected, got in zip(*with_each(freeze), strict=True):
        assert count_calls(got) <= count_calls(expected)
        assert [tensor.name for tensor in got.inputs + got.outputs] == [
            tensor.name for tensor in expected.inputs + expected.outputs
        ]
        (answer,) = got(tf.constant(X), *(captured[tensor.name] for tensor in got.inputs[1:]))  # a table's stay inputs
        np.testing.assert_allclose(answer, function(X), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", sampled(CONVERTIBLE, "cond"))
def test_tf_lite_converter(name, with_each):
    model = traced(name)

    def answer():
        converter = tf.lite.TFLiteConverter.from_concrete_functions([model.get_concrete_function()])
        interpreter = tf.lite.Interpreter(model_content=converter.convert())
        interpreter.allocate_tensors()
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], X)
        interpreter.invoke()
        return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])

    np.testing.assert_allclose(*with_each(answer), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", sampled(CONVERTIBLE, "lstm"))
def test_tf2onnx(name, with_each, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime
    import tf2onnx

    function = traced(name)

    def convert():
        return tf2onnx.convert.from_function(function, [SPEC], opset=17)[0]

    expected, got = with_each(convert)
    heavy = {"LSTM", "GRU", "Loop", "If"}
    assert sorted(n.op_type for n in got.graph.node if n.op_type in heavy) == sorted(
        n.op_type for n in expected.graph.node if n.op_type in heavy
    )
    (answer,) = onnxruntime.InferenceSession(got.SerializeToString()).run(None, {"x": X})
    np.testing.assert_allclose(answer, function(X), rtol=1e-4, atol=1e-5)


def test_only_aggressive_inlining_copies_a_seeded_stream(with_each):
    noisy = tf.function(lambda x: x + tf.random.uniform([], seed=1))
    function = tf.function(lambda x: noisy(noisy(x))).get_concrete_function(SPEC)
    _, got = with_each(lambda: [convert_variables_to_constants_v2(function, False, flag) for flag in (False, True)])
    assert list(map(count_calls, got)) == [2, 0]
    plain = grappler.optimize(function.graph.as_graph_def(), fetch="Identity", aggressive=True).to_graph_def()
    assert grappler.testing.count_op_nodes(plain, "StatefulPartitionedCall") == 2


def config_of(text):
    return text_format.Parse(f"graph_options {{ rewrite_options {{ min_graph_nodes: -1 {text} }} }}", v1.ConfigProto())


def meta_graph_of(build):
    with new_graph():
        v1.add_to_collection("train_op", build())
        return v1.train.export_meta_graph()


def test_moved_asset_is_accepted_and_stays_replaceable():
    def build():
        path = tf.constant("/moved/words.txt", name="path")
        v1.add_to_collection("asset_filepaths", path)
        return tf.reshape(path, [1], "y")

    graph_def = ours.OptimizeGraph(v1.ConfigProto(), meta_graph_of(build))
    with new_graph(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        assert session.run("y:0", {"path:0": "here"}).tolist() == [b"here"]


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("pin_to_host_optimization: ON", "'pin_to_host'"),
        ("optimizers: 'memory'", "'memory'"),
        ("optimizers: 'MyPlugIn'", "'MyPlugIn'"),
        ("custom_optimizers { name: 'TensorRTOptimizer' }", "'TensorRTOptimizer'"),
        ("meta_optimizer_timeout_ms: 5", "meta_optimizer_timeout_ms"),
        ("post_optimization_verifier_config { structure_verifier: ON }", "post_optimization_verifier_config"),
    ],
)
def test_what_is_skipped_is_one_warning(text, word):
    with pytest.warns(UserWarning, match=word) as caught:
        graph_def = ours.OptimizeGraph(config_of(text), meta_graph_of(lambda: floats() + -tf.constant(1.0)))
    assert len(caught) == 1
    assert grappler.testing.count_op_nodes(graph_def, "Neg") == text.startswith("optimizers")


def test_control_flow_that_stays_whole_is_a_warning_only_if_tensorflow_would_lower_it():
    meta_graph = meta_graph_of(lambda: tf.while_loop(lambda i: i < 9, lambda i: [i * 2], [floats()])[0])
    with pytest.warns(UserWarning, match="'while' stays whole"):
        ours.OptimizeGraph(config_of(""), meta_graph)
    with warnings.catch_warnings(action="error"):
        ours.OptimizeGraph(config_of("function_optimization: OFF"), meta_graph)
