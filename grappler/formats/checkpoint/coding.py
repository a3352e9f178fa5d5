"""Varints and checksums, as both the index and the shards store them."""

import struct

from grappler.errors import InputError

UINT32 = struct.Struct("<I")


class ChecksumError(InputError):
    """Bytes disagree with their checksum. The fuzzer repairs its inputs from these fields."""

    def __init__(self, stored: int, computed: int) -> None:
        super().__init__(stored, computed)
        self.stored, self.computed = stored, computed

    def __str__(self) -> str:
        return f"bad checksum (stored {self.stored:08x}, computed {self.computed:08x}): the file is damaged"


def mask(crc: int) -> int:
    """The stored form of a CRC32C: rotated and offset, since a plain CRC is weak on data that holds CRCs."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def verify(stored: int, crc: int) -> None:
    if stored != mask(crc):
        raise ChecksumError(stored, mask(crc))


def read_varints(data: bytes | memoryview, position: int, count: int) -> tuple[list[int], int]:
    """`count` unsigned 64-bit varints, and the position after them."""
    values: list[int] = []
    value = shift = 0
    while len(values) < count:
        if position >= len(data) or shift > 63:
            raise InputError("a number is cut short or too long: the file is damaged")
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            values.append(value)
            value = shift = 0
    return values, position


def encode_varints(*values: int) -> bytes:
    encoded = bytearray()
    for value in values:
        while value >= 0x80:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)
