"""Snappy decompression. Some builds of TensorFlow compress the index's blocks, and those are small.

A stream is its decompressed size as a varint, then elements: literal bytes, or a copy of earlier output. The low two
bits of an element's first byte, its tag, say which.
"""

from grappler.errors import InputError
from grappler.formats.checkpoint.coding import read_varints

_LITERAL, _SHORT_COPY, _COPY, _FAR_COPY = range(4)
_MAX_LENGTH_IN_TAG = 60  # past this, a literal's tag says how many bytes its length takes
_DAMAGED = "a compressed block is damaged"


def decompress(data: memoryview, max_bytes: int) -> bytearray:
    (size,), position = read_varints(data, 0, 1)
    if size > max_bytes:
        raise InputError(f"a compressed block of {size:,} bytes is past the limit of {max_bytes:,}")

    def take(n_bytes: int) -> memoryview:
        nonlocal position
        position += n_bytes
        if position > len(data):
            raise InputError(_DAMAGED)
        return data[position - n_bytes : position]

    def take_number(n_bytes: int) -> int:
        return int.from_bytes(take(n_bytes), "little")

    output = bytearray()
    while len(output) < size:
        tag = take_number(1)
        kind, length = tag & 3, (tag >> 2) + 1
        if kind == _LITERAL:
            output += take(length if length <= _MAX_LENGTH_IN_TAG else take_number(length - _MAX_LENGTH_IN_TAG) + 1)
            continue
        if kind == _SHORT_COPY:
            length, distance = (tag >> 2 & 7) + 4, tag >> 5 << 8 | take_number(1)
        else:
            distance = take_number(2 if kind == _COPY else 4)
        if not 0 < distance <= len(output):
            raise InputError(_DAMAGED)
        start = len(output) - distance
        pattern = output[start : start + length]  # a copy that runs into its own output repeats
        output += (pattern * (length // distance + 1))[:length]
    if len(output) != size or position != len(data):
        raise InputError(_DAMAGED)
    return output
