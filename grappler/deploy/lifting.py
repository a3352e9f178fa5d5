"""Moves constants out of the bodies of functions, into the top graph. They reach the bodies as arguments."""

from collections.abc import Callable

from grappler.functions.body import Scope
from grappler.functions.calls import USES_FUNCTION, with_functions
from grappler.functions.cloning import extend
from grappler.functions.function import Function
from grappler.functions.module import Module
from grappler.functions.traversal import post_order
from grappler.graph.catalog import ARGUMENT_OP
from grappler.graph.core import Edit, Graph
from grappler.graph.kinds import Kind
from grappler.ops.traits import WHILES
from grappler_core.flags import CONST, FRAME_EDGE


def lift_constants(module: Module, is_wanted: Callable[[Kind], bool]) -> None:
    """Those of calls, branches and loops. A function that a dataset runs, say, keeps its own."""
    library, lifter = module.library, _Lifter(module, is_wanted)
    for function in list(post_order(library.named_by_graph(module.top.graph), library.named_by_function)):
        if function.body is not None and function not in library.differentiated:
            lifter.lift_into(function.body)
    lifter.lift_into(module.top)


class _Lifter:
    def __init__(self, module: Module, is_wanted: Callable[[Kind], bool]) -> None:
        self._library, self._is_wanted = module.library, is_wanted
        self._extended: dict[tuple[Function, tuple[Kind, ...], bool], Function] = {}

    def lift_into(self, scope: Scope) -> None:
        """From the functions that this graph runs."""
        graph = scope.graph
        if not graph.has_any(USES_FUNCTION):
            return
        edit, nodes = Edit(graph), dict[Kind, int]()
        for call in graph.having(USES_FUNCTION):
            functions = self._library.instances(kind := edit.kind(call))
            # A constant of the top graph would be outside the frame of a TF1 loop.
            if not edit.is_rewritable(call) or edit.follows(call, FRAME_EDGE) or any(map(_must_stay_one, functions)):
                continue
            bodies = [function.body.graph for function in functions if function.body is not None]
            names = {body.kind(node): body.name(node) for body in bodies for node in self._wanted_in(body)}
            if names:
                nodes |= {
                    lifted: edit.create(name, lifted, []) for lifted, name in names.items() if lifted not in nodes
                }
                inputs = [*edit.inputs(call), *((nodes[lifted], 0) for lifted in names)]
                edit.rewrite(call, self._taking(kind, functions, tuple(names)), inputs)
        scope.graph = edit.commit()

    def _wanted_in(self, graph: Graph) -> list[int]:
        constants = (node for node in graph.having(CONST) if graph.is_constant(node))
        return [node for node in constants if self._is_wanted(graph.kind(node))]

    def _taking(self, call: Kind, functions: list[Function], constants: tuple[Kind, ...]) -> Kind:
        """The call, of functions that take these constants as their last arguments."""
        wider = [
            self._extend(function, constants, is_loop_body=call.op in WHILES and index == 1)
            for index, function in enumerate(functions)
        ]
        inputs, outputs = (dict(enumerate(types)) for types in wider[-1].types)
        names = [function.name for function in wider]
        return self._library.settle(with_functions(call, self._library.catalog, names, inputs, outputs))

    def _extend(self, function: Function, constants: tuple[Kind, ...], is_loop_body: bool) -> Function:
        if (key := (function, constants, is_loop_body)) not in self._extended:
            assert function.body is not None
            edit, catalog = Edit(function.body.graph), self._library.catalog
            arguments = {
                kind: edit.create("weight", catalog.kind(ARGUMENT_OP, T=kind.attrs["dtype"]), []) for kind in constants
            }
            for node in self._wanted_in(edit.graph):  # it keeps its control inputs
                kind = edit.kind(node)
                edit.rewrite(node, catalog.kind("Identity", T=kind.attrs["dtype"]), [(arguments[kind], 0)])
            self._extended[key] = extend(self._library, function, "lifted", edit, [*arguments.values()], is_loop_body)
        return self._extended[key]


def _must_stay_one(function: Function) -> bool:
    """Whether a copy would differ from it, if some of its callers went on calling the original."""
    return function.is_recursive or function.has_nameless_resource
