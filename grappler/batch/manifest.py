"""JSON Lines manifests: a model a line, with options of its own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grappler.api.options import FILE_OPTIONS
from grappler.errors import InputError
from grappler.formats import text
from grappler.formats.locating import locate_file
from grappler.formats.paths import Place, place_of
from grappler.formats.urls import Url

MANIFEST_SUFFIXES = (".jsonl", ".ndjson")
_FORM = 'a manifest has one object a line, such as {"input": "model.pb"}, and no comments or commas between them'
_MODEL_KEYS = ("input", "model", "path")


@dataclass(frozen=True)
class Entry:
    model: Place
    output: Path | None  # within the batch's folder
    options: dict[str, Any]


def read_lines(manifest: Place) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    located = locate_file(manifest)
    text.check_decoded(source := text.read_text(located.path), str(manifest))
    return ((number, line) for number, line in enumerate(source.split("\n"), 1) if line.strip())


@contextmanager
def blaming_line(manifest: Place, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{manifest}, line {number}: {error}") from error


def parse_entry(line: str, folder: Place) -> Entry:
    """Its paths start from `folder`."""
    try:
        values = json.loads(line.removeprefix("\ufeff"))  # files that were joined have a mark each
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON: {getattr(error, 'msg', error)}; {_FORM}") from error
    if not isinstance(values, dict):
        raise InputError(f"it must be an object; {_FORM}")
    options = {key.replace("-", "_"): value for key, value in values.items()}
    models = [model for key in _MODEL_KEYS if (model := _pop_path(options, key))]
    if len(models) != 1:
        raise InputError(f"it must name one model, as {' or '.join(map(repr, _MODEL_KEYS))}")
    output = _pop_path(options, "output")
    if isinstance(output, Url) or (output and (output.is_absolute() or ".." in output.parts or not output.parts)):
        raise InputError(f"the output {output} must be a relative path within the output folder")
    for key in FILE_OPTIONS:
        if isinstance(options.get(key), str) and (path := _pop_path(options, key)):
            options[key] = _start_from(folder, path)
    if isinstance(files := options.get("rules"), str | list):
        options["rules"] = [
            _start_from(folder, _path("rules", file)) for file in ([files] if isinstance(files, str) else files)
        ]
        if isinstance(folder, Url) or any(isinstance(file, Url) for file in options["rules"]):
            raise InputError("rules are code, so only a local manifest may name them, and only by local paths")
    return Entry(_start_from(folder, models[0]), output, options)


def _start_from(folder: Place, place: Place) -> Place:
    return place if isinstance(place, Url) or place.is_absolute() else folder / place


def _pop_path(values: dict[str, Any], key: str) -> Place | None:
    return None if (value := values.pop(key, None)) is None else _path(key, value)


def _path(key: str, value: Any) -> Place:
    if not (isinstance(value, str) and value and value.isprintable()):
        raise InputError(f"{key} takes a path, not {value!r}")
    return place_of(value)
