from typing import Any, TypeAlias

from grappler_core.edit import Edit

_Pair: TypeAlias = tuple[int, int]

ALLOWED: int
NOT_REWRITABLE: int
INNER_IS_NAMED: int
INNER_IS_ELSEWHERE: int
INNER_IS_SHARED: int
OUTPUT_IS_UNREAD: int
MOVES_A_READ: int
GROWS_THE_FILE: int
LOSES_A_GRADIENT: int

class Template:
    covers_all_outputs: bool
    def __init__(
        self,
        nodes: list[Any],
        result: _Pair | None,
        *,
        covers_all_outputs: bool,
        bypassed: list[int],
        private: list[int],
        leaves: list[int],
        moved: list[int],
        freed: list[int],
        ungraded: list[int],
        n_excess_bytes: int,
    ) -> None: ...

class Site:
    template: Template
    tensors: list[_Pair]
    root: int
    def __init__(self, template: Template, tensors: list[_Pair], uses: list[_Pair]) -> None: ...
    @property
    def bypassed(self) -> list[int]: ...

def check_node(edit: Edit[Any, Any], root: int, node: int) -> int: ...
def check_site(edit: Edit[Any, Any], site: Site) -> int: ...
def splice(edit: Edit[Any, Any], site: Site) -> None: ...
