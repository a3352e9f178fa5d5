"""Which weight of one model is which of the other, and how far apart the two are."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from grappler.api.diffing.weights import Weight
from grappler.schema import dtypes
from grappler.schema.dtypes import Array

MIN_SIMILAR_ELEMENTS = 32  # fewer may be correlated by chance
MIN_CORRELATION = 0.8
MIN_VECTOR_CORRELATION = 0.99  # the scales, means and biases of one layer resemble each other
SAMPLE_ELEMENTS = 1024

_ORDER = ("changed", "only_in_a", "only_in_b", "unknown", "reshaped", "same")


class _Pair(NamedTuple):
    a: Weight
    b: Weight
    matched_by: str


def compare_weights(a: list[Weight], b: list[Weight]) -> list[dict[str, Any]]:
    """A row for each pair and for each weight without a partner, the largest change first."""
    matcher = _Matcher(a, b)
    matcher.by_key("name", lambda weight: weight.fingerprint and (weight.name, weight.fingerprint))
    matcher.by_telling_value()
    matcher.by_key("name", lambda weight: weight.name)
    matcher.by_equal_value()
    matcher.by_key("value", lambda weight: weight.digest if weight.is_notable else None)  # in another shape
    matcher.by_scope()
    matcher.by_similarity()
    rows = [row for pair in matcher.pairs if (row := _row_of_pair(pair))]
    rows += [_row("only_in_a", weight, None) for weight in matcher.left(a) if weight.is_notable]
    rows += [_row("only_in_b", None, weight) for weight in matcher.left(b) if weight.is_notable]
    return sorted(rows, key=lambda row: (_ORDER.index(row["status"]), -(row["relative_change"] or 0)))


def _telling_value(weight: Weight) -> Hashable:
    """The fingerprint of a weight that no other equals by chance, as two biases of zeros would."""
    if not (weight.is_notable and weight.fingerprint):
        return None
    first = next(weight.pieces(), np.empty(0))[:SAMPLE_ELEMENTS]
    return weight.fingerprint if (first != first[:1]).any() else None


class _Matcher:
    """Each method pairs up some of the weights that those before it have left."""

    def __init__(self, a: list[Weight], b: list[Weight]) -> None:
        self._a, self._b = a, b
        self._paired: set[Weight] = set()
        self.pairs: list[_Pair] = []

    def left(self, weights: list[Weight]) -> list[Weight]:
        return [weight for weight in weights if weight not in self._paired]

    def _add(self, a: Weight, b: Weight, matched_by: str) -> None:
        self.pairs.append(_Pair(a, b, matched_by))
        self._paired |= {a, b}

    def by_key(self, matched_by: str, key_of: Callable[[Weight], Hashable]) -> None:
        for a, b in self._sole_holders(key_of):
            self._add(a, b, matched_by)

    def _sole_holders(self, key_of: Callable[[Weight], Hashable]) -> list[tuple[Weight, Weight]]:
        """For each key that just one weight of each model has, those two."""
        ours, theirs = _grouped(self.left(self._a), key_of), _grouped(self.left(self._b), key_of)
        return [(ours[key][0], theirs[key][0]) for key in ours if len(ours[key]) == len(theirs.get(key, ())) == 1]

    def by_telling_value(self) -> None:
        """It counts for more than a name, since names shift when a layer is added. A swap is no such shift."""
        pairs = self._sole_holders(_telling_value)
        if {a.name for a, _ in pairs} != {b.name for _, b in pairs}:
            for a, b in pairs:
                self._add(a, b, "value")

    def by_equal_value(self) -> None:
        """In order. One may stand for several, since equal constants get merged, and inlining copies them."""
        ours, theirs = (_grouped(side, lambda weight: weight.fingerprint) for side in (self._a, self._b))
        for key in (key for key in ours if key in theirs):
            left_a, left_b = ([w for w in self.left(side[key]) if w.is_notable] for side in (ours, theirs))
            for index in range(max(len(left_a), len(left_b))):
                a = left_a[index] if index < len(left_a) else ours[key][0]
                self._add(a, left_b[index] if index < len(left_b) else theirs[key][0], "value")

    def by_scope(self) -> None:
        """What is made from `conv/kernel` is named like `conv/kernel/scaled`."""
        for sources, results in ((self._a, self._b), (self._b, self._a)):
            by_name = {weight.name: weight for weight in self.left(sources) if weight.is_notable}
            for result in self.left(results):
                scope = result.name
                while (scope := scope.rpartition("/")[0]) and scope not in by_name:
                    pass
                if scope and by_name[scope].shape == result.shape:
                    pair = (by_name.pop(scope), result)
                    self._add(*(pair if sources is self._a else pair[::-1]), "name")

    def by_similarity(self) -> None:
        """For weights that were renamed, and also rounded, scaled or trained a little further."""
        ours, theirs = (_grouped(self.left(side), _shape_if_comparable) for side in (self._a, self._b))
        for shape in (shape for shape in ours if shape in theirs):
            samples = np.stack([_sample(weight) for weight in theirs[shape]])
            for weight in ours[shape]:
                correlations = samples @ _sample(weight)
                needed = MIN_CORRELATION if len(weight.shape or ()) > 1 else MIN_VECTOR_CORRELATION
                if correlations[best := int(correlations.argmax())] >= needed:
                    self._add(weight, theirs[shape][best], "similarity")
                    samples[best] = 0


def _grouped(weights: Iterable[Weight], key_of: Callable[[Weight], Hashable]) -> dict[Hashable, list[Weight]]:
    groups = defaultdict(list)
    for weight in weights:
        if (key := key_of(weight)) is not None:
            groups[key].append(weight)
    return dict(groups)


def _shape_if_comparable(weight: Weight) -> Hashable:
    is_comparable = weight.dtype in dtypes.FLOATS and weight.size >= MIN_SIMILAR_ELEMENTS and weight.fingerprint
    return weight.shape if is_comparable else None


@np.errstate(all="ignore")
def _sample(weight: Weight) -> Array:
    """Centered and of length 1, so that the product of two is their correlation. Zeros if there is none."""
    values = next(weight.pieces())[:SAMPLE_ELEMENTS].astype(np.float64)
    values -= values.mean()
    return np.nan_to_num(values / np.linalg.norm(values), posinf=0, neginf=0)


def _row_of_pair(pair: _Pair) -> dict[str, Any] | None:
    """None for small constants that agree."""
    a, b, matched_by = pair
    is_alike = (a.dtype, a.shape) == (b.dtype, b.shape)
    if a.fingerprint is None or b.fingerprint is None:
        status = "unknown" if is_alike else "changed"
    elif (a.dtype, a.digest) == (b.dtype, b.digest):
        status = "same" if is_alike else "reshaped"
    else:
        status = "changed"
    if not (a.is_notable or b.is_notable or (status == "changed" and a.is_number)):
        return None
    row = _row(status, a, b) | {"matched_by": matched_by}
    can_subtract = a.shape == b.shape and all(each.is_number and each.fingerprint for each in (a, b))
    return row | _distance(a, b) if status == "changed" and can_subtract else row


def _row(status: str, a: Weight | None, b: Weight | None) -> dict[str, Any]:
    sides = {"a": a and a.to_json(), "b": b and b.to_json()}
    return {"status": status, **sides, "matched_by": None, "max_change": None, "relative_change": None}


@np.errstate(all="ignore")
def _distance(a: Weight, b: Weight) -> dict[str, float | None]:
    """The largest change of an element, and the change's norm over that of A. None where that is not finite."""
    wide = np.complex128 if {a.dtype, b.dtype} & dtypes.COMPLEXES else np.float64
    largest = change_norm = norm = np.float64(0)
    for before, after in zip(a.pieces(), b.pieces(), strict=True):
        before, after = before.astype(wide), after.astype(wide)
        change = np.abs(after - before)
        change[(before == after) | (np.isnan(before) & np.isnan(after))] = 0
        largest = np.maximum(largest, change.max())
        change_norm = np.hypot(change_norm, np.linalg.norm(change))
        norm = np.hypot(norm, np.linalg.norm(before[np.isfinite(before)]))
    figures = {"max_change": largest, "relative_change": change_norm / norm}
    return {key: float(value) if math.isfinite(value) else None for key, value in figures.items()}
