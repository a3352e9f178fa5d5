import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from grappler import GrapplerError, protos
from grappler.schema.messages import convert, serialize
from grappler.testing import compare_graphs, count_op_nodes, evaluate_fetch_nodes, evaluate_nodes
from grappler.verification.runtime import unoptimized_session

v1 = tf.compat.v1


@pytest.fixture(scope="module")
def small_graph():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2], name="x")
        scale = v1.placeholder_with_default(10.0, [], name="scale")
        tf.split(x, 2, name="halves")
        tf.no_op(name="nothing")
        first = v1.Variable(x, name="first")
        second = v1.Variable(first.read_value() + 1, name="second")
        tf.multiply(second, scale, name="out")
    return graph.as_graph_def()


@pytest.mark.parametrize("graph_class", [protos.GraphDef, v1.GraphDef])
@pytest.mark.parametrize("feed", [{"x": [1, 2]}, [("x:0", [1, 2])]])
def test_evaluates_tensors_and_runs_nodes(small_graph, graph_class, feed):
    names = ["halves", "halves:1", "nothing", "^halves"]
    np.testing.assert_equal(evaluate_nodes(convert(small_graph, graph_class), names, feed), [[1], [2], None, None])


@pytest.mark.parametrize("name", ["absent", "halves:2", "halves:one"])
def test_an_unknown_name_is_named(small_graph, name):
    with pytest.raises(GrapplerError, match=f"no node or tensor '{name}'"):
        evaluate_nodes(small_graph, [name])


def test_an_item_runs_its_init_ops_in_order_with_the_feeds_that_have_values(small_graph):
    feed = [("x", np.float32([1, 2])), ("scale", None)]
    item = SimpleNamespace(graph=small_graph, fetch=["out"], init_ops=["first/Assign", "second/Assign"], feed=feed)
    np.testing.assert_equal(evaluate_fetch_nodes(item), [[20, 30]])


def not_negative(x):
    """1 for NaN, but 0 once TensorFlow's optimizer has rewritten it to `x >= 0`."""
    return tf.cast(tf.logical_not(x < 0), tf.float32)


def called(function):
    return tf.function(function, autograph=False, experimental_attributes={"_noinline": True})


def in_loop(function):
    return lambda x: tf.while_loop(lambda i, _: i < 1, lambda i, y: (i + 1, function(y)), (0, x))[1]


@pytest.mark.parametrize(
    "build",
    [not_negative, called(not_negative), called(called(not_negative)), in_loop(called(not_negative))],
    ids=["top level", "call", "nested call", "call in a loop"],
)
def test_nothing_is_optimized(build):
    feed = {"x:0": [np.nan, np.nan]}
    with tf.Graph().as_default() as graph, v1.Session() as optimizing_session:
        tf.identity(build(v1.placeholder(tf.float32, [2], name="x")), name="out")
        np.testing.assert_equal(optimizing_session.run("out:0", feed), [0, 0])
    graph_def = graph.as_graph_def()
    before = serialize(graph_def)
    np.testing.assert_equal(evaluate_nodes(graph_def, ["out"], feed), [[1, 1]])
    assert serialize(graph_def) == before


def test_every_node_runs_as_it_was_written():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [1, 1], name="x")
        duplicates = tf.matmul(x, x) + tf.matmul(x, x)
        folded = tf.constant(1.0) + tf.constant(2.0)
        tf.identity(tf.cond(x[0, 0] > 0, lambda: duplicates, lambda: x * folded), name="out")
    metadata = v1.RunMetadata()
    with unoptimized_session(graph.as_graph_def()) as session:
        session.run("out:0", {"x:0": [[1]]}, v1.RunOptions(output_partition_graphs=True), metadata)
    (ran,) = metadata.partition_graphs
    assert [count_op_nodes(ran, op) for op in ("MatMul", "AddV2", "StatelessIf")] == [2, 2, 1]


def test_without_tensorflow_only_evaluating_fails():
    script = """
import sys
sys.modules["tensorflow"] = None
from grappler import protos, testing
testing.compare_graphs(protos.GraphDef(), protos.GraphDef())
testing.evaluate_nodes(protos.GraphDef(), [])
"""
    last_line = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr.splitlines()[-1]
    assert "InputError" in last_line
    assert 'pip install ".[verify]"' in last_line


A = 'node { name: "a" op: "Const" attr { key: "value" value { tensor { dtype: DT_FLOAT SHAPE float_val: 1 } } } }'
B = 'node { name: "b" op: "Split" device: "/cpu:0" input: "a" attr { key: "alpha" value { f: nan } } }'
C = 'node { name: "c" op: "Sub" input: ["b", "b:1", "^a", "^b"] }'
LIBRARY = """library {
  function {
    signature { name: "f" input_arg { name: "x" type: DT_FLOAT } output_arg { name: "y" type: DT_FLOAT } }
    node_def { name: "n" op: "Neg" input: "x" }
    ret { key: "y" value: "n:y:0" }
    attr { key: "_noinline" value { b: true } }
    arg_attr { key: 0 value { attr { key: "_user_specified_name" value { s: "image" } } } }
  }
  gradient { function_name: "f" gradient_func: "df" }
}"""
GRAPH = A + B + C + LIBRARY


def parse(text, graph_class=protos.GraphDef):
    return text_format.Parse(text.replace("SHAPE", "tensor_shape { dim { size: 2 } }"), graph_class())


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        (A + B + C, C + A + B, None),
        ('"^a", "^b"', '"^b", "^a"', None),
        ('input: "a"', 'input: "a:0"', None),
        ("float_val: 1", "float_val: [1, 1]", None),
        ("float_val: 1", r'tensor_content: "\0\0\200?\0\0\200?"', None),
        (C, "", "node 'c' is missing"),
        (C, C + C, "node 'c': got 2 nodes of this name"),
        ('name: "c"', 'name: "d"', "node 'd' is unexpected"),
        ("Sub", "Add", "node 'c', op: wanted 'Sub', got 'Add'"),
        ("/cpu:0", "/cpu:1", "node 'b', device"),
        ('"b", "b:1"', '"b:1", "b"', "node 'c', inputs"),
        (', "^b"', "", "node 'c', inputs"),
        ("f: nan", "f: 1", "node 'b', attribute 'alpha': wanted f: nan, got f: 1"),
        ("float_val: 1", "float_val: [1, 2]", "node 'a', attribute 'value'"),
        ("SHAPE", "", "node 'a', attribute 'value'"),
        ('{ name: "f"', '{ name: "g"', "function 'f' is missing"),
        ('"x" type: DT_FLOAT', '"x" type: DT_HALF', "function 'f', signature"),
        ('input: "x"', 'input: "x:0"', "function 'f', node 'n', inputs"),
        ("n:y:0", "x", "function 'f', ret 'y'"),
        ("b: true", "b: false", "function 'f', attribute '_noinline'"),
        ("image", "label", "function 'f', attributes of argument 0"),
        ('"df"', '"dg"', "gradient of 'f'"),
    ],
)
def test_compares_what_has_meaning(old, new, complaint):
    assert old in GRAPH
    want, got = parse(GRAPH), parse(GRAPH.replace(old, new), v1.GraphDef)
    if complaint is None:
        compare_graphs(want, got)
    else:
        with pytest.raises(AssertionError, match=complaint):
            compare_graphs(want, got)


@pytest.mark.parametrize("dtype", [tf.half, tf.bfloat16, tf.double, tf.complex64, tf.int8, tf.uint64, tf.bool])
@pytest.mark.parametrize("value", [0, 1])
def test_a_repeated_value_equals_the_dense_tensor(dtype, value):
    dense = np.full(3, value, dtype.as_numpy_dtype)
    want, got = v1.GraphDef(), v1.GraphDef()
    want.node.add().attr["value"].tensor.CopyFrom(tf.make_tensor_proto(dense[0], shape=[3]))
    tensor = got.node.add().attr["value"].tensor
    tensor.dtype, tensor.tensor_content = dtype.as_datatype_enum, dense.tobytes()
    tensor.tensor_shape.dim.add(size=3)
    compare_graphs(want, got)
    tensor.tensor_content = np.array([value, value, not value], dense.dtype).tobytes()
    with pytest.raises(AssertionError, match="attribute 'value'"):
        compare_graphs(want, got)


def test_counts_top_level_nodes_only():
    assert [count_op_nodes(parse(GRAPH + C), op) for op in ("Sub", "Const", "Neg")] == [2, 1, 0]
