"""A function with another signature is a new function: others may still call the old one."""

from copy import deepcopy
from dataclasses import replace

from grappler import protos
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.catalog import RESULT_OP
from grappler.graph.core import Edit, Graph
from grappler.graph.roles import state_of
from grappler.schema.messages import Message, serialize


def clone(
    library: Library, function: Function, suffix: str, graph: Graph, arguments: dict[int, int], results: dict[int, int]
) -> Function:
    """`function` with `graph`, an edit of its body. `arguments` and `results` map those left to their types."""
    assert function.body is not None
    old, function_header = function.header, protos.FunctionDef()
    function_header.CopyFrom(old)
    function_header.signature.name = library.fresh_name(f"{function.name}_{suffix}")
    _keep(function_header.signature.input_arg, old.signature.input_arg, arguments)
    _keep(function_header.signature.output_arg, old.signature.output_arg, results)

    old_types = function.types[0]
    unchanged = {index: new for new, index in enumerate(arguments) if arguments[index] == old_types[index]}
    function_header.ClearField("arg_attr")
    function_header.ClearField("resource_arg_unique_id")
    for index, new in unchanged.items():
        if index in old.arg_attr:
            function_header.arg_attr[new].CopyFrom(old.arg_attr[index])
        if index in old.resource_arg_unique_id:
            function_header.resource_arg_unique_id[new] = old.resource_arg_unique_id[index]
    if "_input_shapes" in old.attr:
        shapes, unknown = old.attr["_input_shapes"].list.shape, protos.TensorShapeProto(unknown_rank=True)
        kept = [shapes[index] if index in unchanged and index < len(shapes) else unknown for index in arguments]
        function_header.attr["_input_shapes"].CopyFrom(protos.AttrValue(list={"shape": kept}))
    for name in ("api_implements", "api_preferred_device", "forward_function_name", "backward_function_name"):
        function_header.attr.pop(name, None)  # it no longer has the signature of those it names

    cloned = Function(function_header.signature.name, serialize(function_header), 0)
    cloned.body = replace(
        function.body,
        name=cloned.name,
        graph=graph,
        argument_ids=[function.body.argument_ids[index] for index in arguments],
        result_ids=[function.body.result_ids[index] for index in results],
        settled={},
    )
    cloned.state, cloned.is_loaded = state_of(graph), True
    return library.add(cloned)


def extend(
    library: Library, function: Function, suffix: str, edit: Edit, arguments: list[int], is_loop_body: bool
) -> Function:
    """`function` as `edit` leaves it, with these new nodes as further arguments. A loop's body also returns them."""
    assert function.body is not None
    header, body = deepcopy(function.header), function.body
    returned = []
    for node in arguments:
        name, dtype = edit.name(node), edit.dtype((node, 0))
        header.signature.input_arg.add(name=name, type=dtype)
        if is_loop_body:
            header.signature.output_arg.add(name=f"{name}_out", type=dtype)
            returned.append(edit.create(f"{name}_out_RetVal", edit.catalog.kind(RESULT_OP, T=dtype), [(node, 0)]))
    wider = Function(function.name, serialize(header), 0)
    wider.body = replace(
        body,
        argument_ids=[*body.argument_ids, *map(edit.name_id, arguments)],
        result_ids=[*body.result_ids, *map(edit.name_id, returned)],
    )
    argument_types, result_types = (dict(enumerate(types)) for types in wider.types)
    return clone(library, wider, suffix, edit.commit(), argument_types, result_types)


def _keep(arg_defs: Message, old: Message, types: dict[int, int]) -> None:
    del arg_defs[:]
    for index, dtype in types.items():
        arg_defs.append(
            old[index] if old[index].type == dtype else protos.OpDef.ArgDef(name=old[index].name, type=dtype)
        )
