"""Walks over the call graph, which may be thousands deep and have cycles."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)


def post_order(
    roots: Iterable[Item], successors: Callable[[Item], Iterable[Item]], on_cycle: Callable[[Item], None] | None = None
) -> Iterator[Item]:
    """All that the roots reach, each after its successors. `on_cycle` gets at least one item of each cycle."""
    seen: set[Item] = set()
    path: dict[Item, Iterator[Item]] = {}
    rest = iter(roots)
    while True:
        item = next(next(reversed(path.values()), rest), None)
        if item is None:
            if not path:
                return
            yield path.popitem()[0]
        elif item not in seen:
            seen.add(item)
            path[item] = iter(successors(item))
        elif item in path and on_cycle is not None:
            on_cycle(item)
