import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.passes.arithmetic import RULES
from grappler.rewrite.rule_set import rules_of
from support.graphs import Optimized, check, flag, floats, new_graph, noise, ops, v1

ONLY = {"passes": ["arithmetic"]}


class Inputs:
    """Makes each placeholder when a case first asks for it."""

    VALUES = {  # noqa: RUF012
        "x": ([2, 3], noise(2, 3)),
        "y": ([2, 3], noise(2, 3, seed=1)),
        "z": ([2, 3], noise(2, 3, seed=2)),
        "positive": ([2, 3], noise(2, 3) + 2),
        "special": ([2, 3], np.float32([[np.nan, np.inf, -np.inf], [0.0, -0.0, 1.5]])),
        "batch": ([None, 3], noise(1, 3)),
        "wide": ([3, 6], noise(3, 6)),
        "cube": ([2, 3, 4], noise(2, 3, 4)),
        "unknown": (None, noise(2, 1, 3)),
        "i": ([3], np.int32([-7, 0, 2**31 - 1])),
        "j": ([3], np.int32([3, 0, -5])),
        "any_ints": ([None], np.int32([1, 2])),
        "byte": ([3], np.uint8([0, 100, 255])),
        "p": ([3], np.array([True, False, True])),
        "c": ([2, 2, 2], (noise(2, 2, 2) + 1j * noise(2, 2, 2, seed=1)).astype(np.complex64)),
    }

    def __init__(self):
        self.feed = {}

    def __getattr__(self, name):
        shape, value = self.VALUES[name]
        tensor = v1.placeholder(value.dtype, shape, name)
        self.feed[tensor] = value
        setattr(self, name, tensor)
        return tensor


def shared(inner, outer):
    """`inner` is needed besides."""
    return [outer(inner), inner]


def flattened_blocks(matrix, axis=1, order=(1, 0)):
    return [tf.reshape(tf.transpose(block, order), [-1]) for block in tf.split(matrix, 3, axis)]


def full(shape, value):
    return np.full(shape, value, np.float32)


def concat(*parts, axis=0):
    return tf.concat(parts, axis)


def casts(x, *dtypes):
    for dtype in dtypes:
        x = tf.cast(x, dtype)
    return x


# By rule: the cases in which it fires, and those in which no rule may.
EXACT = {
    "drop_one": (
        [
            lambda t: 1.0 * t.special,
            lambda t: t.unknown / 1.0,
            lambda t: t.batch * full([1, 3], 1),
            lambda t: t.x * ops.OnesLike(x=t.y),
            lambda t: t.x * ops.Fill(dims=[2, 3], value=1.0),
            lambda t: t.i // 1,
            lambda t: t.p & True,
        ],
        [
            lambda t: 1.0 / t.x,
            lambda t: t.x // 1.0,
            lambda t: t.batch * full([2, 3], 1),
            lambda t: t.x * full([1, 1, 1], 1),
            lambda t: t.unknown * full([3], 1),
            lambda t: t.x * [1.0, 1.0, 2.0],
            lambda t: t.c * ops.OnesLike(x=t.c),
            lambda t: t.x * v1.placeholder_with_default(1.0, []),
        ],
    ),
    "drop_zero": (
        [lambda t: t.special - 0.0, lambda t: -0.0 + t.special, lambda t: 0 + t.i, lambda t: t.p | False],
        [lambda t: t.x + 0.0, lambda t: t.x - -0.0, lambda t: t.x - [0.0, -0.0, 0.0], lambda t: 0 - t.i],
    ),
    "absorb_operand": (
        [lambda t: t.i * 0, lambda t: t.i * [0, 0, 0], lambda t: t.p & False, lambda t: t.p | True],
        [lambda t: t.special * 0.0, lambda t: t.any_ints * 0],
    ),
    "negate_instead_of_multiplying": ([lambda t: -1.0 * t.special], [lambda t: t.batch * full([2, 3], -1)]),
    "cancel_involution": (
        [
            lambda t: tf.negative(-t.special),
            lambda t: ~~t.p,
            lambda t: ~~t.i,
            lambda t: tf.math.conj(tf.math.conj(t.c)),
        ],
        [lambda t: tf.math.reciprocal(tf.math.reciprocal(t.x)), lambda t: -~t.i],
    ),
    "drop_repetition": (
        [lambda t: abs(abs(t.special)), lambda t: tf.floor(tf.round(t.x)), lambda t: tf.nn.relu(tf.nn.relu6(t.x))],
        [lambda t: tf.sign(tf.sign(t.c)), lambda t: abs(tf.sign(t.x))],
    ),
    "drop_relu_before_relu6": ([lambda t: tf.nn.relu6(tf.nn.relu(t.special))], []),
    "subtract_instead_of_adding_negation": (
        [lambda t: t.x + -t.batch, lambda t: -t.x + t.y],
        [lambda t: t.c + -t.c],
    ),
    "add_instead_of_subtracting_negation": ([lambda t: t.x - -t.y], [lambda t: -t.x - t.y]),
    "square_instead_of_multiplying": ([lambda t: t.special * t.special], [lambda t: t.byte * t.byte]),
    "fuse_squared_difference": (
        [lambda t: tf.square(t.x - t.batch)],
        [lambda t: tf.square(t.c - tf.sin(t.c)), lambda t: shared(t.x - t.y, tf.square)],
    ),
    "invert_comparison": (
        [lambda t: ~tf.equal(t.special, t.special), lambda t: ~(t.i < t.j), lambda t: ~(t.i >= t.j)],
        [lambda t: ~(t.special < t.x), lambda t: ~(t.byte < 3), lambda t: shared(t.i < t.j, tf.logical_not)],
    ),
    "swap_choices": ([lambda t: tf.where(~t.p, t.x, t.y)], []),
    "drop_choice_between_equals": ([lambda t: tf.maximum(t.special, t.special)], [lambda t: tf.maximum(t.x, t.y)]),
    "skip_lossless_cast": (
        [
            lambda t: casts(t.special, tf.float64, tf.float32),
            lambda t: casts(t.byte, tf.int32, tf.float32),
            lambda t: casts(t.i, tf.int64, tf.int8),
        ],
        [
            lambda t: casts(t.x, tf.float16, tf.float32),
            lambda t: casts(t.j, tf.float32, tf.int32),
            lambda t: casts(t.j, tf.float64, tf.int8),
            lambda t: ops.Cast(x=tf.cast(t.x, tf.float64), DstT=tf.float32, Truncate=True),
        ],
    ),
    "skip_inner_reshape": ([lambda t: tf.reshape(tf.squeeze(t.unknown), [-1])], []),
    "cancel_squeeze_and_expansion": (
        [
            lambda t: tf.squeeze(tf.expand_dims(t.unknown, -1), [-1]),
            lambda t: tf.expand_dims(tf.squeeze(t.unknown, [1]), 1),
        ],
        [lambda t: tf.squeeze(tf.expand_dims(t.unknown, 0)), lambda t: tf.expand_dims(tf.squeeze(t.unknown, [1]), 0)],
    ),
    "reshape_once": (
        [lambda t: tf.expand_dims(tf.expand_dims(t.batch, 1), 1), lambda t: tf.squeeze(tf.reshape(t.x, [2, 1, 3]))],
        [lambda t: shared(tf.reshape(t.x, [6, 1]), tf.squeeze)],
    ),
    "compose_transposes": (
        [
            lambda t: tf.transpose(tf.transpose(t.cube, [1, 2, 0]), [2, 0, 1]),
            lambda t: tf.transpose(tf.transpose(t.cube, [1, 2, 0]), [0, 2, 1]),
        ],
        [
            lambda t: shared(tf.transpose(t.cube, [1, 2, 0]), tf.transpose),
            lambda t: tf.transpose(tf.transpose(t.unknown)),
        ],
    ),
    "fold_transpose_into_product": (
        [
            lambda t: tf.matmul(tf.transpose(t.x), tf.transpose(t.y), transpose_b=True),
            lambda t: tf.matmul(t.cube, tf.transpose(t.cube, [0, 2, 1])),
            lambda t: tf.matmul(t.x, tf.transpose(noise(3, 4)), transpose_b=True),
        ],
        [
            lambda t: tf.matmul(t.x, tf.transpose(noise(4, 3))),
            lambda t: tf.matmul(t.c, tf.transpose(t.c, [0, 2, 1])),
            lambda t: tf.matmul(tf.transpose(t.cube, [1, 0, 2]), noise(4, 2)),
        ],
    ),
    "join_constant_parts": (
        [lambda t: concat(noise(1, 3), noise(2, 3), t.x, noise(3, 3))],
        [
            lambda t: concat(noise(1, 3), t.x, noise(2, 3)),
            lambda t: shared(tf.constant(noise(1, 3)), lambda part: concat(t.x, part, noise(2, 3))),
        ],
    ),
    "cancel_split": (
        [
            lambda t: concat(*tf.split(t.x, 2)),
            lambda t: concat(*tf.split(t.x, [1, 2], 1), axis=1),
            lambda t: concat(t.y, *tf.split(t.x, 2), t.z),
        ],
        [
            lambda t: concat(*tf.split(t.x, 2), axis=1),
            lambda t: concat(*tf.split(t.x, 2)[::-1]),
            lambda t: concat(t.y, *tf.split(t.cube[:, :, 0], 3, 1)[:2], axis=1),
        ],
    ),
    "transpose_blocks_at_once": (
        [lambda t: concat(*flattened_blocks(t.wide)), lambda t: concat(*flattened_blocks(t.wide)[::-1], t.x[0])],
        [
            lambda t: concat(*flattened_blocks(t.wide)[:2]),
            lambda t: concat(*flattened_blocks(t.wide, axis=0)),
            lambda t: concat(*flattened_blocks(t.wide, order=[0, 1])),
            lambda t: [concat(*(parts := flattened_blocks(t.wide))), parts[0]],
        ],
    ),
    "cancel_unpack": (
        [lambda t: tf.stack(tf.unstack(t.x, axis=1), 1)],
        [lambda t: tf.stack(tf.unstack(t.x), 1), lambda t: tf.stack(tf.unstack(t.x, axis=1)[:2], 1)],
    ),
    "cancel_pack": (
        [lambda t: tf.unstack(tf.stack([t.x, t.y]))],
        [lambda t: tf.unstack(tf.stack([t.x, t.y]), axis=1)],
    ),
    "pick_packed_item": (
        [lambda t: tf.stack([t.x, t.y])[0], lambda t: tf.stack([t.x, t.y])[-1]],
        [
            lambda t: tf.stack([t.x, t.y], 1)[0],
            lambda t: tf.stack([t.x, t.y])[:1],
            lambda t: tf.stack([t.x, t.y])[0, 1:],
            lambda t: tf.stack([t.x, t.y])[t.j[1]],
        ],
    ),
    "combine_integer_constants": (
        [
            lambda t: t.i + (2**31 - 1) + 5,
            lambda t: t.i - 3 - 4,
            lambda t: 3 - t.i + 4,
            lambda t: 3 * (t.i * [1, 2, 3]),
        ],
        [
            lambda t: t.x + 3.0 + 4.0,
            lambda t: 3 - (t.i + 4),
            lambda t: tf.add(t.i, [1, 2, 3]) + np.int32([[1], [2]]),
            lambda t: shared(t.i + 3, lambda first: first + 4),
        ],
    ),
}

INEXACT = {
    "drop_zero_of_either_sign": (
        [lambda t: t.x + 0.0, lambda t: tf.nn.bias_add(t.x, full([3], 0))],
        [lambda t: t.batch + full([2, 3], 0)],
    ),
    "absorb_float_operand": ([lambda t: t.positive * 0.0], [lambda t: t.batch * 0.0]),
    "negate_instead_of_subtracting": ([lambda t: 0.0 - t.x], [lambda t: full([2, 3], 0) - t.batch]),
    "invert_float_comparison": ([lambda t: ~(t.x <= t.y)], []),
    "name_power": (
        [lambda t, exponent=exponent: t.positive**exponent for exponent in (1.0, 2.0, 0.5, -0.5, -1.0)],
        [lambda t: 2.0**t.x, lambda t: t.x**0.0, lambda t: t.batch ** full([2, 3], 2)],
    ),
    "name_reciprocal": ([lambda t: 1.0 / t.x], [lambda t: ops.Div(x=1, y=t.any_ints)]),
    "fuse_reciprocal_root": ([lambda t: 1.0 / tf.sqrt(t.positive)], []),
    "multiply_by_reciprocal_root": (
        [lambda t: t.x / tf.sqrt(t.positive)],
        [lambda t: shared(tf.sqrt(t.positive), lambda root: t.x / root)],
    ),
    "multiply_by_reciprocal": (
        [lambda t: t.x / [3.0, 5.0, -7.0]],
        [
            lambda t: t.x / 3e38,
            lambda t: t.x / 0.0,
            lambda t: ops.Div(x=t.i, y=3),
            lambda t: shared(tf.constant(3.0), lambda divisor: t.x / divisor),
        ],
    ),
    "fuse_log1p": (
        [lambda t: tf.math.log(1.0 + t.positive)],
        [lambda t: tf.math.log(2.0 + t.x), lambda t: tf.math.log(t.batch + full([2, 3], 1))],
    ),
    "fuse_expm1": ([lambda t: tf.exp(t.x) - 1.0], [lambda t: 1.0 - tf.exp(t.x)]),
    "fuse_log_softmax": (
        [lambda t: tf.math.log(tf.nn.softmax(t.x))],
        [lambda t: shared(tf.nn.softmax(t.x), tf.math.log)],
    ),
    "combine_float_constants": (
        [lambda t: t.x * 3.0 * 5.0, lambda t: tf.nn.bias_add(t.x, noise(3)) - 3.0],
        [
            lambda t: t.x * 1e-30 * 1e-30,
            lambda t: tf.cast(t.x, tf.float16) + 3.0 + 5.0,
            lambda t: tf.nn.bias_add(t.x, noise(3)) + full([1, 1, 1], 3),
            lambda t: tf.nn.bias_add(t.cube, noise(3), "NCHW") + 3.0,
        ],
    ),
    "hoist_common_factor": (
        [lambda t: t.z * t.x + t.batch * t.z, lambda t: t.x / t.z - t.y / t.z],
        [lambda t: t.z / t.x + t.z / t.y],
    ),
    "flatten_sums": (
        [lambda t: t.x + t.y + (t.z + t.x)],
        [lambda t: t.x + t.y + t.batch, lambda t: shared(t.x + t.y, lambda first: first + t.z)],
    ),
}


def cases(table, column):
    return [
        pytest.param(rule, build, id=f"{rule}-{index}")
        for rule, columns in table.items()
        for index, build in enumerate(columns[column])
    ]


def optimize(build, **options):
    with new_graph():
        inputs = Inputs()
        return check(build(inputs), inputs.feed, tolerance=1e-5 if options.get("aggressive") else 0, **options)


@pytest.mark.parametrize(("rule", "build"), cases(EXACT, 0) + cases(INEXACT, 0))
def test_rule_fires(rule, build):
    optimized = optimize(build, aggressive=rule in INEXACT, **ONLY)
    assert optimized.rules[rule]
    assert optimized.result.report["nodes_after"] <= optimized.result.report["nodes_before"]


@pytest.mark.parametrize(("rule", "build"), cases(EXACT, 1) + cases(INEXACT, 1))
def test_guard_holds(rule, build):
    assert not optimize(build, aggressive=rule in INEXACT, **ONLY).rules


@pytest.mark.parametrize(("rule", "build"), cases(INEXACT, 0))
def test_inexact_rule_waits_to_be_asked(rule, build):
    assert not optimize(build, **ONLY).rules


def test_every_rule_has_cases():
    rules = {rule.name: rule.is_exact for rule in rules_of(RULES)}
    assert rules == dict.fromkeys(EXACT, True) | dict.fromkeys(INEXACT, False)


def test_rules_fire_in_a_body():
    assert "Neg" not in optimize(lambda t: tf.function(lambda x: tf.negative(-x))(t.x), **ONLY).ops


def test_a_fed_node_is_not_bypassed():
    with new_graph():
        negated = -floats()
        assert not check(-negated, {negated: 3.0}, **ONLY).rules


def test_a_node_on_another_device_is_not_bypassed():
    def build(t):
        with tf.device("/cpu:0"):
            negated = -t.x
        return -negated

    assert not optimize(build, **ONLY).rules


def test_a_product_still_takes_a_snapshot_of_a_variable():
    with new_graph():
        variable = v1.Variable([1.0, 2.0], use_resource=False)
        snapshot = variable * 1.0
        with tf.control_dependencies([snapshot]):
            update = v1.assign_add(variable, [1.0, 1.0])
        assert not check(snapshot - update, init=[variable.initializer], **ONLY).rules


def test_a_product_with_zero_stays_in_its_branch():
    with new_graph():
        p, i = flag(), v1.placeholder(tf.int32, [])
        if_false, if_true = ops.Switch(data=i, pred=p)
        merged, _ = ops.Merge(inputs=[if_false * 0, if_true + 5])
        assert check(merged, [{p: True, i: 1}, {p: False, i: 1}], **ONLY).rules["absorb_operand"]


def test_a_new_constant_joins_the_frame_of_its_loop():
    with new_graph(control_flow_v2=False):
        n = v1.placeholder(tf.int32, [])
        optimized = check(tf.while_loop(lambda i: i < n, lambda i: [i + 3 + 4], [0]), {n: 10})
    assert optimized.rules["combine_integer_constants"]


@pytest.mark.parametrize(("producer", "op"), [(17, "Sub"), (21, "Expm1")])
def test_uses_no_op_younger_than_the_model(producer, op):
    with new_graph() as graph:
        tf.subtract(tf.exp(floats([2])), 1.0, name="out")
    graph_def = graph.as_graph_def()
    graph_def.versions.producer = producer
    assert Optimized(grappler.optimize(graph_def, fetch=["out"], aggressive=True)).nodes["out"].op == op


def test_a_trainable_model_keeps_gradients_of_zero(tmp_path):
    model = tf.Module()
    model.weights = [tf.Variable([1.0, 2.0]) for _ in range(3)]
    a, b, c = model.weights
    model.f = tf.function(lambda: a * 0.0 + tf.stack([a, b])[0] + tf.unstack(tf.stack([a, c]))[0], input_signature=[])
    tf.saved_model.save(model, str(tmp_path / "in"))
    grappler.optimize(tmp_path / "in", aggressive=True).save(tmp_path / "out")

    loaded = tf.saved_model.load(str(tmp_path / "out"))
    with tf.GradientTape() as tape:
        y = loaded.f()
    assert [gradient.numpy().tolist() for gradient in tape.gradient(y, list(loaded.weights))] == [
        [2, 2],
        [0, 0],
        [0, 0],
    ]
