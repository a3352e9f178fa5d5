import json
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import grappler
from grappler.passes import pruning
from support.cli import run_cli
from support.wiring import graph_def, node

EXAMPLE = Path(__file__).parents[1] / "examples" / "classifier.pbtxt"


def test_example_needs_no_tensorflow_and_prints_plainly(tmp_path):
    script = "import sys, runpy; sys.modules['tensorflow'] = None; runpy.run_module('grappler', run_name='__main__')"
    arguments = ["optimize", EXAMPLE, "-o", tmp_path / "out.pb", "--fetch", "probs", "--report", tmp_path / "r.json"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True, check=True)
    report = json.loads((tmp_path / "r.json").read_text())
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.stdout.isascii() and "\x1b" not in done.stdout
    assert ["FusedBatchNormV3", "1", "0"] in rows and [
        "nodes",
        str(report["nodes_before"]),
        str(report["nodes_after"]),
    ] in rows
    assert report["outputs"] == {"probs": "probs:0"} and report["bytes_after"] == (tmp_path / "out.pb").stat().st_size
    counts = [report["nodes_before"], *(run["nodes_after"] for run in report["passes"])]
    assert [run["nodes_before"] for run in report["passes"]] == counts[:-1] and counts[-1] == report["nodes_after"]


def test_example_keeps_its_answers(tmp_path):
    assert run_cli("optimize", EXAMPLE, "-o", tmp_path / "out.pb", "--fetch", "probs", "--verify").status == 0


def test_without_fetches_a_hint_lists_likely_outputs(tmp_path):
    assert "probs, logits, loss" in run_cli("optimize", EXAMPLE, "-o", tmp_path / "out.pb").stderr


def test_inspect():
    summary = json.loads(run_cli("inspect", EXAMPLE, "--json").stdout)
    assert summary["inputs"][0] == {"name": "image", "dtype": "float32", "shape": [None, 6, 6, 1]}
    assert summary["likely_outputs"] == ["probs", "logits", "loss"]
    assert (summary["ops"]["Conv2D"], len(summary["functions"])) == (1, 1)
    assert summary["weight_bytes"] > 4 * (18 + 24)
    assert "[?, 6, 6, 1]" in run_cli("inspect", EXAMPLE).stdout


@pytest.mark.parametrize("command", [[], ["optimize"], ["inspect"], ["explain"], ["verify"], ["batch"]])
def test_help_has_examples(command):
    assert "Examples:" in run_cli(*command, "--help").stdout


def test_version():
    assert run_cli("--version").stdout == f"grappler {grappler.__version__}\n"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--passes", "prunning"], "did you mean 'pruning'"),
        (["--fetch", "probs:3"], "has no output 3"),
        (["--feed", "Image"], "did you mean 'image'"),
        (["--report", "report.txt"], ".json or .html"),
        (["--layout", "CHW"], "NHWC|NCHW"),
        (["--signature", "predict"], "unknown signature"),
        (["--frobnicate"], "No such option"),
    ],
)
def test_bad_usage(flags, cause, tmp_path):
    status, _, stderr = run_cli("optimize", EXAMPLE, "-o", tmp_path / "out.pb", *flags)
    assert status == 2 and cause in stderr and not any(tmp_path.iterdir())


def test_failing_pass_is_a_bug_of_ours(tmp_path, monkeypatch):
    monkeypatch.setattr(pruning, "run", lambda graph, context: 1 / 0)
    status, _, stderr = run_cli("optimize", EXAMPLE, "-o", tmp_path / "out.pb")
    assert status == 3 and "the pass pruning" in stderr and not any(tmp_path.iterdir())


def test_names_from_a_model_stay_text(tmp_path):
    hostile = "\x1b[2J[bold]"
    (model := tmp_path / "model.pb").write_bytes(
        graph_def(node(hostile, "Placeholder"), node("out", hostile, hostile)).SerializeToString()
    )
    for arguments in (["inspect"], ["optimize", "-o", tmp_path / "out.pb"], ["explain", hostile]):
        _, stdout, stderr = run_cli(arguments[0], model, *arguments[1:])
        assert "\x1b" not in stdout + stderr and r"\x1b[2J[bold]" in stdout


def test_calls_from_several_threads_give_the_same_bytes():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: grappler.optimize(EXAMPLE, fetch="probs").to_bytes(), range(32)))) == 1


@pytest.mark.parametrize("imports", ["grappler.protos, tensorflow", "tensorflow, grappler.protos"])
def test_imports_with_tensorflow_in_either_order(imports):
    assert subprocess.run([sys.executable, "-c", f"import {imports}"], capture_output=True).returncode == 0


def test_the_commands_need_no_posix_module(tmp_path):
    script = "import sys; sys.modules['fcntl'] = None; from grappler.cli import main; main()"
    for arguments in (["--help"], ["optimize", EXAMPLE, "-o", tmp_path / "out"]):
        assert subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True).returncode == 0


@pytest.mark.parametrize(("is_stuck", "status"), [(False, -signal.SIGTERM), (True, 128 + signal.SIGTERM)])
def test_sigterm_unwinds_the_command_or_else_ends_it(tmp_path, is_stuck, status):
    script = f"""
import signal, tempfile, time, grappler.cli, grappler.formats.termination as termination
def work(_):
    with tempfile.TemporaryDirectory(dir={str(tmp_path)!r}):
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            time.sleep(600 * {is_stuck})
termination.GRACE_SECONDS, grappler.cli._run = {0 if is_stuck else 600}, work
grappler.cli.main()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == status
    assert any(tmp_path.iterdir()) == is_stuck
