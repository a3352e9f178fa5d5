"""One tensor's bytes in a shard.

Numbers lie in row-major order, little-endian. Strings are their lengths as varints, a checksum of the lengths, and
then their bytes end to end.
"""

import math
from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import BinaryIO, NamedTuple

import google_crc32c
import numpy as np

from grappler.errors import InputError
from grappler.formats.checkpoint.coding import UINT32, encode_varints, mask, read_varints, verify
from grappler.formats.input_file import InputFile
from grappler.schema import dtypes
from grappler.schema.messages import POOL

MAX_RANK = 64  # numpy's
MAX_TENSOR_BYTES = 256 << 30
MAX_STRINGS = 50_000_000  # in one tensor; each becomes a Python object
CHUNK_BYTES = 8 << 20  # how much of a shard to touch before handing its pages back

# Types narrower than a byte are not packed: each element takes a whole one.
_TYPES_BY_WIDTH = {
    1: "BOOL INT8 UINT8 QINT8 QUINT8 INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN "
    "FLOAT8_E5M2 FLOAT8_E5M2FNUZ FLOAT8_E4M3FN FLOAT8_E4M3FNUZ FLOAT8_E4M3B11FNUZ",
    2: "HALF BFLOAT16 INT16 UINT16 QINT16 QUINT16",
    4: "FLOAT INT32 UINT32 QINT32",
    8: "DOUBLE INT64 UINT64 COMPLEX64",
    16: "COMPLEX128",
}
_DATA_TYPES = POOL.FindEnumTypeByName("tensorflow.DataType").values_by_name
ELEMENT_BYTES = {
    _DATA_TYPES[f"DT_{name}"].number: width for width, names in _TYPES_BY_WIDTH.items() for name in names.split()
}


class StoredTensor(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    data: memoryview | list[bytes]  # flat bytes; a flat list for strings


def check_declaration(dtype: int, shape: tuple[int, ...]) -> None:
    """Refuse a type or a size before anything is allocated for it."""
    if dtype != dtypes.STRING and dtype not in ELEMENT_BYTES:
        raise InputError(f"its type is {dtypes.name_of(dtype)}, and only numbers and strings are supported")
    if len(shape) > MAX_RANK:
        raise InputError(f"its {len(shape):,} dimensions are past the limit of {MAX_RANK}")
    if any(size < 0 for size in shape):
        raise InputError(f"its shape {list(shape)} is not fully known")
    # An empty dimension counts as 1, or it would hide others that overflow.
    if math.prod(size or 1 for size in shape) * ELEMENT_BYTES.get(dtype, 1) > MAX_TENSOR_BYTES:
        raise InputError(f"its shape {list(shape)} is past the limit of {MAX_TENSOR_BYTES:,} bytes for a tensor")
    if dtype == dtypes.STRING and math.prod(shape) > MAX_STRINGS:
        raise InputError(f"its shape {list(shape)} is past the limit of {MAX_STRINGS:,} strings for a tensor")


def check_size(dtype: int, shape: tuple[int, ...], n_bytes: int) -> None:
    n_elements = math.prod(shape)
    fits = (
        n_bytes >= n_elements + UINT32.size if dtype == dtypes.STRING else n_bytes == n_elements * ELEMENT_BYTES[dtype]
    )
    if not fits:
        raise InputError(
            f"its size of {n_bytes:,} bytes disagrees with its shape {list(shape)} of {dtypes.name_of(dtype)}"
        )


def verify_numbers(shard: InputFile, data: memoryview, checksum: int) -> None:
    verify(checksum, _extend_crc(0, shard, data))


def decode_strings(shard: InputFile, data: memoryview, n_strings: int, checksum: int) -> list[bytes]:
    lengths, position = read_varints(data, 0, n_strings)
    start = position + UINT32.size
    if start + sum(lengths) != len(data):
        raise InputError(f"its size of {len(data):,} bytes disagrees with the lengths of its strings")
    crc = _crc_of_lengths(lengths)
    verify(UINT32.unpack_from(data, position)[0], crc)
    verify(checksum, _extend_crc(crc, shard, data[position:]))
    strings = [bytes(data[begin:end]) for begin, end in pairwise(accumulate(lengths, initial=start))]
    shard.release()
    return strings


def write(shard: BinaryIO, tensor: StoredTensor, between_pieces: Callable[[], None]) -> int:
    """Returns the checksum."""
    check_declaration(tensor.dtype, tensor.shape)
    if not isinstance(tensor.data, list):
        check_size(tensor.dtype, tensor.shape, tensor.data.nbytes)
        crc = 0
        for start in range(0, len(tensor.data), CHUNK_BYTES):
            between_pieces()
            shard.write(piece := tensor.data[start : start + CHUNK_BYTES])
            crc = google_crc32c.extend(crc, piece)
        return mask(crc)
    if len(tensor.data) != math.prod(tensor.shape):
        raise InputError(f"its {len(tensor.data):,} strings disagree with its shape {list(tensor.shape)}")
    lengths = [len(string) for string in tensor.data]
    crc = _crc_of_lengths(lengths)
    rest = b"".join([UINT32.pack(mask(crc)), *tensor.data])
    shard.write(encode_varints(*lengths) + rest)
    return mask(google_crc32c.extend(crc, rest))


def _crc_of_lengths(lengths: list[int]) -> int:
    """Not of the varints: each length counts as 32 bits, or as 64 if it needs them."""
    halves = np.array(lengths, "<u8").view("<u4").reshape(-1, 2)
    return google_crc32c.value(halves[(halves != 0) | [True, False]].tobytes())


def _extend_crc(crc: int, shard: InputFile, data: memoryview) -> int:
    for start in range(0, len(data), CHUNK_BYTES):
        crc = google_crc32c.extend(crc, data[start : start + CHUNK_BYTES])
        shard.release()
    return crc
