"""The values of --bind and --shape, as text or as Python objects."""

import json
import re
from typing import Any

import numpy as np

from grappler.graph.tensors import MAX_RANK
from grappler.ops.facts import Shape
from grappler.schema import dtypes
from grappler.schema.dtypes import Array

_UNKNOWN_SIZES = ("?", "-1", "none")


def parse_shape(value: Any) -> Shape:
    """`1,?,3`; nothing for a scalar; a lone `?` for any rank. ValueError says what is wrong."""
    if value is None or (isinstance(value, str) and value.strip() == "?"):
        return None
    sizes = re.findall(r"[^\s,x\[\]()]+", value) if isinstance(value, str) else map(str, np.ravel(value))
    words = [size.lower() for size in sizes]
    if len(words) > MAX_RANK or not all(word in _UNKNOWN_SIZES or re.fullmatch(r"[0-9]{1,18}", word) for word in words):
        raise ValueError(f"{value!r} is no shape; write it like 1,224,224,3, with ? for an unknown size")
    return tuple([None if word in _UNKNOWN_SIZES else int(word) for word in words])


def is_compatible(a: Shape, b: Shape) -> bool:
    if a is None or b is None:
        return True
    return len(a) == len(b) and all(
        x == y for x, y in zip(a, b, strict=True) if isinstance(x, int) and isinstance(y, int)
    )


def parse_value(value: Any, dtype: int) -> Array:
    """`false`, `0.5`, `1,2` or `[[1,2],[3,4]]`; for a string, the text itself. ValueError says what is wrong."""
    numpy_type, problem = dtypes.to_numpy(dtype), f"{value!r} is no {dtypes.name_of(dtype)} value"
    if numpy_type is None:
        raise ValueError(problem)
    if dtype == dtypes.STRING:
        encode = np.frompyfunc(lambda item: item if isinstance(item, bytes) else str(item).encode(), 1, 1)
        return np.array(encode(np.array(value, object)), object)
    try:
        given = np.array(_literal(value) if isinstance(value, str) else value)
        with np.errstate(all="ignore"):
            array = given.astype(numpy_type)
    except (ValueError, TypeError, OverflowError, RecursionError):
        raise ValueError(problem) from None
    if given.dtype.kind in "OSU" or (numpy_type.kind in "biu" and not np.array_equal(array, given)):
        raise ValueError(problem)
    return array


def _literal(text: str) -> Any:
    try:
        return int(text) if text.lstrip("+-").isdecimal() else float(text)
    except ValueError:
        return json.loads(text.lower() if "," not in text or text.startswith("[") else f"[{text.lower()}]")
