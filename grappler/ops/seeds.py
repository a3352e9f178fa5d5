"""The key and the counter that a stateless random op makes of its seed."""

import numpy as np

from grappler.ops.facts import Attrs
from grappler.ops.operands import INDICES, read_sizes, require
from grappler.ops.table import always_shaped, evaluator
from grappler.schema.dtypes import Array

_WORD = 1 << 32
_SCRAMBLING_KEY = (0x3EC8F720, 0x02461E29)  # TensorFlow's choice

always_shaped([(1,), (2,)], "StatelessRandomGetKeyCounter")


def _philox(counter: tuple[int, int, int, int], key: tuple[int, int]) -> tuple[int, int, int, int]:
    """Philox-4x32-10, of Salmon et al., "Parallel random numbers: as easy as 1, 2, 3"."""
    (a, b, c, d), (first, second) = counter, key
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = divmod(0xD2511F53 * a, _WORD), divmod(0xCD9E8D57 * c, _WORD)
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
        first, second = (first + 0x9E3779B9) % _WORD, (second + 0xBB67AE85) % _WORD
    return a, b, c, d


@evaluator("StatelessRandomGetKeyCounter", INDICES)
def compute_key_and_counter(attrs: Attrs, seed: Array) -> list[Array]:
    first, second = read_sizes(seed)
    require(max(first, second) < 2**31)  # XLA makes another key of a larger seed, or of a negative one
    a, b, c, d = _philox((first, 0, second, 0), _SCRAMBLING_KEY)
    return [np.array([a + b * _WORD], np.uint64), np.array([0, c + d * _WORD], np.uint64)]
