"""Seeded random dtypes, shapes and tensors, with the values at each dtype's edges."""

import random

import ml_dtypes
import numpy as np

from grappler.schema import dtypes

DTYPES = [
    dtypes.to_numpy(dtype)
    for dtype in sorted(dtypes.INTEGERS | dtypes.FLOATS | dtypes.COMPLEXES | {dtypes.BOOL, dtypes.STRING})
]


def is_float(dtype):
    return dtypes.from_numpy(dtype) in dtypes.FLOATS


def edge_values(dtype):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([0, 1, 2, 7, limits.max, limits.max - 1, limits.min, max(limits.min, -1)], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2.5, 30, 100, 2**15, np.inf, limits.max, limits.tiny, limits.smallest_subnormal]
    return np.array([np.nan, *(sign * float(size) for size in sizes for sign in (1.0, -1.0))]).astype(dtype)


class Draw(random.Random):
    """Random shapes, axes and tensors of one dtype."""

    def __init__(self, seed, dtype):
        super().__init__(f"{seed} {dtype}")
        self.dtype = dtype

    def flag(self):
        return self.random() < 0.5

    def rarely(self):
        return self.random() < 0.06

    def size(self):
        return self.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 4])

    def shape(self, least=0, most=3):
        return [self.size() for _ in range(self.randint(least, most))]

    def filled_shape(self, rank):
        return [0 if self.random() < 0.02 else self.randint(1, 4) for _ in range(rank)]

    def near(self, number):
        return number + self.choice([-1, 1]) if self.rarely() else number

    def like(self, shape):
        return [abs(self.near(size)) for size in shape]

    def broadcastable(self, shape):
        return self.like([1 if self.random() < 0.3 else size for size in shape[self.choice([0, 0, 1, 3]) :]])

    def axis(self, rank):
        return self.near(self.randrange(-rank, rank) if rank else 0)

    def axes(self, rank):
        return [self.near(axis - rank * self.flag()) for axis in self.sample(range(rank), self.randint(0, rank))]

    def indices(self, shape, size):
        offset = self.near(0)
        return self.filled(shape, np.int32, lambda: self.randrange(size or 1) + offset)

    def filled(self, shape, dtype, draw_one):
        return np.array([draw_one() for _ in range(int(np.prod(shape)))], dtype).reshape(shape)

    def tensor(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind in "Ob":
            choices = [b"", b"a", b"a\0", b"\xffb"] if dtype.kind == "O" else [False, True]
            return self.filled(shape, dtype, lambda: self.choice(choices))
        if dtype.kind == "c":
            return self.filled(shape, dtype, lambda: complex(self.randint(-2, 2) / 2, self.randint(-2, 2)))
        if self.random() < 0.25:
            edges = edge_values(dtype)
            return self.filled(shape, dtype, lambda: self.choice(edges))
        if is_float(dtype):
            return self.filled(shape, dtype, lambda: self.gauss(0, 2))
        return self.filled(shape, dtype, lambda: self.randint(0 if dtype.kind == "u" else -6, 9))
