"""A node with many inputs, outputs or control inputs costs no more for each of its readers."""

import sys

import pytest
import tensorflow as tf

import grappler
from grappler.passes.arithmetic import joining
from support.graphs import check, floats, new_graph, noise, ops, v1


def windows_of_an_unpack(n):
    steps = tf.unstack(floats([n, 2]))
    return [tf.stack(steps[i : i + 2]) for i in range(n - 1)]


def windows_of_a_split(n):
    parts = tf.split(floats([n, 2]), n)
    return [tf.concat(parts[i : i + 2], 0) for i in range(n - 1)]


def items_of_a_pack(n):
    packed = tf.stack([floats([2]) for _ in range(n)])
    return [packed[i] for i in range(n)]


@pytest.mark.parametrize("build", [windows_of_an_unpack, windows_of_a_split, items_of_a_pack])
def test_python_calls_grow_in_proportion_to_the_readers(build, monkeypatch):
    def n_calls(n):
        with new_graph() as graph:
            tf.add_n(build(n), "out")
        data, events = graph.as_graph_def().SerializeToString(), []
        sys.setprofile(lambda _frame, event, _argument: events.append(event))
        try:
            grappler.optimize(data, fetch="out", passes=["arithmetic"])
        finally:
            sys.setprofile(None)
        return len(events)

    monkeypatch.setattr(joining, "MAX_SHARED_ITEMS", 8)
    n_calls(3)  # imports
    assert n_calls(120) < 5 * n_calls(30)


def test_the_only_reader_of_a_wide_pack_gets_its_item(monkeypatch):
    monkeypatch.setattr(joining, "MAX_SHARED_ITEMS", 2)
    with new_graph():
        x = floats([2])
        assert "Pack" not in check(tf.stack([tf.sin(x), tf.cos(x), x])[1], {x: noise(2)}).ops


def chain_of_folds(x, writes):
    total = 1.0
    for write in writes:
        with tf.control_dependencies([write]):
            term = tf.constant(2.0)
        total = total + term
    return total


def chain_of_reshapes(x, writes):
    for index, write in enumerate(writes):
        shape = tf.constant([-1, 1 + index % 2])
        with tf.control_dependencies([write]):
            x = tf.reshape(x, shape)
    return x


def readers_of_a_negation(x, writes):
    with tf.control_dependencies(writes):
        negated = -x
    return tf.add_n([x * (index + 2.0) + negated for index in range(len(writes))])


@pytest.mark.parametrize("build", [chain_of_folds, chain_of_reshapes, readers_of_a_negation])
def test_many_control_inputs_are_handed_on_as_one_and_all_still_run(build):
    n = 100
    with new_graph() as graph:
        x, counter = floats([None]), v1.Variable(0.0, use_resource=True)
        writes = [ops.AssignAddVariableOp(resource=counter.handle, value=2.0) for _ in range(n)]
        y = build(x, writes)
        with tf.control_dependencies([y]):
            count = ops.ReadVariableOp(resource=counter.handle, dtype=tf.float32)
        passes = ["constfold", "arithmetic"]
        optimized = check([y, count], {x: noise(4)}, init=[counter.initializer], passes=passes)
    before, after = (sum(len(node.input) for node in each.node) for each in (graph.as_graph_def(), optimized.graph_def))
    assert "NoOp" in optimized.ops and after < 2 * before
