"""What a file holds, by its content: names and suffixes lie."""

import codecs
import re
from pathlib import Path

from grappler.errors import InputError
from grappler.formats.model import Container
from grappler.formats.text import encoding_of
from grappler_core.wire import peek

SNIFFED_BYTES = 4096

_VARINT, _BYTES = 0, 2
_CONVERT_FIRST = "export it as a SavedModel first"
_LFS_POINTER, _MAX_POINTER_BYTES = rb"version https://git-lfs", 1024
_FOREIGN = (
    (_LFS_POINTER, "a Git LFS pointer, not the model itself; run `git lfs pull`"),
    (rb"(?i)\s*<(!doctype|html|head|body|\?xml)", "an HTML page, not a model; the download may have failed"),
    (rb"\x89HDF\r\n", f"an HDF5 (Keras .h5) file; {_CONVERT_FIRST}"),
    (rb"(?s)PK\x03\x04|\x1f\x8b|.{257}ustar", "an archive within an archive; unpack it first"),
    (rb"BZh[1-9]", "a bzip2 archive; unpack it first"),
    (rb"\xfd7zXZ", "an xz archive; unpack it first"),
    (rb"\x28\xb5\x2f\xfd", "a Zstandard archive; unpack it first"),
    (rb"\x04\x22\x4d\x18", "an LZ4 archive; unpack it first"),
    (rb"7z\xbc\xaf", "a 7-Zip archive; unpack it first"),
    (rb"Rar!\x1a", "a RAR archive; unpack it first"),
    (rb"(?s).{4}TFL3", "a TF Lite file; optimize the model that it was converted from"),
    (rb'\s*\{\s*"', "a JSON file, not a TensorFlow graph"),
    (rb"\s*model_checkpoint_path\s*:", "a list of checkpoints, and the latest has no .meta file with its graph"),
    (rb"\s*ir_version\s*:", "an ONNX model, not a TensorFlow graph"),
)
_TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_FIRST_FIELD = re.compile(r"^[^\S\n]*(\w+|[^\s#]\S*)", re.MULTILINE)
_TEXT_FIELDS = {
    **dict.fromkeys(("node", "library", "versions", "version", "debug_info"), Container.GRAPH_DEF),
    **dict.fromkeys(
        ("meta_info_def", "graph_def", "saver_def", "collection_def", "signature_def", "asset_file_def"),
        Container.META_GRAPH,
    ),
    **dict.fromkeys(("saved_model_schema_version", "meta_graphs"), Container.SAVED_MODEL),
}


def refuse_foreign(data: memoryview, label: str) -> None:
    if not len(data):
        raise InputError(f"{label} is empty")
    start = bytes(data[:SNIFFED_BYTES]).removeprefix(codecs.BOM_UTF8)
    # A graph's first byte is a line feed, and its second may be any.
    if start[:1] == b"\n" and _is_node(_field(data, 1)):
        return
    for pattern, what in _FOREIGN:
        if re.match(pattern, start):
            raise InputError(f"{label} is {what}")
    if data[-8:] == _TABLE_MAGIC:
        raise InputError(
            f"{label} is part of a checkpoint, which holds no graph; give the .meta file or the SavedModel"
        )


def refuse_pointer(path: Path) -> None:
    """A clone that was made without Git LFS has a few lines of text in the place of each large file."""
    if path.is_file() and path.stat().st_size <= _MAX_POINTER_BYTES and re.match(_LFS_POINTER, path.read_bytes()):
        raise InputError(f"{path} is a Git LFS pointer, not the file itself; run `git lfs pull`")


def is_text(data: memoryview) -> bool:
    if bytes(data[:1]) == b"\n" and _is_node(_field(data, 1)):
        return False
    start = str(data[:SNIFFED_BYTES], encoding_of(data), "replace")
    return start.lstrip()[:1].isascii() and not _CONTROL_CHARACTER.search(start)


def first_field(text: str) -> str:
    """The first word after blanks and comments."""
    return match[1] if (match := _FIRST_FIELD.search(text)) else ""


def container_of_text(text: str, label: str) -> Container:
    if (word := first_field(text)) in _TEXT_FIELDS:
        return _TEXT_FIELDS[word]
    if not word:
        raise InputError(f"{label} is empty but for blanks and comments")
    raise InputError(f"{label} is text, but no TensorFlow graph: it starts with {word[:30]!r}")


def container_of_binary(data: memoryview, label: str) -> Container:
    if _is_node(_field(data, 1)):
        return Container.GRAPH_DEF
    fields = {(number, wire_type) for number, wire_type, _ in peek(data, 16)}
    if (1, _VARINT) in fields:
        second = _field(data, 2)  # ONNX has its producer's name here
        if {(7, _BYTES), (8, _BYTES)} & fields or (second is not None and bytes(second[:1]).isalpha()):
            raise InputError(f"{label} is an ONNX model, not a TensorFlow graph")
        return Container.SAVED_MODEL
    second = _field(data, 2)
    if second is not None and (
        _is_node(_field(second, 1)) or (_field(second, 4) is not None and _field(second, 2) is None)
    ):
        return Container.META_GRAPH
    inner = None if second is None else _field(second, 2)
    return Container.SAVED_MODEL if inner is not None and _is_node(_field(inner, 1)) else Container.GRAPH_DEF


def _field(message: memoryview | None, number: int) -> memoryview | None:
    for found, wire_type, body in [] if message is None else peek(message, 16):
        if found == number and wire_type == _BYTES:
            return body
    return None


def _is_node(message: memoryview | None) -> bool:
    """A NodeDef's second field is an op's name. That of a MetaInfoDef is a message."""
    op = _field(message, 2)
    return op is not None and re.fullmatch(rb"[A-Za-z_][\w>./-]*", op) is not None
