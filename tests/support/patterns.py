"""Graphs built from a rule's own pattern, in every dtype, operand order and spelling."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

import grappler
from grappler import protos
from grappler.graph.attributes import attr_value
from grappler.rewrite.availability import lacking_dtype
from grappler.rewrite.declarations import signature_of
from grappler.rewrite.expressions import Literal, Variable
from grappler.rewrite.patterns import attribute_of
from grappler.rewrite.values import as_dtype
from grappler.rules import RuleSet
from grappler.schema import dtypes
from grappler_core import match

_NAMES = "float32 int32 bool float16 bfloat16 float64 int64 int8 uint8 complex64"
DTYPES = [as_dtype(name) for name in _NAMES.split()]
SHAPE = (1, 64)

# What a pattern leaves open and its op does not, by the name of the input or attribute. Each has its choices.
_OPERANDS = {
    "shape": [[1, 64], [8, 8], [64]],
    "perm": [[1, 0], [0, 1]],
    "begin": [[0, 0]],
    "end": [[1, 64]],
    "size": [[1, 64]],
    "strides": [[1, 1]],
    "multiples": [[1, 1]],
    "paddings": [[[0, 0], [0, 0]]],
    "dim": [0, -1],
    "split_dim": [0],
    "size_splits": [[1]],
    "axis": [[0]],
    "reduction_indices": [[0]],
}
_SHAPES = {"bias": (64,), "constant_values": ()}
_ATTRIBUTES = {"squeeze_dims": [(0,)], "mode": [b"SYMMETRIC"], "shape": [SHAPE], "message": [b""]}
_INDEX_TYPES = {"Tshape", "Tperm", "Index", "Tmultiples", "Tpaddings", "Tdim", "Tlen", "Tidx"}
_INDEPENDENT_TYPES = {"SrcT"}


class _Impossible(Exception):
    """TensorFlow cannot run the pattern with these choices."""


@dataclass
class Specimen:
    """The nodes of one match. Their names start with the prefix, but for the placeholders, which all share."""

    prefix: str
    nodes: dict = field(default_factory=dict)
    inputs: dict = field(default_factory=dict)  # (variable, dtype, shape) by the placeholder's name
    names: dict = field(default_factory=dict)  # of the node in each register

    @property
    def root(self):
        return self.names[0]

    @property
    def output(self):
        return f"{self.prefix}/out"

    def add(self, name, op, inputs=(), **attrs):
        name = f"{self.prefix}/{name}"
        self.nodes[name] = protos.NodeDef(name=name, op=op, input=inputs, attr=attrs)
        return name

    def constant(self, name, value, dtype, inputs=()):
        array = np.asarray(value).astype(dtypes.to_numpy(dtype))
        shape = {"dim": [{"size": size} for size in array.shape]}
        tensor = {"dtype": dtype, "tensor_shape": shape, "tensor_content": array.tobytes()}
        return self.add(name, "Const", inputs, dtype={"type": dtype}, value={"tensor": tensor})


class Builder:
    """Makes one specimen. `choices` says which way to go at each fork; past its end, the first."""

    def __init__(self, case, prefix, choices, before_input=lambda specimen, variable, name, dtype: name):
        self.case, self.specimen, self._before_input = case, Specimen(prefix), before_input
        self._given, self.forks, self._bound = choices, [], {}
        ops = {str(call.op) for call in case.nodes}
        is_product = any("MatMul" in op for op in ops)
        squeezes_all = any(str(call.op) == "Squeeze" and not call.attrs for call in case.nodes)
        self._shapes = [(8, 8)] if is_product else [SHAPE, (64,)] if squeezes_all else [SHAPE]

    def _choose(self, options):
        taken = self._given[len(self.forks)] if len(self.forks) < len(self._given) else 0
        self.forks.append((taken, len(options)))
        return options[taken]

    def build(self):
        self._dtype = self._choose(DTYPES)
        name, self.dtype = self._node(0, None)
        self.specimen.add("out", "Identity", [name], T={"type": self.dtype})
        return self.specimen

    def _node(self, index, wanted):
        call = self.case.registers[index].call
        op = self._choose(call.op.names)
        signature = signature_of(call.op, op)
        output = signature.outputs[0]
        attrs = {output.type_attr: wanted or self._dtype} if output.type_attr else {}
        for attr in signature.op_def.attr:
            if (value := self._attribute(call, attr, attrs)) is not None:
                attrs[attr.name] = value
        dtype = output.dtype or attrs[output.type_attr]
        if wanted not in (None, dtype) or lacking_dtype(op, signature, attrs):
            raise _Impossible
        children = [i for i, place in enumerate(self.case.registers) if place.parent == index]
        inputs = [
            self._input(child, argument.name, argument.dtype or attrs[argument.type_attr])
            for child, argument in zip(children, signature.inputs, strict=True)
        ]
        if any(step[:2] == (match.LOAD_EITHER, index) for step in self.case.steps):
            inputs = self._choose([inputs, inputs[::-1]])
        encoded = {name: attr_value(signature.attr_types[name], value) for name, value in attrs.items()}
        self.specimen.names[index] = self.specimen.add(f"n{index}", op, inputs, **encoded)
        return self.specimen.names[index], dtype

    def _attribute(self, call, attr, attrs):
        written = call.attrs.get(attr.name)
        if written is not None and not isinstance(written, Variable):
            return attribute_of(call, attr.name, written)
        if attr.name in attrs:
            return None
        if attr.type == "type":
            is_free = attr.name in _INDEPENDENT_TYPES
            return self._choose(DTYPES) if is_free else dtypes.INT32 if attr.name in _INDEX_TYPES else self._dtype
        if written is not None or not attr.HasField("default_value"):
            return self._choose([False, True] if attr.type == "bool" else _ATTRIBUTES[attr.name])
        return None

    def _input(self, index, argument, dtype):
        place, specimen = self.case.registers[index], self.specimen
        if place.repeats is not None:
            return self._bound[place.expression]
        if place.call is not None:
            name = self._node(index, dtype)[0]
        elif isinstance(place.expression, Literal) or place.expression.is_constant:
            name = specimen.names[index] = specimen.constant(f"c{index}", self._value(index, argument, dtype), dtype)
        elif argument in _OPERANDS:  # known, yet no constant
            constant = specimen.constant(f"c{index}", self._choose(_OPERANDS[argument]), dtype)
            name = specimen.add(f"v{index}", "Identity", [constant], T={"type": dtype})
        else:
            shape = _SHAPES[argument] if argument in _SHAPES else self._choose(self._shapes)
            name = f"{place.expression.name}_{dtypes.name_of(dtype)}_{'x'.join(map(str, shape))}"
            specimen.inputs[name] = place.expression.name, dtype, shape
            name = self._before_input(specimen, place.expression.name, name, dtype)
        self._bound[place.expression] = name
        return name

    def _value(self, index, argument, dtype):
        expression = self.case.registers[index].expression
        if isinstance(expression, Variable):
            if argument in _OPERANDS:
                return self._choose(_OPERANDS[argument])
            return np.full(_SHAPES.get(argument, ()), 2 + index)
        if np.ndim(expression.value):
            return expression.value
        if argument in _OPERANDS:
            return np.full_like(_OPERANDS[argument][0], expression.value)
        return np.full(_SHAPES[argument] if argument in _SHAPES else self._choose([(), SHAPE]), expression.value)


def every_way(case, prefix):
    """Each specimen of the case, with the choices that make it."""
    choices, number = [], 0
    while True:
        builder = Builder(case, f"{prefix}_{(number := number + 1)}", choices)
        with suppress(_Impossible):
            yield builder.build(), choices
        forks = builder.forks
        while forks and forks[-1][0] + 1 == forks[-1][1]:
            forks.pop()
        if not forks:
            return
        choices = [*(taken for taken, _ in forks[:-1]), forks[-1][0] + 1]


def graph_of(specimens):
    graph = protos.GraphDef(versions={"producer": 2000})
    for name, (_, dtype, shape) in inputs_of(specimens).items():
        dims = {"dim": [{"size": size} for size in shape]}
        graph.node.add(name=name, op="Placeholder", attr={"dtype": {"type": dtype}, "shape": {"shape": dims}})
    graph.node.extend(node for specimen in specimens for node in specimen.nodes.values())
    return graph


def inputs_of(specimens):
    return {name: spec for specimen in specimens for name, spec in specimen.inputs.items()}


def rewritten(rule, case, specimens, fetch=(), **options):
    """The specimens after this case of this rule alone, each as the same object if the rule left it as it was."""
    alone = RuleSet("alone")
    alone._rules.append(replace(rule, cases=[case]))
    fetch = [*fetch, *(specimen.output for specimen in specimens)]
    options |= {"fetch": fetch, "rules": alone, "passes": ["alone"], "aggressive": True}
    by_prefix = {}
    for node in grappler.optimize(graph_of(specimens), **options).to_graph_def().node:
        by_prefix.setdefault(node.name.partition("/")[0], {})[node.name] = node
    return [
        old if by_prefix[old.prefix] == old.nodes else replace(old, nodes=by_prefix[old.prefix]) for old in specimens
    ]


def feed_for(specimens, are_special):
    """Either each pair of the values at which identities fail, or positive numbers that every dtype holds."""
    feed = {}
    for name, (variable, dtype, shape) in inputs_of(specimens).items():
        numpy_type, place = dtypes.to_numpy(dtype), np.arange(int(np.prod(shape)))
        if dtype == dtypes.BOOL:
            values = [False, True] * 4
        elif not are_special:
            values = [1, 2, 3, 4, 5, 6, 7, 2]
        elif dtype in dtypes.INTEGERS:
            values = np.array([0, 1, -1, 2, -7, 100, np.iinfo(numpy_type).min, np.iinfo(numpy_type).max])
        else:
            values = [0.0, -0.0, np.inf, -np.inf, np.nan, 1.5, -2.5, 7.3]
        values = np.asarray(values).astype(numpy_type)
        array = values[{"x": place // 8, "y": place}.get(variable, place + place // 8) % 8]
        if dtype in dtypes.COMPLEXES:
            array.imag = values.real[(place + place // 8) % 8]
        feed[name] = array.reshape(shape)
    return feed
