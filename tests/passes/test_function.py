import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework.graph_to_function_def import graph_to_function_def

import grappler
from grappler import protos
from grappler.testing import evaluate_nodes
from support.graphs import Optimized, assert_same, check, flag, floats, new_graph, ops, v1
from support.wiring import FLOAT, graph_def, node

PASSES = ["function", "pruning"]
CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def n_calls(result):
    return sum(result.ops[op] for op in CALLS)


def reasons(result):
    return " ".join(call["reason"] for call in result.result.report["calls_not_inlined"])


def marked(body, jit_compile=None, implements=None, **attributes):
    marks = {"experimental_implements": implements, "experimental_attributes": attributes}
    return tf.function(lambda *inputs: body(*inputs), jit_compile=jit_compile, autograph=False, **marks)


def test_nested_calls_flatten_and_the_library_empties():
    inner = tf.function(lambda x: tf.tanh(x) + 1.0)
    outer = tf.function(lambda x: inner(x) * inner(-x))
    with new_graph():
        x = floats()
        result = check(outer(outer(x)), {x: 0.5}, passes=PASSES)
    assert (n_calls(result), result.ops["Tanh"], result.ops["NoOp"], len(result.graph_def.library.function)) == (
        0,
        4,
        0,
        0,
    )


def test_fetched_call_keeps_its_name_and_ports():
    with new_graph():
        x = floats()
        first, _ = tf.function(lambda x: (-x, x + 1.0))(x)
        assert (
            check(first, {x: 2.0}, fetch=["PartitionedCall:1"], passes=PASSES).nodes["PartitionedCall"].op
            == "IdentityN"
        )


def test_side_effects_run_in_order_though_no_result_needs_them():
    with new_graph():
        x, total = floats(), tf.Variable(1.0)

        @tf.function
        def scale(factor):
            total.assign(total * factor + 1.0)
            return 0.0 * factor + 3.0

        with tf.control_dependencies([scale(scale(x))]):
            result = check(total.read_value(), {x: 2.0}, init=[total.initializer])
    assert n_calls(result) == 0


def test_call_waits_for_an_argument_that_it_ignores():
    with new_graph():
        count = ops.VariableV2(shape=(), dtype=tf.float32)
        one = tf.function(lambda ignored: tf.constant(1.0))(-ops.AssignAdd(ref=count, value=5.0))
        assert check(one + count, init=[ops.Assign(ref=count, value=0.0).op]).ops["AssignAdd"] == 1


def test_calls_stay_in_their_branch_and_frame():
    constant = tf.function(lambda ignored: tf.constant(7.0))
    with new_graph(control_flow_v2=False):
        x, p = floats(), flag()
        no, yes = ops.Switch(data=x, pred=p)
        merged = ops.Merge(inputs=[constant(yes), -no])[0]
        _, total = tf.while_loop(lambda i, _: i < 3, lambda i, total: (i + 1, total + constant(x)), [0, x])
        assert n_calls(check([merged, total], [{x: 1.0, p: value} for value in (False, True)], passes=PASSES)) == 0


def test_calls_inside_functional_control_flow_are_inlined_there():
    step = tf.function(lambda x: x * 2.0)
    with new_graph():
        x, p = floats(), flag()
        (y,) = tf.while_loop(lambda y: y < 9.0, lambda y: [tf.cond(p, lambda: step(y), lambda: y + 1.0)], [x])
        result = check(y, [{x: 1.0, p: value} for value in (False, True)], passes=PASSES)
    assert (n_calls(result), result.ops["StatelessWhile"], result.ops["StatelessIf"]) == (0, 1, 1)


def test_each_copy_of_a_loop_gets_a_frame_of_its_own():
    with new_graph(control_flow_v2=False) as body:
        (y,) = tf.while_loop(lambda y: y < 9.0, lambda y: [y * 2.0], [start := floats()])
        tf.identity(y, "y")
    function = graph_to_function_def(body, body.get_operations(), [start], [y])
    function.signature.name = "grow"
    graph = graph_def(
        node("x", "Placeholder"), node("a", "grow", "x"), node("b", "Sqrt", "a"), node("out", "grow", "b")
    )
    graph.library.function.add().ParseFromString(function.SerializeToString())
    result = Optimized(grappler.optimize(graph, fetch="out"))
    assert len({n.attr["frame_name"].s for n in result.nodes.values() if n.op == "Enter"}) == 2
    assert evaluate_nodes(result.graph_def, ["out"], {"x": 1.0}) == [16.0]


def test_device_of_the_call_fills_in_for_the_bodys():
    @tf.function
    def body(x):
        with tf.device("/device:CPU:0"):
            y = tf.tanh(x)
        return -y

    with new_graph() as graph:
        x = floats()
        tf.identity(body(x), "out")
    original = graph.as_graph_def()
    next(n for n in original.node if n.op in CALLS).device = "/job:worker/device:GPU:1"
    devices = {n.op: n.device for n in grappler.optimize(original, fetch="out").to_graph_def().node}
    assert (devices["Tanh"], devices["Neg"]) == ("/job:worker/device:CPU:0", "/job:worker/device:GPU:1")


@pytest.mark.parametrize(
    ("attributes", "reason"),
    [
        ({"_noinline": True}, "_noinline"),
        ({"jit_compile": True}, "XLA"),
        ({"api_implements": "f"}, "api_implements"),
        ({"implements": "f"}, "marked _implements"),
    ],
)
def test_marked_function_stays_and_the_report_says_why(attributes, reason):
    with new_graph():
        x = floats()
        result = check(marked(tf.tanh, **attributes)(x), {x: 1.0})
    assert n_calls(result) == 1 and reason in reasons(result)


@pytest.mark.parametrize("attributes", [{"_noinline": True}, {"implements": "f"}])
def test_erase_noinline(attributes):
    with new_graph():
        x = floats()
        assert n_calls(check(marked(tf.tanh, **attributes)(x), {x: 1.0}, erase_noinline=True)) == 0


@pytest.mark.parametrize("attributes", [{"_noinline": True}, {"jit_compile": True}, {"implements": "f"}])
def test_marks_mean_nothing_to_a_converter_that_fuses_no_call(attributes):
    with new_graph():
        x = floats()
        assert n_calls(check(marked(tf.tanh, **attributes)(x), {x: 1.0}, target="onnx")) == 0


def test_fed_call_stays():
    with new_graph():
        x = floats()
        y = tf.function(tf.tanh)(x)
        assert "fed" in reasons(check(-y, [{x: 1.0}, {y: 3.0}]))


@pytest.mark.parametrize(("n_uses", "n_left"), [(1, 0), (2, 2)])
def test_calls_that_share_a_seeded_random_stream_stay(n_uses, n_left):
    draw = tf.function(lambda: ops.RandomUniform(shape=[2], dtype=tf.float32, seed=1, seed2=2))
    with new_graph():
        draws = []
        for _ in range(n_uses):
            with tf.control_dependencies(draws):
                draws.append(draw())
        assert n_calls(check(draws)) == n_left


def test_call_that_stays_is_specialized():
    function = marked(lambda x, k: (x * (k + 1.0), tf.sin(x)), _noinline=True)
    with new_graph():
        x, two = floats(), tf.constant(2.0)
        result = check(function(x, two)[0] - function(-x, two)[0], {x: 1.0})
    (specialized,) = result.graph_def.library.function
    assert (len(specialized.signature.input_arg), len(specialized.signature.output_arg)) == (1, 1)
    assert result.ops["Sin"] == result.ops["AddV2"] == 0


def test_nospecialize():
    graph = library_graph(1, lambda _: [])
    graph.node[0].CopyFrom(node("x", "Const"))
    for attr in ("_noinline", "_nospecialize"):
        graph.library.function[0].attr[attr].b = True
    assert grappler.optimize(graph, fetch="out").to_graph_def().library == graph.library


GENERIC = """
signature { name: "Generic"
  input_arg { name: "xs" type_attr: "T" number_attr: "N" }
  output_arg { name: "parts" type_attr: "T" number_attr: "N" } output_arg { name: "first" type_attr: "T" }
  attr { name: "T" type: "type" } attr { name: "N" type: "int" has_minimum: true minimum: 1 }
  attr { name: "axis" type: "int" default_value { i: 0 } } }
node_def { name: "pack" op: "Pack" input: "xs" input: "^xs"
  attr { key: "T" value { placeholder: "T" } } attr { key: "N" value { placeholder: "N" } }
  attr { key: "axis" value { placeholder: "axis" } } }
node_def { name: "neg" op: "Neg" input: "pack:output:0" attr { key: "T" value { placeholder: "T" } } }
node_def { name: "unpack" op: "Unpack" input: "neg:y"
  attr { key: "T" value { placeholder: "T" } } attr { key: "num" value { placeholder: "N" } } }
ret { key: "parts" value: "unpack:output" } ret { key: "first" value: "xs:1" }
"""


@pytest.mark.parametrize("op", ["Generic", "PartitionedCall"])
def test_placeholders_list_arguments_and_every_reference_form(op):
    attrs = {"T": FLOAT, "N": {"i": 2}}
    if op == "PartitionedCall":
        attrs = {
            "f": {"func": {"name": "Generic", "attr": attrs}},
            "Tin": {"list": {"type": [1] * 2}},
            "Tout": {"list": {"type": [1] * 3}},
        }
    call = protos.NodeDef(name="call", op=op, input=["x", "y"], attr=attrs)
    graph = graph_def(
        node("x", "Placeholder"), node("y", "Placeholder"), call, node("out", "AddN", "call", "call:1", "call:2")
    )
    text_format.Parse(GENERIC, graph.library.function.add())
    result = grappler.optimize(graph, fetch="out", passes=PASSES).to_graph_def()
    assert not result.library.function
    assert_same(evaluate_nodes(result, ["out"], {"x": 1.0, "y": 10.0}), [tf.constant(-1.0).numpy()])


def library_graph(n_functions, callees_of):
    """Function i hands its argument through `callees_of(i)` in turn, and then negates it."""
    graph = graph_def(node("x", "Placeholder"), protos.NodeDef(name="out", op="f0", input=["x"]))
    for index in range(n_functions):
        arguments = {"input_arg": [{"name": "a", "type": 1}], "output_arg": [{"name": "b", "type": 1}]}
        function, tensor = graph.library.function.add(signature={"name": f"f{index}", **arguments}), "a"
        for position, callee in enumerate(callees_of(index)):
            function.node_def.add(name=f"call{position}", op=f"f{callee}", input=[tensor])
            tensor = f"call{position}:b:0"
        function.node_def.append(node("neg", "Neg", tensor))
        function.ret["b"] = "neg:y:0"
    return graph


def test_any_depth():
    result = Optimized(
        grappler.optimize(library_graph(3001, lambda i: [i + 1][: i < 3000]), fetch="out", passes=PASSES)
    )
    assert result.ops["Neg"] == result.top_ops["Neg"] == 3001
    assert evaluate_nodes(result.graph_def, ["out"], {"x": 2.0}) == [-2.0]


@pytest.mark.parametrize("callees_of", [lambda i: [i], lambda i: [1 - i]])
def test_recursion_stays(callees_of):
    assert "recursive" in reasons(Optimized(grappler.optimize(library_graph(2, callees_of), fetch="out")))


def test_explosive_library_stops_at_the_budget():
    result = Optimized(grappler.optimize(library_graph(40, lambda i: [i + 1] * 2 * (i < 39)), fetch="out"))
    assert "budget" in reasons(result) and result.ops.total() < 200


def test_function_with_an_unknown_op_keeps_its_bytes():
    graph = library_graph(1, lambda _: [])
    graph.library.function[0].node_def[0].op = "Custom"
    result = Optimized(grappler.optimize(graph, fetch="out"))
    assert "unknown ops" in reasons(result)
    assert result.result.to_graph_def().library == graph.library


def test_reachability_follows_gradients_and_implementations():
    graph = library_graph(4, lambda _: [])
    for index in (0, 2):
        graph.library.function[index].attr["api_implements"].s = b"negate"
    graph.library.function[3].attr["api_implements"].s = b"negate"
    graph.library.function[3].attr["backward_function_name"].s = b"f1"  # for training only
    graph.library.gradient.add(function_name="f0", gradient_func="f1")
    graph.library.gradient.add(function_name="f3", gradient_func="f1")
    library = grappler.optimize(graph, fetch="out").to_graph_def(v1.GraphDef).library
    assert [function.signature.name for function in library.function] == ["f0", "f1", "f2"]
    assert [entry.function_name for entry in library.gradient] == ["f0"]
