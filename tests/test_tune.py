"""--tune. The clock is a stand-in, but in the one test that only asks for a valid result."""

import json

import pytest
import tensorflow as tf

import grappler
from grappler.api import tuning
from grappler.errors import InputError, MismatchError
from grappler.reports.page import render_report
from grappler.targets.serving.loops import LoopPass
from grappler.targets.serving.variants import VARIANTS
from grappler.timing.figures import Seconds, Timing
from grappler.timing.workers import WorkerFailure
from support.cli import run_cli
from support.graphs import assert_same, noise
from support.saved_models import call, read_meta_graph, serve

CALLS = [("serving_default", {"x": noise(2, 20, 4)}), ("serving_default", {"x": noise(1, 3, 4)})]


def save(folder, compute):
    module = tf.Module()
    module.weights = tf.Variable(noise(4, 4))
    function = tf.function(lambda x: {"y": compute(x, module.weights)})
    tf.saved_model.save(module, folder, function.get_concrete_function(tf.TensorSpec([None, None, 4], name="x")))
    return folder


@pytest.fixture(scope="module")
def recurrent(tmp_path_factory):
    def compute(x, weights):
        return tf.scan(lambda state, row: tf.tanh(state @ weights + row), tf.transpose(x, [1, 0, 2]), x[:, 0])

    return save(tmp_path_factory.mktemp("models") / "recurrent", compute)


@pytest.fixture
def clock(monkeypatch):
    """Latencies by candidate; 1 by default, and None for one that fails. Each job is really run once."""
    latencies = {}

    def race(jobs, advance):
        for job in jobs:
            if latencies.get(job.label, 1) is None:
                raise WorkerFailure(job.label, "it does not compile")
            job.load()()
        return [Timing(job.label, "", Seconds(2, 2), [Seconds(latencies.get(job.label, 1), 1)] * 6, 0) for job in jobs]

    monkeypatch.setattr(tuning, "race", race)
    return latencies


def assert_close_in_both_loaders(original, tuned):
    for run in (serve, call):
        assert_same(serve(original, CALLS), run(tuned, CALLS), 1e-4)


def try_only(monkeypatch, *names):
    monkeypatch.setattr(tuning, "VARIANTS", [variant for variant in VARIANTS if variant.name in ("default", *names)])


def outcomes(report):
    return {row["name"]: (row["outcome"], row["against"]) for row in report["tuning"]["candidates"]}


def test_the_winner_is_written_and_recorded(recurrent, clock, tmp_path):
    clock.update(not_unrolled=0.99, unrolled_by_16=0.8, lowered=0.9, xla=0.5)
    arguments = ["-o", tmp_path / "out", "--target", "serving", "--tune", "--report", tmp_path / "report.json"]
    finished = run_cli("optimize", recurrent, *arguments)
    report = json.loads((tmp_path / "report.json").read_text())
    assert outcomes(report) == {  # no_blocks is the default over again
        "default": ("baseline", None),
        "not_unrolled": ("unclear", "default"),
        "unrolled_by_16": ("faster", "default"),
        "lowered": ("slower", "unrolled_by_16"),
        "xla": ("faster", "unrolled_by_16"),
    }
    assert report["tuning"]["chosen"] == "xla" and report["tuning"]["inputs"]["x"]["shape"] == [1, 32, 4]
    assert "1.60x (1.60 to 1.60)" in finished.stdout and "chose xla" in finished.stdout
    assert "1.60 to 1.60 against unrolled_by_16" in render_report(report)
    assert "need a TensorFlow with XLA" in finished.stderr
    assert b"_XlaMustCompile" in read_meta_graph(tmp_path / "out").SerializeToString()
    assert_close_in_both_loaders(recurrent, tmp_path / "out")


def test_one_that_fails_loses(recurrent, clock, monkeypatch):
    try_only(monkeypatch, "xla")
    clock["xla"] = None
    tuned = grappler.optimize(recurrent, target="serving", tune=True)
    assert outcomes(tuned.report)["xla"] == ("fails", "default")
    assert tuned.report["ops_after"] == grappler.optimize(recurrent, target="serving").report["ops_after"]


class WrongPass(LoopPass):
    def run(self, graph, context):
        edit = context.edit(graph)
        for node in graph.with_ops({"Tanh"}):
            edit.rewrite(node, edit.catalog.modified(edit.kind(node), op="Sigmoid"))
        return edit.commit()


def test_a_wrong_one_loses_however_fast(recurrent, clock, monkeypatch):
    wrong = VARIANTS[0]._replace(name="wrong", changed_pass=WrongPass())
    clock["wrong"] = 0.1
    monkeypatch.setattr(tuning, "VARIANTS", [VARIANTS[0], wrong])
    report = grappler.optimize(recurrent, target="serving", tune=True).report
    assert report["tuning"]["chosen"] == "default" and outcomes(report)["wrong"] == ("differs", "default")
    monkeypatch.setattr(tuning, "VARIANTS", [wrong, VARIANTS[0]])
    with pytest.raises(MismatchError):
        grappler.optimize(recurrent, target="serving", tune=True)


def test_given_inputs_and_changed_ends(recurrent, clock, monkeypatch):
    try_only(monkeypatch, "not_unrolled")
    options = {"inputs": {"x": noise(2, 9, 4)}, "rename": {"x": "steps"}, "shape": {"x": "2,?,4"}}
    report = grappler.optimize(recurrent, target="serving", tune=True, **options).report
    assert report["verification"]["complete"]
    assert report["tuning"]["inputs"] == {"x": {"dtype": "float32", "shape": [2, 9, 4]}}


def test_with_a_real_clock(recurrent, monkeypatch, tmp_path):
    try_only(monkeypatch, "xla")
    result = grappler.optimize(recurrent, target="serving", tune=True)
    assert all(row["latency_seconds"] > 0 for row in result.report["tuning"]["candidates"])
    result.save(tmp_path / "out")
    assert_close_in_both_loaders(recurrent, tmp_path / "out")


@pytest.mark.parametrize(("latency", "is_transposed"), [(0.5, False), (2, True)])
def test_a_doubtful_rewrite_is_made_if_it_wins(clock, tmp_path, latency, is_transposed):
    model = save(tmp_path, lambda x, _: tf.matmul(x[:, 0], noise(1024, 4), transpose_b=True))
    clock["all_doubtful_layers"] = latency
    tuned = grappler.optimize(model, target="serving", tune=True)
    assert list(outcomes(tuned.report)) == ["default", "all_doubtful_layers"]
    assert any(constant["shape"] == [1024, 4] for constant in tuned.report["largest_constants"]) == is_transposed


@pytest.mark.parametrize(("width", "name"), [(1 << 14, "all_layers_fused"), (8, "no_layers_fused")])
def test_a_dense_layer_is_tried_in_its_other_form(clock, tmp_path, width, name):
    model = save(tmp_path / "in", lambda x, _: tf.nn.bias_add(tf.tensordot(x, noise(4, width), 1), noise(width)))
    clock[name] = 0.5
    tuned = grappler.optimize(model, target="serving", tune=True)
    assert list(outcomes(tuned.report)) == ["default", name]
    is_fused = any("add_bias_before_reshape" in run["rules"] for run in tuned.report["passes"])
    assert is_fused == (name == "all_layers_fused")
    tuned.save(tmp_path / "out")
    assert_close_in_both_loaders(model, tmp_path / "out")


def test_nothing_to_tune_without_loops(tmp_path):
    model = save(tmp_path / "in", tf.matmul)
    report = grappler.optimize(model, target="serving", tune=True).report
    assert report["tuning"] == {"chosen": "default", "inputs": {}, "candidates": []}
    assert any("nothing to tune" in note for note in report["notes"])
    assert grappler.optimize(model, target="serving").report["tuning"] is None


def test_state_as_io_is_fed_and_fetched(clock, monkeypatch, tmp_path):
    module = tf.Module()
    module.state = tf.Variable(start := noise(1, 4))

    @tf.function
    def step(x):
        states = tf.scan(lambda state, row: tf.tanh(state + row), x, module.state.read_value())
        module.state.assign(states[-1])
        return {"y": states}

    tf.saved_model.save(module, tmp_path, step.get_concrete_function(tf.TensorSpec([None, 1, 4], name="x")))
    try_only(monkeypatch, "not_unrolled")
    jobs, race = [], tuning.race
    monkeypatch.setattr(tuning, "race", lambda pair, advance: jobs.extend(pair) or race(pair, advance))
    report = grappler.optimize(tmp_path, target="serving", tune=True, state_as_io=True).report
    assert outcomes(report)["not_unrolled"] == ("unclear", "default")
    for job in jobs:
        assert len(job.fetch) == len(job.feed) == 2
        assert any(value.tolist() == start.tolist() for value in job.feed.values())


def test_it_needs_the_target(recurrent):
    with pytest.raises(InputError, match="give the target serving"):
        grappler.optimize(recurrent, tune=True)
