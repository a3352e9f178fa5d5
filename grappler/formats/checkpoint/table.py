"""The index's container: a LevelDB table, which maps sorted byte strings to byte strings.

table   data blocks, an unused block, a directory block whose values locate the data blocks, footer
block   entries, offsets of the entries with whole keys, how many those are, compression type, checksum
entry   varints (key bytes shared with the last entry, further key bytes, value bytes), key, value
footer  varints (offset and size of the unused block, and of the directory), padding, magic number
"""

from collections.abc import Iterable, Iterator, Mapping

import google_crc32c

from grappler.errors import InputError
from grappler.formats.checkpoint import snappy
from grappler.formats.checkpoint.coding import UINT32, encode_varints, mask, read_varints, verify

MAX_KEYS = 2_000_000
MAX_INDEX_BYTES = 256 << 20  # of the file, and again of its entries in full, which a small file can inflate to

_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_BYTES = 48
_UNCOMPRESSED, _SNAPPY = 0, 1
_TRAILER_BYTES = 1 + UINT32.size  # compression type and checksum


def is_table(data: memoryview) -> bool:
    return len(data) >= _FOOTER_BYTES and data[-len(_MAGIC) :] == _MAGIC


def read_table(data: memoryview) -> dict[bytes, bytes]:
    if not is_table(data):
        raise InputError("it is not a checkpoint index, or it is cut short")
    if len(data) > MAX_INDEX_BYTES:
        raise InputError(f"its {len(data):,} bytes are past the limit of {MAX_INDEX_BYTES:,} for an index")
    blocks = data[:-_FOOTER_BYTES]
    (_, _, offset, size), _ = read_varints(data[-_FOOTER_BYTES:], 0, 4)
    directory = _collect(_block_entries(_read_block(blocks, offset, size)))
    return _collect(_data_entries(blocks, directory.values()))


def _collect(entries: Iterable[tuple[bytes, bytes]]) -> dict[bytes, bytes]:
    table: dict[bytes, bytes] = {}
    n_bytes = 0
    for key, value in entries:
        if table and key <= next(reversed(table)):  # TensorFlow searches by halving, and would find other values
            raise InputError("its keys are out of order")
        table[key] = value
        n_bytes += len(key) + len(value)
        if len(table) > MAX_KEYS or n_bytes > MAX_INDEX_BYTES:
            raise InputError(f"it is past the limit of {MAX_KEYS:,} keys or {MAX_INDEX_BYTES:,} bytes for an index")
    return table


def _data_entries(blocks: memoryview, locations: Iterable[bytes]) -> Iterator[tuple[bytes, bytes]]:
    end = 0
    for location in locations:
        (offset, size), _ = read_varints(location, 0, 2)
        if offset < end:  # listing one block again and again would take quadratic time
            raise InputError("its blocks overlap")
        end = offset + size + _TRAILER_BYTES
        yield from _block_entries(_read_block(blocks, offset, size))


def _read_block(blocks: memoryview, offset: int, size: int) -> memoryview:
    if offset + size + _TRAILER_BYTES > len(blocks):
        raise InputError("a block does not fit in the file")
    block = blocks[offset : offset + size + _TRAILER_BYTES]
    verify(UINT32.unpack_from(block, size + 1)[0], google_crc32c.value(block[: size + 1]))
    compression = block[size]
    if compression == _SNAPPY:
        return memoryview(snappy.decompress(block[:size], MAX_INDEX_BYTES))
    if compression != _UNCOMPRESSED:
        raise InputError(f"a block has the unknown compression type {compression}")
    return block[:size]


def _block_entries(block: memoryview) -> Iterator[tuple[bytes, bytes]]:
    n_whole_keys = int.from_bytes(block[-UINT32.size :], "little")
    end = len(block) - (n_whole_keys + 1) * UINT32.size
    if end < 0:
        raise InputError("a block is too small for its list of keys")
    key, position = b"", 0
    while position < end:
        (n_shared, n_further, n_value_bytes), key_start = read_varints(block, position, 3)
        value_start = key_start + n_further
        position = value_start + n_value_bytes
        if n_shared > len(key) or position > end:
            raise InputError("an entry does not fit in its block")
        key = key[:n_shared] + block[key_start:value_start]
        yield key, bytes(block[value_start:position])


def encode_table(table: Mapping[bytes, bytes]) -> bytes:
    """A table of at least one key, in one data block."""
    encoded = bytearray()

    def append_block(entries: Mapping[bytes, bytes]) -> bytes:
        block = _encode_block(entries)
        location = encode_varints(len(encoded), len(block) - _TRAILER_BYTES)
        encoded.extend(block)
        return location

    directory = {max(table): append_block(table)}
    footer = append_block({}) + append_block(directory)
    return bytes(encoded) + footer.ljust(_FOOTER_BYTES - len(_MAGIC), b"\0") + _MAGIC


def _encode_block(entries: Mapping[bytes, bytes]) -> bytearray:
    block, offsets = bytearray(), []
    for key, value in sorted(entries.items()):
        offsets.append(len(block))
        block += encode_varints(0, len(key), len(value)) + key + value
    offsets = offsets or [0]  # even an empty block lists one
    block += b"".join(map(UINT32.pack, [*offsets, len(offsets)]))
    block.append(_UNCOMPRESSED)
    return block + UINT32.pack(mask(google_crc32c.value(block)))
