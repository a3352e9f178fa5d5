"""Protobuf's text format, as editors and other systems save it."""

import contextlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError

from grappler.errors import InputError
from grappler.formats.input_file import InputFile
from grappler.formats.text_grammar import grammar_of
from grappler.schema.messages import POOL, Message

MAX_TEXT_BYTES = 256 << 20  # protobuf's parser takes a second a megabyte, and many times that in memory

_UNDECODED = re.compile("[\udc80-\udcff]")
_LONG_STRING_CHARACTERS = 1 << 14
_COMMENT_OR_STRING = re.compile(r"""#[^\n]*|"[^"\n]*"|'[^'\n]*'""")
_STRING_PIECE = re.compile(r"(?:[^\\]|\\(?:[0-7]{1,3}|x[0-9A-Fa-f]{1,2}|u\w{4}|U\w{8}|.)){1,4096}")


def read_text(path: Path) -> str:
    """A text file, such as a config."""
    return to_text(InputFile(path, may_be_pipe=True).data, str(path))


def encoding_of(data: memoryview) -> str:
    """UTF-8, 16 or 32, by the byte order mark or by the zeros around the first character, which is ASCII."""
    return json.detect_encoding(bytes(data[:4]))


def to_text(data: memoryview, label: str) -> str:
    """With plain line ends. Bytes that are no UTF-8 become lone surrogates, since a comment may hold any."""
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{label} is text of more than {MAX_TEXT_BYTES >> 20} MiB; save it in binary form")
    try:
        text = str(data, encoding_of(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise InputError(f"{label} is no valid {error.encoding.upper()} text: {error.reason}") from error
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def check_decoded(text: str, label: str) -> None:
    if found := _UNDECODED.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{label}, line {line}: it is not UTF-8; save the file in that encoding")


def _with_tokens_changed(text: str, change: Callable[[str], str]) -> str:
    """Of comments and strings. A pattern that steps over escapes would take memory for each, so they are masked."""
    masked = text.replace("\\\\", "__").replace('\\"', "__").replace("\\'", "__")
    pieces, done = list[str](), 0
    for token in _COMMENT_OR_STRING.finditer(masked):
        start, end = token.span()
        if (changed := change(old := text[start:end])) is not old:
            pieces += text[done:start], changed
            done = end
    return "".join([*pieces, text[done:]])


def _split_if_long(text: str) -> str:
    """Protobuf's tokenizer takes 100 times a string's size in memory. Adjacent strings mean the same."""
    quote = text[0]
    if len(text) < _LONG_STRING_CHARACTERS or quote == "#":
        return text
    return " ".join(f"{quote}{piece}{quote}" for piece in _STRING_PIECE.findall(text, 1, len(text) - 1))


def parse(text: str, message_class: Any, label: str, notes: list[str] | None = None) -> Message:
    """With `notes`, a field that we do not know is dropped and noted there; without, it is an error."""
    wire = grammar_of(message_class.DESCRIPTOR).to_wire(text.encode(errors="surrogatepass"))
    if wire is not None and (text.isascii() or not _UNDECODED.search(text)):
        with contextlib.suppress(DecodeError):  # a string is not UTF-8
            return message_class.FromString(wire)
    return _parse_with_protobuf(text, message_class, label, notes)


def _parse_with_protobuf(text: str, message_class: Any, label: str, notes: list[str] | None) -> Message:
    """Far slower than the core, but it takes the whole language and says what is wrong."""
    from google.protobuf import text_format  # slow to import

    if not text.isascii() and _UNDECODED.search(text):
        check_decoded(_with_tokens_changed(text, lambda token: "" if token[0] == "#" else token), label)
    text = _with_tokens_changed(text, _split_if_long)
    try:
        try:
            return text_format.Merge(text, message_class(), descriptor_pool=POOL)
        except text_format.ParseError as error:
            unknown = re.search(r'"tensorflow\.(\w+)" has no field named "(\w+)"', str(error))
            if notes is None or unknown is None:
                raise
            message = text_format.Merge(text, message_class(), descriptor_pool=POOL, allow_unknown_field=True)
            notes.append(f"{label} has unknown fields, such as {unknown[1]}.{unknown[2]}; they are dropped")
            return message
    except text_format.ParseError as error:
        if text.count("{") > text.count("}") and (error.GetLine() or 0) >= text.rstrip().count("\n"):
            raise InputError(f"{label} is truncated: it ends inside a block") from error
        where = f"line {error.GetLine()}: " if error.GetLine() else ""
        problem = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error))[:200]
        raise InputError(f"{label} is no valid {message_class.DESCRIPTOR.name} text: {where}{problem}") from error
    except RecursionError:
        raise InputError(f"{label} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{label} is no valid {message_class.DESCRIPTOR.name} text: {error}") from error


def render(message: Message) -> bytes:
    from google.protobuf import text_format

    return text_format.MessageToString(message, descriptor_pool=POOL).encode()
