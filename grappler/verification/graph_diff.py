"""How two GraphDefs differ, leaving aside what has no meaning: node order, control input order, encodings."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from google.protobuf import text_format

from grappler import protos
from grappler.graph.tensors import to_array
from grappler.schema.messages import Message, convert, serialize
from grappler_core.attrs import decode_value

_MAX_SHOWN_CHARACTERS = 200

_Differ = Callable[[str, Any, Any], Iterable[str]]


def differences(want: Message, got: Message) -> Iterator[str]:
    """A line for each difference. The graphs may be our messages or TensorFlow's."""
    want, got = convert(want, protos.GraphDef), convert(got, protos.GraphDef)
    yield from _diff_nodes("node", want.node, got.node, in_function=False)
    yield from _diff_mappings("function", _functions(want), _functions(got), _diff_function)
    yield from _diff_mappings("gradient of", _gradients(want), _gradients(got), _diff_values)


def _functions(graph: Message) -> dict[str, Message]:
    return {function.signature.name: function for function in graph.library.function}


def _gradients(graph: Message) -> dict[str, str]:
    return {gradient.function_name: gradient.gradient_func for gradient in graph.library.gradient}


def _diff_function(where: str, want: Message, got: Message) -> Iterator[str]:
    yield from _diff_values(f"{where}, signature", want.signature, got.signature)
    yield from _diff_nodes(f"{where}, node", want.node_def, got.node_def, in_function=True)
    for field in ("ret", "control_ret", "resource_arg_unique_id"):
        yield from _diff_mappings(f"{where}, {field}", getattr(want, field), getattr(got, field), _diff_values)
    yield from _diff_attributes(where, want, got)
    yield from _diff_mappings(f"{where}, attributes of argument", want.arg_attr, got.arg_attr, _diff_attributes)


def _diff_nodes(where: str, want: Iterable[Message], got: Iterable[Message], in_function: bool) -> Iterator[str]:
    for side, nodes in (("wanted", want), ("got", got)):
        for name, count in Counter(node.name for node in nodes).items():
            if count > 1:
                yield f"{where} {name!r}: {side} {count} nodes of this name"
    want_by_name, got_by_name = ({node.name: node for node in nodes} for nodes in (want, got))
    yield from _diff_mappings(where, want_by_name, got_by_name, partial(_diff_node, in_function=in_function))


def _diff_node(where: str, want: Message, got: Message, in_function: bool) -> Iterator[str]:
    yield from _diff_values(f"{where}, op", want.op, got.op)
    yield from _diff_values(f"{where}, device", want.device, got.device)
    yield from _diff_values(f"{where}, inputs", _inputs(want, in_function), _inputs(got, in_function))
    yield from _diff_attributes(where, want, got)


def _inputs(node: Message, in_function: bool) -> list[str]:
    data = [name for name in node.input if not name.startswith("^")]
    if not in_function:  # in a body, `x` is a whole list and `x:0` only its first tensor
        data = [name.removesuffix(":0") for name in data]
    return data + sorted(name for name in node.input if name.startswith("^"))


def _diff_attributes(where: str, want: Message, got: Message) -> Iterator[str]:
    return _diff_mappings(f"{where}, attribute", want.attr, got.attr, _diff_attribute)


def _diff_attribute(where: str, want: Message, got: Message) -> Iterator[str]:
    if _canonical_bytes(want) != _canonical_bytes(got):  # as bytes, NaN equals NaN and 0.0 differs from -0.0
        yield _mismatch(where, want, got)


def _canonical_bytes(attribute: Message) -> bytes:
    copy = convert(attribute, protos.AttrValue)
    for tensor in [copy.tensor] if copy.HasField("tensor") else copy.list.tensor:
        _spell_out(tensor)
    return serialize(copy)


def _spell_out(tensor: Message) -> None:
    """Store every element. A tensor may list fewer: the last one repeats, and none at all means zeros."""
    tensor.tensor_shape.SetInParent()
    array = to_array(decode_value(serialize(protos.AttrValue(tensor=tensor))))
    if array is not None:
        values = {"string_val": array.flat} if array.dtype == object else {"tensor_content": array.tobytes()}
        tensor.CopyFrom(protos.TensorProto(dtype=tensor.dtype, tensor_shape=tensor.tensor_shape, **values))


def _diff_mappings(where: str, want: Mapping[Any, Any], got: Mapping[Any, Any], differ: _Differ) -> Iterator[str]:
    for key in sorted({*want, *got}):
        if key not in got:
            yield f"{where} {key!r} is missing"
        elif key not in want:
            yield f"{where} {key!r} is unexpected"
        else:
            yield from differ(f"{where} {key!r}", want[key], got[key])


def _diff_values(where: str, want: Any, got: Any) -> Iterator[str]:
    if want != got:
        yield _mismatch(where, want, got)


def _mismatch(where: str, want: Any, got: Any) -> str:
    return f"{where}: wanted {_show(want)}, got {_show(got)}"


def _show(value: Any) -> str:
    text = text_format.MessageToString(value, as_one_line=True) if hasattr(value, "DESCRIPTOR") else repr(value)
    return text if len(text) <= _MAX_SHOWN_CHARACTERS else f"{text[:_MAX_SHOWN_CHARACTERS]}..."
