"""Running a planned batch, and writing down how it went."""

import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from urllib.parse import quote

from grappler.batch.cluster import dask_cluster
from grappler.batch.limits import Limits
from grappler.batch.local import local_processes
from grappler.batch.planning import INDEX_FILE, SUMMARY_FILE, Batch
from grappler.batch.scheduling import run_tasks
from grappler.batch.task import REPORTS_FOLDER, SUMMARY_VERSION, Record
from grappler.errors import InputError
from grappler.formats import atomic
from grappler.formats.paths import Place, real_path
from grappler.formats.urls import Url
from grappler.reports.index import render_index


def run_batch(
    batch: Batch, limits: Limits, scheduler: str | None, progress: Callable[[Record], None] | None = None
) -> list[Record]:
    """Returns a record for each task, in their order."""
    if os.name != "posix":
        raise InputError("batches need a POSIX system, such as Linux, macOS or WSL")
    if scheduler is None:
        limits = limits.on_this_machine()
    workers = local_processes(limits) if scheduler is None else dask_cluster(scheduler, limits)
    ended: dict[int, Record] = {}
    with workers as submit, _sole_use_of(batch.out_dir):
        _discard_leftovers(batch)
        try:
            with _open_summary(batch.out_dir / SUMMARY_FILE) as summary:
                for index, record in run_tasks(batch.tasks, limits, submit):
                    ended[index] = record
                    summary.write(_line(record))
                    if progress:
                        progress(record)
        finally:
            records = [ended[index] for index in sorted(ended)]
            _write_results(batch, records)
    return records


def _open_summary(place: Place) -> IO[str]:
    """It takes a line at a time, so that after a kill it lists what was done. No remote file can be added to."""
    return place.open("w", buffering=1) if isinstance(place, Path) else io.StringIO()


@contextmanager
def _sole_use_of(out_dir: Place) -> Iterator[None]:
    if isinstance(out_dir, Url):  # remote storage has no locks
        atomic.write_file(out_dir / SUMMARY_FILE, b"")  # if we may not write, say so before any work
        yield
        return
    try:
        (out_dir / REPORTS_FOLDER).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write {out_dir}: {error.strerror}") from error
    with atomic.locking(out_dir) as is_ours:
        if is_ours is False:
            raise InputError(f"another batch is writing to {out_dir}")
        yield


def _discard_leftovers(batch: Batch) -> None:
    """Those of a run that was killed with its workers."""
    targets = [batch.out_dir / SUMMARY_FILE, batch.out_dir / INDEX_FILE]
    targets += [path for task in batch.tasks for path in task.written]
    # A look at a folder for each of its models would be quadratic, and few folders have anything hidden.
    folders = {target.parent for target in targets if isinstance(target, Path)}
    untidy = {folder for folder in folders if any(folder.glob(".*"))}
    for target in targets:
        if target.parent in untidy:
            atomic.discard_leftovers(target, is_sole_writer=True)


def _line(record: Record) -> str:
    return json.dumps(record) + "\n"


def _link_to(folder: Place, start: Place) -> str:
    """From a page in `start`. It is empty, or ends in a slash."""
    if isinstance(folder, Path) and isinstance(start, Path):
        way = os.path.relpath(real_path(folder), real_path(start))
    elif isinstance(folder, Url) and isinstance(start, Url) and folder.top == start.top:
        way = os.path.relpath(Path("/", *folder.parts), Path("/", *start.parts))
    else:
        return f"{folder.as_uri() if isinstance(folder, Path) else quote(str(folder), safe=':/')}/"
    return "" if way == "." else f"{quote(os.fsencode(way))}/"


def _write_results(batch: Batch, records: list[Record]) -> None:
    atomic.write_file(batch.out_dir / SUMMARY_FILE, "".join(map(_line, records)).encode())
    for path in filter(None, (batch.out_dir / INDEX_FILE, batch.report)):
        if path.suffix.lower() == ".html":
            text = render_index(records, _link_to(batch.out_dir, path.parent))
        else:
            text = json.dumps({"version": SUMMARY_VERSION, "models": records}, indent=1) + "\n"
        atomic.write_file(path, text.encode())
