import pytest
import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer

import grappler
from support.graphs import check, flag, floats, new_graph, ops, v1
from support.wiring import graph_def, node, optimized_wiring, random_graph, wiring

X = node("x", "Placeholder")


def pruned(*nodes, fetch="out", **options):
    return optimized_wiring(*nodes, fetch=fetch, passes=["pruning"], **options)


def test_keeps_the_fanin_of_fetches_feeds_and_kept_nodes():
    nodes = [X, node("y", "Placeholder"), node("z", "Placeholder"), node("dead", "Neg", "x"), node("k", "Neg", "x")]
    assert pruned(*nodes, node("out", "Tanh", "x"), feed="y", keep="k").keys() == {"x", "y", "k", "out"}


def test_receive_needs_its_send():
    def channel(name):
        return {"tensor_name": {"s": name}}

    nodes = [X, node("a", "_Send", "x", **channel(b"a")), node("b", "_Send", "x", **channel(b"b"))]
    assert pruned(*nodes, node("out", "_Recv", **channel(b"a"))).keys() == {"x", "a", "out"}


def test_do_not_remove_attribute():
    assert "k" in pruned(X, node("k", "Identity", "x", _grappler_do_not_remove={"b": True}), node("out", "Neg", "x"))


@pytest.mark.parametrize("op", ["Identity", "StopGradient", "PreventGradient", "AddN", "IdentityN"])
def test_trivial_node_is_bypassed(op):
    assert pruned(X, node("i", op, "x"), node("out", "Neg", "i")) == {"x": [], "out": ["x"]}


@pytest.mark.parametrize("op", ["NoOp", "Const"])
def test_idle_node_goes_with_its_control_edges(op):
    assert pruned(X, node("i", op), node("out", "Neg", "x", "^i")) == {"x": [], "out": ["x"]}


def test_control_inputs_are_handed_on_once():
    nodes = [X, node("c", "Neg", "x"), node("i", "StopGradient", "x", "^c"), node("out", "Sub", "i", "x", "^c", "^x")]
    assert pruned(*nodes)["out"] == ["x", "x", "^c"]


STAYS = {
    "snapshot": [node("i", "Snapshot", "x"), node("out", "Neg", "i")],
    "control input": [node("c", "Neg", "x"), node("i", "Identity", "x", "^c"), node("out", "Neg", "i")],
    "control consumer": [node("i", "Identity", "x"), node("out", "AddV2", "i", "i", "^i")],
    "switch": [node("s", "Switch", "x", "x"), node("i", "Identity", "s:1"), node("out", "Neg", "i")],
    "merge": [node("i", "Identity", "x"), node("out", "Merge", "i", "x")],
    "device": [node("i", "Identity", "x", device="/cpu:0"), node("out", "Neg", "i")],
    "reference": [node("v", "VariableV2"), node("i", "Identity", "v"), node("out", "Neg", "i")],
    "edge count": [node("c", "Neg", "x"), node("i", "StopGradient", "x", "^c"), node("out", "AddN", "i", "i", "i")],
}


@pytest.mark.parametrize("guard", STAYS)
def test_guard_keeps_trivial_node(guard):
    assert "i" in pruned(X, *STAYS[guard])


def test_identity_beside_a_direct_call_stays():
    graph = graph_def(X, node("i", "Identity", "x"), node("out", "f", "i"))
    signature = {"name": "f", "input_arg": [{"name": "a", "type": 1}], "output_arg": [{"name": "b", "type": 1}]}
    graph.library.function.add(signature=signature, ret={"b": "a"})
    assert "i" in wiring(grappler.optimize(graph, fetch="out", passes=["pruning"]).to_graph_def())


def test_without_fetches_nodes_are_bypassed_but_remain():
    result = pruned(X, node("i", "Identity", "x"), node("out", "Neg", "i"), fetch=None)
    assert result == {"x": [], "i": ["x"], "out": ["x"]}


def test_identity_n_loses_unread_ports():
    nodes = [X, node("a", "Neg", "x"), node("b", "Tanh", "x"), node("n", "IdentityN", "a", "b", "x")]
    assert pruned(*nodes, node("out", "Sub", "n:2", "n:1"))["out"] == ["n:1", "n"]
    assert "a" in pruned(*nodes, node("out", "Neg", "n:1"), keep="n")
    assert "a" in pruned(*nodes, node("out", "Neg", "x", "^n"))


def test_identity_n_goes_on_waiting_for_a_side_effect():
    with new_graph():
        x, count = floats(), ops.VariableV2(shape=(), dtype=tf.float32)
        passed, _ = tf.identity_n([x, ops.AssignAdd(ref=count, value=1.0)])
        init = [ops.Assign(ref=count, value=0.0).op]
        assert check(passed + count, {x: 1.0}, init=init, passes=["pruning"]).ops["AssignAdd"] == 1


@pytest.mark.parametrize("depth", [1, 2])
def test_stop_gradient_after_a_switch_still_gates(depth):
    with new_graph():
        x, p = floats(), flag()
        no, gate = ops.Switch(data=x, pred=p)
        for _ in range(depth):
            gate = tf.stop_gradient(gate)
        with tf.control_dependencies([gate]):
            seven = tf.constant(7.0)
        merged = ops.Merge(inputs=[seven, -no])[0]
        assert check(merged, [{x: 1.0, p: False}, {x: 1.0, p: True}], passes=["pruning"]).ops["StopGradient"] == 1


def test_control_input_never_moves_onto_a_merge():
    nodes = [X, node("c", "Neg", "x"), node("g", "StopGradient", "x", "^c"), node("h", "StopGradient", "g")]
    result = pruned(*nodes, node("out", "Merge", "h", "x"))
    assert (result["out"], result["h"]) == (["h", "x"], ["x", "^c"])


def test_control_edge_never_moves_onto_a_fed_node():
    nodes = [X, node("f", "Neg", "x"), node("g", "StopGradient", "f"), node("out", "Const", "^g")]
    assert pruned(*nodes, feed="f")["out"] == ["^g"]


def test_colocation_with_a_removed_node_is_mended():
    with_i = {"_class": {"list": {"s": [b"loc:@i"]}}}
    nodes = [X, node("i", "Identity", "x"), node("a", "Neg", "i", **with_i), node("out", "Neg", "a", **with_i)]
    result = grappler.optimize(graph_def(*nodes), fetch="out", passes=["pruning"]).to_graph_def()
    assert {n.name: list(n.attr["_class"].list.s) for n in result.node if "_class" in n.attr} == {"out": [b"loc:@a"]}


def test_long_chain_of_identities():
    graph = graph_def(node("n0", "Placeholder"))
    for index in range(1, 300_000):
        graph.node.add(name=f"n{index}", op="Identity", input=[f"n{index - 1}"])
    assert wiring(grappler.optimize(graph, fetch="n299999").to_graph_def()) == {"n0": [], "n299999": ["n0"]}


@pytest.mark.parametrize("seed", range(30))
def test_equals_tensorflows_pruner(seed):
    kinds = {"Identity": 1, "StopGradient": 1, "AddN": 1, "Tanh": 1, "AddV2": 2, "NoOp": 0, "Const": 0}
    graph, fetch = random_graph(seed, kinds, devices=("",) * 5 + ("/device:CPU:0",))
    config = v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.append("pruning")
    options.meta_optimizer_iterations, options.min_graph_nodes, options.disable_tfg_optimizer = options.ONE, -1, True
    meta_graph = v1.MetaGraphDef(graph_def=v1.GraphDef.FromString(graph.SerializeToString()))
    meta_graph.collection_def["train_op"].node_list.value.extend(fetch)
    ours = grappler.tf_optimizer.OptimizeGraph(config, meta_graph)
    grappler.testing.compare_graphs(tf_optimizer.OptimizeGraph(config, meta_graph, verbose=False), ours)
