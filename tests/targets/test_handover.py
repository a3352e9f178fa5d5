"""What the command says stands between a result and its runtime, and --verify in that runtime."""

import json
import os
import re
import shlex
import subprocess
import sys
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from grappler.reports.conversion import obstacle_rows
from grappler.reports.page import render_report
from grappler.targets.converter import Handover
from grappler.verification.loaders.base import RunFailure
from grappler.verification.runtimes import checking
from grappler.verification.runtimes.apart import run_apart
from grappler.verification.runtimes.table import NO_STATISTICS, RUNTIMES, Runtime
from support.cli import run_cli
from support.converters import as_it_came, assert_converts, fault_in, frozen_file, lower, saved_model
from support.graphs import floats, new_graph, noise, v1

TARGETS = ("tflite", "onnx", "openvino")


@pytest.mark.parametrize("target", TARGETS)
def test_a_wrong_answer_is_noticed(target, tmp_path):
    with new_graph():
        x = floats((2, 3))
        model = frozen_file(tf.tanh(x) * 2, {x: noise(2, 3)}, tmp_path / "in.pb")
    assert_converts(model, target, tmp_path)
    other = model._replace(answers={"out": model.answers["out"] * 1.01})
    assert fault_in(target, as_it_came(model), other) == "out differs"


@pytest.fixture
def plain(tmp_path):
    with new_graph():
        x, scale = floats((None, 3)), v1.placeholder_with_default(np.float32([2]), (1,), "scale")
        return frozen_file(tf.tanh(x) * scale, {x: noise(2, 3), scale: np.float32([3])}, tmp_path / "in.pb").path


def optimize(model, target, *options, output="out.pb"):
    folder = model.parent
    report = folder / "report.json"
    done = run_cli("optimize", model, "-o", folder / output, "--target", target, "--report", report, *options)
    return done, json.loads(report.read_text()) if done.status == 0 else None


def test_what_is_left_is_listed_and_the_model_is_written(tmp_path):
    with new_graph():
        x, text = floats((None, None, 4, 4, 1)), v1.placeholder(tf.string, (1,), "text")
        outputs = tf.nn.max_pool3d(x, 2, 2, "VALID", name="pool"), tf.strings.to_hash_bucket_fast(text, 3, "hash")
        tf.strings.lower(text, name="unneeded")
        model = frozen_file(outputs, {x: noise(1, 2, 4, 4, 1), text: ["a"]}, tmp_path / "in.pb").path
    done, report = optimize(model, "tflite", "--fetch", "out,out_1")
    assert done.status == 0 and (tmp_path / "out.pb").exists()
    left = {each["op"]: (each["nodes"][0]["name"], each["option"]) for each in report["conversion"]["obstacles"]}
    assert left == {"MaxPool3D": ("pool", "--shape"), "StringToHashBucketFast": ("hash", "--cut-at")}
    assert report["conversion"]["command"] is None
    assert re.search(r"will not take 2 nodes.*MaxPool3D +pool .*--shape", done.stdout, re.S)
    assert "will not take 2 nodes" in render_report(report)

    hints = "--shape", "x=1,2,4,4,1", "--cut-at", "hash"
    done, report = optimize(model, "tflite", "--fetch", "out,out_1", "--force", *hints)
    assert report["conversion"]["obstacles"] == []
    assert "--input_arrays=hash,x --output_arrays=out,out_1" in report["conversion"]["command"]


def test_a_batch_notes_what_is_left(tmp_path):
    with new_graph():
        x = floats((2,))
        model = frozen_file(tf.math.digamma(x, "odd"), {x: noise(2)}, tmp_path / "in.pb").path
    for status in ("ok", "skipped"):
        done = run_cli("batch", model, "--out-dir", tmp_path / "out", "--target", "onnx", "--fetch", "out")
        record = json.loads((tmp_path / "out" / "summary.jsonl").read_text())
        assert (done.status, record["status"]) == (0, status)
        for text in (record["obstacles"], done.stderr, (tmp_path / "out" / "index.html").read_text()):
            assert "will not take 1 node: Digamma at odd" in text


def test_an_op_on_sizes_alone_wants_a_shape():
    with new_graph():
        x = floats((None,))
        lowered = lower([tf.math.lgamma(tf.cast(tf.size(x), tf.float32)), tf.math.digamma(x)], {x: [2, 3]}, "tflite")
    options = {each["op"]: each["option"] for each in lowered.result.report["conversion"]["obstacles"]}
    assert options == {"Lgamma": "--shape", "Digamma": "--fetch or --cut-at"}


def test_the_outputs_to_cut_at_are_named():
    with new_graph():
        line = v1.placeholder(tf.string, (1,))
        first, _, last = tf.io.decode_csv(line, [0.0] * 3, name="csv")
        lowered = lower(first + last, {line: ["1,2,3"]}, "onnx")
    (obstacle,) = lowered.result.report["conversion"]["obstacles"]
    assert obstacle["reason"] == "it lacks the op, which is read at :0, :2"


def test_the_converted_model_never_gets_the_path_of_ours():
    assert [Handover(path, [], []).beside(".onnx") for path in ("a.pb", "a.onnx")] == ["a.onnx", "a.onnx.onnx"]


def test_a_node_in_a_function_is_listed_with_it():
    with new_graph():
        x = floats((2,))
        lowered = lower(tf.cond(x[0] > 0, lambda: tf.math.lgamma(x, "inner"), lambda: x), {x: [2, 3]}, "tflite")
    ((node,),) = (each["nodes"] for each in lowered.result.report["conversion"]["obstacles"])
    assert "inner" in node["name"] and node["in_function"].startswith("cond_true")


def test_the_printed_command_is_quoted_and_names_the_ends(plain):
    done, report = optimize(plain, "onnx", "--fetch", "out", "--feed", "scale", output="a b;c.pb")
    words = shlex.split(command := report["conversion"]["command"])
    assert command in done.stdout
    assert words[3:] == [
        f"--graphdef={plain.parent}/a b;c.pb",
        "--inputs=scale:0,x:0",
        "--outputs=out:0",
        "--opset=17",
        f"--output={plain.parent}/a b;c.onnx",
    ]


@pytest.mark.sweep
@pytest.mark.parametrize("output", ["out.pb", "folder"])
@pytest.mark.parametrize("target", TARGETS)
def test_the_printed_command_works(target, output, plain):
    _, report = optimize(plain, target, "--fetch", "out", output=output)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    words = shlex.split(report["conversion"]["command"])
    subprocess.run(words, env=os.environ | {"PATH": path}, check=True, capture_output=True)
    assert Path(words[-1].partition("=")[2]).stat().st_size


def test_a_node_that_the_signature_feeds_becomes_the_input(tmp_path):
    with new_graph(), v1.Session() as session:
        x = tf.identity(tf.strings.to_number(v1.placeholder(tf.string, (None, 2))), "x")
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": tf.exp(x)})
    model = saved_model(tmp_path / "in", {"x": noise(3, 2)})
    assert "StringToNumber" not in assert_converts(model, "openvino", tmp_path, shape=model.shapes).report["ops_after"]


def test_an_output_that_is_just_an_input_is_found(tmp_path):
    with new_graph():
        x, y = floats((2,)), floats((3,), "y")
        assert_converts(frozen_file([-y, x], {x: noise(2), y: noise(3)}, tmp_path / "in.pb"), "openvino", tmp_path)


def test_openvino_keeps_the_outputs_that_are_constants(tmp_path):
    with new_graph():
        x = floats((2,))
        anchors = tf.exp(noise(3, 4))
        model = frozen_file([anchors, -x, anchors, tf.size(x)], {x: noise(2)}, tmp_path / "in.pb")
    assert_converts(model, "openvino", tmp_path)


def test_openvino_keeps_an_input_that_has_a_default(tmp_path):
    with new_graph():
        x, scale = floats((2,)), v1.placeholder_with_default(np.float32([2]), (1,), "scale")
        model = frozen_file(x * scale, {x: noise(2), scale: np.float32([3])}, tmp_path / "in.pb")
    assert "has lost its default" in " ".join(
        assert_converts(model, "openvino", tmp_path, feed=["scale"]).report["notes"]
    )


def test_openvino_wants_written_variables_as_inputs_and_outputs(tmp_path):
    module = tf.Module()
    module.total = tf.Variable([0.0, 0.0])
    add = tf.function(lambda x: module.total.assign_add(x), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(tmp_path / "in"), add)
    _, report = optimize(tmp_path / "in", "openvino", output="folder")
    left = [(each["op"], each["option"]) for each in report["conversion"]["obstacles"]]
    assert left == [("AssignAddVariableOp", "--state-as-io")]
    assert optimize(tmp_path / "in", "openvino", "--state-as-io")[1]["conversion"]["command"]


@pytest.mark.parametrize(
    ("keys", "options", "chosen"),
    [
        (["encode", "decode"], [], "decode"),
        (["encode", "decode"], ["--signature", "encode"], None),
        (["serve", "serving_default"], [], None),
    ],
)
def test_a_note_names_the_signature_that_is_converted(keys, options, chosen, tmp_path):
    negate = tf.function(lambda x: -x, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(tf.Module(), str(tmp_path / "in"), dict.fromkeys(keys, negate))
    _, report = optimize(tmp_path / "in", "onnx", *options, output="folder")
    assert re.findall(r"'(\w+)' is the one to be converted", " ".join(report["notes"])) == [chosen] * bool(chosen)


@pytest.mark.parametrize(("target", "status"), [("onnx", 2), ("opencv", 2), ("tflite", 0), ("openvino", 0)])
def test_text_is_only_for_converters_that_read_it(target, status, plain):
    done, _ = optimize(plain, target, "--fetch", "out", output="out.pbtxt")
    assert (done.status, "reads no text" in done.stderr) == (status, bool(status))


def test_long_names_of_nodes_do_not_widen_the_list():
    nodes = [{"name": letter * 50, "in_function": ""} for letter in "abc"]
    (row,) = obstacle_rows({"obstacles": [{"op": "A", "reason": "", "option": None, "count": 3, "nodes": nodes}]})
    assert row[1] == "a" * 50 + " and 2 more"


@pytest.mark.parametrize(
    ("target", "output"),
    [("onnx", "out.pb")]
    + [pytest.param(*case, marks=pytest.mark.sweep) for case in product(TARGETS, ["file.pb", "folder"])]
    + [pytest.param(target, "text.pbtxt", marks=pytest.mark.sweep) for target in ("tflite", "openvino")],
)
def test_verify_runs_the_result_in_the_runtime(target, output, plain):
    done, report = optimize(plain, target, "--fetch", "out", "--feed", "scale", "--verify", output=output)
    assert f"it agrees in {RUNTIMES[target].title} too" in done.stdout
    assert report["verification"]["runtime"]["tried"]
    assert [row["name"] for row in report["verification"]["runtime"]["outputs"]] == ["out"]


def test_verify_says_when_the_runtime_is_not_installed(plain, monkeypatch):
    monkeypatch.setitem(RUNTIMES, "onnx", Runtime("ONNX Runtime", ("no_such_runtime",)))
    done, report = optimize(plain, "onnx", "--fetch", "out", "--verify")
    assert "not tried in ONNX Runtime: it needs no_such_runtime; install the `onnx` extra" in done.stdout
    assert not report["verification"]["runtime"]["tried"]


def other_answers(_runtime, _model, feeds):
    return [[np.tanh(feed[-1]) * 7] for feed in feeds]


def refusal(*_):
    raise RunFailure("no such op")


@pytest.mark.parametrize(
    ("runtime", "text"), [(other_answers, "differ in TF Lite"), (refusal, "in TF Lite: no such op")]
)
def test_verify_writes_nothing_if_the_runtime_disagrees(runtime, text, plain, monkeypatch):
    monkeypatch.setattr(checking, "run_apart", runtime)
    done, _ = optimize(plain, "tflite", "--fetch", "out", "--verify")
    assert done.status == 1 and text in " ".join(done.stderr.split())
    assert not (plain.parent / "out.pb").exists()


def test_a_failure_in_the_runtime_names_what_is_left_and_the_sizes_that_were_made_up(tmp_path, monkeypatch):
    monkeypatch.setattr(checking, "run_apart", refusal)
    with new_graph():
        x = floats((1, None))
        model = frozen_file(tf.math.digamma(x, "odd"), {x: noise(1, 2)}, tmp_path / "in.pb").path
    message = " ".join(optimize(model, "tflite", "--fetch", "out", "--verify")[0].stderr.split())
    assert "will not take 1 node: Digamma at odd (it lacks the op; --fetch or --cut-at may help)" in message
    assert re.search(r"with 'x' of the shape \[1, \d+\] .*: no such op", message)


def test_a_runtime_starts_with_its_statistics_off_and_may_crash(plain, tmp_path, monkeypatch):
    """A stand-in for the package, which notes its environment as it is imported."""
    (tmp_path / "openvino.py").write_text(
        f"import json, os\nwith open({str(tmp_path / 'seen')!r}, 'w') as file: json.dump(dict(os.environ), file)\n"
        "os._exit(3)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    for name in NO_STATISTICS:
        monkeypatch.delenv(name)
    with pytest.raises(RunFailure, match="its process died: status 3"):
        run_apart("openvino", Handover(str(plain), [], []), [])
    seen = json.loads((tmp_path / "seen").read_text())
    assert (seen["CI"], seen["OPENVINO_TELEMETRY_OPTOUT"], seen["ORT_DISABLE_TELEMETRY"]) == ("true", "1", "1")


def test_the_main_job_imports_no_converter(plain):
    script = (
        "import sys, grappler\n"
        f"for target in {TARGETS}: grappler.optimize({str(plain)!r}, target=target, fetch=['out']).report\n"
        "assert not {'tensorflow', 'tf2onnx', 'onnxruntime', 'openvino', 'ai_edge_litert'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
