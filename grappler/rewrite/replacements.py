"""An expression as new nodes. Their type attributes follow from their inputs, and their constants' types from those."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from grappler.errors import InputError
from grappler.functions.module import Module
from grappler.graph.attributes import encode_attr
from grappler.graph.kinds import Kind
from grappler.graph.signatures import Argument
from grappler.rewrite.availability import has_op, lacking_dtype
from grappler.rewrite.declarations import check_call, signature_of
from grappler.rewrite.expressions import Call, Expression, Literal, Output, Variable
from grappler.rewrite.patterns import attribute_of
from grappler.rewrite.scene import AS_BOUND, Operand, Scene
from grappler.rewrite.values import as_array, as_numpy, natural_dtype
from grappler.schema import dtypes
from grappler_core.flags import GATES, NAMES_FUNCTION, PURE

# A rewrite may write this much more than the constants that it frees held. Per rewrite, not per model, so
# that a second run has no fresh budget to spend.
MAX_GROWTH_BYTES = 4096
TOO_LARGE = f"its constants would grow the file by more than {MAX_GROWTH_BYTES} bytes"


class Unavailable(InputError):
    """The expression is sound, but this model cannot have it."""


class NewNode(NamedTuple):
    suffix: str
    kind: Kind
    operands: list[Operand]


class Replacement:
    """Raises InputError for an expression that is malformed or ill typed. It adds nothing to any graph."""

    def __init__(self, module: Module, scene: Scene) -> None:
        self._module, self._scene = module, scene
        self.nodes: list[NewNode] = []  # producers first
        self.n_constant_bytes = 0
        self._made: dict[Call | None, int] = {}  # None for the copy of the root
        self._given_attrs: dict[Call, dict[str, Any]] = {}

    def add(self, expression: Expression, wanted: int, suffix: str = "/constant") -> tuple[Operand, int]:
        """Returns it with its dtype, which is `wanted` if it has the choice. INVALID asks for none."""
        if (found := self._scene.locate(expression)) is not None:
            return (self._copy_root(found[0]), found[1]) if found[0].place == 0 else found
        if isinstance(expression, Literal):
            return self._add_constant(expression, wanted, suffix)
        call, port = _node_and_port(expression)
        kind = self.nodes[(index := self.add_node(call, port, wanted)) - len(self._scene.places)].kind
        if not isinstance(port, int) or not 0 <= port < len(kind.output_types):
            raise InputError(f"{call.op} has no output {port!r}")
        return Operand(index, port), kind.output_types[port]

    def add_node(self, call: Call, port: int, wanted: int) -> int:
        if call in self._made:
            return self._made[call]
        signature, attrs = signature_of(call.op), dict(self._attrs_given(call))
        output = _argument_at(signature.outputs, attrs, port)
        if wanted and output and output.type_attr and not lacking_dtype("", signature, {output.type_attr: wanted}):
            attrs.setdefault(output.type_attr, wanted)
        inherited = self._inherited(call)
        operands: list[Operand] = []
        types: dict[str, list[int]] = {}
        for argument, expression in self._arguments(call, attrs):
            attr = argument.type_attr
            default = dtypes.INVALID if _has_own_dtype(expression) else signature.defaults.get(attr, dtypes.INVALID)
            taken = argument.dtype or attrs.get(attr, default)
            operand, dtype = self.add(expression, taken, f"/{argument.name}")
            if argument.type_list_attr:
                types.setdefault(argument.type_list_attr, []).append(dtype)
            elif dtype != (taken := argument.dtype or attrs.setdefault(attr, dtype)):
                names = dtypes.name_of(taken), dtypes.name_of(dtype)
                raise InputError(f"the input {argument.name} of {call.op} must be {names[0]}, and is {names[1]}")
            operands.append(operand)
        attrs |= {name: tuple(listed) for name, listed in types.items()}
        self._made[call] = self._append(f"/{call.op}", self._kind(call, attrs, inherited), operands)
        return self._made[call]

    def types_of_last(self, operand: Operand) -> tuple[int, ...] | None:
        """The output types of the last new node, if this is its first output."""
        is_last = self.nodes and operand == (len(self._scene.places) + len(self.nodes) - 1, 0)
        return self.nodes[-1].kind.output_types if is_last else None

    def _append(self, suffix: str, kind: Kind, operands: list[Operand]) -> int:
        self.nodes.append(NewNode(suffix, kind, operands))
        return len(self._scene.places) + len(self.nodes) - 1

    def _add_constant(self, literal: Literal, wanted: int, suffix: str) -> tuple[Operand, int]:
        size, dtype = as_numpy(literal.value).size, wanted or natural_dtype(literal.value)
        if (numpy_type := dtypes.to_numpy(dtype)) is not None and dtype != dtypes.STRING:
            self.n_constant_bytes += size * numpy_type.itemsize
        if self.n_constant_bytes > self._scene.max_constant_bytes:  # before a broadcast view is expanded
            raise Unavailable(TOO_LARGE)
        array = as_array(literal.value, dtype)
        self.n_constant_bytes += sum(map(len, array.flat)) if dtype == dtypes.STRING else 0
        return Operand(self._append(suffix, self._module.catalog.constant(array), []), 0), dtype

    def _copy_root(self, output: Operand) -> Operand:
        """The root's name goes to the replacement, so one that reads the old value needs another node for it."""
        scene = self._scene
        if not self._module.catalog.flags_of(scene.root) & PURE:
            raise InputError(f"the replacement reads the {scene.root.op} itself, which is not pure and has no copy")
        if None not in self._made:
            self._made[None] = self._append("/original", scene.root, list(map(Operand, scene.inputs_of(0))))
        assert output.port != AS_BOUND
        return Operand(self._made[None], output.port)

    # Attributes.

    def _attrs_given(self, call: Call) -> dict[str, Any]:
        """Those that are written, and the counts and types that the inputs leave no choice about."""
        if call not in self._given_attrs:
            check_call(call.op, len(call.inputs), list(call.attrs))
            attrs = {name: self._attribute(call, name, value) for name, value in call.attrs.items()}
            for argument, expression in self._arguments(call, attrs):
                if argument.type_attr and argument.type_attr not in attrs and (dtype := self._dtype_of(expression)):
                    attrs[argument.type_attr] = dtype
            self._given_attrs[call] = attrs
        return self._given_attrs[call]

    def _attribute(self, call: Call, name: str, value: Any) -> Any:
        return attribute_of(call, name, self._scene.attribute(value) if isinstance(value, Variable) else value)

    def _dtype_of(self, expression: Expression) -> int:
        """INVALID if its consumer has a say."""
        if (found := self._scene.locate(expression)) is not None:
            return found[1]
        if isinstance(expression, Literal):
            return dtypes.INVALID
        call, port = _node_and_port(expression)
        output = _argument_at(signature_of(call.op).outputs, attrs := self._attrs_given(call), port)
        return dtypes.INVALID if output is None else output.dtype or attrs.get(output.type_attr, dtypes.INVALID)

    def _arguments(self, call: Call, attrs: dict[str, Any]) -> list[tuple[Argument, Expression]]:
        """The argument that each input belongs to. The lists share the inputs that are left, which sets their count."""
        arguments = signature_of(call.op).inputs
        if signature_of(call.op).fixed_n_inputs == len(call.inputs):
            return list(zip(arguments, call.inputs, strict=True))
        lists = [argument for argument in arguments if argument.is_list and _length(argument, attrs) is None]
        n_left = len(call.inputs) - sum(_length(argument, attrs) or 0 for argument in arguments)
        n_each = n_left // len(lists) if lists else 0
        if n_left != n_each * len(lists) or n_left < 0 or len({(a.number_attr, a.type_list_attr) for a in lists}) > 1:
            names = ", ".join(argument.name for argument in arguments)
            raise InputError(f"{len(call.inputs)} inputs do not fit those of {call.op} ({names})")
        attrs |= {argument.number_attr: n_each for argument in lists if argument.number_attr}
        lengths = [n_each if argument in lists else _length(argument, attrs) or 0 for argument in arguments]
        owners = [argument for argument, length in zip(arguments, lengths, strict=True) for _ in range(length)]
        return list(zip(owners, call.inputs, strict=True))

    def _inherited(self, call: Call) -> dict[str, bytes]:
        """A pattern takes any value for an attribute that it does not mention, so a node of that op keeps it."""
        signature = signature_of(call.op)
        values: dict[str, Any] = {}
        written: dict[str, bytes] = {}
        if not (unset := signature.attr_types.keys() - signature.inferred_attrs - call.attrs.keys()):
            return written
        for place in self._scene.places:
            if place.kind is None or place.kind.op not in call.op.names or place.mentioned is None:
                continue
            entries = self._module.catalog.attr_entries(place.kind)
            for name in unset.difference(place.mentioned):
                if values.setdefault(name, place.kind.attrs[name]) != place.kind.attrs[name]:
                    raise Unavailable(f"its {call.op} nodes differ in the attribute {name}, which the rule passes over")
                written |= {name: entries[name]} if name in entries else {}
        return written

    def _kind(self, call: Call, attrs: dict[str, Any], inherited: dict[str, bytes]) -> Kind:
        catalog, op = self._module.catalog, self._available_op(call, attrs)
        signature = signature_of(call.op, op)
        if signature.flags & GATES:
            raise InputError(f"{op} is control flow, which no replacement may add")
        if call.op.declaration:
            catalog.declare(signature.op_def)
            if (known := catalog.signature(op)) is not None and not known.takes_nodes_of(signature):
                raise InputError(f"the model or another rule gives {op} other inputs, outputs or attributes")
        entries = inherited | {name: encode_attr(name, signature.attr_types[name], v) for name, v in attrs.items()}
        for name, attr_type in signature.attr_types.items():
            if name not in entries and name not in signature.defaults:
                raise InputError(f"{op} needs the attribute {name}")
            if name not in entries and call.op.declaration:  # whoever reads the model may not know the default
                entries[name] = encode_attr(name, attr_type, signature.defaults[name])
            if name in signature.inferred_attrs and name in signature.bounded_attrs and name in attrs:
                attribute_of(call, name, attrs[name])  # a list of inputs may be too short
        if op == self._scene.root.op:  # such as a compiler's scope
            entries |= {
                name: entry for name, entry in catalog.attr_entries(self._scene.root).items() if name[:1] == "_"
            }
        kind = catalog.kind_of_entries(op, entries)
        return self._module.library.settle(kind) if catalog.flags_of(kind) & NAMES_FUNCTION else kind

    def _available_op(self, call: Call, attrs: dict[str, Any]) -> str:
        """Of an operator's ops, one that the match has comes first."""
        kinds = [place.kind for place in self._scene.places if place.kind is not None]
        present = [kind for kind in kinds if kind.op in call.op.names]
        reasons = []
        for op in [*(kind.op for kind in present), *call.op.names]:
            signature = signature_of(call.op, op)
            types = {name: value for name, value in attrs.items() if "type" in signature.attr_types[name]}
            if any(kind.op == op and kind.attrs.items() >= types.items() for kind in present):
                return op  # it ran before, if only on another device
            if lacking := lacking_dtype(op, signature, attrs):
                reasons.append(f"{op} has no kernel for {lacking}")
            elif not has_op(self._module, op):
                reader = "the model's TensorFlow had" if self._module.reader_ops is None else "the target has"
                reasons.append(f"{reader} no {op}")
            else:
                return op
        raise Unavailable(reasons[0])


def _node_and_port(expression: Expression) -> tuple[Call, int]:
    node, port = (expression.node, expression.port) if isinstance(expression, Output) else (expression, 0)
    if not isinstance(node, Call):
        raise InputError("any_of and shared are for patterns, and have no place in a replacement")
    return node, port


def _has_own_dtype(expression: Expression) -> bool:
    return isinstance(expression, Literal) and isinstance(expression.value, np.ndarray | np.generic)


def _length(argument: Argument, attrs: dict[str, Any]) -> int | None:
    if argument.type_list_attr:
        return len(attrs[argument.type_list_attr]) if argument.type_list_attr in attrs else None
    return attrs.get(argument.number_attr) if argument.number_attr else 1


def _argument_at(arguments: Sequence[Argument], attrs: dict[str, Any], port: int) -> Argument | None:
    for argument in arguments:
        if (length := _length(argument, attrs)) is None or not isinstance(port, int):
            return None
        if port < length:
            return argument
        port -= length
    return None
