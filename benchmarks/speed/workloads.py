"""Seeded synthetic graphs of about `n` nodes, serialized.

Each computes `out` from `x`, a matrix of four columns. However deep it is, `out` stays finite and depends on `x`.
"""

import random
from functools import lru_cache, wraps

import numpy as np

from benchmarks.speed.nodes import BOOL, FLOAT, FLOATS, INT32, INTEGERS, Nodes, add_function, shape
from grappler import protos

FEEDS = [{"x:0": x} for x in np.random.default_rng(0).uniform(-1, 1, (2, 1, 4))]


def workload(build):
    @lru_cache(maxsize=1)
    @wraps(build)
    def serialized(n, **options):
        graph = protos.GraphDef(versions={"producer": 2000})
        nodes = Nodes(graph.node)
        x = nodes.add("Placeholder", name="x", dtype=FLOATS, shape={"shape": shape([-1, 4])})
        nodes.add("Identity", *build(graph, nodes, x, n, **options), name="out")
        return graph.SerializeToString()

    return serialized


@workload
def layers(graph, nodes, x, n):
    """Like a frozen convolutional network: weights behind Identities, batch norms and shape arithmetic."""
    draw = np.random.default_rng(0)
    for _ in range(n // 16):
        rows = nodes.add("Slice", nodes.add("Shape", x), *_integers(nodes, [0], [1]), T=INTEGERS, Index=INTEGERS)
        target = nodes.add("ConcatV2", rows, *_integers(nodes, [1, 1, 4], 0), T=INTEGERS, N={"i": 2})
        x = _layer(nodes, nodes.add("Reshape", x, target), nodes.add("Identity", _rotation(nodes, draw)), draw)
    return [x]


@workload
def batch_norms(graph, nodes, x, n):
    draw = np.random.default_rng(0)
    x = nodes.add("Reshape", nodes.add("Tile", x, *_integers(nodes, [4, 1])), *_integers(nodes, [-1, 2, 2, 4]))
    for _ in range(n // 7):
        x = _layer(nodes, x, _rotation(nodes, draw), draw)
    return [x]


@workload
def dense_layers(graph, nodes, x, n):
    draw = np.random.default_rng(0)
    for _ in range(n // 5):
        product = nodes.add("MatMul", x, _rotation(nodes, draw, (4, 4)))
        biased = nodes.add("BiasAdd", product, nodes.constant(draw.uniform(-0.01, 0.01, 4)))
        x = nodes.add("LeakyRelu", biased, T=FLOATS, alpha={"f": 1 - 1 / n})
    return [x]


def _rotation(nodes, draw, sizes=(1, 1, 4, 4)):
    return nodes.constant(np.linalg.qr(draw.normal(size=(4, 4)))[0].reshape(sizes))


def _layer(nodes, x, weights, draw):
    x = nodes.add("Conv2D", x, weights, T=FLOATS, strides={"list": {"i": [1] * 4}}, padding={"s": b"SAME"})
    vectors = draw.uniform(0.99, 1.01, 4), draw.uniform(-0.01, 0.01, 4), [0] * 4, [0.9999] * 4
    return nodes.add("FusedBatchNormV3", x, *map(nodes.constant, vectors), T=FLOATS, U=FLOATS, is_training={"b": False})


def _integers(nodes, *values):
    return [nodes.constant(value, INT32) for value in values]


# Wiring.


@workload
def residual(graph, nodes, x, n):
    """Deep, with short skip connections. A third are Identities, and a tenth are dead ends."""
    draw, recent = random.Random(0), [x]
    for _ in range(n):
        op = draw.choice(["Identity", "Sin", "AddV2"])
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
    return [nodes.add("AddN", *terms, T=FLOATS, N={"i": len(terms)})]


def _variable(nodes, x):
    return nodes.add("Assign", nodes.add("VariableV2", dtype=FLOATS, shape={"shape": shape([1, 4])}), x)


@workload
def ordered_updates(graph, nodes, x, n):
    """Each waits for the last few: dense control edges, most of them implied."""
    variable, updates = _variable(nodes, x), []
    for _ in range(n // 3):
        value = nodes.add("Asinh", variable, "^" + nodes.add("NoOp", *updates[-6:]))
        updates.append("^" + nodes.add("Assign", variable, value))
    return [nodes.add("Neg", variable, *updates)]


@workload
def grouped_updates(graph, nodes, x, n):
    """`op = tf.group(op, update)` in a Python loop."""
    variable, step, group = _variable(nodes, nodes.add("Sin", x)), nodes.add("Cos", x), nodes.add("NoOp")
    for _ in range(n // 2):
        update = nodes.add("AssignAdd", variable, step, T=FLOATS, use_locking={"b": True})
        group = nodes.add("NoOp", f"^{group}", f"^{update}")
    return [nodes.add("Neg", variable, f"^{group}")]


@workload
def checks(graph, nodes, x, n):
    for _ in range(n // 2):
        x = nodes.add("CheckNumerics", nodes.add("Asinh", x), T=FLOATS, message={"s": b"not finite"})
    return [x]


# Constants, shapes and arithmetic.


@workload
def equal_constants(graph, nodes, x, n):
    for index in range(n // 2):
        x = nodes.add("Mul", nodes.constant([(2, -0.25, 2)[index % 3]] * 4), x)
    return [x]


@workload
def constant_chain(graph, nodes, x, n):
    total = nodes.constant([1, 2, 3, 4])
    for index in range(n // 2):
        total = nodes.add("AddV2", total, nodes.constant(index))
    return [nodes.add("Mul", x, total)]


@workload
def constant_roots(graph, nodes, x, n):
    """Folds of an op that the core does not compute, each of another value."""
    for index in range(n // 3):
        x = nodes.add(("Mul", "RealDiv")[index % 2], x, nodes.add("Sqrt", nodes.constant([n + index] * 4)))
    return [x]


@workload
def shape_queries(graph, nodes, x, n):
    row = nodes.constant([1, 4], INT32)
    x = nodes.add("Reshape", x, row)
    for _ in range(n // 3):
        x = nodes.add("Reshape", nodes.add("Asinh", x), nodes.add("Shape", x))
    return [x]


@workload
def double_negations(graph, nodes, x, n):
    for _ in range(n // 3):
        x = nodes.add("Asinh", nodes.add("Neg", nodes.add("Neg", x)))
    return [x]


@workload
def concat_chain(graph, nodes, x, n):
    """`joined = tf.concat([joined, x], 0)` in a Python loop."""
    joined, axis = x, nodes.constant(0, INT32)
    for _ in range(n // 2):
        x = nodes.add("Asinh", x)
        joined = nodes.add("ConcatV2", joined, x, axis, T=FLOATS, N={"i": 2})
    return [joined]


# Control flow and functions.


@workload
def constant_branches(graph, nodes, x, n):
    always = nodes.constant(True, BOOL)
    for _ in range(n // 4):
        switch = nodes.add("Switch", x, always)
        x = nodes.add("Merge", nodes.add("Cos", switch), nodes.add("Asinh", f"{switch}:1"), T=FLOATS, N={"i": 2})
    return [x]


@workload
def delay_line(graph, nodes, x, n):
    """A While whose variables each feed the next. Its first half is needed."""
    types = [INT32] + [FLOAT] * n
    function, cond = add_function(graph, "cond", types, [BOOL])
    function.ret["r0"] = cond.add("Less", "a0", f"{cond.constant(3, INT32)}:output:0", T=INTEGERS) + ":z:0"
    function, body = add_function(graph, "body", types, types)
    function.ret["r0"] = body.add("AddV2", "a0", f"{body.constant(1, INT32)}:output:0", T=INTEGERS) + ":z:0"
    for index in range(1, n + 1):
        op = "Asinh" if index <= n // 2 else "Cos"
        function.ret[f"r{index}"] = body.add(op, f"a{max(index - 1, 1)}") + ":y:0"
    functions = {name: {"func": {"name": name}} for name in ("cond", "body")}
    loop = nodes.add("StatelessWhile", nodes.constant(0, INT32), *[x] * n, T={"list": {"type": types}}, **functions)
    return [f"{loop}:{n // 2}"]


@workload
def nested_calls(graph, nodes, x, n):
    """`n` calls in a row, each of a function that calls another twice, which does so too."""
    for level in range(3):
        function, body = add_function(graph, f"level_{level}")
        if level:
            y = body.call(f"level_{level - 1}", body.call(f"level_{level - 1}", "a0") + ":output:0") + ":output:0"
        else:
            y = body.add("Mul", f"{body.add('Asinh', 'a0')}:y:0", f"{body.constant(1.5)}:output:0") + ":z:0"
        function.ret["r0"] = body.add("Identity", y) + ":output:0"
    y = x
    for _ in range(n):
        y = nodes.call("level_2", y)
    return [nodes.add("Mul", x, y)]


def _call_many(graph, nodes, x, n, **attrs):
    for index in range(n // 7):
        function, body = add_function(graph, f"layer_{index}", **attrs)
        weight = body.add("Sqrt", f"{body.constant([1 + index / n**1.5] * 4)}:output:0")
        scaled = body.add("Mul", f"{body.add('Identity', 'a0')}:output:0", f"{weight}:y:0")
        function.ret["r0"] = body.add("Identity", f"{body.add('Asinh', f'{scaled}:z:0')}:y:0") + ":output:0"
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
def heavy(graph, nodes, x, n, n_bytes):
    """So many bytes of weights, in `n` constants."""
    for index in range(n):
        x = nodes.add("Mul", x, nodes.add("Identity", nodes.constant(np.full((n_bytes // 16 // n, 4), 1 + index / n))))
    return [x]
