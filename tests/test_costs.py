import json

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.reports.page import render_report
from support.cli import run_cli

v1 = tf.compat.v1


def ones(*shape):
    return tf.constant(np.ones(shape, np.float32))


def rows_by_name(model, **options):
    return {row["name"]: row for row in grappler.inspect(model, nodes=True, **options)["node_list"]}


def two_layers(batch):
    with tf.Graph().as_default() as graph:
        hidden = tf.matmul(v1.placeholder(tf.float32, [batch, 4], "x"), ones(4, 8), name="first")
        tf.matmul(tf.nn.relu(hidden), ones(8, 2), name="second")
    return graph.as_graph_def()


def test_flops_equal_those_of_tensorflows_profiler():
    with tf.Graph().as_default() as graph:
        x = tf.nn.conv2d(v1.placeholder(tf.float32, [2, 12, 12, 3]), ones(3, 3, 3, 4), 2, "SAME")
        x = tf.nn.depthwise_conv2d(tf.nn.bias_add(x, ones(4)), ones(3, 3, 4, 2), [1, 1, 1, 1], "VALID")
        x = tf.nn.conv2d_transpose(x, ones(3, 3, 5, 8), [2, 8, 8, 5], 2)
        x = tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 2, 2, "VALID"), 2, 1, "VALID")
        x = tf.matmul(tf.reshape(x, [2, 45]), ones(6, 45), transpose_b=True)
        x = tf.matmul(tf.reshape(x, [2, 2, 3]), ones(2, 3, 7))
        x = tf.add_n([x * x, tf.math.rsqrt(x), tf.math.squared_difference(x, 1.0) / 2.0])
        tf.reduce_mean(tf.reduce_sum(tf.nn.softmax(x), 1)) + tf.nn.l2_loss(x)
    options = v1.profiler.ProfileOptionBuilder(v1.profiler.ProfileOptionBuilder.float_operation()).with_empty_output()
    expected = {node.name: node.float_ops for node in v1.profiler.profile(graph, options=options.build()).children}
    rows = rows_by_name(graph.as_graph_def())
    assert len(expected) >= 17 and {name: rows[name]["flops"] for name in expected} == expected
    assert grappler.inspect(graph.as_graph_def())["costs"]["flops"] == sum(row["flops"] for row in rows.values())


def test_products_that_the_profiler_does_not_know_or_miscounts():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 3, 4])
        tf.raw_ops.Einsum(inputs=[x, ones(4, 5)], equation="...i,ij->...j", name="einsum")
        tf.matmul(x, ones(2, 3, 5), adjoint_a=True, name="adjoint")
    rows = rows_by_name(graph.as_graph_def())
    assert rows["einsum"]["flops"] == rows["adjoint"]["flops"] == 2 * 2 * 3 * 4 * 5


def test_totals():
    costs = grappler.inspect(two_layers(3))["costs"]
    assert (costs["parameters"], costs["flops"]) == (32 + 16, 3 * (64 + 8 + 32))
    assert costs["peak_activation_bytes"] == 2 * 3 * 8 * 4  # the Relu's operand and result
    assert [layer["name"] for layer in costs["heaviest"]] == ["first", "second", "Relu"]
    assert not costs["assumes_batch_of_one"]


def test_an_unknown_batch_is_unknown_in_the_list_and_one_in_the_totals():
    model = two_layers(None)
    costs = grappler.inspect(model)["costs"]
    assert (costs["flops"], costs["assumes_batch_of_one"]) == (64 + 8 + 32, True)
    assert rows_by_name(model)["first"]["flops"] is None
    assert rows_by_name(model, shape={"x": [5, 4]})["first"]["flops"] == 5 * 64


def test_calls_are_listed_under_the_names_that_fetch_takes_and_count_each_time():
    layer = tf.function(lambda x: tf.matmul(x, ones(4, 4), name="product"))
    with tf.Graph().as_default() as graph:
        layer(tf.function(lambda x: layer(x) + 1.0)(v1.placeholder(tf.float32, [2, 4])))
    model = graph.as_graph_def()
    rows = grappler.inspect(model, match="*/product")["node_list"]
    assert [row["flops"] for row in rows] == [64, 64]
    assert {row["name"] for row in rows} <= {
        node.name for node in grappler.optimize(model, passes="function").to_graph_def().node
    }
    assert grappler.inspect(model)["costs"]["flops"] == 64 + 8 + 64


def test_a_cond_counts_its_dearer_branch_and_a_loop_its_body_once():
    @tf.function(input_signature=[tf.TensorSpec([2, 4]), tf.TensorSpec([], tf.bool)], autograph=False)
    def model(x, flag):
        x = tf.cond(flag, lambda: x @ ones(4, 4), lambda: -x)
        return tf.while_loop(lambda _: flag, lambda x: [x @ ones(4, 4)], [x])

    costs = grappler.inspect(model.get_concrete_function().graph.as_graph_def())["costs"]
    assert costs["has_loops"] and 128 <= costs["flops"] < 128 + 8  # the loop's counter adds a few


def test_a_node_that_lacks_an_operand_does_not_count_as_its_twin():
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [2, 2])
        tf.matmul(tf.matmul(x, x), x)
    model = graph.as_graph_def()
    model.node[-1].input.pop()
    costs = grappler.inspect(model)["costs"]
    assert (costs["flops"], costs["nodes_of_unknown_cost"]) == (16, 1)


def test_the_command_lists_matching_nodes(tmp_path):
    (path := tmp_path / "model.pb").write_bytes(two_layers(None).SerializeToString())
    arguments = "inspect", path, "--nodes", "--match", "f*", "--shape", "x=1000,4"
    assert run_cli(*arguments).stdout.splitlines()[-1].split() == [
        "first",
        "MatMul",
        "float32",
        "[1000,",
        "8]",
        "0",
        "64,000",
    ]
    assert [row["name"] for row in json.loads(run_cli(*arguments, "--json").stdout)["node_list"]] == ["first"]
    assert "did you mean 'x'" in run_cli("inspect", path, "--nodes", "--shape", "X=1,4").stderr


def test_the_report_has_the_costs_of_the_result_and_a_chart_of_them():
    report = grappler.optimize(two_layers(3), fetch="Relu").report
    assert (report["costs"]["parameters"], report["costs"]["flops"]) == (32, 3 * (64 + 8))
    assert "Heaviest layers" in (page := render_report(report)) and "88.9%" in page


@pytest.mark.parametrize("options", [{"passes": "pruning"}, {"fetch": "x"}])
def test_the_report_spares_the_analysis_where_it_would_cost_most_or_tell_nothing(options):
    report = grappler.optimize(two_layers(3), **options).report
    assert report["costs"] is None and "Heaviest" not in render_report(report)
