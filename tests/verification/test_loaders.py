"""What verifying compares when no output is named, and how it treats TensorFlow and its caller."""

import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.api.verifying import verify
from grappler.errors import InputError, MismatchError
from support.cli import run_cli
from support.graphs import flag, floats, new_graph, noise, v1


def graph_def(build, *arguments):
    with new_graph() as graph:
        build(floats([None, 3]), *arguments)
    return graph.as_graph_def()


def after_many_ends(x, sign):
    for index in range(25):
        tf.add(x, float(index))
    tf.multiply(x, sign)


def after_many_conds(x, sign):
    training = flag()
    for _ in range(22):
        x = tf.raw_ops.Merge(inputs=tf.raw_ops.Switch(data=x, pred=training))[0]
        tf.raw_ops.Switch(data=training, pred=training)
    tf.multiply(x, sign)


def in_a_second_port(x, sign):
    tf.identity_n([x, x * sign])


def in_a_gradient(x, sign):
    tf.gradients(tf.square(x), x, tf.ones_like(x) * sign)


def beside_a_saver(x, sign):
    v1.get_variable("weights", initializer=noise(3), use_resource=False) * x * sign
    v1.train.Saver()


@pytest.mark.parametrize("build", [after_many_ends, after_many_conds, in_a_second_port, in_a_gradient, beside_a_saver])
def test_every_end_is_compared(build):
    assert verify(graph_def(build, 1.0), graph_def(build, 1.0))["complete"]
    with pytest.raises(MismatchError):
        verify(graph_def(build, 1.0), graph_def(build, -1.0))


def test_an_end_that_cannot_run_keeps_it_from_agreeing():
    model = graph_def(lambda x: (tf.reshape(x, [3, 1009]), -x))
    found = verify(model, model)
    assert (found["complete"], found["summary"].startswith("no difference in 1 of 2 outputs")) == (False, True)
    with pytest.raises(InputError, match="cannot run"):
        verify(model, model, fetch="Reshape")


def test_a_result_remembers_its_options():
    model = graph_def(lambda x: (tf.negative(tf.exp(x, "inner"), "kept"), tf.abs(x)))
    options = {"fetch": "kept", "cut_at": "inner"}
    found = verify(model, grappler.optimize(model, **options))
    assert found == grappler.optimize(model, verify=True, **options).report["verification"]
    assert [row["name"] for row in found["outputs"]] == ["kept"]


@pytest.mark.parametrize(
    ("format", "loader"),
    [(None, "import_graph_def"), ("pbtxt", "import_graph_def"), ("meta", "import_meta_graph"), ("saved_model", "load")],
)
def test_the_result_goes_through_the_loader_of_its_format(format, loader):
    result = grappler.optimize(graph_def(lambda x: tf.negative(x, "out")), fetch="out", format=format, verify=True)
    assert result.report["verification"]["loaders"][0].endswith(loader)


def save(folder, function, *specs):
    model = tf.Module()
    model.weight = tf.Variable(2.0)
    model.run = tf.function(lambda *inputs: function(model, *inputs), input_signature=specs, autograph=False)
    model.serve = tf.function(lambda x: x * model.weight, input_signature=[tf.TensorSpec([2])], autograph=False)
    tf.saved_model.save(model, str(folder), model.serve)
    return folder


@pytest.mark.parametrize("nested", [False, True])
def test_tensorflow_optimizes_no_saved_function(tmp_path, nested):
    """Its optimizer would make the first the second, which differs for NaN."""

    def saved(name, test):
        body = tf.function(test, autograph=False, experimental_attributes={"_noinline": True}) if nested else test
        return save(tmp_path / name, lambda _, x: tf.cast(body(x * np.nan), tf.float32), tf.TensorSpec([2]))

    with pytest.raises(MismatchError, match="at 'run'"):
        verify(saved("a", lambda x: tf.logical_not(x < 0)), saved("b", lambda x: x >= 0))


@pytest.mark.parametrize("spec", [tf.RaggedTensorSpec([None, None]), tf.SparseTensorSpec([None, 3])])
def test_functions_of_composite_tensors(tmp_path, spec):
    first = save(tmp_path / "a", lambda _, x: x * 2.0, spec)
    assert verify(first, first)["complete"]
    with pytest.raises(MismatchError):
        verify(first, save(tmp_path / "b", lambda _, x: x * 3.0, spec))


def test_a_random_training_function_spoils_no_other_call(tmp_path):
    model = save(tmp_path, lambda model: model.weight.assign(tf.random.uniform([])))
    found = verify(model, model)
    statuses = {row["name"]: row["status"] for row in found["functions"]}
    assert (statuses["run"], statuses["serve"], "agree" in found["summary"]) == ("random", "agrees", False)


def test_the_caller_keeps_its_settings(tmp_path):
    script = """
import os, sys
from grappler.api.verifying import verify
assert "tensorflow" not in sys.modules
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"
environment = {name: os.environ.get(name) for name in ("TF_ENABLE_ONEDNN_OPTS", "TF_CPP_MIN_LOG_LEVEL")}
verify(sys.argv[1], sys.argv[1])
assert environment == {name: os.environ.get(name) for name in environment}

import tensorflow as tf
tf.config.optimizer.set_experimental_options({"layout_optimizer": False})
settings = lambda: (tf.config.optimizer.get_experimental_options(), tf.get_logger().level, tf.executing_eagerly())
before = settings()
verify(sys.argv[1], sys.argv[1])
assert settings() == before
assert tf.function(lambda x: tf.cast(~(x < 0), tf.float32), autograph=False)(tf.constant(float("nan"))) == 0

with tf.Graph().as_default() as graph:
    assert verify(sys.argv[1], sys.argv[1])["gradients"]
assert not graph.get_operations()
tf.compat.v1.disable_eager_execution()
assert verify(sys.argv[1], sys.argv[1])["gradients"]
assert not tf.executing_eagerly()
"""
    model = save(tmp_path, lambda _, x: -x, tf.TensorSpec([2]))
    done = subprocess.run([sys.executable, "-c", script, model], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_a_batch_verifies_each_model(tmp_path):
    (models := tmp_path / "models").mkdir()
    for name, build in {"good": tf.negative, "picky": lambda x: tf.reshape(x, [3, 1009])}.items():
        (models / f"{name}.pb").write_bytes(graph_def(build).SerializeToString())
    done = run_cli("batch", models, "--out-dir", tmp_path / "out", "--verify", "--jobs", "1")
    assert (done.status, "cannot verify" in done.stdout + done.stderr) == (1, True)
    assert [path.name for path in (tmp_path / "out").rglob("*.pb")] == ["good.pb"]
    assert any("the models agree" in page.read_text() for page in (tmp_path / "out").rglob("good*.html"))
