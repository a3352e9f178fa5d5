"""Pipes, URLs and the folders of model servers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import grappler
from grappler.formats import input_file
from grappler.formats.model import Format
from grappler.formats.reading import read_model
from support.batches import small_graph, write, write_model
from support.cli import run_cli

GRAPH = small_graph().SerializeToString()
PRUNED = grappler.optimize(GRAPH, fetch="out").to_bytes()


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("source", "target"), [("-", "-"), ("/dev/stdin", "/dev/stdout")])
def test_standard_streams_hold_the_model_alone(source, target):
    command = [sys.executable, "-m", "grappler", "optimize", source, "-o", target, "--fetch", "out"]
    done = subprocess.run(command, input=GRAPH, capture_output=True, check=True)
    assert done.stdout == PRUNED and b"nodes" in done.stderr and not os.listdir()


def test_named_pipes():
    for name in ("in", "out"):
        os.mkfifo(name)
    with ThreadPoolExecutor() as threads:
        threads.submit(Path("in").write_bytes, GRAPH)
        received = threads.submit(Path("out").read_bytes)
        assert run_cli("optimize", "in", "-o", "out", "--fetch", "out").status == 0
    assert received.result() == PRUNED and Path("out").is_fifo()


def test_an_endless_pipe_is_refused(monkeypatch):
    monkeypatch.setattr(input_file, "MAX_PIPED_BYTES", 1 << 20)
    with subprocess.Popen(["yes"], stdout=subprocess.PIPE) as endless:
        assert "is a pipe of more than" in run_cli("inspect", f"/dev/fd/{endless.stdout.fileno()}").stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("inspect nothing://bucket/a.pb", "Protocol not known: nothing"),
        ("optimize a.pb -o nothing://bucket/out.pb", "Protocol not known"),
        ("optimize a.pb -o memory:/bucket/out.pb", "give a URL as a str"),
        ("optimize a.pb -o simplecache::memory://bucket/out.pb", "is no URL of the form"),
        ("optimize a.pb -o http://127.0.0.1/out.pb", "can only be read"),
        ("optimize a.pb -o out.pb --rules memory://bucket/rules.py", "only a local path"),
        ("optimize a.pb -o out.pb --checkpoint memory://bucket/ckpt", "memory://bucket/ckpt does not exist"),
        ("optimize a.pb -o out.pb --config memory://bucket/c.txt", "memory://bucket/c.txt does not exist"),
        ("batch memory://bucket/zoo --out-dir out", "does not exist"),
        ("batch a.pb --out-dir http://127.0.0.1/out", "can only be read"),
        ("batch urls.jsonl --out-dir out", "line 1: the output memory://b/a.pb must be a relative path"),
        ("batch a.pb --out-dir -", "standard output"),
        ("batch - --out-dir out", "is a pipe"),
        ("batch pipe --out-dir out", "is a pipe"),
        ("batch a.pb --out-dir out --config pipe", "is a pipe"),
        ("optimize a.pb -o - --format saved_model", "is a folder"),
        ("optimize a.pb -o out/ --format graphdef", "names a folder"),
    ],
)
def test_places_that_cannot_work_are_refused(arguments, cause):
    write_model(Path("a.pb"))
    write(Path("urls.jsonl"), b'{"input": "a.pb", "output": "memory://b/a.pb"}')
    os.mkfifo("pipe")
    finished = run_cli(*arguments.split())
    assert finished.status == 2 and cause in finished.stderr
    assert sorted(os.listdir()) == ["a.pb", "pipe", "urls.jsonl"]


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    grappler.optimize(GRAPH, fetch="out").save("~/out.pb")
    assert (tmp_path / "home/out.pb").read_bytes() == PRUNED


@pytest.mark.parametrize(
    ("name", "format"), [("model.savedmodel", Format.SAVED_MODEL), ("model.graphdef", Format.GRAPHDEF)]
)
def test_tritons_layout(name, format):
    write(Path("repository/net/config.pbtxt"), b'platform: "tensorflow_savedmodel"')
    for version in (2, 10):
        grappler.optimize(GRAPH).save(f"repository/net/{version}/{name}")
    for given in ("repository/net", "repository/net/10"):
        assert (read_model(given).path, read_model(given).format) == (Path("repository/net/10", name), format)
    assert f"did you mean repository/net/10/{name}?" in run_cli("inspect", "repository").stderr
    assert [r["output"] for r in grappler.optimize_batch("repository", "out", jobs=1)] == [
        f"net/{v}/{name}" for v in (10, 2)
    ]


def test_a_slash_makes_any_name_a_folder():
    grappler.optimize(GRAPH).save("net.v2/")
    assert os.listdir("net.v2") == ["saved_model.pb"]


def test_a_path_that_the_locale_cannot_spell():
    with pytest.raises(grappler.GrapplerError, match="cannot be spelled"):
        grappler.optimize("\ud800.pb")
