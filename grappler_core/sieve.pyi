from typing import Any, TypeAlias

Outline: TypeAlias = tuple[frozenset[str], Outline, Outline, bool] | None

class Sieve:
    def __init__(self, items: list[Any], outlines: list[Outline]) -> None: ...
