"""What a batch finds, writes, refuses and skips."""

import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import Future

import numpy as np
import pytest

import grappler
from grappler import protos
from grappler.batch.limits import Limits
from grappler.batch.planning import plan_batch
from grappler.batch.receipts import digest_recipe
from grappler.batch.scheduling import run_tasks
from grappler.formats.model import Format
from grappler.formats.reading import read_model
from support.batches import PRUNE, models_in, read_summary, statuses, write, write_model
from support.cli import run_cli


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def zoo(tmp_path):
    return tmp_path / "zoo"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def prune(models, out, **options):
    return grappler.optimize_batch(models, out, **{"jobs": 1, "passes": "pruning", "fetch": "out", **options})


def planned(models, out, **options):
    return [str(task.output) for task in plan_batch(models, out, options, force=False).tasks]


def write_manifest(path, *entries):
    return write(path, "\n".join(e if isinstance(e, str) else json.dumps(e) for e in entries).encode())


def test_outputs_mirror_inputs_and_a_corrupt_model_fails_alone(zoo, out):
    names = ["a.pb", "deep/b.pbtxt", "deep/c.meta", "served/1", "served/2"]
    for name in names:
        write_model(zoo / name)
    write(zoo / "corrupt.pb", b"\x0a\xff\x01")

    status, stdout, stderr = run_cli("batch", "zoo", "--out-dir", "out", "--report", "report/all.html", *PRUNE)

    assert status == 1
    assert "5 ok, 0 skipped, 1 failed" in stdout
    assert "zoo/corrupt.pb: cannot read" in stderr
    records = {record["input"]: record for record in read_summary(out)}
    assert records["zoo/corrupt.pb"]["status"] == "failed"
    for name in names:
        record = records[f"zoo/{name}"]
        assert (record["output"], record["nodes_before"], record["nodes_after"]) == (name, 4, 2)
        assert read_model(out / name).format is read_model(zoo / name).format
        assert (out / record["page"]).exists()
        assert f'href="{record["page"]}"' in (out / "index.html").read_text()
        assert f'href="../out/{record["page"]}"' in (out.parent / "report/all.html").read_text()
    assert (out / "a.pb").read_bytes() == grappler.optimize(zoo / "a.pb", passes="pruning", fetch="out").to_bytes()


def test_search_passes_over_what_is_no_model(zoo):
    write_model(zoo / "saved")
    write_model(zoo / "ckpt/model.meta")
    write_model(zoo / "optimized/old.pb")
    for name in ("LICENSE", "list.jsonl", "ckpt/model.index", "ckpt/model.data-00000-of-00001", "._a.pb"):
        write(zoo / name, b"?")
    for name in ("fingerprint.pb", "keras_metadata.pb", "pet_label_map.pbtxt", "rewriter.pbtxt"):
        write(zoo / name, b"disable_model_pruning: true")
    (zoo / "ckpt/loop").symlink_to(zoo)
    assert planned(zoo, zoo / "optimized", config=zoo / "rewriter.pbtxt") == ["ckpt/model.meta", "saved"]


def test_a_model_that_is_named_keeps_its_name(zoo, out):
    models = [write_model(zoo / "deep/a.pb"), write_model(zoo / "b"), write_model(zoo / "c") / "saved_model.pb"]
    assert planned(models, out) == ["a.pb", "b", "c"]
    assert planned(models, out, format="graphdef_text") == ["a.pbtxt", "b.pbtxt", "c.pbtxt"]
    assert planned(models, out, format="saved_model") == ["a", "b", "c"]


def test_a_manifest_gives_each_model_its_options(zoo, out):
    write_model(zoo / "nets/a.pb")
    write_model(zoo / "b")
    write(zoo / "off.txt", b"disable_meta_optimizer: true")
    manifest = write_manifest(
        zoo / "models.jsonl",
        {"input": "nets/a.pb", "fetch": ["out", "unused_0"]},
        "",
        {"model": "nets/a.pb", "output": "whole.pb", "passes": None, "config": "off.txt"},
        {"path": "b", "format": "graphdef"},
        {"input": "gone.pb"},
    )
    records = prune(manifest, out)
    assert [(r["output"], r["nodes_after"]) for r in records] == [
        ("nets/a.pb", 3),
        ("whole.pb", 4),
        ("b.pb", 2),
        (None, None),
    ]
    assert "does not exist" in records[-1]["error"]
    assert read_model(out / "b.pb").format is Format.GRAPHDEF
    assert records == read_summary(out)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "not JSON"),
        ("[1]", "must be an object"),
        ("# a remark", "no comments"),
        ({"fetch": "out"}, "must name one model"),
        ({"input": 3}, "takes a path"),
        ({"input": "a.pb", "fetchs": "out"}, "unknown option"),
        ({"input": "a.pb", "passes": "prunning"}, "unknown pass"),
        ({"input": "a.pb", "output": "../a.pb"}, "within the output folder"),
    ],
)
def test_a_bad_line_is_named(zoo, out, line, cause):
    manifest = write_manifest(zoo / "models.jsonl", {"input": "b.pb"}, line)
    with pytest.raises(grappler.GrapplerError, match=f"models.jsonl, line 2: .*{cause}"):
        grappler.optimize_batch(manifest, out)
    assert not out.exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("zoo/a.pb zoo/other/a.pb --out-dir out", "would collide"),
        ("zoo/a.pb zoo/a.pbtxt --out-dir out --format graphdef", "would collide"),
        ("zoo zoo/nested/other --out-dir out", "would collide"),
        ("zoo --out-dir zoo --force", "would overwrite the input"),
        ("zoo --out-dir link --force", "would overwrite the input"),
        ("zoo/nested/other --out-dir zoo/nested/other/out", "would overwrite the input"),
        ("zoo --out-dir zoo/a.pb", "not a folder"),
        ("zoo --out-dir site", "no batch wrote it"),
        ("site --out-dir out", "found no models"),
        ("gone --out-dir out", "does not exist"),
        ("zoo --out-dir out --passes prunning", "unknown pass"),
        ("zoo --out-dir out --jobs 0", "option jobs"),
        ("zoo --out-dir out --timeout 0", "option timeout"),
        ("zoo --out-dir out --memory much", "option memory"),
        ("zoo --out-dir out --report r.txt", ".json or .html"),
    ],
)
def test_refusals_come_before_any_work(tmp_path, zoo, arguments, cause):
    for name in ("a.pb", "a.pbtxt", "other/a.pb", "nested/other"):
        write_model(zoo / name)
    write(tmp_path / "site/index.html", b"mine")
    (tmp_path / "link").symlink_to(zoo)
    before = sorted(tmp_path.rglob("*"))
    status, _, stderr = run_cli("batch", *arguments.split())
    assert (status, cause in stderr) == (2, True), stderr
    assert sorted(tmp_path.rglob("*")) == before


def test_a_rerun_redoes_only_what_changed(zoo, out):
    names = ["a_same.pb", "b_edited.pb", "c_asset", "d_checkpoint.meta", "e_damaged.pb", "f_deleted.pb", "g_gutted"]
    for name in names:
        write_model(zoo / name)
    first = prune(zoo, out)
    assert statuses(prune(zoo / "a_same.pb", out)) == ["skipped"]
    assert len(read_summary(out)) == 1

    os.utime(zoo / "a_same.pb", (0, 0))
    write_model(zoo / "b_edited.pb", n_unused=3)
    write(zoo / "c_asset/assets/table.pb", b"NO GRAPH")
    write(zoo / "d_checkpoint.index", b"new")
    write(out / "e_damaged.pb", b"")
    (out / "f_deleted.pb").unlink()
    (out / "g_gutted/saved_model.pb").unlink()
    second = prune(zoo, out)

    assert statuses(second) == ["skipped", *["ok"] * 6]
    assert second[0] | {"status": "ok", "seconds": 0} == first[0] | {"seconds": 0}
    assert statuses(prune(zoo, out, force=True)) == ["ok"] * 7


def test_options_configs_and_our_version_count_as_input(zoo, out, monkeypatch):
    model, config = write_model(zoo / "a.pb"), write(zoo / "config.txt", b"min_graph_nodes: 1")

    def digest(**options):
        return digest_recipe(plan_batch(model, out, options, force=False).tasks[0])

    digests = [digest(), digest(fetch="out"), digest(format="graphdef_text"), digest(config=config)]
    digests += [digest(bind={"x": np.eye(1, 9999, k)}) for k in (5000, 5001)]
    digests += [digest(config=protos.RewriterConfig(min_graph_nodes=n)) for n in (1, 2)]
    write(config, b"min_graph_nodes: 2")
    digests.append(digest(config=config))
    assert digest() == digests[0]
    monkeypatch.setattr("grappler.batch.receipts.__version__", "next")
    assert len({*digests, digest()}) == len(digests) + 1


def test_files_that_no_batch_wrote_are_kept_unless_forced(zoo, out):
    prune(write_model(zoo / "b"), out)
    write_model(zoo / "a.pb")
    mine = [write(out / "a.pb", b"mine"), write(out / "b/notes.txt", b"mine")]
    assert ["--force" in record["error"] for record in prune(zoo, out)] == [True, True]
    assert [path.read_bytes() for path in mine] == [b"mine", b"mine"]
    assert statuses(prune(zoo, out, force=True)) == ["ok", "ok"]


def test_hostile_names_reach_neither_terminal_nor_page(zoo, out):
    names = ["<img src=x onerror=alert(1)>.pb", "\x1b[2J[bold]\n.pb", "#%?.pb", "n" * 200 + ".pb"]
    for name in names:
        write_model(zoo / name)
    write(zoo / "\x1b[31m<b>.pb", b"")
    _, stdout, stderr = run_cli("batch", zoo, "--out-dir", out, "--jobs", 1, "--report", "all.json", *PRUNE)
    assert sorted(models_in(out)) == sorted(names)
    assert "\x1b" not in stdout + stderr
    assert not any(bad in page.read_text() for page in out.rglob("*.html") for bad in ("<img", "<b>", "\x1b"))
    assert json.loads((out.parent / "all.json").read_text())["models"] == read_summary(out)


def test_a_script_needs_no_main_guard_and_may_give_a_config_message(tmp_path, zoo):
    write_model(zoo / "a.pb")
    lines = [
        "import grappler",
        "config = grappler.protos.RewriterConfig(optimizers=['pruning'])",
        "print(grappler.optimize_batch(['zoo'], 'out', config=config, fetch='out')[0]['nodes_after'])",
    ]
    script = write(tmp_path / "script.py", "\n".join(lines).encode())
    finished = subprocess.run([sys.executable, "-W", "error", script], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr) == ("2\n", "")


@pytest.mark.parametrize(
    ("jobs", "memory", "expected"),
    [
        (1, None, "+40 -40 +30 -30 +1 -1"),
        (2, None, "+40 +30 -40 +1 -30 -1"),
        (3, "300M", "+40 +1 -40 +30 -1 -30"),
        (3, "1K", "+40 -40 +30 -30 +1 -1"),
    ],
)
def test_the_largest_model_that_fits_starts_first(zoo, out, jobs, memory, expected):
    for mebibytes in (1, 30, 40):
        os.truncate(write(zoo / f"{mebibytes}.pb", b""), mebibytes << 20)
    tasks, events = plan_batch(zoo, out, {}, force=False).tasks, []

    def submit(task):
        events.append(f"+{task.output.stem}")
        future = Future()
        future.set_result(task.record("ok", 0))
        return future

    for index, _ in run_tasks(tasks, Limits.of(jobs, memory, None), submit):
        events.append(f"-{tasks[index].output.stem}")
    assert " ".join(events) == expected


@pytest.mark.parametrize(("size", "n_bytes"), [("4G", 4 << 30), ("1.5 GiB", 3 << 29), ("512mb", 512 << 20), (99, 99)])
def test_sizes(size, n_bytes):
    assert Limits.of(None, size, None).memory == n_bytes


def test_forcing_keeps_a_users_files_and_drops_the_batchs_stale_ones(zoo, out):
    model = write_model(zoo / "b")
    for name in ("README", "stale.txt"):
        write(model / name, b"first")
    prune(zoo, out)
    mine = write(out / "b/notes.txt", b"mine")
    (model / "stale.txt").unlink()
    for text, force in ((b"second", True), (b"third", False)):
        write(model / "README", text)
        assert statuses(prune(zoo, out, force=force)) == ["ok"]
        assert (mine.read_bytes(), (out / "b/README").read_bytes()) == (b"mine", text)
    assert not (out / "b/stale.txt").exists() and statuses(prune(zoo, out)) == ["skipped"]


def test_a_receipt_of_the_first_release_is_recognised(zoo, out):
    write_model(zoo / "a.pb")
    files = {".": hashlib.sha256(write(out / "a.pb", b"old").read_bytes()).hexdigest()}
    receipt = f"_reports/a-pb-{hashlib.sha256(b'a.pb').hexdigest()[:12]}.receipt"
    write(out / receipt, json.dumps({"recipe": "0", "files": files, "facts": {}}).encode())
    assert [record["nodes_after"] for record in prune(zoo, out)] == [2]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_manifest_as_windows_saves_it(zoo, out, encoding):
    manifest = write(zoo / "list.jsonl", '{"input": "é.pb"}\r\n\r\n{"input": "b.pb"}\r\n'.encode(encoding))
    assert planned(manifest, out) == ["é.pb", "b.pb"]


def test_a_manifest_in_a_code_page_is_named_as_such(zoo, out):
    with pytest.raises(grappler.GrapplerError, match="line 2: it is not UTF-8"):
        planned(write(zoo / "list.jsonl", '\n{"input": "é.pb"}'.encode("cp1252")), out)
