"""The commands that `inspect` and refusals end with, run as a shell would split them."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.api import needs
from support import trainers
from support.cli import run_cli
from support.wiring import graph_def, node

v1 = tf.compat.v1


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def follow(output):
    """Runs the last line, and returns its words."""
    program, *words = shlex.split(output.splitlines()[-1])
    assert program == "grappler" and run_cli(*words).status == 0
    return words


def evaluate(path, output, feeds):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString(Path(path).read_bytes()), name="")
        return session.run(f"{output}:0", feeds)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A training folder, some images, and what the author's evaluation graph makes of them."""
    folder = tmp_path_factory.mktemp("run") / "my model"
    with tf.Graph().as_default(), v1.Session(config=v1.ConfigProto(allow_soft_placement=True)) as session:
        v1.set_random_seed(0)
        images, labels = trainers.batches()
        with tf.device("/gpu:0"):
            loss = v1.losses.sparse_softmax_cross_entropy(labels, trainers.convnet(images, True))
        with tf.control_dependencies([trainers.minimize(loss)]):
            step = v1.train.ExponentialMovingAverage(0.8).apply(v1.trainable_variables())
        session.run([v1.global_variables_initializer(), "MakeIterator"])
        for _ in range(10):
            session.run(step)
        prefix = v1.train.Saver().save(session, str(folder / "model.ckpt"), 10)
        v1.train.write_graph(session.graph, str(folder), "graph.pbtxt")
    images = np.random.default_rng(1).normal(size=(5, 6, 6, 1)).astype(np.float32)
    with tf.Graph().as_default(), v1.Session() as session:
        logits = trainers.convnet(tf.constant(images), False)
        v1.train.Saver(v1.train.ExponentialMovingAverage(0.8).variables_to_restore()).restore(session, prefix)
        return folder, images, session.run(logits)


def check_equals_evaluation_graph(words, trained):
    _, images, expected = trained
    output, fetch, cut = (words[words.index(flag) + 1] for flag in ("-o", "--fetch", "--cut-at"))
    np.testing.assert_allclose(evaluate(output, fetch, {cut: images}), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["", "model.ckpt-10.meta", "graph.pbtxt"])
def test_a_checkpoint_becomes_its_authors_evaluation_graph(trained, name):
    words = follow(run_cli("inspect", trained[0] / name).stdout)
    assert {"--freeze", "--inference", "--ema", "--clear-devices"} <= set(words)
    check_equals_evaluation_graph(words, trained)


@pytest.fixture(params=[10_000, 0], ids=["tried", "too large to try"])
def either_size(request, monkeypatch):
    monkeypatch.setattr(needs, "MAX_TRIED_NODES", request.param)


def test_freezing_without_a_fetch_ends_with_the_whole_command(trained, either_size):
    status, _, stderr = run_cli("optimize", trained[0], "-o", "mine.pb", "--freeze", "--aggressive")
    assert status == 2 and stderr.startswith("error: --freeze needs --fetch") and not Path("mine.pb").exists()
    words = follow(stderr)
    assert {"mine.pb", "--aggressive"} <= set(words)
    check_equals_evaluation_graph(words, trained)


def test_an_iterator_is_cut_off(trained, either_size):
    stderr = run_cli("optimize", trained[0], "-o", "out.pb", "--freeze", "--fetch", "net/hidden/BiasAdd").stderr
    assert follow(stderr)[-2:] == ["--cut-at", "IteratorGetNext:0"]


def test_state_needs_a_folder(either_size):
    module = tf.Module()
    module.total = tf.Variable(0.0)
    tf.saved_model.save(
        module, "counter", tf.function(module.total.assign_add).get_concrete_function(tf.TensorSpec([]))
    )
    stderr = run_cli("optimize", "counter", "-o", "out.pb", "--freeze").stderr
    assert follow(stderr) == ["optimize", "counter", "-o", "out/", "--freeze"] and "--state-as-io" in stderr
    assert follow(run_cli("inspect", "counter").stdout)[2:] == ["-o", "optimized/", "--freeze"]


def test_channels_first_is_converted():
    with tf.Graph().as_default() as graph:
        tf.nn.conv2d(trainers.placeholder(2, 4, 4), tf.ones([1, 1, 2, 3]), 1, "SAME", "NCHW", name="y")
    Path("model.pb").write_bytes(graph.as_graph_def().SerializeToString())
    assert follow(run_cli("inspect", "model.pb").stdout)[-2:] == ["--layout", "NHWC"]


def test_without_a_checkpoint_nothing_is_frozen():
    with tf.Graph().as_default():
        trainers.autoencoder()
        v1.train.export_meta_graph("model.meta")
    stdout = run_cli("inspect", "model.meta").stdout
    assert "--freeze" not in follow(stdout) and "no checkpoint was found" in stdout
    assert "grappler optimize" not in run_cli("optimize", "model.meta", "-o", "out.pb", "--freeze").stderr


@pytest.mark.parametrize("flags", [["--fetch", "typo"], ["--passes", "typo"], ["--tolerance", "1"]])
def test_a_refusal_that_no_option_cures_suggests_nothing(trained, flags, either_size):
    status, _, stderr = run_cli("optimize", trained[0], "-o", "out.meta", *flags)
    assert status == 2 and len(stderr.splitlines()) == 1


def write_model(output, path="model.pb"):
    Path(path).write_bytes(graph_def(node("x", "Placeholder"), node(output, "Neg", "x")).SerializeToString())


@pytest.mark.parametrize("name", ["$(touch a); 'b' `c`", "--force", "a b*"])
def test_a_name_stays_one_word(name):
    write_model(name, "-it's.pb")
    Path("optimized.pb").write_text("mine")
    words = follow(run_cli("inspect", "--", "-it's.pb").stdout)
    assert words == ["optimize", "./-it's.pb", "-o", "optimized_2.pb", "--fetch", name]


@pytest.mark.parametrize("name", ["a\nb", "\x1b[2J", "a,x"])
def test_a_name_that_cannot_be_typed_is_not_suggested(name):
    write_model(name)
    assert "--fetch" not in (grappler.inspect("model.pb")["suggestion"] or {"command": ""})["command"]
