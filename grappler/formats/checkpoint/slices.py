"""Partitioned variables. Their entry lists slices, and each slice is a tensor under a key of its own."""

import math
import re
from bisect import bisect_left
from typing import TypeAlias

import numpy as np

from grappler.errors import InputError
from grappler.formats.checkpoint.layout import SLICE_KEY_PREFIX
from grappler.formats.checkpoint.stored import CHUNK_BYTES, ELEMENT_BYTES, StoredTensor
from grappler.formats.input_file import InputFile
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message

MAX_SLICES = 100_000

Extent: TypeAlias = tuple[int, int]  # start and length, as written
Region: TypeAlias = tuple[range, ...]  # the indices along each axis

_WHOLE_AXIS: Extent = (0, -1)
_NUMBER = "[0-9]{1,19}"
_EXTENT = f"(?:-|{_NUMBER},{_NUMBER})"
_SPEC = re.compile(f"((?:{_NUMBER} )+)({_EXTENT}(?::{_EXTENT})*)")


def whole(shape: tuple[int, ...]) -> Region:
    return tuple(map(range, shape))


def shape_of(region: Region) -> tuple[int, ...]:
    return tuple(map(len, region))


def intersect(first: Region, second: Region) -> Region:
    return tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def extents_of(slice_proto: Message) -> list[Extent]:
    return [(extent.start, extent.length if extent.HasField("length") else -1) for extent in slice_proto.extent]


def region_of(extents: list[Extent], shape: tuple[int, ...]) -> Region:
    if len(extents) != len(shape):
        raise InputError(f"a slice of {len(extents):,} dimensions disagrees with its shape {list(shape)}")
    region = []
    for extent, size in zip(extents, shape, strict=True):
        start, length = (0, size) if extent == _WHOLE_AXIS else extent
        if not 0 <= start <= start + length <= size:
            raise InputError(f"the slice {start},{length} lies outside its shape {list(shape)}")
        region.append(range(start, start + length))
    return tuple(region)


def parse_spec(spec: str, shape: tuple[int, ...]) -> Region:
    """RestoreV2's shape and slice: the whole variable's sizes, then `start,length` or `-` for each axis."""
    if not (match := _SPEC.fullmatch(spec)):
        raise InputError(f"{spec!r} is not a shape and a slice, such as '10 4 0,5:-'")
    if tuple(map(int, match[1].split())) != shape:
        raise InputError(f"its shape {list(shape)} disagrees with the shape in {spec!r}")
    axes = (axis.partition(",") for axis in match[2].split(":"))
    return region_of([(int(start), int(length)) if length else _WHOLE_AXIS for start, _, length in axes], shape)


def slice_key(key: bytes, extents: list[Extent]) -> bytes:
    """The key, the rank and the extents in TensorFlow's "ordered code", whose bytes sort as the values do."""
    escaped = b"\0\xff".join(part.replace(b"\xff", b"\xff\0") for part in key.split(b"\0"))
    rank = bytes([1, len(extents)] if extents else [0])  # its size in bytes comes first
    numbers = b"".join(_ordered_number(number) for extent in extents for number in extent)
    return SLICE_KEY_PREFIX + escaped + b"\0\1" + rank + numbers


def _ordered_number(number: int) -> bytes:
    """Two's complement in n bytes, with the first n bits flipped."""
    n_bytes = max(number, ~number).bit_length() // 7 + 1
    flipped_bits = ((1 << n_bytes) - 1) << 7 * n_bytes
    return (number % (1 << 8 * n_bytes) ^ flipped_bits).to_bytes(n_bytes, "big")


def assemble(dtype: int, wanted: Region, pieces: list[tuple[Region, StoredTensor, InputFile]]) -> StoredTensor:
    """Copy a region, of one axis or more, out of the stored pieces that reach into it."""
    _check_tiling(wanted, [intersect(wanted, region) for region, _, _ in pieces])
    element = np.dtype(object if dtype == dtypes.STRING else f"V{ELEMENT_BYTES[dtype]}")
    result = np.empty(shape_of(wanted), element)
    for region, tensor, shard in pieces:
        flat = np.array(tensor.data, element) if isinstance(tensor.data, list) else np.frombuffer(tensor.data, element)
        stored = flat.reshape(tensor.shape)
        shared = intersect(wanted, region)
        source, target = _part(stored, region, shared), _part(result, wanted, shared)
        n_rows = max(1, CHUNK_BYTES // stored.strides[0])
        for row in range(0, len(source), n_rows):
            target[row : row + n_rows] = source[row : row + n_rows]
            shard.release()
    flat = result.ravel()
    data = flat.tolist() if dtype == dtypes.STRING else flat.view(np.uint8).data.toreadonly()
    return StoredTensor(dtype, result.shape, data)


def _part(array: Array, region: Region, part: Region) -> Array:
    """The view of `part` in an array that holds `region`."""
    return array[tuple(slice(b.start - a.start, b.stop - a.start) for a, b in zip(region, part, strict=True))]


def _check_tiling(wanted: Region, parts: list[Region]) -> None:
    """Every element must come from exactly one part: their sizes add up, and they leave no gap."""
    if sum(math.prod(shape_of(part)) for part in parts) != math.prod(shape_of(wanted)) or not _covers(wanted, parts):
        raise InputError("its slices overlap or leave a gap")


def _covers(wanted: Region, parts: list[Region]) -> bool:
    # The parts' edges cut the region into a grid: marking its cells is cheaper than marking elements.
    cuts = [
        sorted({edge for axis in axes for edge in (axis.start, axis.stop)}) for axes in zip(wanted, *parts, strict=True)
    ]
    covered = np.zeros([len(edges) - 1 for edges in cuts], bool)
    for part in parts:
        cells = (
            slice(bisect_left(edges, axis.start), bisect_left(edges, axis.stop))
            for edges, axis in zip(cuts, part, strict=True)
        )
        covered[tuple(cells)] = True
    return bool(covered.all())
