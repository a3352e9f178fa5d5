"""Timeouts, kills and Ctrl-C, on local processes and on a real Dask cluster."""

import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from support.batches import (
    PRUNE,
    has_ended,
    models_in,
    read_summary,
    running_batch,
    statuses,
    wait_for,
    worker_reading,
    write,
    write_model,
    write_slow_model,
)
from support.cli import run_cli


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as local:
        yield local


@pytest.fixture(params=["local", "dask"])
def where(request):
    """The flags that choose where two models at a time run."""
    if request.param == "local":
        return ["--jobs", 2]
    return ["--scheduler", request.getfixturevalue("cluster").scheduler_address]


@pytest.fixture
def zoo(tmp_path):
    write_model(tmp_path / "zoo/a.pb")
    write_model(tmp_path / "zoo/b")
    return tmp_path / "zoo"


@pytest.fixture
def slow(zoo):
    path = write_slow_model(zoo / "slow.pbtxt")
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def wait_for_worker(model):
    return wait_for(lambda: worker_reading(model, psutil.Process()))


def test_a_cluster_writes_the_same_bytes(cluster, zoo, tmp_path, monkeypatch):
    write(zoo / "corrupt.pb", b"\x0a\xff\x01")
    monkeypatch.chdir(tmp_path)  # the cluster's working directory is another
    assert run_cli("batch", "zoo", "--out-dir", "here", *PRUNE).status == 1
    assert run_cli("batch", "zoo", "--out-dir", "there", "--scheduler", cluster.scheduler_address, *PRUNE).status == 1
    assert statuses(read_summary(tmp_path / "there")) == ["ok", "ok", "failed"]
    assert models_in(tmp_path / "here") == models_in(tmp_path / "there")


def test_a_timeout_stops_that_model_alone(where, zoo, slow, out):
    assert run_cli("batch", zoo, "--out-dir", out, "--timeout", 2, *where, *PRUNE).status == 1
    assert [record["error"] for record in read_summary(out)] == [None, None, "timed out after 2 s"]
    assert worker_reading(slow, psutil.Process()) is None


def test_a_model_whose_worker_dies_twice_fails_alone(zoo, slow, out):
    with ThreadPoolExecutor() as thread:
        batch = thread.submit(run_cli, "batch", zoo, "--out-dir", out, "--jobs", 1, "--timeout", 30, *PRUNE)
        for _ in range(2):
            worker = wait_for_worker(slow)
            worker.kill()
            wait_for(lambda worker=worker: has_ended(worker))
    assert batch.result().status == 1
    assert statuses(read_summary(out)) == ["ok", "ok", "failed"]
    assert "worker died" in read_summary(out)[-1]["error"]


def test_the_model_of_a_killed_worker_is_tried_again(where, zoo, slow, out):
    with ThreadPoolExecutor() as thread:
        batch = thread.submit(run_cli, "batch", zoo, "--out-dir", out, "--timeout", 30, *where, *PRUNE)
        worker = wait_for_worker(slow)
        victim = worker.parent() if "--scheduler" in where else worker  # Dask's own worker
        write_model(zoo.parent / "quick.pbtxt").replace(slow)
        victim.kill()
    assert batch.result().status == 0
    assert "slow.pbtxt" in models_in(out)
    wait_for(lambda: has_ended(worker))


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_batch_leaves_whole_models_and_no_worker_and_resumes(where, zoo, slow, out, stop, status):
    with running_batch(zoo, "--out-dir", out, *where) as batch:
        wait_for(lambda: len(read_summary(out)) == 2)
        workers = [wait_for_worker(slow), *batch.children()]
        assert "another batch" in run_cli("batch", zoo, "--out-dir", out).stderr
        os.killpg(batch.pid, stop)
        assert batch.wait(30) == status
        assert b"Traceback" not in batch.stderr.read()
    wait_for(lambda: all(map(has_ended, workers)), seconds=15)
    assert sorted(models_in(out)) == ["a.pb", "b/assets/table.pb", "b/saved_model.pb"]

    write_model(slow)
    assert run_cli("batch", zoo, "--out-dir", out, "--jobs", 1, *PRUNE).status == 0
    assert statuses(read_summary(out)) == ["skipped", "skipped", "ok"]


def test_a_rerun_clears_up_after_a_kill_in_the_middle_of_a_write(zoo, out):
    run_cli("batch", zoo, "--out-dir", out, "--jobs", 1, *PRUNE)
    whole = models_in(out)
    write(out / ".b.0123abcd.partial/graph.partial", b"half")
    write((out / read_summary(out)[0]["page"]).with_suffix(".receipt"), json.dumps({}).encode())
    write(out / "summary.jsonl", b'{"version": 1, "inp')
    assert run_cli("batch", zoo, "--out-dir", out, "--jobs", 1, *PRUNE).status == 0
    assert statuses(read_summary(out)) == ["ok", "skipped"]
    assert models_in(out) == whole


def test_an_unreachable_scheduler_is_bad_input(zoo, out, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("grappler.batch.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{deaf.getsockname()[1]}"
        status, _, stderr = run_cli("batch", zoo, "--out-dir", out, "--scheduler", address)
    assert (status, f"cannot reach a Dask scheduler at {address}" in stderr) == (2, True)
    assert not out.exists()


def test_without_dask_the_error_says_what_to_install(zoo, out, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    status, _, stderr = run_cli("batch", zoo, "--out-dir", out, "--scheduler", "unused")
    assert (status, "tf-grappler[dask]" in stderr) == (2, True)
