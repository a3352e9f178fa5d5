"""A FunctionDef made plain: no attribute placeholder, no list argument, and each reference to one tensor."""

from collections.abc import Mapping

from grappler import protos
from grappler.graph.catalog import Catalog
from grappler.graph.signatures import Argument
from grappler.schema.messages import Message, serialize
from grappler_core.attrs import decode_value
from grappler_core.kinds import dtypes_of


class NotInstantiable(Exception):
    """The attributes or references of a function cannot be resolved."""


def instantiate(function: Message, given: Mapping[str, Message], catalog: Catalog) -> Message:
    """The plain form of `function` for a call with these attributes."""
    values = {attr.name: attr.default_value for attr in function.signature.attr if attr.HasField("default_value")}
    values |= dict(given)
    if missing := [attr.name for attr in function.signature.attr if attr.name not in values]:
        raise NotInstantiable(f"the attribute {missing[0]!r} has no value")

    plain = protos.FunctionDef()
    plain.CopyFrom(function)
    plain.signature.ClearField("attr")
    for node in plain.node_def:
        _substitute(node.attr, values)

    taken = {*(node.name for node in plain.node_def), *(argument.name for argument in plain.signature.input_arg)}
    arguments = _flatten(plain.signature.input_arg, values, taken)
    results = _flatten(plain.signature.output_arg, values, {result.name for result in plain.signature.output_arg})
    if len(plain.signature.input_arg) != len(function.signature.input_arg):  # these count the arguments
        plain.ClearField("arg_attr")
        plain.ClearField("resource_arg_unique_id")
        plain.attr.pop("_input_shapes", None)

    references = _References(plain, arguments, catalog)
    for node in plain.node_def:
        node.input[:] = [tensor for reference in node.input for tensor in references.expand(reference)]
    plain.ClearField("ret")
    for name, parts in results.items():
        tensors = references.expand(function.ret.get(name, ""))
        if len(tensors) != len(parts):
            raise NotInstantiable(f"the result {name!r} is not {len(parts)} tensors")
        plain.ret.update(zip(parts, tensors, strict=True))
    return plain


def _substitute(attrs: Message, values: Mapping[str, Message]) -> None:
    for value in attrs.values():
        if value.WhichOneof("value") == "placeholder":
            if value.placeholder not in values:
                raise NotInstantiable(f"the attribute {value.placeholder!r} has no value")
            value.CopyFrom(values[value.placeholder])
        else:
            for function in [value.func] if value.HasField("func") else value.list.func:
                _substitute(function.attr, values)


def _flatten(arg_defs: Message, values: Mapping[str, Message], taken: set[str]) -> dict[str, list[str]]:
    """Rewrite the arguments as single tensors of fixed types. Returns the new names for each old one."""
    attrs = {name: decode_value(serialize(value)) for name, value in values.items()}
    parts: dict[str, list[str]] = {}
    flat = []
    for arg_def in arg_defs:
        argument = Argument.of(arg_def)
        try:
            types = dtypes_of(argument, attrs)
        except (KeyError, TypeError, ValueError):
            types = ()
        if not types or not all(isinstance(dtype, int) for dtype in types):
            raise NotInstantiable(f"the attributes give {argument.name!r} no type")
        parts[argument.name] = []
        for index, dtype in enumerate(types):
            name = f"{argument.name}_{index}" if argument.is_list else argument.name
            while argument.is_list and name in taken:
                name += "_"
            taken.add(name)
            parts[argument.name].append(name)
            flat.append(
                protos.OpDef.ArgDef(name=name, type=dtype, is_ref=arg_def.is_ref, handle_data=arg_def.handle_data)
            )
    del arg_defs[:]
    arg_defs.extend(flat)
    return parts


class _References:
    def __init__(self, function: Message, arguments: dict[str, list[str]], catalog: Catalog) -> None:
        self._arguments = arguments
        self._nodes = {node.name: node for node in function.node_def}
        self._catalog = catalog

    def expand(self, reference: str) -> list[str]:
        """`arg`, `arg:i`, `node:out`, `node:out:i`, `^node` or `^arg`, as one reference for each tensor."""
        name, *rest = reference.split(":")
        if name.startswith("^"):
            return [f"^{part}" for part in self._arguments.get(name[1:], [name[1:]])]
        tensors = self._arguments.get(name, [])
        if name in self._nodes and rest:
            node, output = self._nodes[name], rest.pop(0)
            ports = self._catalog.kind_of_protos(node.op, node.attr).ports_of(output)
            tensors = [f"{name}:{output}:{index}" for index in range(len(ports))]
        if rest:
            tensors = (
                tensors[int(rest[0]) :][:1] if len(rest) == 1 and rest[0].isdecimal() and len(rest[0]) < 10 else []
            )
        if not tensors:
            raise NotInstantiable(f"{reference!r} is no known tensor")
        return tensors
