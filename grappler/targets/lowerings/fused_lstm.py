"""An LSTM's loop as a call of the function that TF Lite makes its fused LSTM of.

tf_keras marks such a function, but it is inlined with the others, so that shapes and constants get through it. The
fused op keeps its state from one run to the next, so a model that had no such mark is not given one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from grappler import protos
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph.attributes import attr_value
from grappler.graph.core import Graph
from grappler.ops.dims import is_known, numbers
from grappler.ops.traits import WHILES
from grappler.rewrite.context import Context
from grappler.rewrite.expressions import Expression
from grappler.rewrite.language import op
from grappler.rewrite.views import Tensor
from grappler.schema.dtypes import FLOAT, INT32, INT64
from grappler.schema.messages import serialize
from grappler.targets.loops.anatomy import Loop, is_zero, reserved_length
from grappler.targets.loops.cells import Cell, find_cell
from grappler.targets.lowerings.writer import Writer
from grappler_core import ordering
from grappler_core.attrs import FunctionRef

NOTE = (
    "TF Lite's fused LSTM keeps its state: call reset_all_variables() between runs, or leave it a loop with "
    "--skip keep_fused_lstm"
)

_NAME = "fused_lstm"
_ARGUMENTS = ("inputs", "h", "c", "kernel", "recurrent_kernel", "bias")
_RESULTS = ("last_output", "outputs", "last_h", "last_c", "runtime")


def is_fused_lstm(function: Function) -> bool:
    return function.interface.startswith(f"lstm_{_NAME}".encode())


@dataclass(frozen=True)
class FusedLstm:
    name: str = "keep_fused_lstm"

    def run(self, graph: Graph, context: Context) -> Graph:
        module, notes = context.module, context.trace.notes
        if not graph.with_ops(WHILES) or not any(f.interface.startswith(b"lstm_") for f in module.functions_read):
            return graph
        writer = Writer(graph, context)
        for node in writer.nodes(WHILES):
            if (loop := Loop.of(node, module)) is None or (cell := find_cell(loop)) is None:
                continue
            if objection := _objection(loop, cell):
                context.trace.stays(writer.edit, node.index, objection, despite="fuse_lstm")
                continue
            _fuse(writer, loop, cell)
            writer.count("fuse_lstm", node)
            notes += [NOTE] * (NOTE not in notes)
        return writer.edit.commit()


def _operands(loop: Loop, cell: Cell) -> list[Tensor]:
    assert cell.bias is not None
    return [cell.sequence, loop.starts[cell.h], loop.starts[cell.c], cell.kernel, cell.recurrent_kernel, cell.bias]


def _objection(loop: Loop, cell: Cell) -> str | None:
    if cell.mask is not None or cell.bias is None:
        return "the fused op takes no mask, and needs a bias"
    shapes = [tensor.shape for tensor in _operands(loop, cell)]
    if not all(map(is_known, shapes)) or [len(shape or ()) for shape in shapes] != [3, 2, 2, 2, 2, 1]:
        return "the fused op needs known shapes (see --shape)"
    (n_steps, n_rows, _), n_units = cell.sequence.shape or (), (cell.recurrent_kernel.shape or ())[0]
    if not n_steps or loop.n_steps != n_steps or shapes[1:3] != [(n_rows, n_units)] * 2:
        return "it does not take each row through all of its steps"
    if not (is_zero(loop.starts[cell.h]) and is_zero(loop.starts[cell.c])):
        return "the fused op starts from zeros"
    outputs = enumerate(loop.node.outputs)
    if loop.node._source.edit.is_named(loop.node.index) or any(
        output.consumers and _meaning(loop, cell, variable) is None for variable, output in outputs
    ):
        return "more of it is read than the outputs, which are all that the fused op gives"
    return None


def _meaning(loop: Loop, cell: Cell, variable: int) -> str | None:
    """What the variable holds after the loop, if the fused op tells."""
    result = loop.results[variable]
    if loop.is_invariant(variable):
        return "start"
    if result == cell.new_h:
        return "last"
    if result.node.op != "TensorListSetItem" or result.node.inputs[::2] != [loop.arguments[variable], cell.new_h]:
        return None
    index, length = result.node.inputs[1], reserved_length(loop.starts[variable])
    return "all" if loop.is_counter(index) and length == loop.n_steps else None


def _fuse(writer: Writer, loop: Loop, cell: Cell) -> None:
    library, operands = writer.module.library, _operands(loop, cell)
    function = _define(library, [tensor.shape for tensor in operands])
    (arguments, results), reference = function.types, FunctionRef(function.name, b"")
    kind = library.settle(library.catalog.kind("PartitionedCall", Tin=arguments, Tout=results, f=reference))
    inputs = [tensor._id for tensor in operands]
    # TF Lite merges equal constants, and the fused op writes its state into this one. Others' zeros are positive.
    zeros = np.full(numbers(operands[1].shape or ()), -0.0, np.float32)
    inputs[1:3] = [ordering.add_constant(writer.edit, "/state", zeros, loop.node.index)] * 2
    call = writer.node(writer.edit.add("/fused", kind, inputs, loop.node.index))
    last, outputs, *_ = call.outputs
    ends: dict[str | None, Expression] = {"last": last, "all": op.TensorListFromTensor(outputs, -1)}
    meanings = [_meaning(loop, cell, variable) for variable in range(len(loop.starts))]
    writer.replace(loop.node, [ends.get(meaning, start) for meaning, start in zip(meanings, loop.starts, strict=True)])


def _define(library: Library, shapes: list[Any]) -> Function:
    """With the signature of tf_keras's. TF Lite drops the body, which is there for TensorFlow."""
    name, (n_steps, _, _), (_, n_units) = library.fresh_name(_NAME), *shapes[:2]
    definition = protos.FunctionDef(
        signature={
            "name": name,
            "input_arg": [{"name": argument, "type": FLOAT} for argument in _ARGUMENTS],
            "output_arg": [{"name": result, "type": FLOAT} for result in _RESULTS],
        },
        attr={
            "api_implements": protos.AttrValue(s=f"lstm_{name}".encode()),
            "time_major": protos.AttrValue(b=True),
            "go_backwards": protos.AttrValue(b=False),
            "_input_shapes": attr_value("list(shape)", shapes),
        },
    )

    def constant(name: str, dtype: int, shape: list[int], **value: Any) -> str:
        tensor = {"dtype": dtype, "tensor_shape": {"dim": [{"size": size} for size in shape]}, **value}
        attrs = {"dtype": protos.AttrValue(type=dtype), "value": protos.AttrValue(tensor=tensor)}
        definition.node_def.add(name=name, op="Const", attr=attrs)
        return f"{name}:output:0"

    def add(name: str, op: str, inputs: list[str], **types: int) -> Any:
        attrs = {attr: protos.AttrValue(type=dtype) for attr, dtype in types.items()}
        return definition.node_def.add(name=name, op=op, input=inputs, attr=attrs)

    axis, last = constant("axis", INT32, [], int_val=[0]), constant("last", INT32, [], int_val=[n_steps - 1])
    add("weights", "ConcatV2", ["kernel", "recurrent_kernel", axis], T=FLOAT, Tidx=INT32).attr["N"].i = 2
    length, peepholes = constant("n_steps", INT64, [], int64_val=[n_steps]), constant("peepholes", FLOAT, [n_units])
    add("block", "BlockLSTMV2", [length, "inputs", "c", "h", "weights:output:0", *[peepholes] * 3, "bias"], T=FLOAT)
    for state, output in (("final_h", "h"), ("final_c", "cs")):
        add(state, "GatherV2", [f"block:{output}:0", last, axis], Tparams=FLOAT, Tindices=INT32, Taxis=INT32)
    returned = ["final_h:output:0", "block:h:0", "final_h:output:0", "final_c:output:0", constant("cpu", FLOAT, [])]
    definition.ret.update(zip(_RESULTS, returned, strict=True))
    function = library.add(Function(name, serialize(definition), len(definition.node_def)))
    library.load([function])
    return function
