"""What the reader and the writer must agree on: file names, keys and the index's messages."""

from pathlib import Path

from grappler.schema.messages import message_class

VERSION = 1
HEADER_KEY = b""
SLICE_KEY_PREFIX = b"\0"

Header = message_class("BundleHeaderProto")
Entry = message_class("BundleEntryProto")


def shard_path(prefix: Path, shard_id: int, n_shards: int) -> Path:
    """Only two numbers come from the index, so it cannot name a file outside the folder."""
    return Path(f"{prefix}.data-{shard_id:05d}-of-{n_shards:05d}")


def names_a_tensor(key: bytes) -> bool:
    return key != HEADER_KEY and not key.startswith(SLICE_KEY_PREFIX)


def encode_key(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def decode_key(key: bytes) -> str:
    """Keys need not be UTF-8; `encode_key` gives the same bytes back."""
    return key.decode(errors="surrogateescape")
