"""Keeps Python's garbage collector from walking over the whole process again and again."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**31 - 1


@contextmanager
def full_collections_postponed() -> Iterator[None]:
    """What we build of a model lives until the end, so they would free little. Young objects are still collected."""
    young, middle, old = gc.get_threshold()
    gc.set_threshold(young, middle, _NEVER)
    try:
        yield
    finally:
        if old != _NEVER:  # else another thread was first, and restores it
            gc.set_threshold(young, middle, old)
