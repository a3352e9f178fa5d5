"""The ten guarantees, each with users' rules that state nothing of them."""

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.rules import RuleSet, constants, op, shared, tensors
from support.graphs import Optimized, check, flag, floats, new_graph, noise, ops, v1

x, y = tensors("x y")
(p,) = constants("p")


def only(pattern, replacement, **how):
    rules = RuleSet("mine")
    rules.add("rule", pattern, replacement, **how)
    return {"rules": [rules], "passes": ["mine"]}


ABS_OF_NEG = only(op.Abs(op.Neg(x)), op.Abs(x))


def run(graph, options, **more):
    return Optimized(grappler.optimize(graph.as_graph_def(), **{"fetch": ["root"]} | options | more))


def why(graph, options, **more):
    assert not run(graph, options, **more).rules
    return grappler.explain(graph.as_graph_def(), "root", **{"fetch": ["root"]} | options | more)


def abs_of_neg(device=""):
    with new_graph() as graph:
        with tf.device(device):
            inner = tf.negative(floats(), "inner")
        tf.abs(inner, "root")
    return graph


@pytest.mark.parametrize(
    ("options", "device", "reason"),
    [
        ({"feed": ["inner"]}, "", "is fed"),
        ({"feed": ["root"]}, "", "is fed"),
        ({"keep": ["inner"]}, "", "is fetched or kept"),
        ({"fetch": ["root", "inner"]}, "", "is fetched or kept"),
        ({}, "/cpu:1", "different device"),
    ],
)
def test_1_matched_nodes_are_free_to_go(options, device, reason):
    assert run(abs_of_neg(), ABS_OF_NEG).inputs("root") == ["x"]
    assert reason in why(abs_of_neg(device), ABS_OF_NEG, **options)


def test_1_a_malformed_node_is_not_matched():
    graph_def = abs_of_neg().as_graph_def()
    graph_def.node[1].input.append("x")
    assert not Optimized(grappler.optimize(graph_def, fetch=["root"], **ABS_OF_NEG)).rules


@pytest.mark.parametrize("build", [lambda x: tf.negative(-x, "out"), lambda x: tf.stack(tf.unstack(x), name="out")])
def test_1_an_ill_typed_match_is_left_alone(build):
    with new_graph() as graph:
        build(floats([2]))
    graph_def = graph.as_graph_def()
    graph_def.node[1].attr["T"].type = tf.int32.as_datatype_enum
    assert "not of the type that its node takes" in grappler.explain(graph_def, "out", fetch="out")


@pytest.mark.parametrize("by_control", [False, True])
def test_2_only_the_match_reads_an_inner_node(by_control):
    with abs_of_neg().as_default() as graph:
        inner = graph.get_tensor_by_name("inner:0")
        tf.group(inner, name="other") if by_control else tf.exp(inner, "other")
    both = {"fetch": ["root", "other"]}
    assert "needed elsewhere" in why(graph, ABS_OF_NEG, **both)
    for options in (only(op.Abs(shared(op.Neg(x))), op.Abs(x)), only(op.Abs(op.Neg(x)), x)):
        optimized = run(graph, options, **both)
        assert (optimized.inputs("root"), optimized.inputs("inner")) == (["x"], ["x"])


def test_3_the_root_keeps_its_name_device_colocation_and_dtype():
    with new_graph() as graph, tf.device("/cpu:0"), v1.colocate_with(given := v1.placeholder(tf.float64, [], "x")):
        tf.nn.relu(given, "root")
    optimized = run(graph, only(op.Relu(x), op.Maximum(op.Identity(x), 0)))
    assert optimized.nodes["root"].op == "Maximum"
    for node in (node for name, node in optimized.nodes.items() if name != "x"):
        assert (node.device, node.attr["_class"].list.s) == ("/device:CPU:0", [b"loc:@x"])
        assert node.attr["dtype" if node.op == "Const" else "T"].type == tf.float64


@pytest.mark.parametrize("where", ["dropped input", "inner node", "literal"])
def test_4_the_replacement_waits_for_what_the_match_did(where):
    with new_graph():
        variable = v1.Variable(0.0, use_resource=True)
        write = ops.AssignAddVariableOp(resource=variable.handle, value=1.0)

        def waiting(place):
            return tf.control_dependencies([write] * (place == where))

        given, other = floats(), floats(name="y")
        with waiting("dropped input"):
            dropped = tf.tanh(other)
        with waiting("literal"):
            zero = tf.constant(0.0)
        with waiting("inner node"):
            inner = dropped * zero
        with tf.control_dependencies([given + inner]):
            result = ops.ReadVariableOp(resource=variable.handle, dtype=tf.float32)
    optimized = check(result, {given: 2.0, other: 3.0}, init=[variable.initializer], **only(x + y * 0, x))
    assert optimized.rules["rule"] == 1 and optimized.ops["AssignAddVariableOp"] == 1 and not optimized.ops["Mul"]


@pytest.mark.parametrize("control_flow_v2", [False, True])
def test_5_new_nodes_are_in_the_frame_and_the_branch(control_flow_v2):
    with new_graph(control_flow_v2):
        given, taken = floats([3]), flag()

        def body(step, value):
            return step + 1, tf.cond(taken, lambda: tf.nn.relu(value - 0.25), lambda: value - value)

        result = tf.while_loop(lambda step, _: step < 3, body, [0, given])[1]
    options = only(op.Relu(x), op.Maximum(x, op.Neg(-0.0)))
    options["rules"][0].add("nothing_left", x - x, 0)
    options["rules"][0].add("nothing_left", x - x, op.ZerosLike(x))  # in a body, whose shapes are unknown
    optimized = check(result, [{given: np.float32([2, 0.5, -1]), taken: t} for t in (True, False)], **options)
    assert optimized.rules == {"rule": 1, "nothing_left": 1}


def test_5_a_new_node_does_not_run_in_a_branch_that_is_not_taken():
    with new_graph(control_flow_v2=False):
        divisor, given, taken = v1.placeholder(tf.int32, []), v1.placeholder(tf.int32, []), flag()
        off, on = ops.Switch(data=given, pred=taken)
        result = ops.Merge(inputs=[off, ops.FloorDiv(x=on, y=divisor)])[0]
    feeds = [{divisor: 0, given: 5, taken: False}, {divisor: 1, given: 5, taken: True}]
    assert check(result, feeds, **only(op.FloorDiv(x, y), x * op.Div(1, y))).rules["rule"] == 1


def test_6_no_read_of_a_reference_variable_moves_past_a_write():
    with new_graph() as graph:
        variable = ops.VariableV2(shape=[], dtype=tf.float32)
        with tf.control_dependencies([inner := tf.negative(variable)]):
            write = ops.Assign(ref=variable, value=5.0)
        with tf.control_dependencies([write]):
            tf.abs(inner, "root")
    assert "may be assigned" in why(graph, only(op.Abs(shared(op.Neg(x))), op.Abs(x)))


@pytest.mark.parametrize(
    ("producer", "dtype", "reason"),
    [(2000, tf.float32, None), (27, tf.float32, "had no Xlog1py"), (2000, tf.int32, "no kernel for int32")],
)
def test_7_the_new_op_exists_and_takes_the_dtype(producer, dtype, reason):
    with new_graph() as graph:
        tf.negative(v1.placeholder(dtype), "root")
    graph_def, options = graph.as_graph_def(), only(op.Neg(x), op.Xlog1py(x, x))
    graph_def.versions.producer = producer
    assert (reason or "is now a Xlog1py") in grappler.explain(graph_def, "root", fetch=["root"], **options)


def test_8_new_constants_are_within_the_growth_budget():
    with new_graph() as graph:
        tf.subtract(floats([5000]), noise(5000), "root")
    rules = RuleSet("mine")
    rules.rule(x - p, name="rule")(lambda p: x + -p)
    options = {"rules": [rules], "passes": ["mine"]}
    assert run(graph, options).rules["rule"] == 1  # the old constant goes
    assert "grow the file" in why(graph, options, keep=["root/y"])
    assert "grow the file" in why(graph, only(x - y, x + noise(4, 5000)))


def test_9_a_trainable_model_keeps_its_gradients(tmp_path):
    model = tf.Module()
    model.weight = tf.Variable([1.0, 2.0])
    model.run = tf.function(lambda given: tf.tanh(given) + model.weight * 0.0, [tf.TensorSpec([2])])
    tf.saved_model.save(model, tmp_path / "in", signatures=model.run)
    options = only(x + y * 0, x)
    grappler.optimize(tmp_path / "in", **options).save(tmp_path / "out")
    loaded = tf.saved_model.load(tmp_path / "out")
    with tf.GradientTape() as tape:
        result = loaded.run(tf.ones([2]))
    assert tape.gradient(result, loaded.weight).numpy().tolist() == [0, 0]
    assert Optimized(grappler.optimize(tmp_path / "in", signature="serving_default", **options)).rules["rule"]


def test_10_nothing_is_built_until_every_check_has_passed():
    with abs_of_neg().as_default() as graph:
        tf.exp(graph.get_tensor_by_name("inner:0"), "other")
    options = only(op.Abs(op.Neg(x)), op.Sqrt(op.Square(x) + 0))
    untouched = grappler.optimize(graph.as_graph_def(), passes=[]).to_bytes()
    assert run(graph, options, fetch=["root", "other"]).result.to_bytes() == untouched


def test_a_visitor_has_the_same_guarantees():
    rules = RuleSet("mine")

    @rules.visit(op.Abs)
    def rule(node):
        inner = node.inputs[0].node
        return op.Abs(inner.inputs[0]) if inner.op == "Neg" else None

    options = {"rules": [rules], "passes": ["mine"]}
    assert run(abs_of_neg(), options).inputs("root") == ["x"]
    assert "different device" in why(abs_of_neg("/cpu:1"), options)
    assert "fetched or kept" in why(abs_of_neg(), options, keep=["inner"])
    assert "no replacement" in why(abs_of_neg(), options, feed=["inner"])


def test_the_other_outputs_of_the_root_stay():
    with new_graph():
        given = floats([4])
        halves = ops.Split(axis=0, value=given, num_split=2)
        outputs = [tf.exp(half) for half in halves]
    optimized = check(outputs, {given: noise(4)}, **only(op.Split(0, x, num_split=2)[1], op.Slice(x, [2], [2])))
    assert optimized.ops["Split"] == optimized.ops["Slice"] == 1
