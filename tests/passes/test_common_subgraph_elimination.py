import numpy as np
import pytest
import tensorflow as tf

from support.graphs import check, flag, floats, new_graph, noise, ops, v1
from support.wiring import node, optimized_wiring

PASSES = ["common_subgraph_elimination"]
X = node("x", "Placeholder")


def merges(a, b, **options):
    return "b" not in optimized_wiring(X, a, b, node("out", "Sub", "a", "b"), fetch="out", passes=PASSES, **options)


def test_equal_subgraphs_merge_in_one_run():
    with new_graph():
        x, y = floats(), floats(name="y")
        result = check(tf.tanh(x * y + 1.0) - tf.tanh(1.0 + y * x), {x: 2.0, y: 3.0}, passes=PASSES)
    assert [result.ops[op] for op in ("Tanh", "Mul", "AddV2", "Const")] == [1, 1, 1, 1]


def test_order_matters_to_subtraction_strings_and_sums_of_three():
    with new_graph():
        x, y, z = floats(), floats(name="y"), floats(name="z")
        s, t = (v1.placeholder(tf.string, ()) for _ in "st")
        outputs = [x - y, y - x, ops.Add(x=s, y=t), ops.Add(x=t, y=s), tf.add_n([x, y, z]), tf.add_n([x, z, y])]
        result = check(outputs, {x: 1e9, y: -1e9, z: 1.0, s: "a", t: "b"}, passes=PASSES)
    assert [result.ops[op] for op in ("Sub", "Add", "AddN")] == [2, 2, 2]


def test_what_tells_nodes_apart():
    a = node("a", "Neg", "x")
    assert merges(a, node("b", "Neg", "x", _output_shapes={"list": {"shape": [{}]}}))
    assert not merges(a, node("b", "Neg", "x", device="/cpu:0"))
    assert not merges(a, node("b", "Neg", "x", "^a"))
    assert not merges(a, node("b", "Neg", "x"), feed="a")
    assert not merges(a, node("b", "Neg", "x"), keep="b")
    assert not merges(node("a", "DeepCopy", "x"), node("b", "DeepCopy", "x"))
    assert not merges(node("a", "Unknown", "x"), node("b", "Unknown", "x"))


def test_one_value_in_two_encodings_merges():
    dense = {"tensor": {"dtype": 1, "tensor_content": np.float32(1).tobytes()}}
    assert merges(node("a", "Const"), node("b", "Const", value=dense))


@pytest.mark.parametrize("size", [2, 256])
def test_dense_filled_and_listed_values_merge(size):
    encodings = [{"tensor_content": np.ones(size, "f").tobytes()}, {"float_val": [1]}, {"float_val": [1] * size}]
    tensors = [{"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": size}]}, **fields}} for fields in encodings]
    for other in tensors[1:]:
        assert merges(node("a", "Const", value=tensors[0]), node("b", "Const", value=other))


@pytest.mark.parametrize(("last", "n_constants"), [(0.0, 1), (-0.0, 2), (1.0, 2)])
def test_large_constants_merge_only_if_every_bit_is_equal(last, n_constants):
    first, second = noise(64, 64), noise(64, 64)
    first[-1, -1], second[-1, -1] = 0.0, last
    with new_graph():
        x = floats()
        assert check([x * first, x * second], {x: 1.0}, passes=PASSES).ops["Const"] == n_constants


def test_buffer_of_an_in_place_op_is_not_shared():
    with new_graph():
        x = floats([2, 1])
        updated = ops.InplaceUpdate(x=tf.identity(tf.tanh(x)), i=[0], v=[[5.0]])
        assert check([updated, tf.tanh(x)], {x: noise(2, 1)}).ops["Tanh"] == 2


@pytest.mark.parametrize("in_calls", [False, True])
@pytest.mark.parametrize("pool", [ops.FractionalAvgPool, ops.FractionalMaxPool])
def test_fractional_pools_draw_their_own_regions(pool, in_calls):
    def rows(x):
        return pool(value=x, pooling_ratio=[1, 1.5, 1, 1]).row_pooling_sequence

    rows = tf.function(rows) if in_calls else rows
    with new_graph():
        x = floats([1, 300, 1, 1])
        check(tf.reduce_all(tf.equal(rows(x), rows(x))), {x: noise(1, 300, 1, 1)})


def test_calls_share_the_regions_of_a_deterministic_fractional_pool():
    rows = tf.function(lambda x: ops.FractionalMaxPool(value=x, pooling_ratio=[1, 1.5, 1, 1], deterministic=True)[1])
    with new_graph():
        x = floats([1, 300, 1, 1])
        first = rows(x)
        with tf.control_dependencies([first]):  # calls that start together may each get a kernel, and so a seed
            second = rows(-x)
        check(tf.reduce_all(tf.equal(first, second)), {x: noise(1, 300, 1, 1)})


@pytest.mark.parametrize(("seed", "reshuffles"), [(None, False), (3, True)])
def test_shuffled_datasets_keep_their_own_generators(seed, reshuffles):
    with new_graph():
        numbers = tf.data.Dataset.range(50)
        pairs = tf.data.Dataset.zip(tuple(numbers.shuffle(50, seed, reshuffles) for _ in "ab"))
        assert check(tf.reduce_all(tf.equal(*pairs.batch(50).get_single_element()))).ops["ShuffleDataset"] == 2


def test_colocation_tells_nodes_apart_until_its_target_is_gone():
    def placed_with(name):
        return node(f"with_{name}", "Sin", "x", _class={"list": {"s": [f"loc:@{name}".encode()]}})

    targets = [node(name, "Tanh", "x", device=f"/gpu:{index}") for index, name in enumerate("ab")]
    nodes = [X, *targets, placed_with("a"), placed_with("b"), node("out", "Sub", "with_a", "with_b")]
    assert optimized_wiring(*nodes, fetch="out", keep="a,b")["out"] == ["with_a", "with_b"]
    assert optimized_wiring(*nodes, fetch="out")["out"] == ["with_a", "with_a"]


def two_conds():
    x, p = floats(), flag()
    first = tf.cond(p, lambda: tf.tanh(x * 2.0) + tf.tanh(x * 2.0), lambda: x)
    second = tf.cond(p, lambda: x - 2.0, lambda: -x)
    return first * 2.0 + second * 2.0, [{x: 3.0, p: True}, {x: 3.0, p: False}]


def test_merging_stops_at_the_edge_of_a_branch():
    with new_graph(control_flow_v2=False):
        result = check(*two_conds())
    assert result.ops["Tanh"] == 1
    for name, node_def in result.nodes.items():
        for source in (text.lstrip("^").partition(":")[0] for text in node_def.input):
            if result.nodes[source].op in ("Const", "Switch"):
                assert source.rpartition("/")[0].startswith("cond") == name.startswith("cond")
                assert source.startswith("cond_1/") == name.startswith("cond_1/")


def test_a_training_step_merges_across_branches():
    with new_graph(control_flow_v2=False):
        y, feeds = two_conds()
        plain = check(y, feeds)
        weight = v1.Variable(1.0)
        step = ops.ResourceApplyGradientDescent(var=weight.handle, alpha=y, delta=y)
        trained = check(y, feeds, init=[weight.initializer], keep=[step.name])
    assert trained.ops["Switch"] < plain.ops["Switch"]


def test_each_loop_keeps_its_new_list():
    with new_graph():
        x = floats([3])
        result = check([tf.map_fn(tf.tanh, x), tf.map_fn(tf.sin, x)], {x: noise(3)})
    assert (result.ops["TensorListReserve"], result.ops["TensorListFromTensor"]) == (2, 1)


def test_reads_merge_unless_a_write_comes_between():
    with new_graph():
        handle = ops.VarHandleOp(dtype=tf.float32, shape=(), shared_name="v")
        init = ops.AssignVariableOp(resource=handle, value=1.0)

        def read():
            return ops.ReadVariableOp(resource=handle, dtype=tf.float32)

        with tf.control_dependencies(before := [read(), read()]):
            write = ops.AssignAddVariableOp(resource=handle, value=2.0)
        with tf.control_dependencies([write]):
            after = [read(), read()]
        assert check([*before, *after], init=[init], passes=PASSES).ops["ReadVariableOp"] == 2


def test_reference_variables_stay_apart():
    with new_graph():
        variables = [ops.VariableV2(shape=(), dtype=tf.float32) for _ in "ab"]
        init = [ops.Assign(ref=variable, value=float(index)).op for index, variable in enumerate(variables)]
        assert check(variables[0] - variables[1], init=init, passes=PASSES).ops["VariableV2"] == 2


def test_merges_of_a_cond_merge_and_those_of_a_loop_do_not():
    with new_graph(control_flow_v2=False):
        x, p = floats(), flag()
        no, yes = ops.Switch(data=x, pred=p)
        chosen = [ops.Merge(inputs=[-no, yes]).output for _ in "ab"]
        looped = tf.while_loop(lambda a, _: a < 9.0, lambda a, b: (a + 1.0, b * 2.0), [x, x])
        feeds = [{x: 3.0, p: value} for value in (True, False)]
        assert check([*chosen, *looped], feeds, passes=PASSES).ops["Merge"] == 3
