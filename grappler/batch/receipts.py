"""What a batch knows of an output that it wrote: a rerun skips by it, and tells its own files from a user's.

Each output has a receipt of its own, written by the worker, so no kill and no run of other models makes us forget one.
"""

import hashlib
import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from grappler._version import __version__
from grappler.batch.task import Task, entries_of
from grappler.errors import GrapplerError
from grappler.formats import atomic
from grappler.formats.archives import archive_at
from grappler.formats.digests import digest_content
from grappler.formats.paths import Place, is_within, relative_to
from grappler.formats.search import files_at
from grappler.formats.uploading import UnfinishedError
from grappler.formats.urls import Entry


@dataclass(frozen=True)
class Receipt:
    """An empty one is a claim: the output was being written when its worker stopped."""

    recipe: str = ""  # a digest of the inputs, the options and our version
    files: dict[str, str] = field(default_factory=dict)  # the digests of the output's files
    facts: dict[str, Any] = field(default_factory=dict)  # for the summary
    kept: list[str] = field(default_factory=list)  # a user's files in the output's folder, which --force left there

    @classmethod
    def read(cls, path: Place) -> "Receipt | None":
        if not path.exists():
            return None
        data = path.read_bytes()
        try:
            return cls(**json.loads(data))
        except (ValueError, TypeError):  # damaged, yet it shows that we wrote the output
            return cls()

    def write(self, path: Place) -> None:
        atomic.write_file(path, json.dumps(asdict(self)).encode())


@contextmanager
def claiming(path: Place, previous: Receipt | None) -> Iterator[None]:
    """Around the writing of an output. Without a claim, a kill just after it would leave one that seems a user's."""
    Receipt().write(path)
    try:
        yield
    except UnfinishedError:
        raise
    except GrapplerError:  # nothing was written
        previous.write(path) if previous else path.unlink()
        raise


def digest_output(target: Place, ignored: Collection[str]) -> dict[str, str]:
    if isinstance(target, Path):
        files = entries_of(files_at(target))
    else:
        files = {target: entry} if (entry := target.entry()) else dict(target.files().items())
    names = {str(relative_to(file, target)): file for file in files}
    return {name: _digest(names[name], files[names[name]]) for name in sorted(names.keys() - ignored)}


def digest_recipe(task: Task) -> str:
    """By content and not by time or place, so that a fresh checkout of a zoo is the same input."""
    files, named = task.input_files(), (task.source, *task.deferred.values())
    within = [str(relative_to(file, task.source)) for file in files if is_within(file, task.source)]
    within_archives = [relative_to(place, archive_at(place) or place).parts for place in named]
    digests = [_digest(file, entry) for file, entry in files.items()]
    recipe = [__version__, vars(task.options), list(task.deferred), within, within_archives, digests]
    return hashlib.sha256(json.dumps(recipe, default=_describe).encode()).hexdigest()


def _describe(value: Any) -> Any:
    if isinstance(value, Path):
        return value.name
    # The repr of a large array leaves values out.
    return [str(value.dtype), value.tolist()] if hasattr(value, "tolist") else repr(value)


def _digest(file: Place, entry: Entry) -> str:
    """A store's own tag spares us the download."""
    return entry.tag or digest_content(file)
