"""The table with which the core reads a message's text."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from grappler_core.text import Grammar


@cache
def grammar_of(descriptor: Any) -> Grammar:
    return Grammar(_members(descriptor))


def _members(outermost: Any) -> Iterator[tuple[int, str, int, int, bool, int]]:
    types, scopes = [outermost], {outermost: 0}
    for scope, descriptor in enumerate(types):  # which grows
        for value in getattr(descriptor, "values", ()):
            yield scope, value.name, value.number, 0, False, 0
        for field in getattr(descriptor, "fields", ()):
            inner = field.message_type or field.enum_type or outermost
            if inner not in scopes:
                scopes[inner] = len(types)
                types.append(inner)
            # Protobuf has renamed `label`, so that only the default tells in every version what is repeated.
            yield scope, field.name, field.number, field.type, field.default_value == [], scopes[inner]
