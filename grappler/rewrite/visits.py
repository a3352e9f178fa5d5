"""The match of a rewrite without a pattern: what lies between a node and the tensors that its replacement reads."""

from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from grappler.errors import InputError
from grappler.graph import core
from grappler.ops.traits import INPUTS
from grappler.rewrite.expressions import Call, Expression, Output, Variable
from grappler.rewrite.replacements import MAX_GROWTH_BYTES
from grappler.rewrite.scene import Operand, Place, Scene
from grappler.rewrite.views import Source, Tensor


class Visit(Source):
    """An edit as a visitor sees it. It notes the nodes whose inputs are read, since only those can be bypassed."""

    def __init__(self, edit: core.Edit) -> None:
        super().__init__(edit, lambda: edit)
        self.opened: set[int] = set()

    def op(self, node: int) -> str:
        """Nothing may be concluded from the op of a node that is fed, or that does not fit its signature."""
        kind = self.edit.kind(node)
        if kind.signature is not None and kind.n_inputs is None:
            return ""
        return "Placeholder" if self.edit.is_fed(node) and self.edit.op(node) not in INPUTS else super().op(node)

    def inputs(self, node: int) -> list[core.Tensor]:
        self.opened.add(node)
        return [] if self.edit.is_fed(node) else super().inputs(node)


class Neighbourhood:
    """The registers of a Site, and its Scene."""

    def __init__(self, edit: core.Edit, root: int, dtype: int, sources: list[Source]) -> None:
        self._edit, self._sources = edit, sources
        self.tensors: list[core.Tensor] = [(root, 0)]
        self.uses: list[tuple[int, int]] = [(root, -1)]
        self.places = [Place(None, 0, dtype, edit.kind(root))]
        self._firsts: dict[core.Tensor, int] = {}
        self._by_node = {root: 0}

    def take_in(self, inner: set[int]) -> None:
        """Give a place to each input of the root, and of those of these nodes that it leads to."""
        edit = self._edit
        for index, place in enumerate(self.places):  # which grows
            node = self.tensors[index][0]
            for slot, tensor in enumerate(edit.inputs(node) if place.kind is not None else ()):
                new, is_inner = len(self.places), tensor[0] in inner
                first_of_node = self._by_node.setdefault(tensor[0], new)
                first = first_of_node if is_inner else self._firsts.setdefault(tensor, new)
                kind = edit.kind(tensor[0]) if is_inner and first == new else None
                self.places.append(Place(index, slot, edit.dtype(tensor), kind, None if first == new else first))
                self.tensors.append(tensor)
                self.uses.append((node, slot))

    def reach(self, tensors: Iterable[core.Tensor]) -> None:
        """Give a place to these too, wherever in the graph they are."""
        for tensor in tensors:
            if self._by_node.setdefault(tensor[0], len(self.places)) == len(self.places):
                self.places.append(Place(None, 0, self._edit.dtype(tensor)))
                self.tensors.append(tensor)
                self.uses.append(self.uses[0])

    @property
    def inner_nodes(self) -> list[int]:
        return [tensor[0] for tensor, place in zip(self.tensors[1:], self.places[1:], strict=True) if place.kind]

    @property
    def budget(self) -> int:
        """In bytes of new constants, if all those around were freed."""
        edit = self._edit
        constants = [edit.kind(node) for node in self._by_node if edit.is_constant(node)]
        return MAX_GROWTH_BYTES + sum(map(edit.catalog.encoded_size, constants))

    def scene(self, max_constant_bytes: float, is_trained: bool) -> Scene:
        return Scene(self.places, self._locate, _no_variable, max_constant_bytes, is_trained)

    def _locate(self, expression: Expression) -> tuple[Operand, int] | None:
        if isinstance(expression, Variable):
            _no_variable(expression)
        if not isinstance(expression, Tensor):
            return None
        node, port = expression._id
        if expression._source not in self._sources or node not in self._by_node:
            raise InputError(f"the replacement reads {expression.name}, which is not behind the node that it replaces")
        return Operand(self._firsts.get((node, port), self._by_node[node]), port), int(expression.dtype or 0)


def _no_variable(variable: Variable) -> NoReturn:
    raise InputError(f"it uses the variable {variable.name!r}, and has no pattern to bind it")


def tensors_in(answer: Any) -> Iterator[Tensor]:
    """The graph's tensors that an expression, or a list of them, reads."""
    pending = list(answer) if isinstance(answer, list | tuple) else [answer]
    seen = set()
    while pending:
        if isinstance(expression := pending.pop(), Tensor):
            yield expression
        elif isinstance(expression, Call | Output) and expression not in seen:
            seen.add(expression)
            pending += expression.inputs if isinstance(expression, Call) else [expression.node]


def find_bypassed(visit: Visit, root: int, read: set[int]) -> set[int]:
    """The nodes, among those that the visitor looked into, on a way from the root to a node that is `read`."""
    edit, pending = visit.edit, [root]
    readers: dict[int, list[int]] = {}
    for node in pending:
        for producer, _ in edit.inputs(node):
            if producer not in readers and producer in visit.opened and producer != root:
                pending.append(producer)
            readers.setdefault(producer, []).append(node)
    direct = {producer for producer, _ in edit.inputs(root)}
    bypassed, pending = set[int](), list(read)
    for node in pending:
        found = set(readers.get(node, ())) - bypassed - {root}
        if node in direct and node in read:  # no need to go through those that the replacement reads as well
            found -= read
        bypassed |= found
        pending += found
    return bypassed
