import tensorflow as tf

import grappler
from support.graphs import check, flag, floats, new_graph, ops
from support.wiring import graph_def, node, optimized_wiring

X = node("x", "Placeholder")
A, B = node("a", "DeepCopy", "x"), node("b", "DeepCopy", "x")  # stateful, so their order matters


def reduced(*nodes, fetch="out", **options):
    return optimized_wiring(*nodes, fetch=fetch, passes=["dependency"], **options)


def test_edge_that_a_path_implies_goes():
    assert reduced(X, A, node("m", "Neg", "a"), node("out", "Neg", "m", "^a"))["out"] == ["m"]


def test_path_may_be_long():
    chain = [node(f"m{i + 1}", "Neg", f"m{i}") for i in range(5000)]
    assert reduced(X, A, node("m0", "Neg", "a"), *chain, node("out", "Neg", "m5000", "^a"))["out"] == ["m5000"]


def test_path_through_a_merge_or_a_feed_implies_nothing():
    assert reduced(X, A, node("m", "Merge", "a", "x"), node("out", "Neg", "m", "^a"))["out"] == ["m", "^a"]
    assert reduced(X, A, node("m", "Neg", "a"), node("out", "Neg", "m", "^a"), feed="m")["out"] == ["m", "^a"]


def test_waiting_for_a_pure_computation_is_pointless():
    assert reduced(X, node("p", "Tanh", "x"), node("out", "Neg", "x", "^p")) == {"x": [], "out": ["x"]}


def test_read_stays_before_a_write_only():
    read = [X, node("v", "VariableV2"), node("r", "Neg", "v")]
    assert reduced(*read, node("out", "Assign", "v", "x", "^r"), keep="r")["out"] == ["v", "x", "^r"]
    assert reduced(*read, node("out", "Neg", "x", "^r"), keep="r")["out"] == ["x"]


def test_unread_computation_hands_on_its_order():
    assert reduced(X, A, node("p", "Tanh", "a"), node("out", "Neg", "x", "^p"))["out"] == ["x", "^a"]


def test_no_op_is_bypassed_unless_that_adds_edges():
    group = [X, A, B, node("c", "DeepCopy", "x"), node("g", "NoOp", "^a", "^b", "^c")]
    assert reduced(*group, node("out", "Neg", "x", "^g"))["out"] == ["x", "^a", "^b", "^c"]
    assert "g" in reduced(
        *group, node("y", "Tanh", "x", "^g"), node("z", "Neg", "x", "^g"), node("out", "Sub", "y", "z")
    )


def test_chain_of_no_ops_goes_whole():
    links = [node("g0", "NoOp")]
    for i in range(300):
        links += node(f"a{i}", "DeepCopy", "x"), node(f"g{i + 1}", "NoOp", f"^g{i}", f"^a{i}")
    result = reduced(X, *links, node("out", "Neg", "x", "^g300"))
    assert sorted(result["out"]) == sorted(["x", *(f"^a{i}" for i in range(300))])


def test_identity_hands_on_its_control_inputs():
    assert reduced(X, A, node("i", "Identity", "x", "^a"), node("out", "Neg", "i"))["out"] == ["x", "^a"]
    assert reduced(X, A, node("n", "IdentityN", "x", "a"), node("out", "Neg", "n"))["out"] == ["x", "^a"]


def test_identity_stays_before_a_merge_after_a_variable_and_between_devices():
    assert "i" in reduced(X, A, node("i", "Identity", "x", "^a"), node("out", "Merge", "i", "x"))
    assert "i" in reduced(node("v", "VariableV2"), node("i", "Identity", "v"), node("out", "Neg", "i"))
    there = [node("i", "Identity", "x", device="/gpu:0"), node("y", "Neg", "i", device="/gpu:0")]
    assert "i" in reduced(X, *there, node("out", "Sub", "i", "y", device="/gpu:0"))


def test_constant_leaves_its_control_inputs_to_its_consumer():
    result = reduced(X, A, node("k", "Const", "^a"), node("out", "Sub", "x", "k"))
    assert (result["k"], result["out"]) == ([], ["x", "k", "^a"])


def test_branch_marker_stays():
    with new_graph():
        x, p = floats(), flag()
        no, yes = ops.Switch(data=x, pred=p)
        with tf.control_dependencies([tf.tanh(yes)]):
            seven = tf.constant(7.0)
        merged = ops.Merge(inputs=[seven, -no])[0]
        assert check(merged, [{x: 1.0, p: False}, {x: 1.0, p: True}], passes=["dependency"]).ops["Tanh"] == 1


def test_call_that_reads_and_writes_is_no_mere_read():
    with new_graph():
        count = tf.Variable(1.0)
        with tf.control_dependencies([tf.function(lambda: count.assign_add(count.read_value()))().op]):
            result = check(count.read_value(), init=[count.initializer], passes=["dependency"])
    assert result.ops["StatefulPartitionedCall"] == 1


def test_control_inputs_from_another_device_are_grouped():
    there = [node(name, "Timestamp", device="/job:a/device:GPU:0") for name in "abc"]
    graph = graph_def(*there, node("out", "NoOp", "^a", "^b", "^c", device="/job:a/device:GPU:1"))
    data = grappler.optimize(graph, fetch="out").to_bytes()
    nodes = {n.name: n for n in grappler.protos.GraphDef.FromString(data).node}
    (group,) = (nodes[text[1:]] for text in nodes["out"].input)
    assert (group.op, group.device, list(group.input)) == ("NoOp", "/job:a/device:GPU:0", ["^a", "^b", "^c"])
    assert grappler.optimize(data, fetch="out").to_bytes() == data


def test_control_inputs_from_another_host_are_grouped():
    there = [node(name, "Timestamp", device=f"/job:b/device:GPU:{i}") for i, name in enumerate("ab")]
    graph = graph_def(*there, node("out", "NoOp", "^a", "^b", device="/job:a/device:CPU:0"))
    groups = [n for n in grappler.optimize(graph, fetch="out").to_graph_def().node if len(n.input) == 2]
    assert [n.device for n in groups] == ["/job:b/device:CPU:0"]
