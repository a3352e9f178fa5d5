"""`grappler verify` and --verify, on sound models and on ones broken on purpose."""

import json
import sys

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.errors import InputError, MismatchError
from grappler.graph.core import Edit
from grappler.passes import pruning
from grappler.verification.comparison import Status, compare
from support.cli import run_cli
from support.graphs import flag, floats, new_graph, noise, ops, v1


@pytest.fixture
def write(tmp_path):
    """Writes the graph whose node `out` is what `build` returns."""

    def write(build, name="model.pb"):
        with new_graph() as graph:
            tf.identity(build(), "out")
        (tmp_path / name).write_bytes(graph.as_graph_def().SerializeToString())
        return tmp_path / name

    return write


@pytest.fixture
def verify(write):
    def verify(original, optimized, *options):
        return run_cli("verify", write(original, "a.pb"), write(optimized, "b.pb"), "--fetch", "out", *options)

    return verify


def rows():
    return floats([None, 3])


def verification(model, **options):
    return grappler.optimize(model, verify=True, **options).report["verification"]


def test_prints_the_largest_error_of_each_output(verify):
    done = verify(lambda: rows() * 0.0 + 1 + floats([], "y"), lambda: rows() * 0.0 + 1.00002 + floats([], "y"))
    assert done.status == 0
    assert done.stdout.splitlines()[1].split()[:2] == ["out", "2e-05"]
    assert done.stdout.endswith("the models agree\n")


@pytest.mark.parametrize(
    ("optimized", "complaint"),
    [
        (lambda: rows() * 1.001, "over the tolerance"),
        (lambda: tf.sqrt(rows()) ** 2, "NaNs"),
        (lambda: tf.cast(rows(), tf.float64), "dtype is float64"),
        (lambda: rows()[:, None], "shape is [2, 1, 3]"),
        (lambda: floats([2, 3]), "the optimized model fails"),  # only the second size shows it
        (lambda: rows() + floats([], "stray"), "stray"),
    ],
)
def test_finds_differences(verify, optimized, complaint):
    done = verify(rows, optimized)
    assert done.status == 1
    assert complaint in done.stderr


def test_the_tolerance_can_be_set(verify):
    assert verify(rows, lambda: rows() * 1.001, "--tolerance", "0.01").status == 0
    assert verify(rows, rows, "--tolerance", "nan").status == 2


def test_a_huge_element_hides_no_error():
    want = np.array([-1e9, 0.5, 0.25], np.float32)
    assert compare("out", [want], [want + np.float32([0, 0.01, 0])], None).status is Status.DIFFERS


def test_a_missing_output_is_a_difference(write):
    done = run_cli("verify", write(lambda: tf.negative(rows(), "inner"), "a.pb"), write(rows), "--fetch", "inner")
    assert (done.status, "lacks it" in done.stderr) == (1, True)


@pytest.mark.parametrize("broken_branch", [False, True])
def test_tries_both_booleans(verify, broken_branch):
    assert verify(lambda: tf.where(flag(), 1, 1), lambda: tf.where(flag() ^ broken_branch, 1, 2)).status == 1


@pytest.mark.parametrize(
    "build",
    [
        lambda: tf.nn.conv2d(floats([None, None, None, 3]), noise(20, 20, 3, 1), 1, "VALID"),
        lambda: ops.MatMul(a=floats(None), b=noise(7, 2)),
        lambda: tf.gather(noise(2), v1.placeholder(tf.int64, [None, 8])),
        lambda: tf.strings.to_number(v1.placeholder(tf.string, [None])),
        lambda: tf.io.decode_jpeg(v1.placeholder(tf.string, [])),
        lambda: tf.io.parse_example(v1.placeholder(tf.string, [None]), {"f": tf.io.FixedLenFeature(2, tf.float32)})[
            "f"
        ],
        lambda: tf.sparse.to_dense(v1.sparse_placeholder(tf.float32, name="sparse")),
    ],
)
def test_makes_up_inputs_that_the_model_accepts(write, build):
    (output,) = verification(write(build))["outputs"]
    assert (output["status"], output["detail"]) == ("agrees", "")
    assert output["n_runs"] >= 2


def test_given_inputs_and_shapes(verify, tmp_path):
    def picky():
        return tf.reshape(floats([None]), [17])

    cannot = verify(picky, picky)
    assert (cannot.status, "cannot run" in cannot.stderr, "agree" in cannot.stdout) == (2, True, False)
    assert verify(picky, picky, "--shape", "x=17").status == 0
    path = tmp_path / "inputs.npz"
    for arrays, status in [({"x": noise(17)}, 0), ({"x:0": np.ones(17)}, 0), ({"y": 1}, 2), ({"x": [None]}, 2)]:
        np.savez(path, **arrays)
        assert verify(picky, picky, "--inputs", path).status == status
    path.write_text("no archive")
    assert "cannot read" in verify(picky, picky, "--inputs", path).stderr


def test_does_not_wait_for_an_empty_queue(write):
    with pytest.raises(InputError, match="queue that nothing fills"):
        verification(write(lambda: tf.queue.FIFOQueue(1, tf.float32).dequeue()))


def test_says_when_a_comparison_means_little(verify):
    def coin():
        return tf.random.uniform([]) < 0.5

    random = verify(coin, coin)
    assert (random.status, "inconclusive" in random.stdout, "agree" in random.stdout) == (0, True, False)
    assert verify(coin, lambda: coin()[None]).status == 1
    assert "constant" in verify(lambda: rows() * 0.0, lambda: rows() * 0.0).stdout


def test_verify_writes_nothing_if_the_models_differ(write, tmp_path, monkeypatch):
    model = write(lambda: tf.nn.relu(rows()))
    arguments = ("optimize", model, "-o", tmp_path / "out.pb", "--verify", "--report", tmp_path / "report.json")

    def break_relu(graph, context):
        edit = Edit(graph)
        for node in graph.with_ops({"Relu"}):
            edit.rewrite(node, edit.catalog.modified(edit.kind(node), op="Elu"))
        return edit.commit()

    with monkeypatch.context() as patch:
        patch.setattr(pruning, "run", break_relu)
        assert run_cli(*arguments, "--passes", "pruning").status == 1
        with pytest.raises(MismatchError):
            verification(model, passes="pruning")
    assert list(tmp_path.iterdir()) == [model]
    assert run_cli(*arguments).status == 0
    assert json.loads((tmp_path / "report.json").read_text())["verification"]["complete"]


def test_bound_and_cut_inputs(write, tmp_path):
    model = write(lambda: tf.where(flag(), 1.0, 2.0) * tf.split(tf.exp(floats([None, 4])), 2, 1, name="halves")[1])
    options = ("--fetch", "out", "--bind", "p=true", "--cut-at", "halves:1")
    assert run_cli("optimize", model, "-o", tmp_path / "out.pb", "--verify", *options).status == 0
    assert run_cli("verify", model, tmp_path / "out.pb", *options).status == 0
    assert run_cli("verify", model, tmp_path / "out.pb", *options[:2], *options[4:]).status == 1


def test_an_item_runs_with_its_feeds_and_init_ops():
    with new_graph() as graph:
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["k"], [7]), 0)
        tf.identity(table.lookup(tf.reshape(v1.placeholder(tf.string, None, "key"), [17])), "out")
    feed = [("key", np.array([b"k"] + [b""] * 16, object))]
    item = grappler.GrapplerItem(
        graph=graph.as_graph_def(), fetch=["out"], feed=feed, init_ops=[table.initializer.name]
    )
    assert verification(item)["complete"]


class Counter(tf.Module):
    def __init__(self, vocabulary, step):
        self.step = step
        self.total = tf.Variable(1.0)
        self.weights = tf.Variable(noise(3, 2))
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1), -1
        )

    @tf.function(input_signature=[tf.TensorSpec([None, 3], name="rows")], autograph=False)
    def project(self, rows):
        return {"scores!": rows @ self.weights, "rows": -rows}

    @tf.function(input_signature=[], autograph=False)
    def count(self):
        before = self.total.read_value()
        self.total.assign_add(self.step)
        return before

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)], autograph=False)
    def look_up(self, words):
        return self.table.lookup(words)


@pytest.fixture(scope="module")
def counters(tmp_path_factory):
    """Two SavedModels that differ only in what one signature does to their state."""
    folder = tmp_path_factory.mktemp("counters")
    (folder / "words.txt").write_text("a\n1\n")
    for step in (1.0, 2.0):
        model = Counter(str(folder / "words.txt"), step)
        signatures = {"serving_default": model.project, "count": model.count, "look_up": model.look_up}
        tf.saved_model.save(model, str(folder / f"by_{step:.0f}"), signatures)
    (folder / "words.txt").unlink()
    return folder / "by_1", folder / "by_2"


@pytest.mark.parametrize("freeze", [False, True])
def test_every_signature_of_a_saved_model(counters, freeze):
    outputs = verification(counters[0], freeze=freeze)["outputs"]
    assert [(output["status"], output["detail"]) for output in outputs] == [("agrees", "")] * 4


def test_a_change_of_state_shows_in_later_calls(counters):
    assert "count/output_0" in run_cli("verify", *counters).stderr
    assert run_cli("verify", *counters, "--signature", "look_up").status == 0


def test_a_saved_model_against_its_frozen_graph(counters, tmp_path):
    frozen, only = tmp_path / "frozen.pb", ("--signature", "serving_default")
    assert run_cli("optimize", counters[0], "-o", frozen, "--freeze", *only).status == 0
    np.savez(tmp_path / "inputs.npz", rows=noise(5, 3))
    assert "agree on 2 outputs" in run_cli("verify", counters[0], frozen, *only).stdout
    assert run_cli("verify", counters[0], frozen, *only, "--inputs", tmp_path / "inputs.npz").status == 0
    assert run_cli("verify", counters[0], frozen).status == 1  # it lacks the other signatures


def save_training_graph(prefix, rate):
    with new_graph(), v1.Session() as session:
        weights = v1.get_variable("weights", initializer=noise(3, 2), use_resource=False)
        loss = tf.reduce_sum(tf.square(tf.matmul(rows(), weights)), name="loss")
        v1.train.GradientDescentOptimizer(rate).minimize(loss)
        session.run(weights.initializer)
        v1.train.Saver().save(session, str(prefix))
    return f"{prefix}.meta"


def test_a_training_step_is_judged_by_its_variables(tmp_path):
    slow, fast = save_training_graph(tmp_path / "slow", 0.1), save_training_graph(tmp_path / "fast", 0.2)
    assert "variable weights" in run_cli("verify", slow, fast).stderr
    assert verification(slow)["notes"] == []


def test_variables_come_from_a_checkpoint_or_from_their_names(tmp_path):
    model = save_training_graph(tmp_path / "model", 0.1)
    for name, options in [("plain.pb", ()), ("frozen.pb", ("--freeze",))]:
        assert run_cli("optimize", model, "-o", tmp_path / name, "--fetch", "loss", *options).status == 0
        assert run_cli("verify", model, tmp_path / name, "--fetch", "loss").status == 0
    plain_and_frozen = ("verify", tmp_path / "plain.pb", tmp_path / "frozen.pb", "--fetch", "loss")
    seeded = run_cli(*plain_and_frozen)
    assert (seeded.status, "seeded" in seeded.stderr) == (1, True)
    assert run_cli(*plain_and_frozen, "--checkpoint", tmp_path / "model").status == 0


@pytest.mark.parametrize("in_function", [False, True])
@pytest.mark.parametrize(
    "effect",
    [
        lambda path: ops.WriteFile(filename=path, contents="written"),
        lambda path: ops.PrintV2(input="written", output_stream=f"file://{path}"),
        lambda path: ops.SaveV2(prefix=path, tensor_names=["t"], shape_and_slices=[""], tensors=[1.0]),
        lambda path: ops.ReadFile(filename=path).op,
        lambda path: tf.numpy_function(print, [], []),
    ],
)
def test_refuses_side_effects(verify, tmp_path, effect, in_function):
    def affect(x):
        with tf.control_dependencies([effect(str(tmp_path / "effect"))]):
            return tf.identity(x)

    def affected():
        return (tf.function(affect, autograph=False) if in_function else affect)(rows())

    for pair in [(affected, rows), (rows, affected)]:
        done = verify(*pair)
        assert (done.status, "--allow-side-effects" in done.stderr) == (2, True)
    assert not list(tmp_path.glob("effect*"))


def test_side_effects_count_only_if_they_run(verify, tmp_path):
    def build():
        x = rows()
        with tf.control_dependencies([ops.WriteFile(filename=str(tmp_path / "effect"), contents="written")]):
            inner = tf.identity(x, "inner")
        return -inner

    assert verify(build, build, "--feed", "inner").status == 0
    assert not (tmp_path / "effect").exists()
    assert verify(build, build, "--allow-side-effects").status == 0
    assert (tmp_path / "effect").read_text() == "written"


def test_an_original_with_an_unknown_op_elsewhere_still_runs(write):
    graph_def = v1.GraphDef.FromString(write(rows).read_bytes())
    graph_def.node.add(name="old", op="NoLongerExists")
    assert "cannot load the whole original" in verification(graph_def, fetch="out")["notes"][0]


def test_says_what_to_install_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    for arguments in [("verify", "a.pb", "b.pb"), ("optimize", "a.pb", "-o", "b.pb", "--verify")]:
        done = run_cli(*arguments)
        assert (done.status, "`verify` extra" in done.stderr) == (2, True)


def test_options_of_verifying_need_it(write):
    with pytest.raises(InputError, match="give verify too"):
        grappler.optimize(write(rows), tolerance=0.1)
