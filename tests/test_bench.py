"""`grappler bench`. Nothing here asserts how long anything takes."""

import json
import os
from contextlib import ExitStack
from itertools import groupby

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.api.benching import subject_of
from grappler.api.options import Options
from grappler.api.verifying import request_of
from grappler.cli.bench import format_seconds
from grappler.errors import InputError
from grappler.timing import workers
from grappler.timing.figures import Estimate, Seconds, SpeedUp, Timing
from grappler.timing.jobs import SessionJob
from grappler.timing.race import race
from grappler.timing.workload import Workload
from support.cli import run_cli
from support.graphs import v1
from support.jobs import LoggedJob


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("models"), tf.Module()
    module.table = tf.Variable(np.arange(40, dtype="f").reshape(10, 4))
    spec = [tf.TensorSpec([None, None], tf.int32, "tokens")]
    total = tf.function(lambda tokens: {"sum": tf.reduce_sum(tf.gather(module.table, tokens))}, input_signature=spec)
    first = tf.function(lambda tokens: {"first": tf.gather(module.table, tokens[:, 0])}, input_signature=spec)
    tf.saved_model.save(module, folder / "saved", {"serving_default": total, "first": first})
    grappler.optimize(folder / "saved", freeze=True, signature="serving_default").save(folder / "frozen.pb")
    return folder / "saved", folder / "frozen.pb"


def write_graph(path, build):
    with tf.Graph().as_default() as graph:
        build()
    tf.io.write_graph(graph, str(path.parent), path.name, as_text=path.suffix == ".pbtxt")
    return path


def plan(*paths, **given):
    """The workload of the first, and the subjects."""
    options = Options.of(given)
    subjects = [subject_of(path, options) for path in paths]
    return Workload(subjects[0], request_of(None, options)), subjects


def answers(*paths, **given):
    """What each job computes, here and not in a worker."""
    workload, subjects = plan(*paths, **given)
    with ExitStack() as files:
        return [workload.job(subject, files).load()() for subject in subjects]


def test_a_frozen_file_beside_its_saved_model(models):
    saved, frozen = models
    finished = run_cli("bench", frozen, saved, "--rounds", 6, "--threads", 1, "--json")
    assert (finished.status, finished.stderr) == (0, "")
    found = json.loads(finished.stdout)
    assert (found["rounds"], found["threads"], found["runtime"]) == (6, 1, f"TensorFlow {tf.__version__}")
    assert [model["model"] for model in found["models"]] == [str(frozen), str(saved)]
    for model in found["models"]:
        assert model["inputs"] == {"tokens": {"dtype": "int32", "shape": [1, 32]}} and model["outputs"] == ["sum"]
        assert model["first_answer_seconds"] > 0 and model["peak_bytes"] > 50 << 20
        assert 0 < model["latency_seconds"]["low"] <= model["latency_seconds"]["high"]
    assert found["models"][0]["speed_up"] is None
    assert found["models"][1]["speed_up"].keys() == {"median", "low", "high", "verdict"}


def test_the_table_and_unrelated_models(models, tmp_path, monkeypatch):
    def fixed_race(jobs, *_):
        return [
            Timing(job.label, "TensorFlow 2", Seconds(1.5, 1), [Seconds(0.004 / n, 0.008)] * 6, n << 20)
            for n, job in enumerate(jobs, 1)
        ]

    monkeypatch.setattr("grappler.api.benching.race", fixed_race)
    other = write_graph(tmp_path / "other.pb", lambda: tf.tanh(v1.placeholder(tf.float32, [None, None, None, 3], "x")))
    finished = run_cli("bench", models[0], other)
    assert "other.pb does not have the inputs and outputs of" in finished.stderr
    row = " ".join(finished.stdout.splitlines()[2].split()[1:])
    assert row == "1.50 s 2.0 MiB 2.00 ms 8.00 ms 2.00x (2.00 to 2.00)"
    assert "Inputs: tokens int32 [1, 32].\nInputs: x float32 [1, 224, 224, 3]." in finished.stdout
    assert "good to within 0.0%, with 95% confidence" in finished.stdout and "busy" not in finished.stdout


def test_all_get_the_given_inputs(models):
    assert answers(*models, inputs={"tokens": [[1, 2]]}) == [[sum(range(4, 12))]] * 2
    assert answers(models[0], inputs={"tokens": [[1, 2]]}, signature="first")[0][0].tolist() == [[4, 5, 6, 7]]


def test_made_up_sizes(models, tmp_path):
    assert plan(models[0], shape=["tokens=8,?"])[0].describe_inputs()["tokens"]["shape"] == [8, 32]
    picky = write_graph(tmp_path / "a.pb", lambda: tf.reshape(v1.placeholder(tf.float32, [None, None], "x"), [3]))
    assert plan(picky)[0].describe_inputs()["x"]["shape"] == [1, 3]


def test_a_key_means_the_input_of_the_chosen_signature(tmp_path):
    def signature(function, dtype):
        return tf.function(lambda x: {"y": function(x)}).get_concrete_function(tf.TensorSpec([None], dtype, "x"))

    both = {"serving_default": signature(tf.negative, tf.int32), "other": signature(tf.square, tf.float32)}
    tf.saved_model.save(tf.Module(), tmp_path, both)
    options = {"signature": "other", "bind": {"x": [0.5]}}
    np.testing.assert_equal(answers(tmp_path, **options), [[[0.25]]])
    assert grappler.optimize(tmp_path, freeze=True, verify=True, **options).report["verification"]["complete"]


def test_a_model_of_another_shape_does_not_fit(models, tmp_path):
    grappler.optimize(models[0], freeze=True, shape={"tokens": "1,7"}).save(tmp_path / "fixed")
    for given, fits in ({}, False), ({"shape": ["tokens=1,7"]}, True):
        workload, (_, fixed) = plan(models[0], tmp_path / "fixed", **given)
        assert workload.fits(fixed) is fits


def test_a_meta_graph_gets_its_checkpoint_and_tables(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [2.0]), 0.0)
        tf.multiply(table.lookup(v1.placeholder(tf.string, [], "key")), v1.Variable(21.0), "out")
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, str(tmp_path / "model"))
    assert answers(tmp_path / "model.meta", fetch="out", inputs={"key": "a"}) == [[42.0]]
    alone = (tmp_path / "model.meta").rename(tmp_path / "alone.meta")
    (tmp_path / "checkpoint").unlink()
    assert answers(alone, fetch="out", inputs={"key": "a"}, checkpoint=tmp_path / "model") == [[42.0]]
    with pytest.raises(InputError, match="'Variable' have no values; give --checkpoint"):
        answers(alone, fetch="out")


def test_a_failure_in_tensorflow_is_told(tmp_path):
    path = write_graph(tmp_path / "in.pb", lambda: v1.placeholder(tf.float32, [], "x"))
    with pytest.raises(InputError, match=r"cannot time a: .*must feed a value"):
        race([SessionJob("a", path, [], [], ["x:0"], {})])


def test_a_text_graph_and_a_bound_input(tmp_path):
    def build():
        tf.multiply(v1.placeholder(tf.float32, [], "x"), v1.placeholder(tf.float32, [], "rate"), "out")

    before = write_graph(tmp_path / "in.pbtxt", build)
    grappler.optimize(before, fetch="out", bind={"rate": 3}).save(tmp_path / "out.pb")
    assert answers(before, tmp_path / "out.pb", bind={"rate": 3}, inputs={"x": 2}) == [[6.0]] * 2


@pytest.mark.parametrize("place", [0, 1])
def test_side_effects_are_refused_in_any_model(tmp_path, place):
    def build(writes):
        x = v1.placeholder(tf.float32, [], "x")
        with tf.control_dependencies([tf.io.write_file(str(tmp_path / "written"), "")] if writes else []):
            tf.tanh(x, "out")

    paths = [write_graph(tmp_path / f"{index}.pb", lambda index=index: build(index == place)) for index in range(2)]
    finished = run_cli("bench", *paths, "--fetch", "out")
    assert finished.status == 2 and "--allow-side-effects" in finished.stderr
    assert not (tmp_path / "written").exists()
    answers(*paths, fetch="out", allow_side_effects=True)
    assert (tmp_path / "written").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--signature", "first,serving_default"], "one signature at a time"),
        (["--signature", "frist"], "unknown signature"),
        (["--shape", "tokens=1,0", "--signature", "first"], "cannot time"),
        (["--rounds", "2"], "--rounds"),
        (["missing.pb"], "missing.pb"),
    ],
)
def test_bad_requests(models, arguments, message):
    finished = run_cli("bench", models[0], *arguments)
    assert finished.status == 2 and message in finished.stderr


def test_models_take_turns_in_processes_of_their_own(tmp_path):
    shares = []
    timings = race([LoggedJob(label, tmp_path / "log") for label in "ab"], 6, lambda _, share: shares.append(share))
    calls = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    assert len({pid for _, pid in calls} - {str(os.getpid())}) == 2
    # Loading, warming up, and six rounds in which each goes first in turn.
    assert "".join(label for label, _ in groupby(label for label, _ in calls)) == "abab" + "abababa"
    assert [len(timing.rounds) for timing in timings] == [6, 6]
    assert shares == sorted(shares) and shares[0] == 0 and 0.9 < shares[-1] < 1


@pytest.mark.parametrize(
    ("fault", "message"), [("crash", "its process died: Killed"), ("hang", "no answer in"), ("fail", "ValueError")]
)
def test_a_failing_model_is_named_and_no_worker_stays(tmp_path, monkeypatch, fault, message):
    def advance(activity, _):
        if activity == "loading b" and fault == "hang":
            monkeypatch.setattr(workers, "TIMEOUT_SECONDS", 1)

    with pytest.raises(InputError, match=f"cannot time b: .*{message}"):
        race([LoggedJob("a", tmp_path / "log"), LoggedJob("b", tmp_path / "log", fault)], 6, advance)
    for line in (tmp_path / "log").read_text().splitlines():
        with pytest.raises(ProcessLookupError):
            os.kill(int(line.split()[1]), 0)


@pytest.mark.parametrize(("n", "low", "high"), [(6, 1, 6), (9, 2, 8), (15, 4, 12), (100, 40, 61)])
def test_the_interval_has_the_ranks_of_the_sign_test(n, low, high):
    assert Estimate.of(range(n, 0, -1)) == ((n + 1) / 2, low, high)


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(1.04, 2, "faster"), (1.02, 2, "unclear"), (0.5, 0.98, "unclear"), (0.5, 0.96, "slower")],
)
def test_a_verdict_needs_the_whole_interval(low, high, verdict):
    assert SpeedUp((low + high) / 2, low, high).verdict == verdict


def test_a_slow_spell_cancels_out():
    def timing(seconds):
        return Timing("", "", Seconds(1, 1), [Seconds(seconds * load, 1) for load in (1, 1, 8, 8, 2, 1)], 0)

    assert timing(1).speed_up_over(timing(2)) == (2, 2, 2)


def test_a_busy_machine_shows():
    assert Timing("", "", Seconds(1, 1), [Seconds(2, 1)] * 6, 0).was_kept_waiting


def test_seconds_as_text():
    texts = [format_seconds(seconds) for seconds in (0.0000812, 0.002, 0.1234, 0.9999, 12.3)]
    assert texts == ["0.0812 ms", "2.00 ms", "123 ms", "1.00 s", "12.30 s"]
