"""Reading a checkpoint. Its bytes are untrusted: whatever is wrong with them is an InputError."""

import glob
import math
from collections.abc import Iterator, KeysView
from contextlib import contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError

from grappler.errors import InputError
from grappler.formats import detection, prefixes
from grappler.formats.checkpoint import layout, slices, stored
from grappler.formats.checkpoint.stored import StoredTensor
from grappler.formats.checkpoint.table import is_table, read_table
from grappler.formats.input_file import InputFile
from grappler.graph.names import suggest
from grappler.schema import dtypes
from grappler.schema.messages import Message

MAX_KEPT_BYTES = 256 << 20  # of open shards after `release`; a small one is held in memory


class _Piece(NamedTuple):
    """Where a whole tensor, or one slice of it, is stored."""

    shard_id: int
    offset: int
    size: int
    checksum: int
    region: slices.Region


class _Variable(NamedTuple):
    dtype: int
    shape: tuple[int, ...]
    pieces: dict[slices.Region, _Piece]


class Checkpoint:
    """The tensors under a prefix. The index is read at once; a shard is opened when a tensor in it is read."""

    def __init__(self, prefix: Path, spares_memory: bool = False) -> None:
        """`prefix` may also be one of the checkpoint's files, or their folder."""
        self.prefix = prefixes.find_prefix(prefix)
        self._spares_memory = spares_memory
        self._index = open_index(self.prefix)
        with _explained(f"cannot read the checkpoint index {self._index.path}"):
            self._table = read_table(self._index.data)
            self._n_shards = _read_header(self._table).num_shards
        self._index.release()
        self._keys = {layout.decode_key(key): key for key in self._table if layout.names_a_tensor(key)}
        self._shards: dict[int, InputFile] = {}
        # A graph reads a partitioned variable once for each part, so neither of these is worked out twice.
        self._variables: dict[str, _Variable] = {}
        self._verified: set[_Piece] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._keys

    def keys(self) -> KeysView[str]:
        return self._keys.keys()

    @property
    def files(self) -> list[InputFile]:
        """The files opened so far."""
        return [self._index, *self._shards.values()]

    @property
    def paths(self) -> list[Path]:
        """Of the index, and of those of its shards that are there."""
        suffix = f"-of-{self._n_shards:05d}"
        return [file for file in prefixes.checkpoint_files(self.prefix) if file.name.endswith((".index", suffix))]

    def check_shards(self) -> None:
        """Raise unless each shard is there and long enough. No tensor is read, so no checksum is verified."""
        with _explained(f"the checkpoint {self.prefix} is not whole"):
            ends: dict[int, int] = {}
            for key, serialized in self._table.items():
                if key != layout.HEADER_KEY and not (entry := layout.Entry.FromString(serialized)).slices:
                    ends[entry.shard_id] = max(ends.get(entry.shard_id, 0), entry.offset + entry.size)
            for shard_id, end in ends.items():
                path = self._shard_path(shard_id)
                _check_length(path, path.stat().st_size, end)

    def declaration(self, key: str) -> tuple[int, tuple[int, ...]]:
        """The dtype and shape of a tensor that it has."""
        with _explained(f"cannot read {key!r} from the checkpoint {self.prefix}"):
            entry = layout.Entry.FromString(self._table[self._keys[key]])
            return entry.dtype, _shape(entry)

    def read(self, key: str, shape_and_slice: str = "") -> StoredTensor:
        """A tensor, or the part of it that a RestoreV2 spec such as "10 4 0,5:-" names, with checksums verified.

        Numbers that were stored as just that piece are not copied: their data is a view of the shard.
        """
        if key not in self:
            raise InputError(f"the checkpoint {self.prefix} has no tensor {key!r}{suggest(key, self._keys)}")
        with _explained(f"cannot read {key!r} from the checkpoint {self.prefix}"):
            if key not in self._variables:
                self._variables[key] = _read_variable(self._table, self._keys[key])
            dtype, shape, pieces = self._variables[key]
            wanted = slices.parse_spec(shape_and_slice, shape) if shape_and_slice else slices.whole(shape)
            if wanted in pieces:
                return self._load(dtype, pieces[wanted])
            needed = [piece for region, piece in pieces.items() if all(slices.intersect(region, wanted))]
            loaded = [(piece.region, self._load(dtype, piece), self._shard(piece.shard_id)) for piece in needed]
            return slices.assemble(dtype, wanted, loaded)

    def release(self) -> None:
        """Hand back the memory that reading took. What was read stays valid, and a shard is opened again if need be."""
        for shard in self._shards.values():
            shard.release()
        while len(self._shards) > 1 and sum(len(shard.data) for shard in self._shards.values()) > MAX_KEPT_BYTES:
            del self._shards[next(iter(self._shards))]

    def _load(self, dtype: int, piece: _Piece) -> StoredTensor:
        shard = self._shard(piece.shard_id)
        shard.check()
        end = piece.offset + piece.size
        _check_length(shard.path, len(shard.data), end)
        data, shape = shard.data[piece.offset : end], slices.shape_of(piece.region)
        if dtype == dtypes.STRING:
            return StoredTensor(dtype, shape, stored.decode_strings(shard, data, math.prod(shape), piece.checksum))
        if piece not in self._verified:
            stored.verify_numbers(shard, data, piece.checksum)
            self._verified.add(piece)
        return StoredTensor(dtype, shape, data)

    def _shard(self, shard_id: int) -> InputFile:
        if shard_id not in self._shards:
            self._shards[shard_id] = InputFile(self._shard_path(shard_id), spares_memory=self._spares_memory)
        return self._shards[shard_id]

    def _shard_path(self, shard_id: int) -> Path:
        if not 0 <= shard_id < self._n_shards:
            raise InputError(f"a tensor is said to be in shard {shard_id}, but there are {self._n_shards}")
        if not (path := layout.shard_path(self.prefix, shard_id, self._n_shards)).is_file():
            raise InputError(f"a shard is missing: there is no file {path}")
        detection.refuse_pointer(path)
        return path


def _check_length(shard: Path, n_bytes: int, n_needed: int) -> None:
    if n_bytes < n_needed:
        raise InputError(f"the shard {shard} is too short: it has {n_bytes:,} bytes of {n_needed:,} or more")


@contextmanager
def _explained(context: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{context}: {error}") from error
    except DecodeError as error:
        raise InputError(f"{context}: an entry of the index is damaged") from error
    except MemoryError as error:
        raise InputError(f"{context}: it does not fit in memory") from error


def open_index(prefix: Path) -> InputFile:
    if prefixes.has_index(prefix):
        detection.refuse_pointer(prefixes.index_path(prefix))
        return InputFile(prefixes.index_path(prefix))
    if "\0" in str(prefix):
        raise InputError(f"there is no checkpoint with the prefix {str(prefix)!r}")
    if _is_v1(prefix):
        raise InputError(
            f"the checkpoint {prefix} is in the old V1 format (TensorFlow 0.11 and before), which is not "
            "supported: restore it in TensorFlow and save it again"
        )
    raise InputError(f"there is no checkpoint with the prefix {prefix}{prefixes.suggest_prefixes(prefix)}")


def _is_v1(prefix: Path) -> bool:
    """V1 has no index: the tensors are in tables named PREFIX or PREFIX-00000-of-0000N."""
    with suppress(OSError, ValueError):
        stem = prefix.name.removesuffix("-?????-of-?????")  # savers record the pattern itself
        path = next(prefix.parent.glob(f"{glob.escape(stem)}-00000-of-?????"), prefix)
        return path.suffix != ".index" and is_table(InputFile(path).data)
    return False


def _read_header(table: dict[bytes, bytes]) -> Message:
    if layout.HEADER_KEY not in table:
        raise InputError("it has no header")
    header = layout.Header.FromString(table[layout.HEADER_KEY])
    if header.endianness != header.LITTLE:
        raise InputError("it was written on a big-endian machine, which is not supported")
    if header.version.min_consumer > layout.VERSION or layout.VERSION in header.version.bad_consumers:
        raise InputError(f"its format, version {header.version.producer}, is newer than we can read")
    return header


def _read_variable(table: dict[bytes, bytes], key: bytes) -> _Variable:
    entry = layout.Entry.FromString(table[key])
    dtype, shape = entry.dtype, _shape(entry)
    stored.check_declaration(dtype, shape)
    if len(entry.slices) > slices.MAX_SLICES:
        raise InputError(f"its {len(entry.slices):,} slices are past the limit of {slices.MAX_SLICES:,}")
    pieces = [_read_slice(table, key, entry.dtype, shape, each) for each in entry.slices]
    pieces = pieces or [_piece(entry, slices.whole(shape))]
    # Slices that shared bytes could make a small shard fill all memory.
    for first, second in pairwise(sorted(pieces, key=lambda piece: (piece.shard_id, piece.offset, piece.size))):
        if first.shard_id == second.shard_id and first.offset + first.size > second.offset:
            raise InputError("two of its slices are stored in the same bytes")
    return _Variable(dtype, shape, {piece.region: piece for piece in pieces})


def _read_slice(table: dict[bytes, bytes], key: bytes, dtype: int, shape: tuple[int, ...], proto: Message) -> _Piece:
    extents = slices.extents_of(proto)
    region = slices.region_of(extents, shape)
    serialized = table.get(slices.slice_key(key, extents))
    if serialized is None:
        raise InputError("the index lacks one of its slices")
    entry = layout.Entry.FromString(serialized)
    if (entry.dtype, _shape(entry)) != (dtype, slices.shape_of(region)):
        raise InputError("one of its slices disagrees with it in type or shape")
    return _piece(entry, region)


def _piece(entry: Message, region: slices.Region) -> _Piece:
    stored.check_size(entry.dtype, slices.shape_of(region), entry.size)
    if entry.offset < 0:
        raise InputError("its offset in the shard is negative")
    return _Piece(entry.shard_id, entry.offset, entry.size, entry.crc32c, region)


def _shape(entry: Message) -> tuple[int, ...]:
    if entry.shape.unknown_rank:
        raise InputError("its shape is unknown")
    return tuple(dim.size for dim in entry.shape.dim)
