"""Writing a checkpoint that TensorFlow's RestoreV2 reads."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from grappler.errors import InputError
from grappler.formats.checkpoint import layout, stored
from grappler.formats.checkpoint.stored import StoredTensor
from grappler.formats.checkpoint.table import encode_table
from grappler.formats.prefixes import index_path
from grappler.schema.messages import serialize


def write_checkpoint(
    prefix: Path, tensors: Mapping[str, StoredTensor], between_pieces: Callable[[], None] = lambda: None
) -> None:
    """One shard, and the same bytes for the same tensors. Not atomic: write in a new folder, then rename that."""
    table = {layout.HEADER_KEY: serialize(layout.Header(num_shards=1, version={"producer": layout.VERSION}))}
    with _create(layout.shard_path(prefix, 0, 1)) as shard:
        for key, tensor in sorted(tensors.items()):
            try:
                table[_table_key(key)] = _append(shard, tensor, between_pieces)
            except InputError as error:
                raise InputError(f"cannot write {key!r} to the checkpoint {prefix}: {error}") from error
    with _create(index_path(prefix)) as index:
        index.write(encode_table(table))


@contextmanager
def _create(path: Path) -> Iterator[BinaryIO]:
    path.unlink(missing_ok=True)  # the tensors may be mapped from this very file, and truncating it would lose them
    with path.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())  # it may be about to replace the only other copy


def _table_key(key: str) -> bytes:
    encoded = layout.encode_key(key)
    if not layout.names_a_tensor(encoded):
        raise InputError("the format reserves this key")
    return encoded


def _append(shard: BinaryIO, tensor: StoredTensor, between_pieces: Callable[[], None]) -> bytes:
    """Write a tensor, and return its entry for the index."""
    shape = {"dim": [{"size": size} for size in tensor.shape]}
    offset = shard.tell()
    checksum = stored.write(shard, tensor, between_pieces)
    size = shard.tell() - offset
    return serialize(layout.Entry(dtype=tensor.dtype, shape=shape, offset=offset, size=size, crc32c=checksum))
