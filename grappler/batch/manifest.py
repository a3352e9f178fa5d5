"""JSON Lines manifests: a model a line, with options of its own."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grappler.errors import InputError
from grappler.formats import text
from grappler.formats.paths import local_path

MANIFEST_SUFFIXES = (".jsonl", ".ndjson")
_FORM = 'a manifest has one object a line, such as {"input": "model.pb"}, and no comments or commas between them'
_MODEL_KEYS = ("input", "model", "path")
_PATH_OPTIONS = ("config", "checkpoint", "inputs")


@dataclass(frozen=True)
class Entry:
    model: Path
    output: Path | None  # within the batch's folder
    options: dict[str, Any]


def read_lines(manifest: Path) -> Iterator[tuple[int, str]]:
    """Those that are not blank, with their numbers."""
    text.check_decoded(source := text.read_text(manifest), str(manifest))
    return ((number, line) for number, line in enumerate(source.split("\n"), 1) if line.strip())


@contextmanager
def blaming_line(manifest: Path, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{manifest}, line {number}: {error}") from error


def parse_entry(line: str, folder: Path) -> Entry:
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
    if output and (output.is_absolute() or ".." in output.parts or not output.parts):
        raise InputError(f"the output {output} must be a relative path within the output folder")
    for key in _PATH_OPTIONS:
        if isinstance(options.get(key), str) and (path := _pop_path(options, key)):
            options[key] = folder / path
    if isinstance(files := options.get("rules"), str | list):
        options["rules"] = [folder / _path("rules", file) for file in ([files] if isinstance(files, str) else files)]
    return Entry(folder / models[0], output, options)


def _pop_path(values: dict[str, Any], key: str) -> Path | None:
    return None if (value := values.pop(key, None)) is None else _path(key, value)


def _path(key: str, value: Any) -> Path:
    if not (isinstance(value, str) and value and value.isprintable()):
        raise InputError(f"{key} takes a path, not {value!r}")
    return local_path(value)
