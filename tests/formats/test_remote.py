"""Inputs, outputs and batch folders at URLs, against an S3 server and a web server on this machine."""

import gzip
import itertools
import json
import os
import re
import sys
import threading
import uuid
from pathlib import Path

import numpy as np
import pytest

import grappler
from grappler.errors import InputError
from grappler.formats import urls
from support.batches import PRUNE, models_in, small_graph, statuses, write, write_model
from support.cli import run_cli
from support.places import Bucket, files_in, running_s3, serving, tar_of, zip_of
from support.weighted import SHARD, assert_triples, frozen_value, train

GRAPH = small_graph().SerializeToString()
PRUNED = grappler.optimize(GRAPH, fetch="out").to_bytes()


@pytest.fixture(scope="module", autouse=True)
def s3(tmp_path_factory):
    with running_s3(tmp_path_factory.mktemp("aws")) as server:
        yield server


@pytest.fixture
def bucket(s3):
    s3.refuses = lambda request: False
    return Bucket(s3, uuid.uuid4().hex)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, scratch):
    monkeypatch.chdir(tmp_path)


def downloads(s3):
    """The keys since the last call."""
    keys = [match[1] for request in s3.requests if (match := re.fullmatch(r"GET /\w+/([^?]+)", request))]
    s3.requests.clear()
    return keys


def refuse_change(s3, number):
    """From this request that changes something on, the store takes none."""
    changes = itertools.count()
    s3.refuses = lambda request: not request.startswith(("GET", "HEAD")) and next(changes) >= number


def test_a_saved_model_goes_from_bucket_to_bucket(bucket, exported, scratch):
    markers = {"m[1]/": b"", "m[1]/2/variables": b"", "m[1]/2/assets/": b""}
    bucket.put(files_in(exported, "m[1]/2/") | {"m[1]/1/saved_model.pb": b"old"} | markers)
    downloads(bucket.server)
    source, target = f"{bucket.url}/m[1]/", f"{bucket.url}/out [*]"
    finished = run_cli("optimize", source, "-o", target, "--verify", "--report", f"{bucket.url}/r.json")
    assert finished.status == 0 and f"took version 2, the highest in {bucket.url}/m[1]" in finished.stderr
    assert sorted(downloads(bucket.server)) == [key for key in files_in(exported, "m[1]/2/") if "finger" not in key]
    assert os.listdir() == [] and not list(scratch.glob("grappler-*"))
    assert run_cli("optimize", exported, "-o", "expected").status == 0
    assert bucket.files("out [*]/") == files_in(Path("expected")) and not bucket.files(".")
    assert json.loads(bucket.files("r.json")[""])["input"] == f"{bucket.url}/m[1]/2"
    grappler.optimize(f"{target}/saved_model.pb").save("back")
    assert_triples("back")


def test_files_and_the_options_that_name_them(bucket):
    np.savez("x.npz", x=np.float32([1, 2]))
    bucket.put({"a.pb": GRAPH, "c.txt": b"disable_meta_optimizer: true", "x.npz": Path("x.npz").read_bytes()})
    grappler.optimize(f"{bucket.url}/a.pb", fetch="out").save(f"{bucket.url}/b.pb")
    assert bucket.files("b.pb") == {"": PRUNED}
    assert grappler.optimize(GRAPH, fetch="out", config=f"{bucket.url}/c.txt").report["passes"] == []
    assert grappler.verify(GRAPH, f"{bucket.url}/b.pb", fetch="out", inputs=f"{bucket.url}/x.npz")["outputs"]
    bucket.put({"a.pb": small_graph(7).SerializeToString()})
    assert grappler.optimize(f"{bucket.url}/a.pb", fetch="out").report["nodes_before"] == 9


def test_only_the_checkpoint_that_is_needed_is_downloaded(bucket, tmp_path):
    train(tmp_path / "run/model.ckpt", steps=(1, 10))
    bucket.put(files_in(Path("run"), "run/") | {"run/events.out": b"", "run.zip": zip_of(files_in(Path("run")))})
    downloads(bucket.server)
    for name, step in {"": 10, "/checkpoint": 10, "/model.ckpt-1": 1, "/model.ckpt-1.meta": 1}.items():
        assert frozen_value(f"{bucket.url}/run{name}") == step
        assert {key.rpartition(".")[0] for key in downloads(bucket.server)} - {""} == {f"run/model.ckpt-{step}"}
    assert frozen_value("run/model.ckpt-1.meta", checkpoint=f"{bucket.url}/run") == 10
    assert frozen_value("run/model.ckpt-10.meta", checkpoint=f"{bucket.url}/run/model.ckpt-1") == 1
    assert frozen_value(f"{bucket.url}/run.zip/model.ckpt-1") == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("inspect B/absent.pb", "B/absent.pb does not exist"),
        ("inspect B/notes", "B/notes is no SavedModel"),
        ("inspect B/page.zip", "B/page.zip is an HTML page"),
        ("optimize B/a.pb -o B/a.pb", "give --force"),
        ("optimize B/a.pb -o B/m", "give --force"),
        ("optimize B/a.pb -o B/notes --force", "holds no SavedModel, so it is never replaced"),
        ("optimize B/a.pb -o B/a.pb/ --force", "is not a folder"),
        ("optimize B/m -o B/m/assets/table.pb --force", "would damage the input B/m"),
        ("optimize B/a.pb -o B-absent/m", "B-absent/m: The specified bucket does not exist"),
        ("batch B/m --out-dir B", "would overwrite the input B/m"),
        ("batch B/a.pb --out-dir B-absent/out", "cannot write B-absent/out/summary.jsonl"),
        ("batch B/rules.jsonl --out-dir out", "B/rules.jsonl, line 1: rules are code"),
    ],
)
def test_refusals_name_the_url_and_change_nothing(arguments, cause, bucket, tmp_path_factory):
    files = {
        "a.pb": GRAPH,
        "notes/a.txt": b"",
        "page.zip": b"<html>",
        "rules.jsonl": b'{"input":"a.pb","rules":"/r.py"}',
    }
    bucket.put(files := files | files_in(write_model(tmp_path_factory.mktemp("m") / "m"), "m/"))
    finished = run_cli(*arguments.replace("B", bucket.url).split())
    assert finished.status == 2 and cause.replace("B", bucket.url) in finished.stderr
    assert bucket.files() == files and not os.listdir()
    assert not any(each["Name"].endswith("absent") for each in bucket.server.client.list_buckets()["Buckets"])


def test_a_store_that_refuses_and_a_missing_extra_are_named(bucket, monkeypatch):
    bucket.server.refuses = lambda request: True
    assert f"cannot reach {bucket.url}/a.pb: Forbidden" in run_cli("inspect", f"{bucket.url}/a.pb").stderr
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    assert "tf-grappler[remote]" in run_cli("inspect", f"{bucket.url}/a.pb").stderr


def test_a_model_that_changes_during_the_download_is_refused(bucket, exported):
    bucket.put(files_in(exported, "m/"))
    bucket.server.refuses = lambda line: (
        line == f"GET /{bucket.name}/m/{SHARD}" and bucket.put({"m/saved_model.pb": b""})
    )
    assert "changed while it was read" in run_cli("inspect", f"{bucket.url}/m").stderr


@pytest.mark.parametrize("replaces", [False, True])
def test_wherever_an_upload_fails_a_graph_means_a_whole_model_and_a_rerun_ends_it(replaces, s3, scratch):
    result = grappler.optimize(write_model(Path("m")), fetch="out")
    result.save("expected")
    others = {"README.md": b"mine"} if replaces else {}
    old = {"saved_model.pbtxt": b"old", "assets/table.pb": b"old", "assets/gone": b"old"} | others if replaces else {}
    new, seen = files_in(Path("expected")) | others, []
    while new not in seen:
        s3.refuses = lambda request: False
        bucket = Bucket(s3, uuid.uuid4().hex)
        bucket.put({f"out/{key}": data for key, data in old.items()})
        refuse_change(s3, len(seen))
        with pytest.raises(grappler.GrapplerError, match="Refused by the test"):
            result.save(f"{bucket.url}/out")
        seen.append(files := bucket.files("out/"))
        assert files in (old, new) or not any(key.startswith("saved_model") for key in files)
        staged = {key.removesuffix(".partial"): data for key, data in bucket.files(".out.partial/").items()}
        assert files == old or (files | staged).items() >= new.items()  # one of the two can always be had
        s3.refuses = lambda request: False
        result.save(f"{bucket.url}/out")
        assert bucket.files() == {f"out/{key}": data for key, data in new.items()}
    assert seen[: len(new) - len(others)] == [old] * (len(new) - len(others))  # nothing goes until all is uploaded
    assert any(files not in (old, new) for files in seen) and not list(scratch.glob("grappler-*"))


def test_a_large_file_that_fails_between_its_parts_leaves_the_old_one(bucket, monkeypatch):
    monkeypatch.setattr("s3fs.core.calculate_chunksize", lambda *_, **__: 5 << 20)
    graph = small_graph()
    graph.node[0].attr["_weights"].s = bytes(11 << 20)
    result = grappler.optimize(graph, fetch="out")
    bucket.put({"out.pb": b"old"})
    bucket.server.refuses = lambda request: "partNumber=2" in request
    with pytest.raises(grappler.GrapplerError, match=f"cannot write {bucket.url}/out.pb: Refused by the test"):
        result.save(f"{bucket.url}/out.pb")
    assert bucket.files() == {"out.pb": b"old"}
    assert "Uploads" not in bucket.server.client.list_multipart_uploads(Bucket=bucket.name)
    bucket.server.refuses = lambda request: False
    result.save(f"{bucket.url}/out.pb")
    assert bucket.files() == {"out.pb": result.to_bytes()}


def test_a_model_replaces_itself_and_other_files_stay(bucket):
    write(write_model(Path("m")) / "README.md", b"theirs")
    bucket.put(files_in(Path("m"), "m/") | {"m/README.md": b"mine", "m/old/saved_model.pb": b"other"})
    assert run_cli("optimize", f"{bucket.url}/m", "-o", f"{bucket.url}/m", "--force", *PRUNE).status == 0
    finished = run_cli("optimize", "m", "-o", f"{bucket.url}/m", "--force", *PRUNE)
    assert f"{bucket.url}/m/README.md is kept" in finished.stderr
    files = bucket.files("m/")
    assert sorted(files) == ["README.md", "assets/table.pb", "old/saved_model.pb", "saved_model.pb"]
    assert files["README.md"] == b"mine" and b"unused" not in files["saved_model.pb"]


def test_a_store_with_real_folders_and_file_urls(tmp_path):
    result = grappler.optimize(write_model(Path("m")), fetch="out")
    result.save("expected")
    for _ in range(2):  # fsspec's `local` stands for such stores as SFTP
        result.save(f"local://{tmp_path}/there/m")
        result.save(f"local://{tmp_path}/there/a.pb")
    assert sorted(os.listdir("there")) == ["a.pb", "m"] and files_in(Path("there/m")) == files_in(Path("expected"))
    assert grappler.optimize(f"local://{tmp_path}/there/m", fetch="out").to_bytes() == PRUNED
    assert grappler.inspect(f"file://{tmp_path}/there/m")["path"] == f"{tmp_path}/there/m"


def test_a_file_url_is_read_as_python_and_browsers_write_it(tmp_path):
    model, output = write(tmp_path / "my modèle.pb", GRAPH), tmp_path / "100% done.pb"
    for start in ("file://", "FILE://localhost", "file:"):
        grappler.optimize(model.as_uri().replace("file://", start), fetch="out").save(output.as_uri())
        assert output.read_bytes() == PRUNED
        output.unlink()


def test_hadoops_markers_of_folders_are_no_files(bucket):
    bucket.put(files_in(write_model(Path("m")), "m/") | {"m/assets_$folder$": b""})
    grappler.optimize(f"{bucket.url}/m", fetch="out").save("out")
    assert files_in(Path("out")).keys() == {"saved_model.pb", "assets/table.pb"}


def test_a_batch_refuses_what_only_this_process_can_reach():
    grappler.optimize(GRAPH).save(stored := f"memory://{uuid.uuid4()}/a.pb")
    for models, out_dir in ((write(Path("a.pb"), GRAPH), "memory://out"), (stored, "out")):
        with pytest.raises(InputError, match="is in the memory of this process"):
            grappler.optimize_batch(models, out_dir)
    assert os.listdir() == ["a.pb"]


def test_a_web_address_is_asked_for_as_it_was_written():
    signed = "/a.pb?signature=a%2Fb%3A%7E"
    pages = {"/download/": "", "/mirror/http://site/a.pb": "", signed: "", "/moved": signed, "/my%20mod%C3%A8le.pb": ""}

    def site(environ, respond):
        location = pages.get(environ["RAW_URI"])
        status = "404 Not Found" if location is None else "302 Found" if location else "200 OK"
        respond(status, [("Location", location)] if location else [])
        return [GRAPH]

    with serving(site) as address:
        for page in (*pages, "/my modèle.pb"):
            assert grappler.optimize(address + page, fetch="out").to_bytes() == PRUNED


def test_a_rerun_from_another_web_address_does_not_go_by_an_equal_tag():
    def site(environ, respond):
        respond("200 OK", [("ETag", '"time-size"')])
        return [small_graph(int(environ["PATH_INFO"][1])).SerializeToString()]

    with serving(site) as address:
        for version, status in ((4, "ok"), (5, "ok"), (5, "skipped")):
            assert statuses(grappler.optimize_batch(f"{address}/{version}/a.pb", "out", fetch="out")) == [status]
    assert Path("out/a.pb").read_bytes() == grappler.optimize(small_graph(5), fetch="out").to_bytes()


def test_downloads_from_the_web_keep_their_signature_out_of_reports():
    pages = {
        "/hub/1": tar_of(files_in(write_model(Path("m")), "./")),
        "/a.pb": GRAPH,
        "/z.zip": zip_of({"a.pb": GRAPH}),
    }

    def site(environ, respond):
        body = pages.get(environ["PATH_INFO"], b"")
        status = "403 Forbidden" if environ["QUERY_STRING"] != "key=secret" else "200 OK" if body else "404 Not Found"
        respond(status, [("Content-Length", str(len(body)))])
        return [body]

    with serving(site) as address:
        for page in ("hub/1", "a.pb", "z.zip/a.pb"):
            result = grappler.optimize(f"{address}/{page}?key=secret", fetch="out")
            assert (result.to_bytes(), result.report["input"]) == (PRUNED, f"{address}/{page}")
        assert f"{address}/b.pb does not exist" in run_cli("inspect", f"{address}/b.pb?key=secret").stderr
        assert run_cli("inspect", f"{address}/a.pb?key=wrong").stderr.endswith("the server answered 403 Forbidden\n")
        for status in ("ok", "skipped"):
            records = grappler.optimize_batch(f"{address}/a.pb?key=secret", "out", fetch="out")
            assert statuses(records) == [status] and "secret" not in Path("out/summary.jsonl").read_text()


def test_a_web_server_that_falls_silent_is_given_up(monkeypatch):
    monkeypatch.setattr(urls, "MAX_SILENT_SECONDS", 0.2)
    is_over = threading.Event()

    def site(environ, respond):
        is_over.wait()
        respond("200 OK", [])
        return []

    with serving(site) as address:
        finished = run_cli("inspect", f"{address}/a.pb")
        is_over.set()
    assert finished.status == 2 and f"cannot reach {address}/a.pb: Timeout" in finished.stderr


@pytest.fixture
def zoo(bucket):
    for name in ("a.pb", "deep/b", "deep/c.pbtxt"):
        write_model(Path("zoo", name))
    write(Path("zoo/hub.tar.gz"), tar_of(files_in(Path("zoo/deep/b"), "./")))
    write(Path("zoo/z.pb.gz"), gzip.compress(GRAPH))
    bucket.put(files_in(Path("zoo"), "zoo/"))
    return f"{bucket.url}/zoo"


def remote_models(bucket, start):
    own = ("_reports/", "summary.jsonl", "index.html")
    return {key: data for key, data in bucket.files(start).items() if not key.startswith(own)}


def test_a_batch_resumes_after_a_failed_upload_and_skips_without_downloading(zoo, bucket):
    def run():
        return grappler.optimize_batch(zoo, f"{zoo}/out", jobs=1, passes="pruning", fetch="out")

    assert run_cli("batch", "zoo", "--out-dir", "expected", "-j1", *PRUNE).status == 0
    bucket.server.refuses = lambda request: request.startswith("PUT") and request.endswith("out/deep/b/saved_model.pb")
    records = run()
    assert statuses(records) == ["ok", "failed", "ok", "ok", "ok"] and "may be unfinished" in records[1]["error"]
    assert list(bucket.files("zoo/out/deep/b/")) == ["assets/table.pb"]

    bucket.server.refuses = lambda request: False
    bucket.put({"zoo/a.pb": small_graph(5).SerializeToString()})
    downloads(bucket.server)
    records = run()
    assert statuses(records) == ["ok", "ok", "skipped", "skipped", "skipped"]
    fetched = {key for key in downloads(bucket.server) if not key.endswith(".receipt")}
    assert fetched == {"zoo/a.pb", "zoo/deep/b/saved_model.pb", "zoo/deep/b/assets/table.pb"}
    assert remote_models(bucket, "zoo/out/") == models_in(Path("expected"))
    written = bucket.files("zoo/out/")
    assert list(map(json.loads, written["summary.jsonl"].splitlines())) == records
    assert all(
        f'href="{each["page"]}"' in written["index.html"].decode() and each["page"] in written for each in records
    )

    bucket.put({"zoo/out/a.pb": b"edited", "zoo/out/hub/mine.txt": b""})
    bucket.server.client.delete_object(Bucket=bucket.name, Key="zoo/out/deep/b/saved_model.pb")
    assert statuses(run()) == ["ok", "ok", "skipped", "failed", "skipped"]


def test_a_dask_cluster_needs_no_file_of_ours(zoo, bucket, tmp_path):
    from distributed import LocalCluster

    train(tmp_path / "run/model.ckpt", steps=(1, 2))
    lines = [
        {"input": "../zoo/deep", "fetch": "out", "config": "config.txt"},
        {"input": f"{bucket.url}/run/model.ckpt-2.meta", "checkpoint": "../run/model.ckpt-1", "output": "one.pb"}
        | {"freeze": True, "fetch": "y", "format": "graphdef"},
    ]
    manifest = "\n".join(map(json.dumps, lines)).encode()
    bucket.put(files_in(Path("run"), "run/") | {"jobs/list.jsonl": manifest, "jobs/config.txt": b"min_graph_nodes: 1"})
    before = files_in(tmp_path)
    with LocalCluster(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        arguments = f"{bucket.url}/jobs/list.jsonl", f"{bucket.url}/out"
        assert statuses(grappler.optimize_batch(*arguments, scheduler=cluster.scheduler_address)) == ["ok"] * 3
    assert files_in(tmp_path) == before and frozen_value(f"{bucket.url}/out/one.pb") == 1
    assert sorted(remote_models(bucket, "out/")) == ["b/assets/table.pb", "b/saved_model.pb", "c.pbtxt", "one.pb"]
    bucket.put({"jobs/config.txt": b"min_graph_nodes: 2"})
    assert statuses(grappler.optimize_batch(*arguments, jobs=1)) == ["ok", "ok", "skipped"]
