"""The comparison that the other tests rely on."""

import numpy as np
import pytest
import tensorflow as tf

from support.graphs import assert_same, check, floats, new_graph, noise

DTYPES = [np.float16, tf.bfloat16.as_numpy_dtype, np.float32, np.float64, np.complex64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("tolerance", [0, 1e-2])
@pytest.mark.parametrize(
    ("expected", "actual"),
    [([6e4, 1], [6e4, 9]), (-0.0, 0.0), (np.inf, 6e4), (np.inf, -np.inf), (1, np.nan), (np.nan, 1), ([1], [[1]])],
)
def test_a_difference_is_found(expected, actual, tolerance, dtype):
    expected, actual = np.array(expected, dtype), np.array(actual, dtype)
    assert_same(expected, expected.copy(), tolerance)
    with pytest.raises(AssertionError):
        assert_same(expected, actual, tolerance)


def test_the_last_bit_counts_unless_a_tolerance_is_given():
    one, next_up = np.float32(1), np.nextafter(np.float32(1), np.float32(2))
    assert_same(one, next_up, tolerance=1e-6)
    with pytest.raises(AssertionError):
        assert_same(one, next_up)


def test_a_nans_payload_does_not_count():
    assert_same(*np.uint32([[0x7FC00000], [0xFFC00001]]).view(np.float32))


@pytest.mark.parametrize("pair", [(np.float32(1), np.float64(1)), (10**6, 10**6 + 1), (b"a", b"b")])
def test_a_tolerance_is_for_the_values_of_floats_only(pair):
    with pytest.raises(AssertionError):
        assert_same(*pair, tolerance=0.1)


@pytest.mark.parametrize("tolerance", [0, 1e-6])
def test_check_notices_a_rewrite_that_rounds_differently(tolerance):
    with new_graph():
        x = floats([100])
        arguments = {"outputs": x / 3.0, "feeds": {x: noise(100)}, "aggressive": True, "tolerance": tolerance}
        if tolerance:
            check(**arguments)
        else:
            with pytest.raises(AssertionError, match="expected"):
                check(**arguments)
