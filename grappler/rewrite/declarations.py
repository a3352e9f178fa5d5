"""The signature of an op that a rule names: TensorFlow's own, or one that the user declares."""

import ast
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from grappler import protos
from grappler.errors import InputError
from grappler.graph.attributes import attr_value
from grappler.graph.names import suggest
from grappler.graph.signatures import Signature, standard_signature
from grappler.rewrite.expressions import Op
from grappler.rewrite.values import as_attribute, as_dtype
from grappler.schema.messages import Message, serialize
from grappler.schema.ops import registered_ops

_ARGUMENT = re.compile(r"\s*(?P<name>\w+)\s*:\s*((?P<count>\w+)\s*\*\s*)?(?P<type>\w+)\s*")
_TYPE_FAMILIES = frozenset({"numbertype", "realnumbertype", "quantizedtype"})  # each counts as any type
_PLAIN_TYPE = r"string|int|float|bool|type|shape"
_ATTRIBUTE = re.compile(
    rf"\s*(?P<name>\w+)\s*:\s*((?P<type>{_PLAIN_TYPE}|numbertype|realnumbertype|quantizedtype|list\(({_PLAIN_TYPE})\))|\{{(?P<choices>[^}}]+)\}})"
    r"\s*(>=\s*(?P<minimum>\d+)\s*)?(=\s*(?P<default>.+?)\s*)?"
)


@cache
def signature_of(op: Op, name: str | None = None) -> Signature:
    """Of the op with this one of its names, by default the first."""
    if op.declaration:
        return Signature(protos.OpDef.FromString(op.declaration))
    name = name or op.names[0]
    if (signature := standard_signature(name)) is None:
        raise InputError(f"unknown op {name!r}{suggest(name, registered_ops()) or '; see op.declare'}")
    return signature


def check_call(op: Op, n_inputs: int, attrs: Sequence[str]) -> None:
    signature = signature_of(op)
    if signature.fixed_n_inputs not in (None, n_inputs):
        names = ", ".join(argument.name for argument in signature.inputs)
        wanted = "1 input" if signature.fixed_n_inputs == 1 else f"{signature.fixed_n_inputs} inputs"
        raise InputError(f"{op} takes {wanted} by position ({names}), and is given {n_inputs}")
    for name in attrs:
        if name not in signature.attr_types:
            hint = suggest(name, signature.attr_types) or f"; it has {', '.join(signature.attr_types) or 'none'}"
            raise InputError(f"{op} has no attribute {name!r}{hint}")


def declare_op(name: str, inputs: Sequence[str], outputs: Sequence[str], attrs: Sequence[str]) -> bytes:
    """The serialized OpDef."""
    try:
        if not isinstance(name, str) or not re.fullmatch(r"_?[A-Z]\w*", name, re.ASCII):
            raise InputError("an op's name is one word that starts with a capital")
        if name in registered_ops():
            raise InputError(f"TensorFlow has it; write op.{name}")
        if any(isinstance(specs, str) for specs in (inputs, outputs, attrs)):
            raise InputError("its inputs, outputs and attrs are each a list of strings")
        op_def = protos.OpDef(name=name, attr=list(map(_attribute, attrs)))
        types = {attr.name: attr.type for attr in op_def.attr}
        for arguments, specs in ((op_def.input_arg, inputs), (op_def.output_arg, outputs)):
            for spec in specs:
                arguments.add(**_argument(spec, types))
    except InputError as error:
        raise InputError(f"cannot declare the op {name!r}: {error}") from None
    return serialize(op_def)


def _argument(spec: str, attr_types: dict[str, str]) -> dict[str, Any]:
    if not (found := _ARGUMENT.fullmatch(spec)):
        raise InputError(f"{spec!r} is not of the form 'x: T', 'x: float' or 'x: N * T'")
    fields: dict[str, Any] = {"name": found["name"]}
    if found["count"]:
        if attr_types.get(found["count"]) != "int":
            raise InputError(f"{spec!r} needs the attribute '{found['count']}: int'")
        fields["number_attr"] = found["count"]
    if attr_types.get(found["type"]) in ("type", "list(type)"):
        return fields | {"type_attr" if attr_types[found["type"]] == "type" else "type_list_attr": found["type"]}
    return fields | {"type": as_dtype(found["type"])}


def _attribute(spec: str) -> dict[str, Any]:
    if not (found := _ATTRIBUTE.fullmatch(spec)):
        raise InputError(f"{spec!r} is not of the form 'T: type', 'T: {{float, half}}' or 'alpha: float = 0.2'")
    choices = [_word(choice) for choice in found["choices"].split(",")] if found["choices"] else []
    attr_type = "type" if found["type"] in _TYPE_FAMILIES else found["type"]
    attr_type = attr_type or ("string" if re.search("['\"]", found["choices"]) else "type")
    fields: dict[str, Any] = {"name": found["name"], "type": attr_type}
    if choices and not (attr_type == "type" and _TYPE_FAMILIES.intersection(choices)):
        fields["allowed_values"] = _encoded(f"list({attr_type})", choices)
    if found["minimum"]:
        fields |= {"has_minimum": True, "minimum": int(found["minimum"])}
    if found["default"] and attr_type == "shape" and found["default"].startswith("{"):
        fields["default_value"] = _parsed(f"shape {found['default']}")
    elif found["default"]:
        fields["default_value"] = _encoded(attr_type, _word(found["default"]))
    return fields


def _word(text: str) -> Any:
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text.strip(), text.strip()))
    except (ValueError, SyntaxError):
        return text.strip()  # a dtype's name


def _parsed(text: str) -> Message:
    from google.protobuf import text_format

    try:
        return text_format.Parse(text, protos.AttrValue())
    except text_format.ParseError as error:
        raise InputError(str(error)) from None


def _encoded(attr_type: str, value: Any) -> Message:
    return attr_value(attr_type, as_attribute(attr_type, value))
