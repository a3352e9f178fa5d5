"""Changes that a user makes to a graph by hand, in the language of replacements."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from grappler.errors import InputError
from grappler.functions.module import Module
from grappler.graph import core
from grappler.graph.attributes import encode_colocation
from grappler.graph.names import NODE_NAME
from grappler.rewrite.gates import straddling_loops
from grappler.rewrite.templates import make_template
from grappler.rewrite.views import Graph, Node, Source, Tensor
from grappler.rewrite.visits import Neighbourhood, tensors_in
from grappler_core.errors import StructureError
from grappler_core.flags import ARGUMENT, COLOCATED, FETCHABLE, FIRST_OUTPUT_ONLY, FRAME_EDGE, GATES, RESULT
from grappler_core.splice import Site, splice


class Edit:
    """Changes that take effect together. A node is given as a Node of the graph under edit, or by its name there.

    Nothing is removed: what no output needs any more goes when the program is optimized.
    """

    def __init__(self, graph: Graph, module: Module) -> None:
        self._graph, self._module = graph, module
        self._edit = core.Edit(graph._graph.marked(everywhere=FETCHABLE | FIRST_OUTPUT_ONLY), module.shapes.analyze)
        self._added = Source(self._edit, lambda: self._edit)  # of the views that `add` returns
        self._names: dict[str, int | None] = {}  # the new ones, and with None those that were given up
        self._replaced: set[int] = set()
        self._is_open = True

    def replace(self, node: Node | Tensor | str, expression: Any) -> None:
        """Make the node compute the expression, or for a node with several outputs a list of them.

        It keeps its name, its device and its consumers, and still runs after whatever it had to run after.
        """
        edit, index = self._edit, self._index(node)
        with _blaming(f"cannot replace {edit.name(index)!r}"):
            if node.port if isinstance(node, Tensor) else isinstance(node, str) and re.search(r":0*[1-9]\d*$", node):
                raise InputError("a node is replaced whole, so give a list with an expression for each output")
            if edit.has(index, GATES | ARGUMENT | RESULT):
                raise InputError("it is control flow, or a function's argument or result")
            site = self._site(index, expression, Tensor(self._added, index, 0).dtype or 0)
            if not site.template.covers_all_outputs and any(port for _, _, port in edit.consumers(index)):
                raise InputError("several of its outputs are read, so give a list with an expression for each")
        self._splice(site)
        self._replaced.add(index)

    def add(self, name: str, expression: Any) -> Tensor:
        """A new node of this name. Returns its first output, which later expressions of this edit may read."""
        edit = self._edit
        with _blaming(f"cannot add {name!r}"):
            self._check_free(name)
            inputs = [(self._index(tensor), tensor.port) for tensor in tensors_in(expression)]
            # It has no type yet, and starts out beside the inputs, so that new constants join their loop.
            index = edit.create("new", edit.catalog.kind("Identity"), inputs)
            site = self._site(index, expression, 0)
        edit.set_roles(index, FETCHABLE)
        self._name(index, name)
        self._splice(site)
        return Tensor(self._added, index, 0)

    def rename(self, node: Node | str, name: str) -> None:
        """Signatures, collections and colocations follow."""
        edit, index = self._edit, self._index(node)
        if name == (old := edit.name(index)):
            return
        with _blaming(f"cannot rename {old!r}"):
            self._check_free(name)
            if edit.has(index, ARGUMENT | RESULT) or edit.attrs(index).get("shared_name") == b"":
                raise InputError("it is a function's argument or result, or holds state under its name")
        self._names[old] = None
        self._name(index, name)

    def add_control(self, node: Node | Tensor | str, first: Node | Tensor | str) -> None:
        """Make `node` wait until `first` has run."""
        index, other = self._index(node), self._index(first)
        if self._edit.has(index, ARGUMENT | RESULT) or self._edit.has(other, RESULT):
            raise InputError("a function's arguments and results cannot wait, and nothing waits for its results")
        self._edit.add_control(index, other)

    def _site(self, index: int, expression: Any, dtype: int) -> Site:
        around = Neighbourhood(self._edit, index, int(dtype), [self._graph._source, self._added])
        around.take_in(set())
        around.reach((self._index(tensor), tensor.port) for tensor in tensors_in(expression))
        template = make_template(self._module, around.scene(math.inf, False), expression, takes_all_outputs=True)
        return Site(template, around.tensors, around.uses)

    def _splice(self, site: Site) -> None:
        n_nodes = self._edit.n_nodes
        splice(self._edit, site)
        self._names |= {self._edit.name(index): index for index in range(n_nodes, self._edit.n_nodes)}

    def _index(self, node: Node | Tensor | str) -> int:
        self._check_open()
        if isinstance(node, str) and (index := self._names.get(node)) is not None:
            return index
        if isinstance(node, Node | Tensor) and node._source is self._added:
            return node.index if isinstance(node, Node) else node.node.index
        return self._graph._index(node)

    def _check_open(self) -> None:
        if not self._is_open:
            raise InputError("this edit has ended; start another with program.edit()")

    def _check_free(self, name: str) -> None:
        self._check_open()
        if not isinstance(name, str) or not NODE_NAME.fullmatch(name):
            raise InputError(f"{name!r} is no name that TensorFlow takes for a node")
        if self._names[name] is not None if name in self._names else name in self._graph:
            raise InputError(f"the name {name!r} is taken")

    def _name(self, index: int, name: str) -> None:
        self._edit.rename(index, name)
        self._names[name] = index

    def _commit(self) -> tuple[core.Graph, dict[str, str]]:
        """The new graph, and the new name for each that changed."""
        edit, old = self._edit, self._graph._graph
        named = [index for index in self._names.values() if index is not None and index < old.n_nodes]
        renamed = {old.name(index): edit.name(index) for index in named}
        for index in old.having(COLOCATED) if renamed else ():
            if renamed.keys() & (targets := edit.colocation(index)):
                edit.place(index, colocation=encode_colocation([renamed.get(name, name) for name in targets]))
        try:
            graph = edit.commit().marked(cleared=FETCHABLE | FIRST_OUTPUT_ONLY)
        except StructureError as error:
            raise InputError(f"the edit would break the graph: {error}") from None
        if graph.has_any(FRAME_EDGE):
            known = {renamed.get(name, name) for name in straddling_loops(self._graph)}
            for name in straddling_loops(Graph(graph, self._module.shapes.analyze)):
                if name not in known:
                    raise InputError(
                        f"the edit would break the graph: {name!r} would read from both inside and outside a loop; "
                        "in a loop, read its own tensors, and write a constant into the expression that uses it"
                    )
        return graph, renamed

    def _may_change_shapes(self, after: Graph) -> bool:
        before = self._graph
        replaced = [(before[index], after[self._edit.name(index)]) for index in self._replaced if index < len(before)]
        pairs = [pair for old, new in replaced for pair in zip(old.outputs, new.outputs, strict=False)]
        return any(old.shape is None or old.shape != new.shape for old, new in pairs)


@contextmanager
def _blaming(action: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{action}: {error}") from None
    except RecursionError:
        raise InputError(f"{action}: the expression is nested too deeply; name its parts with add") from None
