"""A folded function's last bit decides no integer, boolean, NaN or infinity."""

import numpy as np
import pytest
import tensorflow as tf

from support.graphs import check, floats, new_graph, noise, ops

SQUARES = np.arange(1, 201, dtype="f") ** 2
X = np.sqrt(SQUARES)


@pytest.fixture(autouse=True)
def graph():
    with new_graph(control_flow_v2=False) as graph:
        yield graph


def roots():
    return tf.pow(SQUARES, 0.5)


def function(body):
    return tf.function(body, autograph=False, experimental_attributes={"_noinline": True})


def looped(x):
    return tf.while_loop(lambda i, y, z: i < 2, lambda i, y, z: (i + 1, z, y), (0, x, roots()))[2]


DECIDED = {
    "cast": lambda x: tf.cast(roots(), tf.int32),
    "narrowing": lambda x: tf.cast(roots() * 327.6, tf.half),
    "floor": lambda x: tf.floor(roots()),
    "comparison_with_an_input": lambda x: x >= roots(),
    "arg_max": lambda x: tf.argmax(roots() - x),
    "behind_reshapes_and_arithmetic": lambda x: tf.math.ceil(tf.reshape(roots(), [2, -1]) * 2.0 + x[0]),
    "log": lambda x: tf.math.log(x - roots()),
    "root": lambda x: tf.sqrt(roots() - X),
    "divisor": lambda x: x / (roots() - X),
    "dividend_of_zero": lambda x: (roots() - X) / 0.0,
    "infinite_factor": lambda x: (roots() - X) * np.inf,
    "one_of_two_readers": lambda x: [(y := roots()) + x, tf.floor(y)],
    "in_a_callee": lambda x: function(tf.floor)(roots()),
    "in_the_caller": lambda x: tf.floor(function(roots)()),
    "after_inlining": lambda x: tf.floor(tf.function(roots, autograph=False)()),
    "round_a_loop": lambda x: tf.floor(looped(x)),
}


@pytest.mark.parametrize("name", DECIDED)
def test_a_function_stays_if_its_last_bit_may_decide(name):
    x = floats([200])
    assert check(DECIDED[name](x), {x: X}).ops["Pow"] == 1


def test_each_function_that_reaches_a_decider_stays():
    x = floats([200])
    shared = tf.sin(X) + tf.cos(X) + x
    result = check([tf.floor(shared), shared + tf.tanh(X)], {x: X}, tolerance=1e-5)
    assert (result.ops["Sin"], result.ops["Cos"], result.ops["Tanh"]) == (1, 1, 0)


@pytest.mark.parametrize(
    "build",
    [
        lambda x: tf.nn.softmax(tf.reshape(roots() / 200.0 * x / 200.0, [2, -1]) @ noise(100, 3)),
        lambda x: tf.reshape(x, tf.shape(x[: tf.size(x)] + roots())),
        lambda x: looped(tf.reshape(x, [200])),
    ],
)
def test_a_function_folds_if_only_continuous_ops_follow(build):
    x = floats([None])
    assert check(build(x), {x: X}, tolerance=1e-5).ops["Pow"] == 0


def test_aggressive_folds_it_anyway():
    assert check(tf.floor(roots() + 0.5), aggressive=True).ops["Pow"] == 0


@pytest.mark.parametrize(("values", "n_left"), [(X, 0), (X / 7, 1)])
@pytest.mark.parametrize("op", ["Sum", "Mean", "MatMul"])
def test_sums_fold_before_a_decider_if_no_order_rounds(op, values, n_left):
    total = (
        tf.matmul(values[None], values[:, None] * 0 + 1) if op == "MatMul" else getattr(ops, op)(input=values, axis=0)
    )
    assert check(tf.floor(total)).ops[op] == n_left


def test_a_result_near_overflow_is_left_to_tensorflow():
    assert check(tf.exp(np.log(np.finfo("f").max))).ops["Exp"] == 1


NORMS = {
    "whole": (lambda x, v: tf.nn.batch_normalization(x, noise(3), v, noise(3), noise(3), 1e-3), 0),
    "bare": (lambda x, v: tf.nn.batch_normalization(x, tf.constant(noise(3)), v, None, None, 1e-3), 0),
    "scale_alone": (lambda x, v: x * tf.math.rsqrt(v) + noise(3), 1),
    "no_mean": (lambda x, v: x * (scale := tf.math.rsqrt(v)) + tf.abs(x) * scale, 1),
    "read_elsewhere": (lambda x, v: x * (scale := tf.math.rsqrt(v)) - scale * noise(3) + tf.floor(scale), 1),
}


@pytest.mark.parametrize("name", NORMS)
def test_only_a_batch_norms_rsqrt_folds_before_a_decider(name):
    (build, n_left), x = NORMS[name], floats([2, 3])
    assert check(tf.argmax(build(x, tf.constant(noise(3) + 2)), 1), {x: noise(2, 3)}).ops["Rsqrt"] == n_left


@pytest.mark.parametrize(("decide", "n_left"), [(lambda x: tf.cast(x, tf.int32), 0), (lambda x: 1 / x, 1)])
def test_the_sign_of_a_rounded_zero_matters_to_a_divisor_and_not_to_an_integer(decide, n_left):
    with new_graph():
        result = check(decide(tf.round([-0.25, 2.5, -1.5] * 7)))
    assert result.ops["Round"] + result.ops["Rint"] == n_left
