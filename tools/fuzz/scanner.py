"""Fuzz the graph scanner against protobuf's parser, and the default pipeline on all that they accept.

    tools/fuzz/run scanner -max_total_time=600

An input is a serialized GraphDef. libFuzzer's mutations of bytes try the wire format; those of `mutate_structure`
keep it valid, and make graphs that TensorFlow would refuse. The nodes whose names start with `out` are fetched.
"""

import gc
import graphlib
import importlib
import inspect
import json
import pkgutil
import random
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

import grappler
import grappler.passes
from grappler import protos
from grappler.errors import InputError
from grappler.functions.module import Module
from grappler.graph.attributes import function_proto, shape_of_proto
from grappler.graph.core import Graph
from grappler.ops.traits import SIDE_DATA
from grappler.program.roles import Roles
from grappler.schema.messages import Message, serialize
from grappler.schema.ops import registered_ops
from grappler.verification.runtime import import_tensorflow
from grappler_core.attrs import FunctionRef, TensorValue
from grappler_core.errors import StructureError, WireError
from grappler_core.flags import MERGE, NEXT_ITERATION

CONTROL = -1
MAX_PORT = 2**31 - 1
HELD_APART = {"_class", *(name.decode() for name in SIDE_DATA)}  # attributes that are no part of a node's kind
ODD_NUMBERS = (-(2**63), -(2**31), -2, -1, 0, 1, 2, 3, 4, 5, 9, 10, 20, 101, 2**31 - 1, 2**40)
ODD_OPS = ("Merge", "Switch", "Enter", "Exit", "NextIteration", "Identity", "IdentityN", "NoOp", "Const", "Unheard")


def fuzz_one(data: bytes) -> bool:
    """Returns whether the bytes are a graph. A finding raises."""
    if (graph_def := check_scanner(data)) is None:
        return False
    with suppress(InputError):
        result = grappler.optimize(data, fetch=[node.name for node in graph_def.node if node.name.startswith("out")])
        json.dumps(result.report)
        written = result.to_bytes()
        assert check_scanner(written) is not None, "we wrote a graph that we cannot read"
    return True


# The scanner against protobuf.


def check_scanner(data: bytes) -> Message | None:
    """The GraphDef, if both sides accept it."""
    try:
        expected = protos.GraphDef.FromString(data)
    except DecodeError:
        expected = None
    try:
        module = Module(np.frombuffer(data, np.uint8).copy().data)  # no spare byte at the end hides an overrun
    except (WireError, DecodeError):
        assert expected is None, "we refuse bytes that protobuf accepts"
        return None
    except StructureError:
        assert expected is None or not _is_well_formed(expected), "we refuse a sound graph"
        return None
    assert expected is not None, "we accept bytes that protobuf refuses"
    assert _is_well_formed(expected), "we accept a broken graph"

    Roles().mark(module)
    assert module.top.graph.n_nodes == len(expected.node)
    for node in expected.node:
        _check_node(module.top.graph, node)
    written = protos.GraphDef.FromString(b"".join(module.chunks(sys.maxsize)))
    assert sorted(map(_canonical, written.node)) == sorted(map(_canonical, expected.node))
    assert {*map(serialize, written.library.function)} <= {*map(serialize, expected.library.function)}
    assert written.versions == expected.versions
    return expected


def _inputs(node: Message) -> list[tuple[str, int]]:
    """(producer, port), with the control inputs last."""
    inputs = []
    for text in node.input:
        match = re.fullmatch(r"(.+):([0-9]{1,10})", text, re.DOTALL)
        name, port = (match[1], int(match[2])) if match and int(match[2]) <= MAX_PORT else (text, 0)
        inputs.append((name[1:], CONTROL) if text.startswith("^") else (name, port))
    return sorted(inputs, key=lambda pair: pair[1] == CONTROL)


def _is_well_formed(graph_def: Message) -> bool:
    functions: dict[str, Message] = {}
    if any(functions.setdefault(other.signature.name, other) != other for other in graph_def.library.function):
        return False
    ops = {node.name: node.op for node in graph_def.node if node.name and node.op}
    fanin = {node.name: {name for name, _ in _inputs(node)} for node in graph_def.node}
    if len(ops) < len(graph_def.node) or not all(names <= ops.keys() for names in fanin.values()):
        return False
    catalog = Module(memoryview(b"")).catalog
    flags = {name: 0 if op in functions else catalog.describe_op(op)[0] for name, op in ops.items()}
    for name in fanin:
        if flags[name] & MERGE:
            fanin[name] = {producer for producer in fanin[name] if not flags[producer] & NEXT_ITERATION}
    try:
        graphlib.TopologicalSorter(fanin).prepare()
    except graphlib.CycleError:
        return False
    return True


def _canonical(node: Message) -> tuple[Any, ...]:
    rest = protos.NodeDef.FromString(serialize(node))
    rest.ClearField("input")
    return serialize(rest), _inputs(node)


def _check_node(graph: Graph, expected: Message) -> None:
    node = graph.find(expected.name)
    assert node is not None
    assert (graph.op(node), graph.device(node)) == (expected.op, expected.device)
    edges = [*graph.inputs(node), *((producer, CONTROL) for producer in graph.controls(node))]
    assert [(graph.name(producer), port) for producer, port in edges] == _inputs(expected)

    kind = graph.kind(node)
    known = protos.NodeDef.FromString(serialize(expected))
    known.DiscardUnknownFields()
    if not kind.attrs and known.ByteSize() < expected.ByteSize():
        return  # Python's protobuf sets aside a map entry with an unknown field, and TensorFlow's does not
    held = graph.catalog.attr_protos(kind)
    for key in {*held, *expected.attr} - HELD_APART:
        assert key in held and key in expected.attr and serialize(held[key]) == serialize(expected.attr[key]), key
        if key in kind.attrs:  # else the core found them irregular, and decoded none
            assert repr(_plain(kind.attrs[key])) == repr(_plain(_value_of(expected.attr[key]))), key


def _value_of(attr: Message) -> Any:
    if (field := attr.WhichOneof("value")) not in (None, "list"):
        return getattr(attr, field)
    return tuple(item for _, items in attr.list.ListFields() for item in items)


def _plain(value: Any) -> Any:
    """An attribute's value, from the core or from protobuf, in a form that compares."""
    if isinstance(value, FunctionRef):
        value = function_proto(value)
    if isinstance(value, protos.NameAttrList):
        return serialize(protos.NameAttrList(name=value.name, attr=dict(value.attr)))
    if isinstance(value, TensorValue):
        return value.dtype, value.shape, bytes(value.content or b""), value.strings()
    if isinstance(value, protos.TensorProto):
        return value.dtype, shape_of_proto(value.tensor_shape), value.tensor_content, list(value.string_val)
    if isinstance(value, protos.TensorShapeProto):
        return shape_of_proto(value)
    return tuple(map(_plain, value)) if isinstance(value, tuple) else value


# Mutations that keep the wire format valid.


def mutate_structure(data: bytes, rng: random.Random) -> bytes:
    """DecodeError if `data` is no GraphDef."""
    graph_def = protos.GraphDef.FromString(data)
    functions = list(graph_def.library.function)
    for _ in range(rng.randint(1, 3)):
        function = rng.choice([None, None, *functions])
        nodes = graph_def.node if function is None else function.node_def
        if function is not None and rng.random() < 0.3:
            _mutate_signature(function, rng)
        elif nodes:
            node = rng.choice(nodes)
            mutation = rng.choice([_mutate_inputs, _mutate_inputs, _mutate_op, _mutate_attribute, _mutate_attribute])
            mutation(node, list(nodes), rng)
    return serialize(graph_def)


def _mutate_inputs(node: Message, nodes: list[Message], rng: random.Random) -> None:
    other = rng.choice([node, *nodes[: nodes.index(node)] * 3, *nodes])
    name = rng.choice([other.name, f"^{other.name}", f"{other.name}:{rng.choice([1, 2, MAX_PORT])}", *other.input])
    position = rng.randint(0, len(node.input))
    inputs = list(node.input)
    inputs[position : position + rng.randint(0, 1)] = rng.choice([[name], [name], []])
    node.input[:] = inputs


def _mutate_op(node: Message, nodes: list[Message], rng: random.Random) -> None:
    other = rng.choice(nodes)
    if rng.random() < 0.3 and other is not node:
        node.op = other.op
        node.attr.clear()
        node.attr.MergeFrom(other.attr)
    elif rng.random() < 0.1:
        node.device = rng.choice(["/device:GPU:0", "/cpu:0", "?"])
    else:
        node.op = rng.choice([rng.choice(ODD_OPS), rng.choice(sorted(registered_ops()))])


def _mutate_attribute(node: Message, nodes: list[Message], rng: random.Random) -> None:
    declared = registered_ops()[node.op].attr if node.op in registered_ops() else []
    key = rng.choice([*sorted(node.attr) * 2, *(attr.name for attr in declared), "_class", "_output_shapes"])
    donor, number = rng.choice(nodes), rng.choice(ODD_NUMBERS)
    attr, chance = node.attr[key], rng.random()
    if chance < 0.1:
        del node.attr[key]
    elif chance < 0.3 and donor.attr:
        attr.ParseFromString(serialize(donor.attr[rng.choice(sorted(donor.attr))]))
    elif key == "_class":
        attr.list.s.append(f"loc:@{donor.name}".encode())
    elif attr.HasField("tensor"):
        _mutate_tensor(attr.tensor, number, rng)
    elif attr.HasField("shape"):
        _mutate_shape(attr.shape, number, rng)
    elif attr.HasField("type"):
        attr.type = rng.randrange(25)
    elif attr.HasField("b"):
        attr.b = not attr.b
    elif attr.HasField("s"):
        attr.s = rng.choice([b"", b"\xff", b"NCHW", b"SAME", b"EXPLICIT"])
    elif attr.HasField("list"):
        items = attr.list.type if attr.list.type else attr.list.i
        position = rng.randint(0, len(items))
        items[:] = [
            *items[:position],
            *rng.choice([[], [number % 24 if attr.list.type else number]]),
            *items[position + 1 :],
        ]
    else:
        attr.i = number


def _mutate_shape(shape: Message, number: int, rng: random.Random) -> None:
    if not shape.dim or rng.random() < 0.3:
        shape.dim.add(size=number)
    elif rng.random() < 0.3:
        del shape.dim[-1]
    else:
        rng.choice(shape.dim).size = number


def _mutate_tensor(tensor: Message, number: int, rng: random.Random) -> None:
    if (chance := rng.random()) < 0.3:
        _mutate_shape(tensor.tensor_shape, number, rng)
    elif chance < 0.4:
        tensor.dtype = rng.randrange(25)
    else:
        tensor.ClearField("tensor_content")
        tensor.int_val[:] = [max(-MAX_PORT - 1, min(number, MAX_PORT))]
        tensor.int64_val[:] = [number]
        tensor.float_val[:] = [rng.choice([number, float("nan"), float("inf")])]


def _mutate_signature(function: Message, rng: random.Random) -> None:
    arguments = rng.choice([function.signature.input_arg, function.signature.output_arg])
    names = [argument.name for argument in function.signature.input_arg] + [node.name for node in function.node_def]
    name = rng.choice([*names, "missing"])
    if (chance := rng.random()) < 0.2 or not arguments:
        arguments.add(name=name, type=1)
    elif chance < 0.4:
        del arguments[rng.randrange(len(arguments))]
    elif chance < 0.6:
        rng.choice(arguments).type = rng.randrange(25)
    elif chance < 0.7:
        function.attr["_noinline"].b = True
    else:
        rng.choice([function.ret, function.control_ret])[rng.choice(arguments).name] = name


# Seeds: a small graph for each family of rewrites.


def _arithmetic(tf: Any, x: Any, p: Any) -> Any:
    flat = tf.reshape(tf.transpose(tf.transpose(x)), [tf.shape(x)[0], -1])
    folded = tf.cast(tf.reduce_sum(tf.range(4)[1:3]) * tf.size(tf.fill([2, 2], 1)), tf.float32)
    return tf.add_n([tf.negative(-flat) * 1.0, flat + 0.0, flat + 0.0]) / folded


def _joining(tf: Any, x: Any, p: Any) -> Any:
    parts = tf.split(tf.concat([x, tf.ones([2, 2])], 0), 2)
    padded = tf.pad(tf.tile(tf.squeeze(tf.expand_dims(parts[0], 0), 0), [1, 1]), [[0, 0], [0, 0]])
    return tf.gather(tf.stack(tf.unstack(tf.slice(padded, [0, 0], [2, 2]))), [0, 1])


def _batch_norm(tf: Any, x: Any, p: Any) -> Any:
    weights = tf.constant([0.5, 2.0])
    product = tf.matmul(x, tf.constant([[1.0, 2.0], [3.0, 4.0]])) * weights + weights
    image = tf.nn.conv2d(tf.reshape(product, [1, 2, 1, 2]), tf.ones([1, 1, 2, 2]), 1, "VALID")
    return tf.compat.v1.nn.fused_batch_norm(tf.nn.bias_add(image, weights), *[weights] * 4, is_training=False)[0]


def _switches(tf: Any, x: Any, p: Any) -> Any:
    for predicate in (p, tf.constant(True)):
        on_false, on_true = tf.raw_ops.Switch(data=x, pred=predicate)
        with tf.control_dependencies([tf.identity(on_true)]):
            one = tf.constant(1.0)
        x = tf.raw_ops.Merge(inputs=[-on_false, one])[0]
    return x


def _frame(tf: Any, x: Any, p: Any) -> Any:
    entered = tf.raw_ops.Enter(data=x, frame_name="frame")
    merged = tf.raw_ops.Merge(inputs=[entered, entered])[0]
    done, again = tf.raw_ops.Switch(data=merged, pred=tf.raw_ops.LoopCond(input=merged[0, 0] < 3))
    merged.op._update_input(1, tf.raw_ops.NextIteration(data=tf.exp(tf.identity(again))))
    return tf.raw_ops.Exit(data=done)


def _calls(tf: Any, x: Any, p: Any) -> Any:
    variable = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=[2, 2], shared_name="v")
    inner = tf.function(lambda a, b: (a * b, -a), autograph=False)

    def outer(a: Any) -> Any:
        tf.raw_ops.AssignVariableOp(resource=variable, value=a)
        return inner(tf.raw_ops.ReadVariableOp(resource=variable, dtype=tf.float32), tf.constant(2.0))[0]

    return tf.function(outer, autograph=False)(x)


def _branches(tf: Any, x: Any, p: Any) -> Any:
    x = tf.cond(p, lambda: x + 1, lambda: x)
    return tf.cond(tf.constant(False), lambda: -x, lambda: x * 2)


def _loop(tf: Any, x: Any, p: Any) -> Any:
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y * x), (0, x))[1]


def seed_inputs() -> list[bytes]:
    tf = import_tensorflow()
    seeds = []
    for build in (_arithmetic, _joining, _batch_norm, _switches, _frame, _calls, _branches, _loop):
        with tf.Graph().as_default() as graph:
            x, p = tf.compat.v1.placeholder(tf.float32, [2, 2], "x"), tf.compat.v1.placeholder(tf.bool, [], "p")
            tf.identity(build(tf, x, p), "out")
        seeds.append(serialize(graph.as_graph_def()))
    return seeds


def main() -> None:
    import atheris  # type: ignore

    def mutate(data: bytes, max_size: int, seed: int) -> bytes:
        rng = random.Random(seed)
        if rng.random() < 0.3:  # fewer than half, because nearly all of these run the pipeline
            with suppress(DecodeError):
                return mutate_structure(data, rng)[:max_size]
        return bytes(atheris.Mutate(data, max_size))

    for package in (grappler.passes, grappler.graph, grappler.functions):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for function in gc.get_objects():  # only ours: instrumenting numpy too takes minutes under AddressSanitizer
        if inspect.isfunction(function) and function.__code__.co_filename.startswith(grappler.__path__[0]):
            atheris.instrument_func(function)
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    if not any(corpus.iterdir()):  # TensorFlow takes minutes to load under AddressSanitizer
        for number, data in enumerate(seed_inputs()):
            (corpus / f"seed-{number}").write_bytes(data)
    atheris.Setup(sys.argv, fuzz_one, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
