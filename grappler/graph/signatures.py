"""An OpDef in the form that is quick to ask: attribute types and defaults, and how arguments expand."""

from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from grappler.ops.traits import flags_of_op
from grappler.schema.messages import Message
from grappler.schema.ops import registered_ops
from grappler_core import attrs as core_attrs

_SCALAR_FIELDS = {
    "string": core_attrs.STRING,
    "int": core_attrs.INT,
    "float": core_attrs.FLOAT,
    "bool": core_attrs.BOOL,
    "type": core_attrs.TYPE,
    "shape": core_attrs.SHAPE,
    "tensor": core_attrs.TENSOR,
    "func": core_attrs.FUNC,
}
_FIELDS = _SCALAR_FIELDS | {f"list({name})": core_attrs.LIST_OF + field for name, field in _SCALAR_FIELDS.items()}


class Argument(NamedTuple):
    """One input or output of an op, which may stand for a list of tensors."""

    name: str
    dtype: int
    type_attr: str
    number_attr: str
    type_list_attr: str

    @classmethod
    def of(cls, arg_def: Message) -> "Argument":
        return cls(arg_def.name, arg_def.type, arg_def.type_attr, arg_def.number_attr, arg_def.type_list_attr)

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)


class Signature:
    def __init__(self, op_def: Message, flags: int | None = None) -> None:
        self.op_def = op_def
        self.flags = flags_of_op(op_def) if flags is None else flags
        self.inputs = tuple(map(Argument.of, op_def.input_arg))
        self.outputs = tuple(map(Argument.of, op_def.output_arg))
        self.fixed_n_inputs = None if any(argument.is_list for argument in self.inputs) else len(self.inputs)
        self.sole_output = self.outputs[0].name if len(self.outputs) == 1 and not self.outputs[0].is_list else ""
        self.attr_types: dict[str, str] = {attr.name: attr.type for attr in op_def.attr}
        self.attr_fields = {name: _FIELDS.get(attr_type, 0) for name, attr_type in self.attr_types.items()}
        self.defaults: dict[str, Any] = {
            attr.name: core_attrs.decode_value(attr.default_value.SerializeToString())
            for attr in op_def.attr
            if attr.HasField("default_value")
        }

    def takes_nodes_of(self, other: "Signature") -> bool:
        """Whether a node that is written for the other fits this one. The names of the arguments do not matter."""
        own, others = ([[a._replace(name="") for a in side] for side in (s.inputs, s.outputs)] for s in (self, other))
        required = self.attr_types.keys() - self.defaults.keys()
        has_attrs = other.attr_types.items() <= self.attr_types.items() and required <= other.attr_types.keys()
        return own == others and has_attrs

    @cached_property
    def inferred_attrs(self) -> frozenset[str]:
        """Those that follow from the number and the types of the inputs and outputs."""
        arguments = (*self.inputs, *self.outputs)
        return frozenset(name for a in arguments for name in (a.type_attr, a.number_attr, a.type_list_attr))

    @cached_property
    def bounded_attrs(self) -> dict[str, Message]:
        """The AttrDefs of the strings that have few choices, and of those with a minimum."""
        return {attr.name: attr for attr in self.op_def.attr if attr.has_minimum or attr.allowed_values.list.s}


@lru_cache(maxsize=4096)  # more than there are ops, and a model may name any others
def standard_signature(op: str) -> Signature | None:
    return Signature(registered_ops()[op]) if op in registered_ops() else None
