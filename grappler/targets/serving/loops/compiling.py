"""Hands While loops to XLA. That is fast on some machines and models and slow on others, so only --tune asks for it."""

from dataclasses import dataclass

from grappler import protos
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph import core
from grappler.graph.kinds import Kind
from grappler.ops.traits import op_set
from grappler.rewrite.context import Context
from grappler.rewrite.views import Node, Tensor
from grappler.schema import dtypes
from grappler.schema.messages import Message, serialize
from grappler.targets.serving.loops import _LOWERING, LoopPass, _loops
from grappler_core import ordering

# No tensor list can enter or leave what XLA compiles, so these go along with the loop.
_LIST_MAKERS = op_set("TensorListReserve TensorListFromTensor EmptyTensorList")
_LIST_READERS = op_set("TensorListStack TensorListGetItem TensorListGather TensorListLength")
_XLA_TYPES = dtypes.FLOATS | dtypes.INTEGERS | {dtypes.BOOL}


@dataclass(frozen=True)
class CompiledLoopPass(LoopPass):
    """Once the other steps have nothing left to do, each loop of the top graph becomes a call that XLA compiles."""

    makes_blocks: bool = False
    unrolled_steps: int = 1

    def run(self, graph: core.Graph, context: Context) -> core.Graph:
        if (changed := super().run(graph, context)) is not graph or context.scope is not context.module.top:
            return changed
        edit = context.edit(graph)
        for loop in _loops(edit, context):
            if (members := _members(edit, loop.node)) is not None:
                context.trace.hits["compile_loop"] += 1
                context.trace.changed(edit, loop.node.index, "is rewritten by compile_loop")
                _outline(edit, loop.node, members, context.module.library)
        return edit.commit()


def _members(edit: core.Edit, loop: Node) -> list[Node] | None:
    """The loop, after what makes its lists and before what reads them. None if they cannot be one node."""
    makers = [*dict.fromkeys(tensor.node for tensor in loop.inputs if tensor.dtype == dtypes.VARIANT)]
    readers = [*dict.fromkeys(n for tensor in loop.outputs if tensor.dtype == dtypes.VARIANT for n in tensor.consumers)]
    members = [*makers, loop, *readers]
    fits = (
        not edit.is_needed_as_node(loop.index)
        and all(node.op in _LIST_MAKERS for node in makers)
        and all(node.op in _LIST_READERS and node.inputs[0].node == loop for node in readers)
        and all(edit.is_rewritable(node.index) and not node.control_inputs for node in (*makers, *readers))
        # What comes before the loop cannot depend on it, so the call makes no cycle.
        and all(t.node.index <= loop.index or _is_size(t) for node in readers for t in node.inputs)
        and all(t.dtype in _XLA_TYPES for node in members for t in node.inputs if t.node not in members)
    )
    return members if fits and _results(loop, members) else None


def _is_size(tensor: Tensor) -> bool:
    """A constant that XLA had better see: a shape, a counter's start or a limit."""
    value = tensor.value
    return value is not None and value.dtype.kind == "i" and value.size <= 8 and not tensor.node.control_inputs


def _results(loop: Node, members: list[Node]) -> list[Tensor]:
    read = [tensor for tensor in loop.outputs if tensor.dtype != dtypes.VARIANT and tensor.consumers]
    return [*read, *(reader.outputs[0] for reader in members[members.index(loop) + 1 :])]


def _outline(edit: core.Edit, loop: Node, members: list[Node], library: Library) -> None:
    """The makers are copied, since others may read them too."""
    outside = [*dict.fromkeys(tensor for node in members for tensor in node.inputs if tensor.node not in members)]
    nodes = [*(tensor.node for tensor in outside if _is_size(tensor)), *members]
    arguments, results = [tensor for tensor in outside if not _is_size(tensor)], _results(loop, members)
    definition = _define(edit, library.fresh_name("compiled_loop"), arguments, nodes, results)
    function = library.add(Function(definition.signature.name, serialize(definition), len(nodes)))
    library.load([function])

    call = edit.add("/compiled", library.settle(_call_of(edit, function)), [t._id for t in arguments], loop.index)
    for control in edit.controls(loop.index):
        edit.add_control(call, control)
    ports = {tensor: (call, port) for port, tensor in enumerate(results)}
    for tensor, stand_in in ports.items():
        if tensor.node != loop:
            ordering.forward(edit, tensor.node.index, stand_in)
    edit.redirect(loop.index, {tensor.port: stand_in for tensor, stand_in in ports.items() if tensor.node == loop})


def _define(edit: core.Edit, name: str, arguments: list[Tensor], nodes: list[Node], results: list[Tensor]) -> Message:
    definition = protos.FunctionDef(signature={"name": name}, attr={"_XlaMustCompile": protos.AttrValue(b=True)})
    names = {tensor: f"argument_{index}" for index, tensor in enumerate(arguments)}
    for tensor in arguments:
        definition.signature.input_arg.add(name=names[tensor], type=edit.dtype(tensor._id))
    for index, node in enumerate(nodes):
        kind = edit.kind(node.index)
        assert kind.signature is not None
        attrs, inputs = dict(edit.catalog.attr_protos(kind)), [names[tensor] for tensor in node.inputs]
        attrs.pop(_LOWERING, None)  # XLA cannot compile the Switches
        copy = definition.node_def.add(name=f"{node.op}_{index}", op=node.op, input=inputs, attr=attrs)
        names |= {tensor: f"{copy.name}:{kind.signature.outputs[0].name}:{tensor.port}" for tensor in node.outputs}
    for index, tensor in enumerate(results):
        definition.signature.output_arg.add(name=f"result_{index}", type=edit.dtype(tensor._id))
        definition.ret[f"result_{index}"] = names[tensor]
    return definition


def _call_of(edit: core.Edit, function: Function) -> Kind:
    argument_types, result_types = function.types
    attrs = {
        "Tin": protos.AttrValue(list={"type": argument_types}),
        "Tout": protos.AttrValue(list={"type": result_types}),
        "f": protos.AttrValue(func={"name": function.name}),
        "_XlaMustCompile": protos.AttrValue(b=True),
    }
    return edit.catalog.kind_of_protos("PartitionedCall", attrs)
