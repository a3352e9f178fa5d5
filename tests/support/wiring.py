"""Graphs written as wiring alone, for tests of structure that need no TensorFlow."""

import random

import grappler
from grappler import protos
from grappler.functions.module import Module
from grappler_core.flags import NAMED

FLOAT = {"type": 1}
_ATTRS = {
    "Placeholder": {"dtype": FLOAT, "shape": {"shape": {"unknown_rank": True}}},
    "VariableV2": {"dtype": FLOAT, "shape": {"shape": {}}},
    "Const": {"dtype": FLOAT, "value": {"tensor": {"dtype": 1, "float_val": [1]}}},
    "NoOp": {},
    "Timestamp": {},
}


def node(name, op, *inputs, device="", **attrs):
    n_data = sum(not text.startswith("^") for text in inputs)
    defaults = _ATTRS.get(op, {"T": {"list": {"type": [1] * n_data}} if op == "IdentityN" else FLOAT})
    count = {"N": {"i": n_data}} if op in ("AddN", "Merge") else {}
    given = defaults | count | attrs  # protobuf 4 takes no dict as a map's value
    attr = {key: protos.AttrValue(**value) if isinstance(value, dict) else value for key, value in given.items()}
    return protos.NodeDef(name=name, op=op, input=inputs, device=device, attr=attr)


def graph_def(*nodes):
    return protos.GraphDef(node=nodes, versions={"producer": 2000})


def wiring(graph):
    return {node.name: list(node.input) for node in graph.node}


def optimized_wiring(*nodes, **options):
    return wiring(grappler.optimize(graph_def(*nodes), **options).to_graph_def())


def load(graph, roots=()):
    """The core's Graph of a GraphDef."""
    top = Module(memoryview(graph.SerializeToString())).top.graph
    return top.marked({top.find(name): NAMED for name in roots})


def wiring_of_core(graph):
    def text(producer, port):
        return graph.name(producer) + (f":{port}" if port else "")

    return {
        graph.name(node): [text(*tensor) for tensor in graph.inputs(node)]
        + [f"^{graph.name(c)}" for c in graph.controls(node)]
        for node in range(graph.n_nodes)
    }


def random_graph(seed, ops, n_nodes=40, max_controls=2, devices=("",), shuffled=True):
    """An acyclic graph of these ops, given with their numbers of inputs. Returns it and two of its names."""
    draw, nodes, with_output = random.Random(seed), [node("n0", "Placeholder")], ["n0"]
    for index in range(1, n_nodes):
        op = draw.choice(sorted(ops))
        inputs = [draw.choice(with_output[-8:]) for _ in range(ops[op])]
        controls = [f"^n{draw.randrange(index)}" for _ in range(draw.choice([0, 0, max_controls, 1]))]
        nodes.append(node(f"n{index}", op, *inputs, *controls, device=draw.choice(devices)))
        with_output += [f"n{index}"] * (op != "NoOp")
    roots = [nodes[-1].name, draw.choice(nodes).name]
    if shuffled:
        draw.shuffle(nodes)
    return graph_def(*nodes), roots
