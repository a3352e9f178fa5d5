"""Dtypes, shapes and attributes as users write and read them, and as kinds hold them."""

import numbers
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from grappler.errors import InputError
from grappler.graph.kinds import Kind
from grappler.ops.facts import Shape
from grappler.schema import dtypes
from grappler.schema.messages import POOL
from grappler_core.attrs import FunctionRef

PlainShape: TypeAlias = tuple[int | None, ...] | None


class DType(int):
    """TensorFlow's number for a type. It equals the type's name and its numpy type, and numpy takes it as one."""

    @property
    def name(self) -> str:
        return dtypes.name_of(int(self))

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return dtypes.to_numpy(int(self))

    def __eq__(self, other: object) -> bool:
        try:
            return int(self) == (int(other) if isinstance(other, int) else as_dtype(other))
        except InputError:
            return False

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = int.__hash__

    def __repr__(self) -> str:
        return self.name


@cache
def _dtypes_by_name() -> dict[str, int]:
    values = [v for v in POOL.FindEnumTypeByName("tensorflow.DataType").values if 0 < v.number < dtypes.REF_OFFSET]
    names = ((v.name, v.name.removeprefix("DT_").lower(), dtypes.name_of(v.number)) for v in values)
    return {name: value.number for value, spellings in zip(values, names, strict=True) for name in spellings}


def as_dtype(value: Any) -> int:
    """From a name, a numpy or TensorFlow type, or TensorFlow's number."""
    known = _dtypes_by_name()
    number = getattr(value, "as_datatype_enum", value)
    if isinstance(number, int) and not isinstance(number, bool) and int(number) in known.values():
        return int(number)
    if isinstance(value, np.dtype | type):
        value = "string" if np.dtype(value).kind in "OSU" else np.dtype(value).name
    if isinstance(value, str) and value in known:
        return known[value]
    raise InputError(f"{value!r} is no dtype")


def plain_shape(shape: Shape) -> PlainShape:
    """With None for each size that is no number."""
    return None if shape is None else tuple([size if isinstance(size, int) else None for size in shape])


def as_attribute(attr_type: str, value: Any) -> Any:
    """In the form of `Kind.attrs`, for an attribute of this OpDef type, such as "list(int)"."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    is_list = isinstance(value, list | tuple)
    if attr_type.startswith("list(") and is_list:
        return tuple([as_attribute(attr_type[5:-1], item) for item in value])
    if attr_type == "type":
        return as_dtype(value)
    if attr_type == "string" and isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if attr_type == "bool" and value in (False, True):
        return bool(value)
    if attr_type == "int" and isinstance(value, int) and -(2**63) <= value < 2**63:
        return int(value)
    if attr_type == "float" and isinstance(value, numbers.Real):
        return float(np.float32(float(value)))
    if attr_type == "shape" and (value is None or is_list):
        return None if value is None else tuple([None if s in (None, -1) else as_attribute("int", s) for s in value])
    if attr_type == "func" and isinstance(value, str | FunctionRef):
        return FunctionRef(value, b"") if isinstance(value, str) else value
    raise InputError(f"{value!r} is no {attr_type}")


def shown_attribute(kind: Kind, name: str) -> Any:
    value, attr_type = kind.attrs[name], kind.signature.attr_types.get(name) if kind.signature else None
    if attr_type == "tensor" and kind.op == "Const":
        return read_only(kind.value)
    return DType(value) if attr_type == "type" else tuple(map(DType, value)) if attr_type == "list(type)" else value


def read_only(array: dtypes.Array | None) -> dtypes.Array | None:
    """Every node of a kind shares its value."""
    if array is not None:
        array = array.view()
        array.flags.writeable = False
    return array


def as_array(value: Any, dtype: int) -> dtypes.Array:
    """InputError if that changes it by more than rounding a float."""
    numpy_type, given = dtypes.to_numpy(dtype), np.asarray(value)
    if dtype == dtypes.STRING:
        items = np.asarray(value, object)
        if all(isinstance(item, str | bytes) for item in items.flat):
            encoded = [item.encode() if isinstance(item, str) else item for item in items.flat]
            return np.array(encoded, object).reshape(items.shape)
    elif numpy_type is not None and given.dtype.kind in ("biufVc" if dtype in dtypes.COMPLEXES else "biufV"):
        with np.errstate(all="ignore"):
            array = given.astype(numpy_type, copy=given.flags.writeable)  # the caller may go on to change it
        if dtype in dtypes.FLOATS or dtype in dtypes.COMPLEXES or (array == given).all():
            return array
    raise InputError(f"{np.array2string(given, threshold=6)} is no {dtypes.name_of(dtype)}")


def as_numpy(value: Any) -> dtypes.Array:
    """InputError if it cannot be a constant."""
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.asarray(None)
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        hint = "; take one of its outputs" * hasattr(value, "outputs")
        raise InputError(f"{value!r} is no tensor, number or array{hint}")
    return array


def natural_dtype(value: Any) -> int:
    """That of a constant about which nothing else is known. For Python's numbers, it is the one TensorFlow takes."""
    array = as_numpy(value)
    if isinstance(value, np.ndarray | np.generic):
        return as_dtype(array.dtype)
    fits_int32 = array.dtype.kind == "i" and np.array_equal(array, array.astype(np.int32))
    return dtypes.INT32 if fits_int32 else dtypes.FLOAT if array.dtype.kind == "f" else as_dtype(array.dtype)
