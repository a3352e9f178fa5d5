"""The ops and kinds of one model. All of its graphs share one catalog."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from grappler import protos
from grappler.graph import tensors
from grappler.graph.attributes import encode_attr
from grappler.graph.kinds import Kind, KnownTensor
from grappler.graph.signatures import Signature, standard_signature
from grappler.graph.spill import MIN_SPILLED_BYTES, PagedConstant, Spill
from grappler.graph.validation import graph_schema
from grappler.ops.traits import ATTRIBUTE_FLAGS, SIDE_DATA
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message, serialize
from grappler_core import catalog as core
from grappler_core.attrs import decode_attrs, decode_value, split_attrs
from grappler_core.constants import MAX_SMALL_BYTES, encode_head, intern_constant
from grappler_core.flags import ALIASES, ARGUMENT, DIRECT_CALL, EFFECT, NAMED, OPAQUE, RESULT

# The nodes that stand for a function's signature in its body. No op can have these names.
SIGNATURE_OPS = ARGUMENT_OP, RESULT_OP, CONTROL_RESULT_OP = "<argument>", "<result>", "<control result>"
_TYPED = {"attr": [{"name": "T", "type": "type"}]}
_TENSOR = [{"name": "tensor", "type_attr": "T"}]
_SIGNATURES_IN_BODIES = {
    ARGUMENT_OP: Signature(protos.OpDef(output_arg=_TENSOR, **_TYPED), ARGUMENT | NAMED),
    RESULT_OP: Signature(protos.OpDef(input_arg=_TENSOR, **_TYPED), RESULT | NAMED),
    CONTROL_RESULT_OP: Signature(protos.OpDef(), RESULT | NAMED),
}


class HasSignature(Protocol):
    @property
    def signature(self) -> Message: ...


class Catalog(core.Catalog[Kind]):
    def __init__(self, functions: Mapping[str, HasSignature], model_ops: Iterable[Message] = ()) -> None:
        """`functions` may be called as ops; `model_ops` are the OpDefs that the model brings."""
        schema = graph_schema()
        super().__init__(schema.schema, schema.node_row, ATTRIBUTE_FLAGS, SIDE_DATA)
        self._functions = functions
        self.model_ops = {op.name: op for op in model_ops}
        self._signatures: dict[str, Signature | None] = dict(_SIGNATURES_IN_BODIES)
        self._kinds: dict[tuple[Any, ...], Kind] = {}
        self.spill: Spill | None = None  # without one, new constants stay in memory

    def signature(self, op: str) -> Signature | None:
        if op not in self._signatures:
            if op in self._functions:
                signature: Signature | None = Signature(self._functions[op].signature, DIRECT_CALL | ALIASES | EFFECT)
            else:
                signature = standard_signature(op)
            if signature is None and op in self.model_ops:
                signature = Signature(self.model_ops[op])
            self._signatures[op] = signature
        return self._signatures[op]

    def declare(self, op_def: Message) -> None:
        """An op that a rewrite is about to add, unless the model brings a signature of its own for it."""
        if op_def.name not in self.model_ops and op_def.name not in self._functions:
            self.model_ops[op_def.name] = op_def
            self._signatures.pop(op_def.name, None)
            self.describe_again(op_def.name)

    def describe_op(self, op: str) -> tuple[int, str, Iterable[str]]:
        signature = self.signature(op)
        return (signature.flags, signature.sole_output, signature.attr_types) if signature else (EFFECT, "", ())

    def flags_of_foreign_attr(self, op: str, name: str, value: bytes) -> int:
        is_newer = self.signature(op) is not None and self._may_change_meaning(op, name, decode_value(value))
        return EFFECT | OPAQUE if is_newer else 0

    def make_kind(self, kind_id: int, op: str) -> Kind:
        signature = self._signatures[op]
        if signature is None:
            return Kind(kind_id, op, None, decode_attrs(self, kind_id, {}, {}))
        attrs = decode_attrs(self, kind_id, signature.attr_fields, signature.defaults)
        if attrs and len(attrs) > len(signature.attr_types):
            others = attrs.keys() - signature.attr_types.keys()
            if any([self._may_change_meaning(op, name, attrs[name]) for name in others]):
                return Kind(kind_id, op, signature, attrs, is_newer=True)
        return self._new_kind(kind_id, op, signature, attrs)

    def _new_kind(self, kind_id: int, op: str, signature: Signature | None, attrs: dict[str, Any] | None) -> Kind:
        if self.spill is not None and op == "Const":
            return PagedConstant(self.spill, kind_id, op, signature, attrs)
        return Kind(kind_id, op, signature, attrs)

    def _may_change_meaning(self, op: str, name: str, value: Any) -> bool:
        """Of an attribute that our signature lacks. At its default, the op means what it did without it."""
        if name.startswith("_") or op in self._functions:
            return False
        declared = self.model_ops[op].attr if op in self.model_ops else ()
        defaults = [attr.default_value for attr in declared if attr.name == name and attr.HasField("default_value")]
        return value is None or value not in [decode_value(serialize(default)) for default in defaults]

    def kind(self, op: str, **attrs: Any) -> Kind:
        """A standard op with these attributes, and no others written: an older TensorFlow may lack them."""
        key = (op, *attrs.items())
        if key not in self._kinds:
            signature = _SIGNATURES_IN_BODIES.get(op) or standard_signature(op)
            self._kinds[key] = self.kind_of_entries(op, _entries(signature, attrs))
        return self._kinds[key]

    def attr_protos(self, kind: Kind) -> Message:
        """The kind's attributes as written, in a map of AttrValues."""
        return protos.NodeDef.FromString(self.encoded_attrs(kind)).attr

    def kind_of_protos(self, op: str, attrs: Mapping[str, Message]) -> Kind:
        return self.intern_kind(op, serialize(protos.NodeDef(attr=dict(attrs))))

    def attr_entries(self, kind: Kind) -> dict[str, bytes]:
        """The kind's attributes as written, each an encoded entry of NodeDef.attr. That is cheaper than protos."""
        return split_attrs(self.encoded_attrs(kind))

    def kind_of_entries(self, op: str, entries: Mapping[str, bytes]) -> Kind:
        return self.intern_kind(op, b"".join(entries.values()))

    def modified(self, kind: Kind, op: str | None = None, without: Iterable[str] = (), **changes: Any) -> Kind:
        """`kind` with another op, without some attributes, or with other values for some of the op's own."""
        op = op or kind.op
        attrs = self.attr_entries(kind)
        if op != kind.op and kind.signature and kind.n_inputs is not None:
            # A newer attribute is at its default here, and the other op may lack it.
            without = [*without, *(name for name in attrs.keys() - kind.signature.attr_types if name[:1] != "_")]
        for name in without:
            attrs.pop(name, None)
        return self.kind_of_entries(op, attrs | _entries(self.signature(op), changes))

    def constant(self, array: Array) -> Kind:
        """A Const of this value, which must not change afterwards."""
        dtype = dtypes.from_numpy(array.dtype)
        if dtype == dtypes.STRING:
            kind = self.stored_constant(dtype, array.shape, array.ravel().tolist())
        elif array.nbytes <= MAX_SMALL_BYTES:
            kind = intern_constant(self, dtype, array.shape, array.tobytes())
        else:
            array = np.ascontiguousarray(array)
            data = array.reshape(-1).view(np.uint8).data
            if self.spill is not None and len(data) >= MIN_SPILLED_BYTES:
                return self.stored_constant(dtype, array.shape, self.spill.keep(data))
            kind = self.stored_constant(dtype, array.shape, data)
        kind.value = array
        return kind

    def stored_constant(self, dtype: int, shape: Sequence[int], data: bytes | memoryview | list[bytes]) -> Kind:
        """A Const of any type, from its strings or its bytes in row-major order. Large ones are not copied."""
        values = tensors.encode_strings(data) if isinstance(data, list) else data
        head = encode_head(dtype, shape, len(values))
        if len(values) <= MAX_SMALL_BYTES or isinstance(data, list):
            return self.intern_kind("Const", head + values)

        def make(kind_id: int) -> Kind:
            attrs = {"dtype": dtype, "value": KnownTensor(dtype, tuple(shape))}
            kind, numpy_type = self._new_kind(kind_id, "Const", self.signature("Const"), attrs), dtypes.to_numpy(dtype)
            kind.value = None if numpy_type is None else np.frombuffer(values, numpy_type).reshape(shape)
            return kind

        return self.add_bulk_kind("Const", head, values, make)


def _entries(signature: Signature | None, attrs: Mapping[str, Any]) -> dict[str, bytes]:
    assert signature is not None
    return {name: encode_attr(name, signature.attr_types[name], value) for name, value in attrs.items()}
