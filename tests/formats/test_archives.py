"""A packed model gives what the unpacked one does, and an archive reaches nothing outside its temporary folder."""

import gc
import gzip
import json
import os
import random
import shlex
import signal
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

import grappler
from grappler import protos
from grappler.formats import unpacking
from support.batches import PRUNE, models_in, small_graph, statuses, wait_for, write, write_model, write_slow_model
from support.cli import run_cli
from support.places import files_in, tar_of, zip_of
from support.weighted import SHARD, assert_triples, frozen_value, mode, train

GRAPH = small_graph().SerializeToString()
PRUNED = grappler.optimize(GRAPH, fetch="out").to_bytes()
FOLDER = {"type": tarfile.DIRTYPE}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, scratch):
    monkeypatch.chdir(tmp_path)


def copies_in(scratch):
    return [path for path in scratch.iterdir() if path.name.startswith("grappler-")]


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def from_a_mac(model):
    files = files_in(model, "my model/")
    return zip_of(files | {"__MACOSX/my model/._saved_model.pb": b"\0\5\26\7", "my model/.DS_Store": b"\0"})


def from_a_cache(model):
    files = files_in(model)
    links = {f"snapshots/a/{name}": link("../" * (2 + name.count("/")) + f"blobs/{i}") for i, name in enumerate(files)}
    return tar_of(links | {f"blobs/{i}": data for i, data in enumerate(files.values())})


PACKINGS = {
    "TF Hub": lambda model: tar_of({"./": FOLDER, "./variables/": FOLDER} | files_in(model, "./")),
    "Kaggle": lambda model: tar_of(files_in(model)),
    "top folders": lambda model: tar_of(files_in(model, "home/me/export/")),
    "versions": lambda model: zip_of({"m/9/saved_model.pb": b"old"} | files_in(model, "m/10/")),
    "beside a README": lambda model: zip_of({"README.md": b"", "config.json": b"{}"} | files_in(model, "export/")),
    "macOS zip": from_a_mac,
    "macOS tar": lambda model: tar_of({"._m": b"\0", "m/assets/._words.txt": b"\0"} | files_in(model, "m/")),
    "PowerShell": lambda model: zip_of({name.replace("/", "\\"): data for name, data in files_in(model, "m/").items()}),
    "from the parent": lambda model: zip_of(files_in(model, "../../m/")),
    "absolute": lambda model: tar_of(files_in(model, "/srv/m/")),
    "gunzipped by a browser": lambda model: tar_of(files_in(model), "w"),
    "gzipped twice": lambda model: gzip.compress(tar_of(files_in(model))),
    "a build's artifact": lambda model: zip_of({"m.tar.gz": tar_of(files_in(model))}),
    "links into a cache": from_a_cache,
    "hard link": lambda model: tar_of(
        {"./a": (model / SHARD).read_bytes()} | files_in(model, "./m/") | {f"./m/{SHARD}": link("./a", tarfile.LNKTYPE)}
    ),
}


@pytest.mark.parametrize("packing", PACKINGS)
def test_a_saved_model_is_the_same_however_it_was_packed(packing, exported, scratch):
    write(Path("download"), PACKINGS[packing](exported))
    assert run_cli("optimize", exported, "-o", "expected").status == 0
    finished = run_cli("optimize", "download", "-o", "out")
    assert finished.status == 0 and str(scratch) not in finished.stdout + finished.stderr
    assert files_in(Path("out")) == files_in(Path("expected"))
    assert sorted(os.listdir()) == ["download", "expected", "out"] and not copies_in(scratch)


@pytest.mark.parametrize(
    "data",
    [
        gzip.compress(GRAPH),
        gzip.compress(GRAPH[:9]) + gzip.compress(GRAPH[9:]),
        zip_of({"frozen.pb": GRAPH, "labels.txt": b"cat", "label_map.pbtxt": b"item {}"}),
        tar_of({"top/graph.bin": GRAPH}),
    ],
    ids=["gz", "joined gz", "with labels", "any name"],
)
def test_one_graph_by_path_as_bytes_and_through_a_pipe(data):
    assert grappler.optimize(write(Path("model.pb.gz"), data), fetch="out").to_bytes() == PRUNED
    assert grappler.optimize(data, fetch="out").to_bytes() == PRUNED
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb"):
        with os.fdopen(writer, "wb") as pipe:
            pipe.write(data)
        assert grappler.optimize(f"/dev/fd/{reader}", fetch="out").to_bytes() == PRUNED


def test_a_graph_that_holds_a_tar_file_is_no_archive():
    graph = small_graph()
    graph.node[0].attr["_data"].s = b"0" * 400
    data = bytearray(graph.SerializeToString())
    data[257:263] = b"ustar\0"
    assert grappler.inspect(bytes(data))["format"] == "graphdef"


def test_every_command_reads_an_archive_once(exported, scratch, monkeypatch):
    write(Path("m.tar.gz"), tar_of(files_in(exported, "m/")))
    unpack, unpacked = unpacking.unpack, []
    monkeypatch.setattr(unpacking, "unpack", lambda *given: unpacked.append(given) or unpack(*given))
    for command in (
        "inspect m.tar.gz --json",
        "optimize m.tar.gz -o out --verify --report r.json",
        "explain m.tar.gz StatefulPartitionedCall",
        "diff m.tar.gz m.tar.gz",
        "verify m.tar.gz out",
    ):
        finished = run_cli(*command.split())
        assert finished.status == 0 and str(scratch) not in finished.stdout + finished.stderr
        assert unpacked.pop() and not unpacked and not copies_in(scratch)
    assert json.loads(Path("r.json").read_text())["input"] == "m.tar.gz/m"
    assert_triples("out")


def test_a_result_keeps_its_copy_for_as_long_as_it_lives(exported, scratch):
    archive = write(Path("m.zip"), zip_of(files_in(exported)))
    result = grappler.optimize(grappler.load(archive))
    archive.unlink()
    gc.collect()
    result.save("out")
    assert_triples("out")
    del result
    gc.collect()
    assert not copies_in(scratch)


def test_checkpoints_in_archives(tmp_path):
    train(tmp_path / "run/model.ckpt", steps=(1, 2))
    write(Path("run.tgz"), tar_of(files_in(Path("run"), "run/")))
    assert frozen_value("run.tgz") == 2
    assert frozen_value("run.tgz/run/model.ckpt-1") == 1
    assert frozen_value("run/model.ckpt-1.meta", checkpoint="run.tgz") == 2
    result = grappler.optimize("run/model.ckpt-2.meta", checkpoint="run.tgz/run/model.ckpt-1", fetch="y")
    gc.collect()
    result.save("out")
    assert frozen_value("out") == 1


def test_a_suggested_command_names_the_archive_and_works(tmp_path):
    train(tmp_path / "run/model.ckpt")
    graph = protos.MetaGraphDef.FromString(Path("run/model.ckpt.meta").read_bytes()).graph_def
    write(Path("run/graph.pb"), graph.SerializeToString())
    write(Path("run.zip"), zip_of(files_in(Path("run"))))
    refused = run_cli("optimize", "run.zip/graph.pb", "-o", "out.pb", "--freeze", "--fetch", "y")
    command = shlex.split(refused.stderr.partition("grappler optimize")[2].splitlines()[0])
    assert "run.zip/model.ckpt" in command and run_cli("optimize", *command).status == 0


def test_one_of_several_models_is_named_by_its_path():
    write(Path("zoo.zip"), zip_of({"zoo/a.pb": GRAPH} | files_in(write_model(Path("b")), "zoo/b/")))
    assert "zoo.zip holds 2 models; name one: zoo.zip/zoo/a.pb or zoo.zip/zoo/b" in run_cli("inspect", "zoo.zip").stderr
    assert grappler.optimize("zoo.zip/zoo/a.pb", fetch="out").to_bytes() == PRUNED
    assert grappler.inspect("zoo.zip/zoo/b")["format"] == "saved_model"
    assert "zoo.zip/zoo/c.pb does not exist; did you mean" in run_cli("inspect", "zoo.zip/zoo/c.pb").stderr
    assert "leads out of the archive" in run_cli("inspect", "zoo.zip/../../b").stderr
    replacing = run_cli("optimize", "zoo.zip/zoo/a.pb", "-o", "zoo.zip", "--format", "pb", "--force")
    assert "would damage the input" in replacing.stderr


def test_a_name_in_utf8_that_the_zip_does_not_declare():
    data = zip_of(files_in(write_model(Path("m"))) | {"assets/wXXrter": b"a"}).replace(b"wXXr", "wör".encode())
    grappler.optimize(write(Path("m.zip"), data)).save("out")
    assert Path("out/assets/wörter").read_bytes() == b"a"


def test_a_private_archive_gives_a_private_output():
    write(Path("m.zip"), zip_of(files_in(write_model(Path("m"))))).chmod(0o600)
    grappler.optimize("m.zip").save("out")
    assert (mode(Path("out")), mode(Path("out/saved_model.pb"))) == (0o700, 0o600)


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def with_flags(data, offset, value):
    """In a zip's table of contents."""
    at = data.index(b"PK\1\2") + offset
    return data[:at] + bytes([value]) + data[at + 1 :]


def header_of_size(n_bytes):
    info = tarfile.TarInfo("a.pb")
    info.size = n_bytes
    return info.tobuf()


NOISE = {"a.pb": GRAPH, "noise": random.Random(0).randbytes(50_000)}
SAVED = b"\x08\x01\x12" + bytes([len(GRAPH) + 2, 0x12, len(GRAPH)]) + GRAPH
BROKEN = {
    "cut tar.gz": (tar_of(NOISE)[:30_000], "truncated"),
    "cut tar": (tar_of(NOISE, "w")[:30_000], "truncated"),
    "tar cut in a header": (tar_of(NOISE, "w")[:1100], "truncated"),
    "tar cut between files": (tar_of(NOISE, "w")[:1024], "truncated"),
    "a wrong bit in a header": (flipped(tar_of(NOISE, "w"), 1030), "corrupt"),
    "cut zip": (zip_of(NOISE)[:30_000], "truncated"),
    "a wrong bit in a tar.gz": (flipped(tar_of(NOISE), 30_000), "corrupt"),
    "a wrong bit in a zip": (flipped(zip_of(NOISE), 30_000), "corrupt"),
    "a wrong bit in an LZMA zip": (flipped(zip_of(NOISE, zipfile.ZIP_LZMA), 30_000), "corrupt"),
    "archives": (zip_of({"a.tgz": tar_of(NOISE), "README": b""}), "name one: m.zip/a.tgz"),
    "encrypted": (with_flags(zip_of(NOISE), 8, 1), "is encrypted"),
    "Deflate64": (with_flags(zip_of(NOISE), 10, 9), "not supported; unpack it first"),
    "empty": (zip_of({}), "holds no SavedModel"),
    "no model": (zip_of({"a.jpg": b"", "b.jpg": b""}), "only a.jpg, b.jpg"),
    "TF Lite": (tar_of({"1.tflite": b"\x1c\0\0\0TFL3" + bytes(40)}), "m.zip/1.tflite is a TF Lite file"),
    "upward": (tar_of({"a.pb": GRAPH, "../../planted": b""}), "would lie outside"),
    "upward by backslashes": (zip_of({"a.pb": GRAPH, "a\\..\\..\\planted": b""}), "would lie outside"),
    "further upward": (zip_of({"../a.pb": GRAPH, "../../planted": b""}), "would lie outside"),
    "linked graph": (tar_of({"saved_model.pb": link("../../secret")}), "is a link to no file of the archive"),
    "linked asset": (
        tar_of({"saved_model.pb": SAVED, "assets/a": link("../../../secret")}),
        "m.zip/assets/a is a link",
    ),
    "circular links": (tar_of({"a.pb": link("b.pb"), "b.pb": link("a.pb")}), "is a link to no file"),
    "pipe": (tar_of({"a.pb": {"type": tarfile.FIFOTYPE}}), "is not a regular file"),
    "endless layers": (gzip.compress(gzip.compress(gzip.compress(gzip.compress(GRAPH)))), "within an archive"),
    "declared huge": (gzip.compress(header_of_size(2 << 30)), "unpacks to more than 1.00 GiB"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_bad_archive_gets_one_message_and_leaves_nothing(case, scratch):
    data, cause = BROKEN[case]
    (scratch / "secret").write_bytes(GRAPH)
    status, _, stderr = run_cli("optimize", write(Path("m.zip"), data), "-o", "out", "--fetch", "out")
    assert (status, stderr.count("\n")) == (2, 1) and cause in stderr and "m.zip" in stderr
    assert (os.listdir(), os.listdir(scratch)) == (["m.zip"], ["secret"])


def test_nothing_is_written_through_a_link_or_at_an_absolute_path(tmp_path):
    through = tar_of({"a.pb": GRAPH, "door": link(str(tmp_path)), "door/planted": b""})
    assert grappler.optimize(through, fetch="out").to_bytes() == PRUNED
    with pytest.raises(grappler.GrapplerError, match="would lie outside"):
        grappler.optimize(tar_of({"a.pb": GRAPH, str(tmp_path / "planted"): b""}))
    assert not os.listdir()


def test_a_link_in_a_zip_is_followed_within_it():
    with zipfile.ZipFile("m.zip", "w") as file:
        file.writestr("blob", GRAPH)
        (info := zipfile.ZipInfo("a.pb")).external_attr = 0o120777 << 16
        file.writestr(info, "blob")
    assert grappler.optimize("m.zip", fetch="out").to_bytes() == PRUNED


BOMBS = {
    "gz": lambda zeros: gzip.compress(zeros),
    "zip": lambda zeros: zip_of({"a.pb": zeros}),
    "many members": lambda zeros: tar_of({str(i): zeros[: 1 << 19] for i in range(8)}),
    "many links": lambda zeros: tar_of({"a": zeros[: 1 << 19]} | {str(i): link("a") for i in range(8)}),
    "a long name": lambda zeros: tar_of({"a" * len(zeros): b""}),
    "after the end": lambda zeros: gzip.compress(tar_of({"a.pb": GRAPH}, "w") + zeros),
    "layers": lambda zeros: zip_of({"a.gz": gzip.compress(zeros)}),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_the_unpacked_size_is_limited(bomb, monkeypatch, scratch):
    monkeypatch.setattr(unpacking, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    with pytest.raises(grappler.GrapplerError, match=r"unpacks to more than 1\.0 MiB"):
        grappler.optimize(BOMBS[bomb](bytes(4 << 20)))
    assert not copies_in(scratch)


def test_the_limit_grows_with_the_archive_up_to_the_largest(monkeypatch):
    monkeypatch.setattr(unpacking, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    data = tar_of(NOISE | {"zeros": bytes(4 << 20)})
    assert grappler.optimize(data, fetch="out").to_bytes() == PRUNED
    monkeypatch.setattr(unpacking, "MAX_UNPACKED_BYTES", 2 << 20)
    with pytest.raises(grappler.GrapplerError, match=r"more than 2\.0 MiB"):
        grappler.optimize(data)
    monkeypatch.setattr(unpacking, "MAX_MEMBERS", 1)
    with pytest.raises(grappler.GrapplerError, match="more than 1 files"):
        grappler.optimize(data)


def slow_archive():
    return write(Path("slow.pbtxt.gz"), gzip.compress(write_slow_model(Path("slow")).read_bytes(), 1))


def test_termination_leaves_no_copy(scratch):
    with subprocess.Popen([sys.executable, "-m", "grappler", "inspect", slow_archive()]) as process:
        wait_for(lambda: list(scratch.glob("*/copy")))
        process.terminate()
    assert process.returncode == -signal.SIGTERM and not copies_in(scratch)


def test_a_worker_that_is_killed_leaves_no_copy(scratch):
    (record,) = grappler.optimize_batch(slow_archive(), "out", timeout=1)
    assert "timed out" in record["error"] and not copies_in(scratch)


def test_a_batch_takes_an_archive_for_a_folder(scratch):
    saved = write_model(Path("saved"))
    archives = {
        "hub.tar.gz": tar_of(files_in(saved, "./")),
        "top.tgz": tar_of(files_in(saved, "export/")),
        "deep/g.pb.gz": gzip.compress(GRAPH),
        "mac.pb.zip": zip_of({"mac.pb": GRAPH, "__MACOSX/._mac.pb": b"\0"}),
        "many.zip": zip_of({"many/a.pb": GRAPH} | files_in(saved, "many/b/1/") | files_in(saved, "many/b/2/")),
        "artifact.zip": zip_of({"m.tar.gz": tar_of(NOISE)}),
        "images.zip": zip_of({"a.jpg": b""}),
        "log.txt.gz": gzip.compress(b"text"),
        "both.pb.gz": gzip.compress(GRAPH),
        "both.pb": GRAPH,
        "cut.zip": zip_of(NOISE)[:999],
    }
    for name, data in archives.items():
        write(Path("zoo", name), data)
    records = grappler.optimize_batch("zoo", "out", fetch="out", jobs=1)
    assert {record["input"].removeprefix("zoo/"): record["output"] for record in records} == {
        "artifact.zip/a.pb": "artifact/a.pb",
        "both.pb": "both.pb",
        "cut.zip": None,
        "deep/g.pb.gz": "deep/g.pb",
        "hub.tar.gz": "hub",
        "mac.pb.zip/mac.pb": "mac.pb",
        "many.zip/many/a.pb": "many/a.pb",
        "many.zip/many/b/1": "many/b/1",
        "many.zip/many/b/2": "many/b/2",
        "top.tgz/export": "top",
    }
    assert "zoo/cut.zip is a truncated archive" in records[2]["error"]
    written = models_in(Path("out"))
    assert written["many/a.pb"] == written["deep/g.pb"] == PRUNED and written["hub/assets/table.pb"] == b"no graph"
    write(Path("zoo/cut.zip"), zip_of(NOISE))
    write(Path("zoo/deep/g.pb.gz"), gzip.compress(small_graph(5).SerializeToString()))
    records = grappler.optimize_batch("zoo", "out", fetch="out", jobs=1)
    assert statuses(records) == ["skipped"] * 2 + ["ok"] * 2 + ["skipped"] * 6 and not copies_in(scratch)


def test_a_batch_of_archives_that_are_named():
    write(Path("zoo/m.zip"), zip_of({"a.pb": GRAPH, "b.pb": small_graph(5).SerializeToString()}))
    write(Path("list.jsonl"), b'{"input": "zoo/m.zip", "output": "all"}\n{"input": "zoo/m.zip/a.pb", "output": "x.pb"}')
    assert run_cli("batch", "zoo/m.zip", "zoo/m.zip/a.pb", "list.jsonl", "--out-dir", "out", "-j1", *PRUNE).status == 0
    assert sorted(models_in(Path("out"))) == ["a.pb", "all/a.pb", "all/b.pb", "m/a.pb", "m/b.pb", "x.pb"]
    write(Path("list.jsonl"), b'{"input": "zoo/m.zip/b.pb", "output": "x.pb"}')
    assert statuses(grappler.optimize_batch("list.jsonl", "out", passes="pruning", fetch="out")) == ["ok"]


def test_archives_among_the_files_of_an_archive(scratch):
    saved = write_model(Path("saved"))
    members = {
        "a.pb": GRAPH,
        "b.pb.gz": gzip.compress(GRAPH),
        "hub.tar.gz": tar_of(files_in(saved, "./")),
        "log.txt.gz": gzip.compress(b"text"),
        "two.zip": zip_of({"x.pb": GRAPH, "y.pb": GRAPH}),
    }
    write(Path("drive.zip"), zip_of(members)).chmod(0o600)
    assert run_cli("optimize", "drive.zip/two.zip/y.pb", "-o", "y.pb", "--fetch", "out").status == 0
    assert Path("y.pb").read_bytes() == PRUNED and mode(Path("y.pb")) == 0o600
    records = grappler.optimize_batch("drive.zip", "out", fetch="out", jobs=1)
    assert [record["output"] for record in records] == ["drive/a.pb", "drive/b.pb", "drive/hub", None]
    assert "name one: " in records[3]["error"] and records[3]["error"].endswith("drive.zip/two.zip/y.pb")
    assert Path("out/drive/b.pb").read_bytes() == PRUNED and Path("out/drive/hub/assets/table.pb").exists()
    assert not copies_in(scratch)
