"""`load`: a model to look at and to change by hand."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from grappler.api.loading import Loaded, load_programs, resolve
from grappler.api.options import Options
from grappler.api.steps import prepare
from grappler.errors import InputError
from grappler.functions.body import Scope
from grappler.graph.names import suggest
from grappler.program.packaging import sole_program
from grappler.program.recorded_shapes import inferred_shapes, output_infos, with_callers
from grappler.program.renaming import rename_nodes
from grappler.rewrite.context import Context
from grappler.rewrite.editing import Edit
from grappler.rewrite.trace import Trace
from grappler.rewrite.views import Graph, UnknownNode


class Program(Loaded):
    """A model's graph and its functions. `optimize` takes it, edits and all, and leaves it as it is."""

    _is_in_edit = False

    @cached_property
    def _views(self) -> dict[Scope, Graph]:
        return {}

    @property
    def graph(self) -> Graph:
        return self._view(self._program.module.top)

    @property
    def functions(self) -> Mapping[str, Graph]:
        """By name. One that has unknown ops or open type parameters is left out."""
        return _Functions(self)

    @property
    def inputs(self) -> dict[str, str]:
        """The tensor's name for each key of a signature and each name in `feed`, as in the report."""
        return self._program.inputs

    @property
    def outputs(self) -> dict[str, str]:
        return self._program.outputs

    @contextmanager
    def edit(self, function: str | None = None) -> Iterator[Edit]:
        """Change the top graph, or this function's. All takes effect as the block ends; if it raises, nothing does."""
        if self._is_in_edit:
            raise InputError("another edit of this program is under way")
        program = self._program
        scope = program.module.top if function is None else self._body(function)
        edit, self._is_in_edit = Edit(self._view(scope), program.module), True
        try:
            yield edit
            graph, names = edit._commit()
            old_shapes = inferred_shapes(program.module, output_infos(program))
            rename_nodes(program, scope, names)
            scope.graph = graph
            del self._views[scope]
            if function is not None:  # what was known of its callers may no longer hold
                del program.module.shapes
                self._views.clear()
            if edit._may_change_shapes(self._view(scope)):
                self._reshaped = self._reshaped | {*with_callers(program.module, scope)}
                infos = output_infos(program)
                for info, old, new in zip(infos, old_shapes, inferred_shapes(program.module, infos), strict=True):
                    if new is not None and new != old:  # otherwise the signature may know more than we do
                        info.tensor_shape.CopyFrom(new)
            self._is_edited = True
        finally:
            edit._is_open = self._is_in_edit = False

    def _view(self, scope: Scope) -> Graph:
        if scope not in self._views:
            self._views[scope] = Graph(scope.graph, self._program.module.shapes.analyze)
        return self._views[scope]

    def _body(self, name: str) -> Scope:
        library = self._program.module.library
        if name not in library.functions:
            raise UnknownNode(f"unknown function {name!r}{suggest(str(name), library.functions)}")
        library.load([function := library.functions[name]])
        if function.body is None:
            raise UnknownNode(f"the function {name!r} has unknown ops or open type parameters, and is no graph")
        return function.body

    def __repr__(self) -> str:
        module = self._program.module
        return f"<Program of {module.top.graph.n_nodes:,} nodes and {len(module.library.functions):,} functions>"


class _Functions(Mapping[str, Graph]):
    """Each is read when it is first asked for."""

    def __init__(self, program: Program) -> None:
        self._program = program

    def __getitem__(self, name: str) -> Graph:
        return self._program._view(self._program._body(name))

    def __iter__(self) -> Iterator[str]:
        return (name for name in list(self._program._program.module.library.functions) if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __repr__(self) -> str:
        return repr(dict(self))


def load(model: Any, **options: Any) -> Program:
    """Read a model, with the options of `optimize`. No pass runs, and no node is decoded until it is looked at.

    The options that decide what the model is, such as `signature`, `shape` and `freeze`, take effect now.
    The others are kept for `optimize`.
    """
    given = Options.of(options)
    lasting, plan = resolve(model, given, notes=[])
    program = sole_program(load_programs(model, given, plan))
    prepare(program, given, plan, Context(program.module, plan.settings, Trace(notes=program.file.notes)))
    program.mark_roles()
    return Program(program, lasting, plan)
