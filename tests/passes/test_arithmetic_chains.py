import numpy as np
import pytest
import tensorflow as tf

from support.graphs import check, flag, floats, new_graph, noise, ops, v1

ONLY = {"passes": ["arithmetic"]}


def concat(*parts, axis=0):
    return tf.concat(parts, axis)


@pytest.mark.parametrize(("n_links", "n_left"), [(2, 1), (60, 1), (150, 3)])
def test_chain_of_concats_becomes_few(n_links, n_left):
    with new_graph():
        joined = part = x = floats([2, 3])
        for link in range(n_links):
            part = tf.sin(part)
            joined = concat(joined, part) if link % 3 else concat(part, joined)
        assert check(joined, {x: noise(2, 3)}, **ONLY).ops["ConcatV2"] == n_left


def test_concat_stays_if_it_is_along_another_axis_shared_or_fed():
    with new_graph():
        x = floats([2, 3])
        across, shared, fed = concat(x, x, axis=1), concat(x, x), concat(x, -x)
        outputs = [concat(across, noise(1, 6)), concat(shared, x), shared, concat(fed, x)]
        assert not check(outputs, {x: noise(2, 3), fed: noise(4, 3)}, **ONLY).rules


@pytest.mark.parametrize("dtype", [tf.int8, tf.uint8, tf.int32, tf.int64])
@pytest.mark.parametrize(
    "steps",
    [
        [lambda i: i + 127, lambda i: i - 3, lambda i: 100 + i],
        [lambda i: i - 127, lambda i: i + 1],
        [lambda i: i * 127, lambda i: 3 * i],
    ],
)
def test_chain_of_integer_steps_becomes_one(steps, dtype):
    with new_graph():
        y = i = v1.placeholder(dtype, [3])
        for step in steps * 50:
            y = step(y)
        assert check(y, {i: [0, 1, 127]}, **ONLY).result.report["nodes_after"] == 4


def test_chain_ends_at_another_op_a_vector_and_a_shared_link():
    with new_graph():
        i = v1.placeholder(tf.int32, [])
        shared = (9 - (i + 1 + 2 + 3)) + 1 + np.int32([1, 2]) + 2 + 3 + 4
        result = check([(shared + 1 + 2 + 3) * 2 * 3 * 4, shared], {i: 5}, **ONLY)
    assert result.ops["Mul"] == 1


def test_chain_goes_on_waiting_for_what_its_links_waited_for():
    with new_graph():
        p, i = flag(), v1.placeholder(tf.int32, [])
        if_false, if_true = ops.Switch(data=i, pred=p)
        y = i + 1
        with tf.control_dependencies([tf.identity(if_true)]):
            y += 2
        merged, _ = ops.Merge(inputs=[y + 3 + 4, if_false])
        assert check(merged, [{p: True, i: 1}, {p: False, i: 1}], **ONLY).ops["AddV2"] == 1
