"""What replacing an output keeps: other files, permissions, and the input."""

import os
import shutil
import signal
import subprocess
import sys
from unittest.mock import Mock

import psutil
import pytest

import grappler
from grappler.formats import atomic, input_file, writing
from support.batches import small_graph, write, write_model
from support.cli import run_cli
from support.weighted import SHARD, assert_triples, contents, mode


@pytest.fixture
def umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.mark.parametrize("system", ["with hard links", "without"])
def test_replacing_a_saved_model_keeps_all_else(saved, tmp_path, monkeypatch, system):
    if system == "without":
        monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
        monkeypatch.setattr(atomic.sys, "platform", "other")
    out = write_model(tmp_path / "out")
    stale = [write(out / name, b"old") for name in ("variables/variables.data-00001-of-00002", "keras_metadata.pb")]
    mine = [write(out / name, b"mine") for name in (".git/HEAD", "README", "variables/notes", "assets.extra/warmup")]
    (out / "empty").mkdir()
    (out / "link").symlink_to("nowhere")
    write(saved / "README", b"theirs")
    source = saved.rename(out / "original")
    before = contents(source)

    finished = run_cli("optimize", source, "-o", out, "--force")

    assert finished.status == 0 and "README is kept" in finished.stderr
    assert contents(source) == before and [path.read_bytes() for path in mine] == [b"mine"] * 4
    assert (out / "empty").is_dir() and (out / "link").is_symlink() and os.listdir(tmp_path) == ["out"]
    assert not any(path.exists() for path in (*stale, out / "fingerprint.pb", out / "assets/table.pb"))
    assert_triples(out)


def test_in_place_from_within_the_folder(saved, monkeypatch):
    monkeypatch.chdir(saved)
    assert run_cli("optimize", ".", "-o", ".", "--force", "--report", "report.json").status == 0
    assert (saved / "report.json").exists()
    assert_triples(saved)


def test_outputs_inside_the_input_do_not_nest(saved):
    for name in ("a", "a", "b"):
        assert run_cli("optimize", saved, "-o", saved / name, "--force").status == 0
    assert sorted(path.parent for path in saved.rglob("saved_model.pb")) == [saved, saved / "a", saved / "b"]


def test_no_part_of_the_input_is_replaced(saved, tmp_path):
    inner = write_model(saved / "assets/inner")
    before = contents(tmp_path)
    for source, output, format in [
        (saved, saved / SHARD, "pb"),
        (saved, saved / "saved_model.pb", "pb"),
        (inner, saved, "saved_model"),
    ]:
        finished = run_cli("optimize", source, "-o", output, "--format", format, "--force")
        assert finished.status == 2 and "would damage the input" in finished.stderr
    assert contents(tmp_path) == before


def test_what_is_replaced_keeps_its_permissions(saved, tmp_path, umask):
    graph = write_model(tmp_path / "graph.pb")
    modes = {
        graph: 0o664,
        saved: 0o750,
        saved / "variables": 0o700,
        saved / SHARD: 0o400,
        saved / "saved_model.pb": 0o660,
    }
    for path, bits in modes.items():
        path.chmod(bits)
    for path in (graph, saved):
        assert run_cli("optimize", path, "-o", path, "--force").status == 0
    assert {path: mode(path) for path in modes} == modes


def test_a_new_output_is_no_more_open_than_its_input(saved, tmp_path, umask):
    for path in (saved, *saved.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    (saved / SHARD).chmod(0o400)
    grappler.optimize(saved).save(tmp_path / "a")
    grappler.optimize(saved, freeze=True).save(tmp_path / "b.pb")
    saved.chmod(0o700)
    grappler.optimize(saved).save(tmp_path / "c")
    expected = {"a": 0o755, "a/saved_model.pb": 0o644, f"a/{SHARD}": 0o600, "b.pb": 0o600, "c": 0o700}
    assert {name: mode(tmp_path / name) for name in expected} == expected


def test_a_result_outlives_its_input_and_holds_no_descriptor(tmp_path):
    path = write_model(tmp_path / "model.pb")
    result = grappler.optimize(path, fetch="out")
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    with path.open("wb") as file:
        file.write(result.to_bytes())
    assert [node.name for node in grappler.optimize(path).to_graph_def().node] == ["x", "out"]


def test_a_mapped_input_that_shrinks_during_the_write(tmp_path, monkeypatch):
    graph = small_graph()
    graph.node.add(name="w", op="Const", attr={"dtype": {"type": 4}}).attr["value"].tensor.tensor_content = bytes(
        1 << 20
    )
    path = write(tmp_path / "model.pb", graph.SerializeToString())
    monkeypatch.setattr(input_file, "MIN_MAPPED_BYTES", 1)
    monkeypatch.setattr(writing, "PIECE_BYTES", 100)
    result = grappler.optimize(path, passes=[])
    monkeypatch.setattr(input_file.InputFile, "release", lambda _: os.truncate(path, 0))
    with pytest.raises(grappler.GrapplerError, match="changed after it was loaded"):
        result.save(tmp_path / "out.pb")
    assert os.listdir(tmp_path) == ["model.pb"]


@pytest.mark.parametrize("name", ["old.pb", "old"])
@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_during_a_write(tmp_path, name, stop):
    path = write_model(tmp_path / name)
    before = contents(tmp_path)
    script = (
        f"import grappler, os, signal; signal.signal(signal.SIGHUP, signal.SIG_DFL); "
        f"os.fsync = lambda _: signal.raise_signal({int(stop)}); grappler.optimize({str(path)!r}).save({str(path)!r})"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == -stop
    assert before.items() <= contents(tmp_path).items()
    assert len(os.listdir(tmp_path)) == 1 + (stop == signal.SIGKILL)
    grappler.optimize(path).save(path)
    assert os.listdir(tmp_path) == [name]


def test_a_write_under_way_is_no_leftover(tmp_path):
    with atomic.replacing(tmp_path / "out.pb") as temporary:
        shutil.copy(write_model(tmp_path / "in.pb"), temporary)
        grappler.optimize(small_graph(0)).save(tmp_path / "out.pb")
    assert (tmp_path / "out.pb").read_bytes() == (tmp_path / "in.pb").read_bytes()


def test_a_checkpoint_among_the_assets_of_the_output_is_spared(saved, tmp_path):
    shutil.copytree(saved, output := tmp_path / "output")
    shutil.copytree(saved / "variables", best := output / "assets" / "best")
    status, _, stderr = run_cli("optimize", saved, "-o", output, "--checkpoint", best, "--freeze", "--force")
    assert status == 2 and "would delete the checkpoint" in stderr and (best / "variables.index").exists()


def test_a_deleted_latest_checkpoint_is_named(tmp_path):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-10"')
    status, _, stderr = run_cli("inspect", tmp_path)
    assert status == 2 and "model.ckpt-10, the latest checkpoint" in stderr
