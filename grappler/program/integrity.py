"""The last look at a finished program: each name in it must stand for something that will be written."""

from collections.abc import Iterator, Mapping

from grappler.errors import InputError, PassError
from grappler.functions.calls import functions_named
from grappler.functions.function import Function
from grappler.graph.core import Graph
from grappler.graph.names import split_name
from grappler.ops.traits import FUNCTIONAL_OPS
from grappler.program.collections import CONTEXT_KEYS
from grappler.program.contexts import comes_from_outside, drop_stale_contexts
from grappler.program.program import Program
from grappler.program.references import Reference, find_references
from grappler.schema.fields import Use
from grappler_core.flags import NAMES_FUNCTION

_OF_FUNCTIONS = (Use.FUNCTION, Use.ALIAS)
_HOLDERS = {
    "asset_file_def": "an asset",
    "collection_def": "the collection {!r}",
    "meta_info_def": "an alias",
    "object_graph_def": "the object graph",
    "saver_def": "the saver",
    "signature_def": "the signature {!r}",
}


def mend_references(program: Program) -> None:
    """Drop the entries that describe something which is gone, and that no loader needs."""
    meta_graph, module = program.meta_graph, program.module
    if aliases := meta_graph.meta_info_def.function_aliases:
        for name in set(aliases) - {function.name for function in module.functions()}:
            del aliases[name]
    if any(key in meta_graph.collection_def for key in CONTEXT_KEYS):
        references = find_references(meta_graph, module.top.graph)
        drop_stale_contexts(meta_graph, references, module.graph_read, module.top.graph)


def check_references(program: Program, will_be_loaded: bool) -> None:
    """PassError if we left a name dangling; InputError if the input did, and that would stop a loader."""
    module = program.module
    references = find_references(program.meta_graph, module.graph_read)
    if not references:
        return
    functions = {function.name: function for function in module.functions()}
    if dangling := [r for r in references if not _resolves(r, module.top.graph, functions, as_read=False)]:
        read = {function.name: function for function in module.functions_read}
        given = {r._replace(path=r.path[:1]) for r in find_references(program.source.header, module.graph_read)}
        for reference in dangling:
            was_given = reference._replace(path=reference.path[:1]) in given
            if not was_given or _resolves(reference, module.graph_read, read, as_read=True):
                raise PassError(f"the result would not load: {_describe(reference)}, which the optimization lost")
        if will_be_loaded and (fatal := next(_stopping_a_loader(dangling), None)):
            raise InputError(f"{program.file.label} is damaged: {_describe(fatal)}, which it lacks{_way_out(fatal)}")
    if will_be_loaded and program.meta_graph.HasField("object_graph_def"):
        for caller, name in _missing_callees(functions):
            raise InputError(f"{program.file.label} is damaged: {caller!r} calls the function {name!r}, which it lacks")


def _resolves(reference: Reference, top: Graph, functions: Mapping[str, Function], as_read: bool) -> bool:
    if reference.use in _OF_FUNCTIONS:
        return reference.name in functions
    if reference.use is not Use.CAPTURE:
        return _has_tensor(top, reference.name)
    if (function := functions.get(reference.function)) is None:
        return False
    if function.body is not None and not as_read:
        return _has_tensor(function.body.graph, reference.name)
    definition = function.definition()
    return split_name(reference.name)[0] in {
        part.name for part in (*definition.node_def, *function.signature.input_arg)
    }


def _has_tensor(graph: Graph, name: str) -> bool:
    wanted, port = split_name(name)
    if (node := graph.find(wanted)) is None:
        return False
    return not port or graph.kind(node).n_inputs is None or port < len(graph.kind(node).output_types)


def _stopping_a_loader(dangling: list[Reference]) -> Iterator[Reference]:
    outside = {reference.name for reference in dangling if comes_from_outside(reference)}
    for reference in dangling:
        is_spare_saver = reference.path[:2] == ("collection_def", "savers")
        if reference.use is Use.CONTEXT:
            if reference.name not in outside:
                yield reference
        elif reference.use not in (Use.SAVE, Use.ALIAS) and not is_spare_saver and not reference.is_guess:
            yield reference


def _missing_callees(functions: Mapping[str, Function]) -> Iterator[tuple[str, str]]:
    for caller in functions.values():
        if caller.body is not None:
            graph = caller.body.graph
            for kind in graph.kinds_having(NAMES_FUNCTION):
                if kind.op in FUNCTIONAL_OPS:  # another op may name a primitive as its function
                    names = functions_named(kind, graph.catalog)
                    yield from ((caller.name, name) for name in names if name not in functions)


def _describe(reference: Reference) -> str:
    holder = _HOLDERS[str(reference.path[0])].format(reference.path[1])
    if reference.use is Use.CAPTURE:
        return f"{holder} names the tensor {reference.name!r} of the function {reference.function!r}"
    return f"{holder} names {'the function ' if reference.use in _OF_FUNCTIONS else ''}{reference.name!r}"


def _way_out(reference: Reference) -> str:
    if reference.path[0] == "signature_def":
        return "; --signature keeps only the signatures that you name"
    return "; --freeze does without it" if reference.path[0] == "object_graph_def" else ""
