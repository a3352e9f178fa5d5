"""Where an output goes: the format that its name implies, and whether it may be written there."""

import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import folders
from grappler.formats.model import Container, Format, ModelFile
from grappler.formats.paths import (
    STANDARD_STREAM,
    GivenPath,
    Place,
    ends_in_slash,
    is_within,
    place_of,
    real_path,
    relative_to,
)
from grappler.formats.urls import Url
from grappler.graph.names import suggest

_BY_SUFFIX = {
    "pb": Format.GRAPHDEF,
    "graphdef": Format.GRAPHDEF,
    "pbtxt": Format.GRAPHDEF_TEXT,
    "meta": Format.METAGRAPH,
}
_CONVERTED_SUFFIXES = {"tflite": "tflite", "onnx": "onnx", "xml": "openvino"}
_FOLDER_SUFFIX = re.compile(r"\d*|savedmodel")
_STANDARD_OUTPUT = (STANDARD_STREAM, "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1")


def parse_format(name: str) -> Format:
    key = name.lower().replace("-", "").replace("_", "")
    formats = {format.replace("_", ""): format for format in Format} | _BY_SUFFIX
    if key not in formats:
        hint = suggest(name, map(str, Format)) or f"; choose from {', '.join(Format)}"
        raise InputError(f"unknown format {name!r}{hint}")
    return formats[key]


@dataclass(frozen=True)
class Target:
    path: Place | None  # None is standard output
    format: Format

    @classmethod
    def of(cls, given: GivenPath, format: str | None, source: Format | None = None) -> "Target":
        """In the named format, or the one that the path implies. A text SavedModel stays text."""
        path = None if given in _STANDARD_OUTPUT else place_of(given)
        if format is not None:
            chosen = parse_format(format)
        elif path is None or _is_stream(path):
            chosen = _BY_SUFFIX.get(path.suffix[1:].lower() if path else "", Format.GRAPHDEF)
        else:
            chosen = Format.SAVED_MODEL if ends_in_slash(given) else _implied_format(path)
            if (chosen, source) == (Format.SAVED_MODEL, Format.SAVED_MODEL_TEXT):
                chosen = Format.SAVED_MODEL_TEXT
        if ends_in_slash(given) and chosen.container is not Container.SAVED_MODEL:
            raise InputError(f"{given} names a folder, and the format {chosen} is one file")
        return cls(path, chosen)

    @property
    def is_stream(self) -> bool:
        return self.path is None or _is_stream(self.path)

    @property
    def label(self) -> str:
        return str(self.path or "standard output")

    def check(self, force: bool) -> None:
        """Raise unless a model may be written there."""
        path, is_folder = self.path, self.format.container is Container.SAVED_MODEL
        if self.is_stream and is_folder:
            raise InputError(f"a SavedModel is a folder, and cannot be written to {self.label}")
        if path is None and sys.stdout.isatty() and not self.format.is_text:
            raise InputError("standard output is a terminal; redirect it, or give --format graphdef_text")
        if isinstance(path, Url):
            path.check_writable()
        if path is None or self.is_stream or not path.exists():
            return
        if not (path.is_dir() if is_folder else path.is_file()):
            wanted = "a folder" if is_folder else "a regular file"
            raise InputError(f"{path} exists and is not {wanted}, so it is never replaced")
        if is_folder and not holds_saved_model(path):
            if _is_free(path):
                return
            raise InputError(f"{path} is a folder that holds no SavedModel, so it is never replaced")
        if not force:
            raise InputError(f"{path} exists; give --force to replace it")

    def check_spares(self, source: ModelFile, checkpoint_files: list[Path]) -> None:
        """An output may replace its input as a whole, but no part of it, and nothing that it lies in."""
        if self.path is None or self.is_stream:
            return
        target = real_path(self.path)
        checkpoint = [real_path(source.origin_of(file)) for file in checkpoint_files]
        if any(is_within(file, target / folders.ASSETS_FOLDER) for file in checkpoint):
            raise InputError(f"writing {self.path} would delete the checkpoint in its assets; choose another output")
        if source.path is None:
            return
        model = real_path(source.origin_of(source.path))
        if target == model:
            return
        if (
            target in checkpoint
            or (any(target in place.parents for place in (model, *checkpoint)) and target.is_file())  # an archive
            or (model in target.parents and folders.is_part_of_model(relative_to(target, model)))
            or is_within(model, target / folders.ASSETS_FOLDER)
        ):
            raise InputError(f"writing {self.path} would damage the input {source.label}; choose another output")


def refuse_file_suffix(path: GivenPath) -> None:
    """For a model that can only be a SavedModel: whoever names "model.pb" expects no folder."""
    if Path(path).suffix[1:].lower() in _BY_SUFFIX:
        raise InputError(f"the model was optimized to be a SavedModel folder, and {os.fspath(path)} names a file")


def holds_saved_model(folder: Place) -> bool:
    if isinstance(folder, Path):
        return folders.graph_file_in(folder) is not None
    return any(file.name.lower() in folders.GRAPH_FILES for file in folder.files(depth=1))


def _is_free(folder: Place) -> bool:
    if isinstance(folder, Path):
        return not any(folder.iterdir())
    from grappler.formats.uploading import was_interrupted

    return not folder.files() or was_interrupted(folder)


def _is_stream(path: Place) -> bool:
    return isinstance(path, Path) and (path.is_fifo() or path.is_char_device() or str(path).startswith("/dev/fd/"))


def _implied_format(path: Place) -> Format:
    suffix = path.suffix[1:].lower()
    if path.name.lower() in folders.GRAPH_FILES:
        raise InputError(f"{path} would be a GraphDef under a SavedModel's name; give its folder, or --format graphdef")
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if suffix in _CONVERTED_SUFFIXES and not path.is_dir():
        target = _CONVERTED_SUFFIXES[suffix]
        raise InputError(
            f"{path} is a converter's to write; --target {target} writes a .pb and prints that command. "
            "For a TensorFlow model under this name, give --format"
        )
    if not (_FOLDER_SUFFIX.fullmatch(suffix) or path.is_dir()):
        raise InputError(
            f"the suffix of {path} names no format; use .pb, .pbtxt or .meta, end a folder with /, or give --format"
        )
    return Format.SAVED_MODEL
