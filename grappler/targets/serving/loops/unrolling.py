"""Runs several steps of a small loop in each turn, which spares TensorFlow most of its cost per turn."""

from collections.abc import Sequence
from copy import deepcopy

from grappler import protos
from grappler.functions.calls import with_functions
from grappler.functions.function import Function
from grappler.functions.library import Library
from grappler.graph import core
from grappler.schema import dtypes
from grappler.schema.messages import Message, serialize
from grappler.targets.loops.anatomy import Loop

MAX_BODY_NODES = 150  # in a larger one, the turn's own cost does not show


def unroll(edit: core.Edit, loop: Loop, library: Library, factor: int) -> bool:
    """A loop of `factor` steps a turn goes first, and the old loop runs the steps that are left, if any can be.

    Neither counts up from 0 by 1 any more, so neither is unrolled again.
    """
    n_steps = loop.n_steps
    if not loop.limits or loop.body.n_nodes > MAX_BODY_NODES or (isinstance(n_steps, int) and n_steps < factor):
        return False
    node, kind, variables = loop.node.index, edit.kind(loop.node.index), dict(enumerate(loop.body.types[0]))
    functions = _test_ahead(library, loop.cond, loop.counters, factor - 1), _repeat(library, loop.body, factor)
    unrolled = library.settle(with_functions(kind, edit.catalog, [f.name for f in functions], variables, variables))
    if isinstance(n_steps, int) and n_steps % factor == 0:
        edit.rewrite(node, unrolled)
        return True
    first = edit.add("/unrolled", unrolled, edit.inputs(node), node)
    for control in edit.controls(node):
        edit.add_control(first, control)
    for variable in variables:
        if not loop.is_invariant(variable):
            edit.set_input(node, variable, (first, variable))
    return True


def _repeat(library: Library, body: Function, n_times: int) -> Function:
    """Calls, which the pass `function` inlines."""
    definition, values = _like(library, body)
    for step in range(n_times):
        values = _call(definition, f"step_{step}", body, values)
    return _add(library, definition, values)


def _test_ahead(library: Library, cond: Function, counters: Sequence[int], n_steps: int) -> Function:
    """Whether the loop will still go on after so many steps. If it will, it does at each step before too."""
    definition, values = _like(library, cond)
    tensor = {"dtype": dtypes.INT32, "tensor_shape": {}, "int_val": [n_steps]}
    int32 = protos.AttrValue(type=dtypes.INT32)
    definition.node_def.add(name="ahead", op="Const", attr={"dtype": int32, "value": protos.AttrValue(tensor=tensor)})
    for index in counters:
        inputs = [values[index], "ahead:output:0"]
        definition.node_def.add(name=f"ahead_{index}", op="Add", input=inputs, attr={"T": int32})
        values[index] = f"ahead_{index}:z:0"
    return _add(library, definition, _call(definition, "test", cond, values))


def _like(library: Library, function: Function) -> tuple[Message, list[str]]:
    """A FunctionDef of the same signature and no nodes, and its arguments."""
    definition = deepcopy(function.header)
    for field in ("ret", "control_ret"):
        definition.ClearField(field)
    definition.signature.ClearField("control_output")
    definition.signature.name = library.fresh_name(f"{function.name}_unrolled")
    for index, argument in enumerate(definition.signature.input_arg):  # so that no name of ours is taken
        argument.name = f"variable_{index}"
    return definition, [argument.name for argument in definition.signature.input_arg]


def _call(definition: Message, name: str, function: Function, values: list[str]) -> list[str]:
    argument_types, result_types = function.types
    attrs = {
        "Tin": protos.AttrValue(list={"type": argument_types}),
        "Tout": protos.AttrValue(list={"type": result_types}),
        "f": protos.AttrValue(func={"name": function.name}),
    }
    definition.node_def.add(name=name, op="PartitionedCall", input=values, attr=attrs)
    return [f"{name}:output:{index}" for index in range(len(result_types))]


def _add(library: Library, definition: Message, results: list[str]) -> Function:
    definition.ret.update(zip((result.name for result in definition.signature.output_arg), results, strict=True))
    function = library.add(Function(definition.signature.name, serialize(definition), len(definition.node_def)))
    library.load([function])
    return function
