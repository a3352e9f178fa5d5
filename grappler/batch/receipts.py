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
from grappler.batch.search import files_at, files_of_model
from grappler.batch.task import Task
from grappler.errors import GrapplerError
from grappler.formats import atomic

_PIECE_BYTES = 1 << 18


@dataclass(frozen=True)
class Receipt:
    """An empty one is a claim: the output was being written when its worker stopped."""

    recipe: str = ""  # a digest of the inputs, the options and our version
    files: dict[str, str] = field(default_factory=dict)  # the digests of the output's files
    facts: dict[str, Any] = field(default_factory=dict)  # for the summary
    kept: list[str] = field(default_factory=list)  # a user's files in the output's folder, which --force left there

    @classmethod
    def read(cls, path: Path) -> "Receipt | None":
        try:
            return cls(**json.loads(path.read_bytes()))
        except FileNotFoundError:
            return None
        except (ValueError, TypeError):  # damaged, yet it shows that we wrote the output
            return cls()

    def write(self, path: Path) -> None:
        atomic.write_file(path, json.dumps(asdict(self)).encode())


@contextmanager
def claiming(path: Path, previous: Receipt | None) -> Iterator[None]:
    """Around the writing of an output. Without a claim, a kill just after it would leave one that seems a user's."""
    Receipt().write(path)
    try:
        yield
    except GrapplerError:  # nothing was written
        previous.write(path) if previous else path.unlink()
        raise


def digest_output(target: Path, ignored: Collection[str]) -> dict[str, str]:
    files = {str(file.relative_to(target)): file for file in files_at(target)}
    return {name: _digest(files[name]) for name in sorted(files.keys() - ignored)}


def digest_recipe(task: Task) -> str:
    """By content and not by time or place, so that a fresh checkout of a zoo is the same input."""
    within = [str(file.relative_to(task.source)) for file in files_of_model(task.source)]
    recipe = [__version__, vars(task.options), within, [_digest(file) for file in task.input_files()]]
    return hashlib.sha256(json.dumps(recipe, default=_describe).encode()).hexdigest()


def _describe(value: Any) -> Any:
    if isinstance(value, Path):
        return value.name
    # The repr of a large array leaves values out.
    return [str(value.dtype), value.tolist()] if hasattr(value, "tolist") else repr(value)


def _digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while piece := file.read(_PIECE_BYTES):
            digest.update(piece)
    return digest.hexdigest()
