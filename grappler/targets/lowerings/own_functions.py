"""Gives each loop and branch functions of its own. Converters change a function for the node that runs it."""

from grappler.functions.calls import with_functions
from grappler.functions.cloning import clone
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.core import Edit
from grappler.ops.traits import IFS, WHILES
from grappler.program.program import Program
from grappler.rewrite.context import Context

MAX_COPIED_NODES = 250_000  # nested sharing doubles them at each level


def separate_functions(program: Program, _context: Context) -> None:
    module, library = program.module, program.module.library
    taken, n_copied = set[Function](), 0
    for scope in module.scopes():  # which goes on into the copies
        edit = Edit(scope.graph)
        for node in filter(edit.is_rewritable, scope.graph.with_ops(IFS | WHILES)):
            functions = library.instances(kind := edit.kind(node))
            is_shared = not taken.isdisjoint(functions) or len(set(functions)) < len(functions)
            if is_shared and all(map(_may_be_copied, functions)) and n_copied < MAX_COPIED_NODES:
                functions = [_copy(library, function) for function in functions]
                n_copied += sum(function.n_nodes + 1 for function in functions)
                inputs, outputs = (dict(enumerate(types)) for types in functions[1].types)
                names = [function.name for function in functions]
                edit.rewrite(node, library.settle(with_functions(kind, edit.catalog, names, inputs, outputs)))
            taken.update(functions)
        scope.graph = edit.commit()


def _may_be_copied(function: Function) -> bool:
    return not (function.has_seeded_stream or function.has_nameless_resource or function.is_recursive)


def _copy(library: Library, function: Function) -> Function:
    assert function.body is not None
    arguments, results = (dict(enumerate(types)) for types in function.types)
    return clone(library, function, "copy", function.body.graph, arguments, results)
