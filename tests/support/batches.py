"""Models for batches, made without TensorFlow, and the means to watch a batch's processes."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial

import psutil
from google.protobuf import text_format

from grappler import protos

FLOAT = 1
PRUNE = ("--passes", "pruning", "--fetch", "out")


def small_graph(n_unused=2):
    graph = protos.GraphDef()
    graph.versions.producer = 1000
    graph.node.add(name="x", op="Placeholder").attr["dtype"].type = FLOAT
    for name in ("out", *(f"unused_{index}" for index in range(n_unused))):
        graph.node.add(name=name, op="Neg", input=["x"]).attr["T"].type = FLOAT
    return graph


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def write_model(path, n_unused=2):
    """In the format that the suffix implies."""
    graph = small_graph(n_unused)
    if path.suffix == ".pbtxt":
        return write(path, text_format.MessageToBytes(graph))
    if path.suffix == ".pb":
        return write(path, graph.SerializeToString())
    meta_graph = protos.MetaGraphDef(graph_def=graph, meta_info_def={"tags": ["serve"]})
    if path.suffix == ".meta":
        return write(path, meta_graph.SerializeToString())
    saved_model = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])
    write(path / "saved_model.pb", saved_model.SerializeToString())
    write(path / "fingerprint.pb", b"\x08\x01")
    write(path / "assets" / "table.pb", b"no graph")
    return path


def write_slow_model(path):
    """Text that takes far longer to parse than any test waits."""
    return write(path, b"node { name: 'out' op: 'NoOp' attr { key: '_a' value { list {\n" + b"i: 1\n" * 8_000_000)


def models_in(out_dir):
    """The bytes of every file that is not the batch's own, half-written ones included."""
    files = {str(path.relative_to(out_dir)): path for path in out_dir.rglob("*") if path.is_file()}
    own = ("_reports/", "summary.jsonl", "index.html")
    return {name: path.read_bytes() for name, path in files.items() if not name.startswith(own)}


def read_summary(out_dir):
    path = out_dir / "summary.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def statuses(records):
    return [record["status"] for record in records]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def worker_reading(model, parent):
    """The worker under `parent` that has read this large model twice, to digest it and to load it, if any."""
    for process in parent.children(recursive=True):
        with suppress(psutil.Error):
            if (
                "grappler.batch.work" in process.cmdline()
                and process.io_counters().read_chars > 2 * model.stat().st_size
            ):
                return process
    return None


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def running_batch(*arguments):
    """The command in a process group of its own, as a shell would start it."""
    command = [sys.executable, "-m", "grappler", "batch", *map(str, arguments), *PRUNE]
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    hear_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # tests that run in the background ignore it
    with psutil.Popen(command, start_new_session=True, preexec_fn=hear_ctrl_c, **pipes) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                process.kill()
