"""Seeded synthetic graphs of about `n` nodes, serialized. The output of each is `out`."""

import random
from functools import cache

import numpy as np

from grappler import protos

FLOAT, INT32 = 1, 3


class _Nodes:
    def __init__(self, nodes):
        self._nodes = nodes

    def add(self, op, *inputs, name=None, **attrs):
        name = name or f"net/stage_{len(self._nodes) // 1000}/unit_{len(self._nodes) // 20}/{op}_{len(self._nodes)}"
        node = self._nodes.add(name=name, op=op, input=inputs, attr=attrs or None)
        if not attrs and op != "NoOp":
            node.attr["T"].type = FLOAT
        return name

    def constant(self, values, dtype=FLOAT):
        array = np.asarray(values, np.float32 if dtype == FLOAT else np.int32)
        tensor = {"dtype": dtype, "tensor_shape": _shape(array.shape), "tensor_content": array.tobytes()}
        return self.add("Const", dtype={"type": dtype}, value={"tensor": tensor})

    def call(self, function, tensor):
        types = {"list": {"type": [FLOAT]}}
        return self.add("PartitionedCall", tensor, f={"func": {"name": function}}, Tin=types, Tout=types)


def _shape(sizes):
    return {"dim": [{"size": size} for size in sizes]}


def workload(build):
    @cache
    def serialized(n):
        graph = protos.GraphDef(versions={"producer": 2000})
        nodes = _Nodes(graph.node)
        x = nodes.add("Placeholder", name="x", dtype={"type": FLOAT}, shape={"shape": _shape([-1, 4])})
        nodes.add("Identity", *build(graph, nodes, x, n), name="out")
        return graph.SerializeToString()

    serialized.__name__ = build.__name__
    return serialized


@workload
def residual(graph, nodes, x, n):
    """Deep, with short skip connections. A third are Identities, and a tenth are dead ends."""
    draw, recent = random.Random(0), [x]
    for _ in range(n):
        op = draw.choice(["Identity", "Relu", "AddV2"])
        node = nodes.add(op, recent[-1], *([draw.choice(recent)] if op == "AddV2" else []))
        recent = [*recent[-30:], node] if draw.random() < 0.9 else recent
    return [recent[-1]]


@workload
def identity_chain(graph, nodes, x, n):
    for _ in range(n):
        x = nodes.add("Identity", x)
    return [x]


@workload
def wide(graph, nodes, x, n):
    """One tensor read by all, and one node that reads all."""
    hub = nodes.add("Identity", x)
    terms = [nodes.add("Identity", nodes.add("Tanh", hub)) for _ in range(n // 2)]
    return [nodes.add("AddN", *terms, T={"type": FLOAT}, N={"i": len(terms)})]


@workload
def training(graph, nodes, x, n):
    """Variables, each updated after the last few: dense control edges, most of them implied."""
    updates = []
    for _ in range(n // 5):
        variable = nodes.add("VariableV2", dtype={"type": FLOAT}, shape={"shape": _shape([1, 4])})
        x = nodes.add("Mul", x, nodes.add("Identity", variable))
        waits = nodes.add("NoOp", *updates[-6:])
        updates.append("^" + nodes.add("AssignSub", variable, x, f"^{waits}"))
    return [x, *updates]


@workload
def equal_constants(graph, nodes, x, n):
    for index in range(n // 2):
        x = nodes.add("Maximum", nodes.constant([index % 3 + 2.0] * 4), x)
    return [x]


@workload
def foldable(graph, nodes, x, n):
    """Something for each rewriting pass: constants, shape arithmetic, identities and constant branches."""
    ints = {"T": {"type": INT32}}
    for index in range(n // 14):
        scale = nodes.add("Sqrt", nodes.add("AddV2", nodes.constant([index] * 4), nodes.constant(1.0)))
        x = nodes.add("Neg", nodes.add("Neg", nodes.add("Mul", x, scale)))
        x = nodes.add("Reshape", x, nodes.add("Shape", x), T={"type": FLOAT})
        test = nodes.add("Less", nodes.add("Rank", x), nodes.constant(3, INT32), **ints)
        switch = nodes.add("Switch", x, test)
        x = nodes.add("Merge", switch, f"{switch}:1", T={"type": FLOAT}, N={"i": 2})
    return [x]


def _function(graph, name, **attrs):
    ends = {"input_arg": [{"name": "a", "type": FLOAT}], "output_arg": [{"name": "b", "type": FLOAT}]}
    function = graph.library.function.add(signature={"name": name, **ends}, attr=attrs)
    return function, _Nodes(function.node_def)


@workload
def nested_calls(graph, nodes, x, n):
    """`n` calls in a row, each of a function that calls another twice, which does so too."""
    for level in range(3):
        function, body = _function(graph, f"level_{level}")
        parts = [f"{body.call(f'level_{level - 1}', 'a')}:output:0" if level else f"{body.add('Tanh', 'a')}:y:0"]
        parts.append(
            f"{body.call(f'level_{level - 1}', parts[0])}:output:0" if level else f"{body.constant(2.0)}:output:0"
        )
        function.ret["b"] = body.add("Identity", f"{body.add('Mul', *parts)}:z:0") + ":output:0"
    for _ in range(n):
        x = nodes.call("level_2", x)
    return [x]


def _call_many(graph, nodes, x, n, **attrs):
    for index in range(n // 8):
        function, body = _function(graph, f"layer_{index}", **attrs)
        weight = body.add("Exp", f"{body.constant([index % 50 / 50] * 4)}:output:0")
        scaled = body.add("Mul", f"{body.add('Identity', 'a')}:output:0", f"{weight}:y:0")
        function.ret["b"] = body.add("Identity", f"{body.add('Tanh', f'{scaled}:z:0')}:y:0") + ":output:0"
        x = nodes.call(function.signature.name, x)
    return [x]


@workload
def many_functions(graph, nodes, x, n):
    return _call_many(graph, nodes, x, n)


@workload
def many_bodies(graph, nodes, x, n):
    """Functions that stay, so that every pass runs in each."""
    return _call_many(graph, nodes, x, n, _noinline={"b": True})


@workload
def heavy(graph, nodes, x, n):
    """512 MiB of weights, in `n` constants."""
    for index in range(n):
        x = nodes.add("Mul", x, nodes.add("Identity", nodes.constant(np.full(((1 << 25) // n, 4), index))))
    return [x]
