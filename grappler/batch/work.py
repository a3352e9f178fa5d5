"""What a worker does with a task. Run as a program, this is the worker's process."""

import gc
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from grappler.api.optimization import run
from grappler.api.options import Options
from grappler.api.result import save_in_own_format
from grappler.batch.receipts import Receipt, claiming, digest_output, digest_recipe
from grappler.batch.task import COUNTS, Record, Task, unpacked
from grappler.batch.workers import GRACE_SECONDS
from grappler.errors import GrapplerError, InputError
from grappler.formats.copies import sharing
from grappler.formats.targets import holds_saved_model
from grappler.reports.conversion import obstacles_in_a_sentence
from grappler.reports.writing import write_report


def perform(task: Task) -> Record:
    start = time.perf_counter()
    try:
        with sharing():
            status, facts = _skip_or_optimize(task)
    except (GrapplerError, OSError) as error:
        status, facts = "failed", {"error": str(error)}
    except MemoryError:
        status, facts = "failed", {"error": "there is not enough memory for this model"}
    except Exception as error:
        status, facts = "failed", {"error": f"a bug of ours, which `grappler optimize` shows in full: {error!r}"}
    return task.record(status, time.perf_counter() - start, **facts)


def _skip_or_optimize(task: Task) -> tuple[str, dict[str, Any]]:
    if isinstance(task.source, Path) and task.source.is_fifo():
        raise InputError(f"{task.source} is a pipe, and a batch reads each model more than once")
    previous, recipe = Receipt.read(task.receipt), digest_recipe(task)
    found = digest_output(task.target, ignored=previous.kept if previous else ())
    page = task.out_dir / task.page
    if not task.force:
        if previous and (previous.recipe, previous.files) == (recipe, found) and page.exists():
            return "skipped", previous.facts
        if found and (previous is None or (previous.files and found.keys() - previous.files.keys())):
            what = "exists, and no batch wrote it" if previous is None else "holds files that no batch wrote"
            raise InputError(f"{task.target} {what}; give --force to replace it")

    result = run(task.source, unpacked(task.options).updated(Options.of(task.deferred)))
    report = result.report
    is_ours = previous is not None and not previous.kept and found.keys() <= previous.files.keys()
    if is_ours and task.target.is_dir() and not holds_saved_model(task.target):
        # It has lost its graph, and saving replaces no folder but a SavedModel.
        shutil.rmtree(task.target) if isinstance(task.target, Path) else task.target.remove_folder()
    with claiming(task.receipt, previous):
        written_before = set(map(Path, previous.files if previous else ()))
        kept = list(map(str, save_in_own_format(result, task.target, disposable=written_before)))
    write_report({**report, "input": task.label}, page)
    facts = {key: report[key] for key in (*COUNTS, "notes")}
    if (conversion := report["conversion"]) is not None and conversion["obstacles"]:
        facts["obstacles"] = obstacles_in_a_sentence(conversion)
    Receipt(recipe, digest_output(task.target, ignored=kept), facts, kept).write(task.receipt)
    return "ok", facts


def _leave_with_parent() -> None:
    """The parent never writes to our standard input, which therefore ends when the parent does, however it dies."""
    os.read(sys.stdin.fileno(), 1)
    signal.alarm(GRACE_SECONDS)  # fatal, even within a kernel that does not return
    os.kill(os.getpid(), signal.SIGTERM)


def _serve(connection: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # unwinding removes what is half written
    threading.Thread(target=_leave_with_parent, daemon=True).start()
    gc.freeze()  # so that collections need not visit what was imported
    connection.send("ready")
    while True:
        connection.send(perform(connection.recv()))
        gc.collect()  # the memory budget counts on an idle worker holding no model


if __name__ == "__main__":
    tempfile.tempdir = sys.argv[2]
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        _serve(Connection(int(sys.argv[1])))
    shutil.rmtree(sys.argv[2], ignore_errors=True)  # the parent is gone
