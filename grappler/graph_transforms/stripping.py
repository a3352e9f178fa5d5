"""strip_unused_nodes: keep what lies between the inputs and the outputs."""

from collections.abc import Sequence

from grappler import ir, protos
from grappler.deploy.values import parse_shape
from grappler.errors import InputError
from grappler.graph.attributes import shape_proto
from grappler.graph.names import node_name, split_name, suggest, tensor_name
from grappler.graph_transforms.draft import Draft, is_control
from grappler.ops.traits import PLACEHOLDERS
from grappler.schema import dtypes
from grappler.schema.messages import POOL, Message

_DATA_TYPES = {
    name: value.number
    for value in POOL.FindEnumTypeByName("tensorflow.DataType").values
    if 0 < value.number < dtypes.REF_OFFSET
    for name in (value.name.removeprefix("DT_").lower(), dtypes.name_of(value.number))
}


def strip_unused_nodes(
    draft: Draft,
    type: str | None = None,
    shape: str | None = None,
    name: Sequence[str] = (),
    type_for_name: Sequence[str] = (),
    shape_for_name: Sequence[str] = (),
) -> None:
    draft.ends()
    if not draft.outputs:
        raise InputError("it needs outputs, or nothing would be left")
    types = _by_input(draft, name, "type_for_name", type_for_name)
    shapes = _by_input(draft, name, "shape_for_name", shape_for_name)
    graph, placeholders = draft.view(), dict[str, str]()
    for tensor in _tensors_to_cut(graph, draft.inputs):
        keys = tensor.name, tensor.node.name
        node = _placeholder(
            tensor,
            next((types[key] for key in keys if key in types), type),
            next((shapes[key] for key in keys if key in shapes), shape),
        )
        while node.name in graph:
            node.name += "_"
        draft.graph_def.node.insert(0, node)
        placeholders[tensor.name] = node.name
    _read_instead(draft, placeholders)
    draft.keep_needed(draft.inputs + draft.outputs)
    remaining = draft.nodes()
    for old, new in placeholders.items():
        if split_name(old)[1] == 0 and node_name(old) not in remaining:
            draft.rename(new, node_name(old))


def _by_input(draft: Draft, names: Sequence[str], key: str, values: Sequence[str]) -> dict[str, str]:
    if values and len(values) != len(names):
        raise InputError(f"give one {key} for each name, or none at all")
    known = {*draft.inputs, *map(node_name, draft.inputs), *map(tensor_name, draft.inputs)}
    for name in names:
        if name not in known:
            raise InputError(f"the name {name!r} is not among the inputs{suggest(name, draft.inputs)}")
    return dict(zip(names, values, strict=False))


def _tensors_to_cut(graph: ir.Graph, inputs: list[str]) -> list[ir.Tensor]:
    """A node's name stands for all of its outputs."""
    tensors = []
    for name in inputs:
        if (node := graph[node_name(name)]).op not in PLACEHOLDERS:
            if not (named := [tensor for tensor in node.outputs if name in (node.name, tensor.name)]):
                raise InputError(f"unknown input {name!r}: that {node.op} has no such output")
            tensors += named
    return list(dict.fromkeys(tensors))


def _placeholder(tensor: ir.Tensor, type_name: str | None, shape: str | None) -> Message:
    if type_name is not None and type_name not in _DATA_TYPES:
        raise InputError(f"unknown type {type_name!r}{suggest(type_name, _DATA_TYPES)}")
    dtype = int(tensor.dtype or dtypes.FLOAT) if type_name is None else _DATA_TYPES[type_name]
    if tensor.consumers and tensor.dtype not in (None, dtype):
        raise InputError(f"the input {tensor.name!r} is read as {tensor.dtype}, and cannot be of the type {type_name}")
    try:
        sizes = tensor.shape if shape is None else parse_shape(shape)
    except ValueError as error:
        raise InputError(str(error)) from None
    attrs = {"dtype": protos.AttrValue(type=dtype), "shape": protos.AttrValue(shape=shape_proto(sizes))}
    return protos.NodeDef(name=f"{tensor.node.name}_{tensor.port}", op="Placeholder", attr=attrs)


def _read_instead(draft: Draft, placeholders: dict[str, str]) -> None:
    """Whatever read one of these tensors, or waited for its node, turns to its placeholder."""
    awaited = {f"^{node_name(old)}": f"^{new}" for old, new in reversed(placeholders.items())}

    def updated(name: str) -> str:
        return awaited.get(name, name) if is_control(name) else placeholders.get(tensor_name(name), name)

    for node in draft.graph_def.node:
        node.input[:] = list(map(updated, node.input))
    draft.inputs, draft.outputs = list(map(updated, draft.inputs)), list(map(updated, draft.outputs))
