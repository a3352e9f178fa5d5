"""The text of a list of transforms: `name name(key=value, key="a, b")`."""

import re
from typing import TypeAlias

from grappler.errors import InputError

Arguments: TypeAlias = dict[str, list[str]]  # a key may be repeated

_NAME = re.compile(r"\s*(\w+)(\s*\()?")
# Within quotes a backslash hides the next character from the parser, and stays in the value.
_ARGUMENT = re.compile(r"""\s*,?\s*(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s,()"'=]+))""", re.DOTALL)
_CLOSING = re.compile(r"\s*(?:,\s*)?\)")
_SHOWN_CHARACTERS = 40


def parse(text: str) -> list[tuple[str, Arguments]]:
    transforms, position, text = [], 0, text.rstrip()
    while position < len(text):
        name = _expect(_NAME, text, position, "the name of a transform")
        arguments: Arguments = {}
        position = name.end()
        while name[2]:
            if closing := _CLOSING.match(text, position):
                position = closing.end()
                break
            wanted = f"key=value or ) in {name[1]}, with a value in double quotes if it holds commas"
            argument = _expect(_ARGUMENT, text, position, wanted)
            arguments.setdefault(argument[1], []).append("".join(argument.groups("")[1:]))
            position = argument.end()
        transforms.append((name[1], arguments))
    return transforms


def _expect(pattern: re.Pattern[str], text: str, position: int, wanted: str) -> re.Match[str]:
    if match := pattern.match(text, position):
        return match
    rest = text[position:].strip()[:_SHOWN_CHARACTERS]
    raise InputError(f"cannot read the transforms: expected {wanted}, but found {repr(rest) if rest else 'the end'}")
