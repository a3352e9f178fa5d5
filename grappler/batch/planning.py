"""What a user asked for, as tasks. Whatever can be refused is refused here, before any work."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grappler.api.options import FILE_OPTIONS, Options
from grappler.api.planning import make_plan
from grappler.batch import manifest
from grappler.batch.finding import find, is_there, unpacked_place
from grappler.batch.task import REPORTS_FOLDER, Task, paths_in, portable
from grappler.errors import InputError
from grappler.formats import archives, folders
from grappler.formats.model import Container, Format
from grappler.formats.paths import STANDARD_STREAM, GivenPath, Place, is_within, place_of, real_path, relative_to
from grappler.formats.prefixes import checkpoint_files
from grappler.formats.urls import Url

SUMMARY_FILE, INDEX_FILE = "summary.jsonl", "index.html"
_SUFFIXES = {Format.GRAPHDEF: ".pb", Format.GRAPHDEF_TEXT: ".pbtxt"}


@dataclass(frozen=True)
class Batch:
    tasks: list[Task]
    out_dir: Place
    report: Place | None


@dataclass(frozen=True)
class _Recipe:
    """How to make the tasks for one set of options."""

    out_dir: Place
    options: Options
    force: bool
    deferred: dict[str, Place]

    @classmethod
    def of(cls, given: Mapping[str, Any], out_dir: Place, force: bool) -> "_Recipe":
        files = {name: given[name] for name in FILE_OPTIONS if isinstance(given.get(name), str | os.PathLike | Url)}
        places = {name: place_of(file).absolute() for name, file in files.items()}
        deferred = {name: place for name, place in places.items() if _needs_a_copy(name, place)}
        options = Options.of({name: value for name, value in given.items() if name not in deferred})
        for path in paths_in(options):
            _refuse_stream(path)
        make_plan(options, notes=[])  # an unknown pass or a bad config is one error, not one for each model
        return cls(out_dir, portable(options), force, deferred)

    def tasks(self, path: Place, base: Place, output: Path | None = None) -> Iterator[Task]:
        """For the models at `path`. They go to `output`, or else to where they are from `base`."""
        ignored = {real_path(file) for file in (self.out_dir, *paths_in(self.options), *self.deferred.values())}
        top = path
        if archives.archive_at(path) == path:  # its output keeps its name, as a file's does
            top, base = unpacked_place(path), path.parent if base == path else base
        for model, mirrored, is_folder in find(path, ignored):
            if output is None:
                place = self._renamed(_place(mirrored, base), is_folder)
            elif top in mirrored.parents:
                place = self._renamed(output / relative_to(mirrored, top), is_folder)
            else:
                place = output
            yield Task(str(model), model.absolute(), self.out_dir, place, self.options, self.force, self.deferred)

    def _renamed(self, place: Path, is_folder: bool) -> Path:
        """With the suffix of the format asked for."""
        if (format := self.options.format) is None:
            return place
        stem = place.name if is_folder else folders.graph_name_without_suffix(place)
        suffix = "" if format.container is Container.SAVED_MODEL else _SUFFIXES.get(format, ".meta")
        return place.with_name(stem + suffix)


def plan_batch(
    models: Any, out_dir: GivenPath, given: Mapping[str, Any], force: bool, report: GivenPath | None = None
) -> Batch:
    """`given` holds the options of `optimize`."""
    paths, tasks = _paths(models), list[Task]()
    if os.fspath(out_dir) == STANDARD_STREAM:
        raise InputError("a batch writes a folder, and cannot write to standard output")
    recipe = _Recipe.of(given, place_of(out_dir).absolute(), force)
    for path in paths:
        _refuse_stream(path)
        if not is_there(path):
            raise InputError(f"{path} does not exist")
        if path.suffix.lower() in manifest.MANIFEST_SUFFIXES and path.is_file():
            tasks += _tasks_of_manifest(path, given, recipe.out_dir, force)
        else:
            tasks += recipe.tasks(path, base=path)
    if not tasks:
        raise InputError(f"found no models in {', '.join(map(str, paths)) or 'an empty list'}")
    batch = Batch(tasks, recipe.out_dir, place_of(report) if report else None)
    _check_reach(batch)
    _check_own_files(batch, force)
    _check_overlaps(batch, named_files=[path for path in paths if path.is_file()])
    return batch


def _needs_a_copy(option: str, place: Place) -> bool:
    return isinstance(place, Url) or (option == "checkpoint" and archives.archive_at(place) is not None)


def _paths(models: Any) -> list[Place]:
    listed = list(models) if isinstance(models, Iterable) and not isinstance(models, str | bytes) else [models]
    for model in listed:
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"a batch takes the paths of models, not {type(model).__name__}")
    return [place_of(model) for model in listed]


def _refuse_stream(path: Place) -> None:
    if isinstance(path, Path) and (path.is_fifo() or (str(path) == STANDARD_STREAM and not path.exists())):
        raise InputError(f"{path} is a pipe, and a batch reads its inputs more than once; save it to a file")


def _tasks_of_manifest(path: Place, given: Mapping[str, Any], out_dir: Place, force: bool) -> Iterator[Task]:
    for number, line in manifest.read_lines(path):
        with manifest.blaming_line(path, number):
            entry = manifest.parse_entry(line, path.parent)
            recipe = _Recipe.of({**given, **entry.options}, out_dir, force)
            base = path.parent if is_within(_plain(entry.model), _plain(path.parent)) else entry.model
            if not (tasks := list(recipe.tasks(entry.model, base, entry.output))):
                raise InputError(f"found no models in {entry.model}")
        yield from tasks


def _plain(path: Place) -> Place:
    """Absolute and without `..`, but with its links: their names are the ones to mirror."""
    return Path(os.path.normpath(path.absolute())) if isinstance(path, Path) else path


def _place(model: Place, base: Place) -> Path:
    model, base = _plain(model), _plain(base)
    return relative_to(model, base) if base in model.parents else Path(model.name)


def _check_reach(batch: Batch) -> None:
    for task in batch.tasks:
        for place in (task.source, task.out_dir, *task.deferred.values()):
            if isinstance(place, Url) and place.protocol == "memory":
                raise InputError(f"{place} is in the memory of this process, and a batch's workers are other processes")


def _check_own_files(batch: Batch, force: bool) -> None:
    for place in (batch.out_dir, batch.report):
        if isinstance(place, Url):
            place.check_writable()
    if batch.out_dir.exists() and not batch.out_dir.is_dir():
        raise InputError(f"{batch.out_dir} exists and is not a folder")
    if (index := batch.out_dir / INDEX_FILE).exists() and not (force or (batch.out_dir / REPORTS_FOLDER).is_dir()):
        raise InputError(f"{index} exists and no batch wrote it; give --force to replace it")
    if batch.report and (batch.report.suffix.lower() not in (".json", ".html") or batch.report.is_dir()):
        raise InputError(f"the report {batch.report} must be a file that ends in .json or .html")


def _check_overlaps(batch: Batch, named_files: list[Place]) -> None:
    """Nothing may be written at, within or around an input or another output."""
    own = [batch.out_dir / name for name in (SUMMARY_FILE, INDEX_FILE, REPORTS_FOLDER)]
    own += [batch.report] if batch.report else []
    written = [(real_path(task.target), f"the output of {task.label}") for task in batch.tasks]
    written += [(path, f"the batch's {path.name}") for path in {real_path(each) for each in own}]
    read = {*named_files, *(task.source for task in batch.tasks)}
    read |= {path for task in batch.tasks for path in (*paths_in(task.options), *task.deferred.values())}
    prefixes = {task.options.checkpoint for task in batch.tasks}
    read |= {file for prefix in prefixes if prefix for file in checkpoint_files(prefix)}
    inputs = {real_path(path): path for path in read}
    around_inputs = {parent: path for real, path in inputs.items() for parent in real.parents}

    writers: dict[Place, str] = {}
    for target, writer in sorted(written, key=lambda pair: len(pair[0].parts)):  # a folder before what is in it
        for place in (target, *target.parents):
            if place in writers:
                raise InputError(f"{writers[place]} and {writer} would collide at {place}")
            if endangered := inputs.get(place) or around_inputs.get(target):
                raise InputError(f"{writer} would overwrite the input {endangered}; choose another output folder")
        writers[target] = writer
