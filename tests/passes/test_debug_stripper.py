import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_fetch_nodes
from support.graphs import Optimized, check, flag, floats, new_graph, noise, ops, v1

STRIP = {"passes": ["debug_stripper"]}
DEBUG_OPS = {"Assert", "PrintV2", "Print", "CheckNumerics", "CheckNumericsV2"}


def with_debug_ops(x):
    statements = [ops.Assert(condition=tf.size(x) > 0, data=[x]), ops.PrintV2(input=tf.as_string(tf.size(x)))]
    with tf.control_dependencies(statements):
        checked = ops.CheckNumericsV2(tensor=ops.CheckNumerics(tensor=x, message=""), message="")
    return ops.Print(input=checked, data=[tf.shape(x)])


@pytest.mark.parametrize("build", [with_debug_ops, tf.function(with_debug_ops)], ids=["top graph", "body"])
def test_strips_every_debug_op(build):
    with new_graph():
        x = floats([2])
        assert not check(build(x), {x: noise(2)}, **STRIP).ops.keys() & DEBUG_OPS


def test_is_off_by_default():
    with new_graph():
        x = floats([None])
        assert check(with_debug_ops(x), {x: noise(2)}).ops.keys() >= DEBUG_OPS


def test_strips_a_fetched_check_that_would_fail():
    with new_graph() as graph:
        ops.CheckNumerics(tensor=tf.constant(np.inf), message="", name="checked")
    optimized = Optimized(grappler.optimize(graph.as_graph_def(), fetch=["checked"], **STRIP))
    assert evaluate_fetch_nodes(grappler.GrapplerItem(graph=optimized.graph_def, fetch=["checked"])) == [np.inf]


def test_an_assert_still_marks_its_branch():
    with new_graph():
        p = flag()
        branches = []
        for port, condition in enumerate(ops.Switch(data=True, pred=p)):
            with tf.control_dependencies([ops.Assert(condition=condition, data=[p])]):
                branches.append(tf.constant(10 + port))
        optimized = check(ops.Merge(inputs=branches)[0], [{p: True}, {p: False}], **STRIP)
    assert "Assert" not in optimized.ops


def test_a_side_effect_that_was_only_printed_still_happens():
    with new_graph():
        counter = v1.Variable(0, use_resource=False)
        printed = ops.Print(input=tf.constant(1), data=[v1.assign_add(counter, 1)])
        optimized = check(printed, init=[counter.initializer], **STRIP)
    assert optimized.inputs("Print")[1:] == ["^AssignAdd"]
