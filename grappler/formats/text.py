"""Protobuf's text format, as editors and other systems save it."""

import re
from typing import Any

from grappler.errors import InputError
from grappler.schema.messages import POOL, Message

MAX_TEXT_BYTES = 256 << 20  # parsing takes about a second a megabyte, and many times its size in memory

_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*$")


def decode(data: memoryview, encoding: str, label: str) -> str:
    if len(data) > MAX_TEXT_BYTES:
        raise InputError(f"{label} is text of more than {MAX_TEXT_BYTES >> 20} MiB; save the model in binary form")
    try:
        try:
            text = str(data, encoding)
        except UnicodeDecodeError:  # comments may be in any code page
            text = str(_COMMENT_LINE.sub(b"", data), encoding)
    except UnicodeDecodeError as error:
        raise InputError(f"{label} is neither a binary model nor valid {encoding.upper()} text") from error
    return text.replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a")


def parse(text: str, message_class: Any, label: str, notes: list[str] | None = None) -> Message:
    """With `notes`, a field that we do not know is dropped and noted there; without, it is an error."""
    from google.protobuf import text_format  # slow to import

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
