"""Whenever an evaluator answers, TensorFlow gives the same answer: bit for bit, where it claims to be exact."""

import re

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from grappler.ops.families import EVALUATORS, EXACT_IF, SHAPE_RULES, evaluate, is_exact
from support import graphs
from support.draws import DTYPES, edge_values, is_float
from support.op_calls import REJECTIONS, attrs_of, call, run_eagerly
from support.random_calls import BINARY, FAMILIES, UNARY, random_calls

N_CALLS_PER_DTYPE = 12
MAX_ULPS = 8
ACCUMULATING = {"AddN", "BiasAddGrad", "Cumsum", "LogSoftmax", "Mean", "Sum"} | {
    op for op in EVALUATORS if re.search(r"MatMul|Einsum|Conv\dD|Conv2d|Segment(Sum|Mean)|Scatter(Nd|Add|Sub)", op)
}


def ours(case):
    inputs = [np.broadcast_to(x, x.shape) for x in case.flat_inputs]  # read-only
    is_exact(case.op, inputs)  # folding asks this first, so it must bear any call
    return evaluate(case.op, attrs_of(case), inputs)


def ones(*shape):
    return np.ones(shape, np.float32)


def assert_same(case, actual, expected):
    assert type(actual) is np.ndarray, case
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), case
    if actual.tobytes() == expected.tobytes():
        return
    if is_exact(case.op, case.flat_inputs):
        graphs.assert_same(expected, actual)
        return
    tolerance = float(ml_dtypes.finfo(actual.dtype).eps) * (MAX_ULPS if actual.itemsize > 2 else 1)
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    # A sum that cancels is right to the last bits of its terms.
    scale = max(np.abs(x).max(initial=1) for x in case.flat_inputs) if case.op in ACCUMULATING else 0
    scale = 1 if case.op in ("Elu", "Selu") else scale  # exp(x) - 1
    np.testing.assert_allclose(actual, expected, tolerance, tolerance * scale, err_msg=str(case))
    zeros = (actual == 0) & (expected == 0)
    if case.op == "Round":  # a zero's sign is all that is inexact about it
        np.testing.assert_array_equal(actual, expected)
        return
    assert (np.signbit(actual) == np.signbit(expected))[zeros].all(), case


def count_agreements(cases):
    n_answered = 0
    for case in cases:
        if (outputs := ours(case)) is not None:
            n_answered += 1
            try:
                expected = run_eagerly(case)
            except REJECTIONS as error:
                pytest.fail(f"TensorFlow rejects {case}: {error}")
            for pair in zip(outputs, expected, strict=True):
                assert_same(case, *pair)
    return n_answered


def test_every_evaluator_has_random_calls_and_a_shape_rule():
    assert EVALUATORS.keys() == FAMILIES.keys()
    assert EVALUATORS.keys() <= SHAPE_RULES.keys()


@pytest.mark.parametrize("op", sorted(FAMILIES))
def test_random_calls(op):
    assert count_agreements(case for dtype in DTYPES for case in random_calls(op, dtype, N_CALLS_PER_DTYPE)) >= 6


@pytest.mark.parametrize("op", sorted(set(UNARY.split() + BINARY.split()) - {"LogicalAnd", "LogicalNot", "LogicalOr"}))
def test_edge_values(op):
    """The values that an evaluator accepts one by one, in one tensor, which takes TensorFlow's vectorized path."""
    n_inputs, cases = 1 if op in UNARY.split() else 2, []
    for dtype in map(np.dtype, [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int8, np.int64, np.uint8]):
        columns = [grid.ravel() for grid in np.meshgrid(*[edge_values(dtype)] * n_inputs)]
        attrs = attrs_of(call(op, *columns))
        rows = zip(*[column[:, None] for column in columns], strict=True)
        accepted = [evaluate(op, attrs, row) is not None for row in rows]
        cases.append(call(op, *[column[accepted] for column in columns]))
    assert count_agreements(cases) or op == "Conj"


FLOAT_TYPES = list(filter(is_float, DTYPES))
NOT_FOR_FLOATS = """
    BitwiseAnd BitwiseOr BitwiseXor Conj Invert LeftShift LogicalAnd LogicalNot LogicalOr RightShift TruncateDiv
"""


@pytest.mark.parametrize(
    "op", sorted({*UNARY.split(), *BINARY.split()} - {*EXACT_IF.keys() - {"Round"}, *NOT_FOR_FLOATS.split()})
)
def test_exact_ops_give_the_same_bits_on_long_tensors(op):
    """Approximations hide in the vectorized path, and in that for a scalar operand."""
    x, y = np.random.default_rng(0).uniform(-20, 20, (2, 5003))
    x = np.abs(x) if op == "Round" else x
    operands = [(x,)] if op in UNARY.split() else [(x, y), (x, y[:1].reshape(())), (x[:1].reshape(()), y)]
    cases = [call(op, *[a.astype(dtype) for a in arrays]) for arrays in operands for dtype in FLOAT_TYPES]
    assert count_agreements(cases)


ACCUMULATIONS = {
    "AddN": lambda x: call("AddN", tuple(x)),
    "BiasAddGrad": lambda x: call("BiasAddGrad", x),
    "Cumsum": lambda x: call("Cumsum", x, 1),
    "Mean": lambda x: call("Mean", x, 1),
    "Sum": lambda x: call("Sum", x, [0, 1]),
    "Prod": lambda x: call("Prod", x[0, :4], 0),
    "Cumprod": lambda x: call("Cumprod", x[0, :4], 0),
    "MatMul": lambda x: call("MatMul", x, x, transpose_b=True),
    "BatchMatMulV2": lambda x: call("BatchMatMulV2", x[None], x.T.copy()),
    "Einsum": lambda x: call("Einsum", (x[:3, :20], x[:2, :20]), equation="ab,cb->ca"),
    "Conv2D": lambda x: call("Conv2D", x[None, ..., None], x[:3, :3, None, None], strides=[1] * 4, padding="SAME"),
    "SegmentSum": lambda x: call("SegmentSum", x, np.arange(len(x)) // 4),
    "UnsortedSegmentSum": lambda x: call("UnsortedSegmentSum", x, np.arange(len(x)) % 4 - 1, 3),
    "ScatterNd": lambda x: call("ScatterNd", np.arange(len(x))[:, None] % 4, x, np.int64([4, x.shape[1]])),
    "TensorScatterSub": lambda x: call("TensorScatterSub", x[:4], np.arange(len(x))[:, None] % 4, x),
    "Range": lambda x: call("Range", x[0, 0, ...], np.array(999, x.dtype), np.abs(x[0, 1, ...]).reshape(())),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("op", ACCUMULATIONS)
def test_accumulations_are_exact_on_small_integers_only(op, dtype):
    rng = np.random.default_rng(0)
    x = (rng.integers(1, 40, (21, 333)) * rng.choice([-1, 1], (21, 333))).astype(dtype)
    case = ACCUMULATIONS[op](x)
    assert is_exact(op, case.flat_inputs) and count_agreements([case])
    for rounded in (x / 41, x * 2.0**53):
        assert not is_exact(op, ACCUMULATIONS[op](rounded).flat_inputs)


@pytest.mark.parametrize("source", [dtype for dtype in DTYPES if dtype.kind not in "Obc"], ids=str)
def test_casts_of_edge_values(source):
    cases = []
    for target in DTYPES:
        attrs = {"DstT": tf.as_dtype(target).as_datatype_enum, "Truncate": False}
        accepted = [x for x in edge_values(source) if evaluate("Cast", attrs, [np.asarray(x)]) is not None]
        cases.append(call("Cast", np.array(accepted, source), DstT=tf.as_dtype(target)))
    assert count_agreements(cases) == len(DTYPES) - 1  # all but string


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int64, np.float16, np.float32])
@pytest.mark.parametrize("k", [1, 7, 299, 300])
def test_top_k_breaks_ties_as_each_of_its_kernels_does(k, dtype):
    extremes = [x for x in edge_values(np.dtype(dtype)) if abs(float(x)) >= 1]
    assert count_agreements([call("TopKV2", np.random.default_rng(k).choice(extremes, (3, 300)), k)])


def test_round_is_exact_but_for_the_sign_of_a_zero():
    case = call("Round", [-0.25, -2.5, 0.5, 1.5] * 5)
    assert count_agreements([case]) and not is_exact("Round", case.flat_inputs)


def test_softmax_of_masked_logits():
    assert count_agreements([call("Softmax", [[1.0, -np.inf, 2.0], [-1e9, 0.0, 3.0]])])


def test_xla_makes_the_same_key_of_a_seed():
    compiled = tf.function(lambda seed: tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed), jit_compile=True)
    seed = np.int32([2**31 - 1, 7])
    graphs.assert_same(list(compiled(seed)), ours(call("StatelessRandomGetKeyCounter", seed)))


def test_a_double_is_rounded_twice_on_its_way_to_half():
    just_above_a_tie = np.float64(1 + 2**-11 + 2**-30)
    case = call("Cast", just_above_a_tie, DstT=tf.float16)
    assert ours(case) == run_eagerly(case)


@pytest.mark.parametrize(
    "case",
    [
        call("FloorDiv", 1, 0),
        call("Div", -(2**31), -1),
        call("FloorMod", -(2**31), -1),
        call("Pow", 2, -1),
        call("LeftShift", 1, 32),
        call("Cast", float("nan"), DstT=tf.int32),
        call("Cast", 2.0**31, DstT=tf.int32),
        call("Cast", -1.0, DstT=tf.uint8),
        call("Cast", 1.1, DstT=tf.bfloat16, Truncate=True),
        call("Mul", 1e-30, 1e-10),
        call("Greater", 1e-40, 0.0),
        call("Maximum", 0.0, -0.0),
        call("ArgMax", [1.0, float("nan")], 0),
        call("Sum", [3e38, 3e38, -3e38], 0),
        call("Prod", [1e-30, 1e-30, 1e30], 0),
        call("Sum", [-0.0, -0.0], 0),
        call("MatMul", [[0.0]], [[-1.0]]),
        call("Sum", np.ones(4096, np.float16), 0),
        call("Gather", [1, 2], -1),
        call("DynamicStitch", ([0, 2],), ([5, 6],)),
        call("Range", 0.0, 1e18, 1.0),
        call("Split", 0, [], num_split=2**31 - 1),
        call("RandomUniform", [2], dtype=tf.float32),
        call("SpaceToBatchND", ones(1, 1), np.int64([2**41]), np.int64([[2**40, 0]])),
        call("Elu", [-1e-5, 1e-5]),
        call("Erf", np.float64(1e200)),
        call("Softmax", [-np.inf, -np.inf]),
        call("Softmax", np.ones(3, np.float16)),
        call("TopKV2", [1.0, float("nan")], 1),
        call("TopKV2", [0.0, -0.0], 1),
        call("TopKV2", [1, 3, 2], 2, sorted=False),
        call("TensorScatterUpdate", [1, 2], [[0], [0]], [3, 4]),
        call("ScatterNd", [[2]], [1], [2]),
        call("ScatterNd", [[-1]], [1], [2]),
        call("UnsortedSegmentSum", [1], [2], 2),
        call("UnsortedSegmentMax", [-np.inf], [0], 1),
        call("SegmentSum", [1, 2], [1, 0]),
        call("SegmentSum", [1], [2**31 - 2]),
        call("StatelessRandomGetKeyCounter", [-1, 2]),
        call("Conv3D", ones(1, 3, 3, 3, 1), ones(1, 1, 1, 1, 1), strides=[1, 3, 3, 3, 1], padding="SAME"),
        call("Conv2D", ones(1, 2, 2, 4), ones(1, 1, 2, 2), strides=[1] * 4, padding="SAME"),  # in two groups
    ],
    ids=lambda case: case.op,
)
def test_declines_what_is_undefined_or_depends_on_the_platform(case):
    assert ours(case) is None
