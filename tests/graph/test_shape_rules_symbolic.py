"""What shape rules know beyond TensorFlow's shapes: symbols and small values. And what they must not claim."""

import contextlib
import tracemalloc

import pytest

from grappler.ops.derived_sizes import Broadcast, Multiple
from grappler.ops.dims import broadcast, is_known, n_elements, same_shape
from grappler.ops.facts import SCALAR, Fact, NotModelled, Symbol
from grappler.ops.families import SHAPE_RULES
from grappler.schema.dtypes import BOOL, FLOAT, INT32, INT64

s, t = Symbol(), Symbol()
either = Broadcast(frozenset({s, t}))
HUGE = 2**62
SOME_VECTOR = Fact((None,))
DEFAULTS = {
    **dict.fromkeys(["T", "out_type"], INT32),
    **dict.fromkeys(["begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"], 0),
    **dict.fromkeys(["axis", "batch_dims", "keep_dims"], 0),
}


def shaped(*dims):
    return Fact(dims)


def vector(*values):
    return Fact((len(values),), values)


def scalar(value):
    return Fact((), (value,))


def infer(op, *inputs, **attrs):
    return SHAPE_RULES[op](DEFAULTS | attrs, *inputs)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [(s, s, s), (s, 1, s), (s, 5, 5), (s, 0, 0), (s, t, either), (s, either, either), (s, None, None)],
)
def test_broadcast(a, b, expected):
    assert broadcast((2, a), (b,)) == broadcast((b,), (2, a)) == (2, expected)


def test_only_numbers_are_known_but_symbols_can_be_the_same():
    shapes = [None, (None, 2), (s, 2), (3, 2), ()]
    assert [is_known(shape) for shape in shapes] == [False, False, False, True, True]
    assert [n_elements(shape) for shape in shapes] == [None, None, None, 6, 1]
    assert [same_shape(shape, shape) for shape in shapes] == [False, False, True, True, True]


@pytest.mark.parametrize(
    ("source", "target", "expected"),
    [
        ((s, 4, 5), (-1, 20), (s, 20)),
        ((s, 4, 5), (None, 20), (s, 20)),
        ((s, 4, 5), (s, -1), (s, 20)),
        ((s, t, 6), (t, s, 2, -1), (t, s, 2, 3)),
        ((s, 4, 5), (-1, 5), (Multiple(s, 4), 5)),
        ((Multiple(s, 4), 5), (-1, 4, 5), (s, 4, 5)),
        ((Multiple(s, 4), 5), (-1, 8, 5), (None, 8, 5)),
        ((s, 4, 5), (s, None), (s, None)),  # any size fits when s is 0
        ((s, t), (s, -1), (s, None)),  # (0, 1) when both are 0
    ],
)
def test_reshape(source, target, expected):
    assert infer("Reshape", Fact(source), vector(*target)) == Fact(expected)


@pytest.mark.parametrize(
    ("op", "a", "b", "expected"),
    [
        ("AddV2", s, 0, s),
        ("AddV2", 2**31 - 1, 1, None),
        ("Sub", s, s, 0),
        ("Mul", 1, s, s),
        ("Mul", None, 0, 0),
        ("FloorDiv", -7, 2, -4),
        ("FloorMod", -7, 2, 1),
        ("Maximum", s, 0, s),
        ("Maximum", s, 1, None),
        ("Minimum", s, -1, -1),
        ("Equal", s, s, True),
        ("Equal", s, t, None),
        ("NotEqual", s, -1, True),
        ("GreaterEqual", s, 0, True),
        ("Greater", s, 0, None),
        ("LogicalAnd", None, False, False),
        ("LogicalOr", True, None, True),
    ],
)
def test_operators(op, a, b, expected):
    assert infer(op, scalar(a), scalar(b)) == (SCALAR if expected is None else scalar(expected))


def test_symbols_travel_through_shape_vectors():
    shape = infer("Shape", shaped(s, 7, t))
    batch = infer("StridedSlice", shape, vector(0), vector(1), vector(1), shrink_axis_mask=1)
    assert batch == scalar(s)
    assert infer("Pack", batch, scalar(-1)) == vector(s, -1)
    assert infer("ConcatV2", shape, shaped(1), scalar(0)) == vector(s, 7, t, None)
    assert infer("GatherV2", shape, vector(2, 0), scalar(0)) == vector(t, s)
    assert infer("Slice", shape, vector(1), vector(-1)) == vector(7, t)
    assert infer("Unpack", shape, num=3) == [scalar(s), scalar(7), scalar(t)]
    assert infer("Split", scalar(0), shape, num_split=3) == [vector(s), vector(7), vector(t)]
    assert infer("DynamicStitch", vector(0, 1, 2), scalar(1), shape, scalar(1)) == vector(s, 1, t)
    assert infer("Tile", vector(s), vector(2)) == infer("Fill", vector(2), batch) == vector(s, s)
    assert infer("Select", vector(True, False), vector(s, 1), vector(2, t)) == vector(s, t)
    assert infer("Prod", vector(1, s), vector(0)) == scalar(s)
    assert infer("Range", scalar(0), batch, scalar(1)) == shaped(s)


def test_a_cast_keeps_only_what_fits():
    assert infer("Cast", vector(s, 3), SrcT=INT32, DstT=INT64) == vector(s, 3)
    assert infer("Cast", vector(s, 3, 2**31), SrcT=INT64, DstT=INT32) == vector(None, 3, None)
    assert infer("Cast", vector(s, 3), SrcT=INT32, DstT=BOOL) == vector(None, True)
    assert infer("Cast", vector(s, 3), SrcT=INT32, DstT=FLOAT) == shaped(2)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ((s, 5), (s, 5), [vector(), vector()]),
        ((s, 5), (5,), [SOME_VECTOR, vector(0)]),
        ((s, 5), (1, 5), [SOME_VECTOR, SOME_VECTOR]),  # nothing is reduced when s is 1
        ((s, 5), (1, 1), [SOME_VECTOR, vector(0, 1)]),
    ],
)
def test_broadcast_gradient_args(a, b, expected):
    assert infer("BroadcastGradientArgs", vector(*a), vector(*b)) == expected


@pytest.mark.parametrize(
    ("op", "inputs", "attrs"),
    [
        ("Range", [scalar(0), scalar(HUGE), scalar(1)], {"Tidx": INT64}),
        ("Fill", [vector(HUGE, HUGE), scalar(1)], {}),
        ("Fill", [shaped(HUGE), scalar(1)], {}),
        ("Tile", [Fact((1, 1), (1,)), vector(HUGE, 0)], {}),
        ("BroadcastTo", [scalar(1), vector(HUGE, 0)], {}),
        ("AddV2", [scalar(1), shaped(HUGE, 0)], {}),
        ("Split", [scalar(0), shaped(0)], {"num_split": HUGE}),
        ("Unpack", [shaped(None)], {"num": HUGE}),
        ("Pack", [Fact((HUGE, 0), ())], {"axis": 1}),
        ("Slice", [vector(1), vector(0), vector(HUGE)], {}),
        ("Pad", [Fact(), shaped(HUGE, 2)], {}),
        ("DynamicStitch", [scalar(HUGE), scalar(1)], {}),
    ],
)
def test_huge_values_cost_little(op, inputs, attrs):
    tracemalloc.start()
    with contextlib.suppress(NotModelled):
        infer(op, *inputs, **attrs)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2**21


def test_ranks_cannot_double_without_end():
    with pytest.raises(ValueError, match="too many dimensions"):
        infer("Gather", shaped(*[1] * 200), shaped(*[1] * 200))
