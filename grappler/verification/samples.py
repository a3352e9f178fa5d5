"""Seeded random inputs. A graph does not say what it accepts, so each trial has recipes to try in turn."""

import itertools
import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.verification.strings import StringMaker

Sizes: TypeAlias = tuple[int | None, ...]

MAX_SAMPLE_ELEMENTS = 1 << 26
SPARSE_PARTS = ("indices", "values", "dense_shape")
_RANKS = (2, 1, 0, 4, 3, 5)
_INTEGER_LIMITS = (10, 2, 1)  # exclusive; small ones are valid indices, labels and lengths


class Trial(NamedTuple):
    seed: int
    sizes: tuple[tuple[int, int], ...]  # to try for an unknown first dimension and for the other unknown ones
    lowest_float: float
    boolean: bool | None  # of scalars; None is random
    spreads_ids: bool = False


# After small sizes come those that stacks of strided convolutions accept. The last trial has no negative float, for
# models that give only NaNs otherwise.
TRIALS = (
    Trial(0, ((2, 3), (2, 2), (2, 32), (2, 96), (2, 224), (64, 64), (256, 40), (1, 299), (1, 1)), -1.0, False),
    Trial(1, ((3, 5), (3, 3), (3, 64), (1, 128), (1, 256), (96, 96), (300, 40), (1, 32), (1, 1)), -1.0, True),
    Trial(2, ((1, 1), (4, 4), (1, 48), (1, 224), (128, 128), (256, 40)), 0.05, None),
)
# For a model that looks its inputs up: many of them, from all over its tables.
ID_TRIAL = Trial(3, ((16, 4), (4, 32), (1, 224), (1, 1)), -1.0, False, spreads_ids=True)


@dataclass(frozen=True)
class Input:
    tensor: str
    dtype: int
    shape: Sizes | None
    sparse_part: str = ""  # then `shape` is that of the whole sparse tensor
    ids: Array | range | None = None  # the keys or row numbers of the table that these integers are looked up in


class _Recipe(NamedTuple):
    sizes: tuple[int, int]
    rank: int
    n_channels: int
    integer_limit: int
    make_string: StringMaker
    boolean: bool | None


def candidates(inputs: Sequence[Input], trial: Trial, string_makers: list[StringMaker]) -> Iterator[dict[str, Array]]:
    """Feeds, by tensor, each unlike those before it. Those that depart least from the first guess come first."""
    types = {spec.dtype for spec in inputs}
    choices: tuple[Sequence[Any], ...] = (
        trial.sizes,
        _RANKS,
        (3, 1),
        _INTEGER_LIMITS if types & dtypes.INTEGERS else _INTEGER_LIMITS[:1],
        string_makers if dtypes.STRING in types else string_makers[:1],
        tuple(dict.fromkeys((trial.boolean, False, True))) if dtypes.BOOL in types else (False,),
    )
    ranked = sorted(itertools.product(*map(enumerate, choices)), key=lambda picks: sum(index for index, _ in picks))
    seen = set()
    for picks in ranked:
        recipe = _Recipe(*(choice for _, choice in picks))
        shapes = tuple(_shape(spec, recipe) for spec in inputs)
        key = (shapes, recipe.integer_limit, recipe.make_string, recipe.boolean)
        if key not in seen and all(math.prod(shape) <= MAX_SAMPLE_ELEMENTS for shape in shapes):
            seen.add(key)
            yield {spec.tensor: _sample(spec, shape, recipe, trial) for spec, shape in zip(inputs, shapes, strict=True)}


def _shape(spec: Input, recipe: _Recipe) -> tuple[int, ...]:
    shape = (None,) * recipe.rank if spec.shape is None else spec.shape
    first, other = recipe.sizes
    guesses = [first, *[1 if spec.sparse_part else other] * len(shape)]
    if len(shape) == 4:
        guesses[3] = recipe.n_channels
    return tuple(guess if size is None else size for size, guess in zip(shape, guesses, strict=False))


def _sample(spec: Input, shape: tuple[int, ...], recipe: _Recipe, trial: Trial) -> Array:
    if spec.sparse_part == "indices":  # every element is present
        return np.argwhere(np.ones(shape, bool))
    if spec.sparse_part == "dense_shape":
        return np.array(shape, np.int64)
    if spec.sparse_part:
        shape = (math.prod(shape),)
    rng = np.random.default_rng([trial.seed, zlib.crc32(spec.tensor.encode())])
    if spec.dtype == dtypes.STRING:
        return np.array([recipe.make_string(rng) for _ in range(math.prod(shape))], object).reshape(shape)
    values: Any
    if spec.dtype == dtypes.BOOL:
        values = rng.random(shape) < 0.5 if shape or recipe.boolean is None else recipe.boolean
    elif spec.ids is not None and trial.spreads_ids:  # at even steps, from the last to the first
        places = np.linspace(len(spec.ids) - 1, 0, math.prod(shape), dtype=np.int64)
        values = rng.permutation([spec.ids[place] for place in places]).reshape(shape)
    elif spec.dtype in dtypes.INTEGERS:
        is_image = spec.dtype == dtypes.UINT8 and recipe.integer_limit == _INTEGER_LIMITS[0]
        values = rng.integers(0, 256 if is_image else recipe.integer_limit, shape)
    else:  # a scalar is often a rate or a probability
        values = rng.uniform(trial.lowest_float if shape else 0.05, 1, shape)
        if spec.dtype in dtypes.COMPLEXES:
            values = values + 1j * rng.uniform(-1, 1, shape)
    return np.asarray(values).astype(dtypes.to_numpy(spec.dtype))
