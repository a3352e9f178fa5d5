"""Find things in a FunctionDef and add to it. Every function takes our messages or TensorFlow's."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, count
from typing import Any

from grappler.schema.messages import Message

__all__ = [
    "FunctionDefTensorDesc",
    "add_function_output_with_unique_name",
    "add_node",
    "contains_function_node_with_name",
    "contains_function_node_with_op",
    "contains_function_output_with_name",
    "find_function_input_with_name",
    "find_function_node_with_name",
    "find_function_node_with_op",
    "find_function_output_with_name",
    "replace_references",
    "set_unique_function_node_name",
]

_NOT_FOUND = -1
_REFERENCE = re.compile(r"(?P<node>[\w.][\w./-]*)?(?::(?P<output>[A-Za-z]\w*))?(?::(?P<position>\d+))?", re.ASCII)


@dataclass(init=False)
class FunctionDefTensorDesc:
    """A reference to a tensor in a function body, `node:output:position`, given as text or as its three parts.

    Text is read from its start for as long as it fits, so a part may be missing: "" for a name, -1 for the position.
    """

    full_str: str
    node_name: str
    node_output: str
    position: int

    def __init__(self, node_name: str, output: str | None = None, position: int | None = None) -> None:
        if output is not None and position is not None:
            self.full_str = f"{node_name}:{output}:{position}"
            self.node_name, self.node_output, self.position = node_name, output, position
        elif output is None and position is None:
            match = _REFERENCE.match(node_name)
            assert match, "every part is optional"
            self.full_str = node_name
            self.node_name, self.node_output = match["node"] or "", match["output"] or ""
            self.position = int(match["position"] or _NOT_FOUND)
        else:
            raise TypeError("give the reference as text, or all of node_name, output and position")


def replace_references(old: str, new: str, function: Message) -> None:
    """Replace each node input and each result that is exactly `old`. So `^old` and control results stay."""
    for node in function.node_def:
        node.input[:] = [new if reference == old else reference for reference in node.input]
    for output in [output for output, reference in function.ret.items() if reference == old]:
        function.ret[output] = new


def add_function_output_with_unique_name(prefix: str, tensor: str, function: Message, dtype: Any) -> None:
    """Make `tensor` a further result, named `prefix` or `prefix/_<n>`. `dtype` is a DataType number or a tf.DType."""
    outputs = function.signature.output_arg
    name = _unique_name(prefix, outputs)
    outputs.add(name=name, type=getattr(dtype, "as_datatype_enum", dtype))
    function.ret[name] = tensor


def add_node(
    name: str,
    op: str,
    inputs: Iterable[str],
    attributes: Mapping[str, Message] | Iterable[tuple[str, Message]],
    function: Message,
) -> Message:
    """Append a node and return it. An empty name becomes a unique one made from `op`; any other is not checked."""
    node = function.node_def.add(name=name, op=op, input=inputs)
    if not name:
        set_unique_function_node_name(op, function, node)
    for key, value in dict(attributes).items():
        node.attr[key].ParseFromString(value.SerializeToString())  # the value may come from another pool
    return node


def set_unique_function_node_name(prefix: str, function: Message, node: Message) -> None:
    """Name `node` `prefix`, or `prefix/_<n>` if a node of the function has that name."""
    node.name = _unique_name(prefix, function.node_def)


def find_function_input_with_name(name: str, function: Message) -> int:
    """The index of the first argument of this name, or -1."""
    return _find(name, (argument.name for argument in function.signature.input_arg))


def find_function_output_with_name(name: str, function: Message) -> int:
    """The index of the first result of this name, or -1."""
    return _find(name, (result.name for result in function.signature.output_arg))


def find_function_node_with_name(name: str, function: Message) -> int:
    """The index of the first node of this name, or -1."""
    return _find(name, (node.name for node in function.node_def))


def find_function_node_with_op(op: str, function: Message) -> int:
    """The index of the first node with this op, or -1."""
    return _find(op, (node.op for node in function.node_def))


def contains_function_output_with_name(name: str, function: Message) -> bool:
    return find_function_output_with_name(name, function) != _NOT_FOUND


def contains_function_node_with_name(name: str, function: Message) -> bool:
    return find_function_node_with_name(name, function) != _NOT_FOUND


def contains_function_node_with_op(op: str, function: Message) -> bool:
    return find_function_node_with_op(op, function) != _NOT_FOUND


def _find(wanted: str, values: Iterable[str]) -> int:
    return next((index for index, value in enumerate(values) if value == wanted), _NOT_FOUND)


def _unique_name(prefix: str, siblings: Collection[Message]) -> str:
    """Numbers start at the count of siblings, which gives the names that TensorFlow gives."""
    taken = {sibling.name for sibling in siblings}
    numbered = (f"{prefix}/_{number}" for number in count(len(siblings)))
    return next(name for name in chain([prefix], numbered) if name not in taken)
