import mmap
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.framework import types_pb2

from grappler.errors import InputError
from grappler.formats import input_file
from grappler.formats.checkpoint import Checkpoint, StoredTensor, layout, slices, stored, table, write_checkpoint
from grappler.formats.checkpoint.stored import ELEMENT_BYTES
from grappler.formats.prefixes import index_path
from grappler.schema import dtypes

NUMBERS = np.arange(40, dtype=np.float32).reshape(10, 4)
STRINGS = np.array([b"\0\xff" * n * n for n in range(40)], object).reshape(10, 4)
SLICES = {"10 4 0,5:-": np.s_[:5], "10 4 5,5:0,1": np.s_[5:, :1], "10 4 5,5:1,3": np.s_[5:, 1:]}


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "model.ckpt"


@pytest.fixture
def mapping_all(monkeypatch):
    monkeypatch.setattr(input_file, "MIN_MAPPED_BYTES", 1)


def save(prefix, *tensors):
    """Have TensorFlow write (key, spec, value) triples."""
    keys, specs, values = zip(*tensors, strict=True)
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=keys, shape_and_slices=specs, tensors=values)


def save_sliced(prefix, value):
    save(prefix, *(("v", spec, value[part]) for spec, part in SLICES.items()))


def restore(prefix, key, dtype):
    (value,) = tf.raw_ops.RestoreV2(prefix=str(prefix), tensor_names=[key], shape_and_slices=[""], dtypes=[dtype])
    return value.numpy()


def as_stored(value, dtype=None):
    data = value.ravel().tolist() if value.dtype == object else memoryview(value.tobytes())
    return StoredTensor(dtype or dtypes.from_numpy(value.dtype), value.shape, data)


def is_mapped(tensor):
    return isinstance(tensor.data.obj, mmap.mmap)


def edit_entry(prefix, key, **fields):
    """Replace fields of one entry, keeping the index's own checksums right."""
    path = index_path(prefix)
    entries = table.read_table(memoryview(path.read_bytes()))
    message_class = layout.Header if key == layout.HEADER_KEY else layout.Entry
    message = message_class.FromString(entries[key])
    for name in fields:
        message.ClearField(name)
    message.MergeFrom(message_class(**fields))
    path.write_bytes(table.encode_table(entries | {key: message.SerializeToString()}))


def shape(*sizes):
    return {"dim": [{"size": size} for size in sizes]}


def extents(*axes):
    return {"extent": [{"start": start, "length": length} for start, length in axes]}


def test_every_fixed_size_type_has_a_width():
    all_types = {number for number in types_pb2.DataType.values() if dtypes.INVALID < number < dtypes.REF_OFFSET}
    assert all_types - set(ELEMENT_BYTES) == {dtypes.STRING, dtypes.RESOURCE, dtypes.VARIANT}


@pytest.mark.parametrize("dtype", [tf.as_dtype(number) for number in ELEMENT_BYTES], ids=lambda dtype: dtype.name)
def test_reads_and_writes_every_type(prefix, dtype, mapping_all):
    value = np.array([[1, 0, 1], [0, 0, 1]]).astype(dtype.as_numpy_dtype)
    save(prefix, ("v", "", tf.constant(value, dtype)))
    tensor = Checkpoint(prefix).read("v")
    assert tensor == as_stored(value, dtype.as_datatype_enum)
    assert is_mapped(tensor)
    write_checkpoint(prefix, {"again": tensor})  # over the file that the tensor is mapped from
    assert restore(prefix, "again", dtype).tobytes() == value.tobytes()


@pytest.mark.parametrize("value", [NUMBERS, STRINGS], ids=["numbers", "strings"])
@pytest.mark.parametrize("part", [np.s_[:], np.s_[:0], np.s_[1, 1, ...]], ids=["matrix", "empty", "scalar"])
def test_reads_and_writes_every_shape(prefix, value, part):
    save(prefix, ("v", "", tf.constant(value)[part]))
    assert Checkpoint(prefix).read("v") == as_stored(value[part])
    write_checkpoint(prefix, {"v": as_stored(value[part])})
    np.testing.assert_array_equal(restore(prefix, "v", tf.as_dtype(value.dtype)), value[part].tolist() or value[part])


def test_reads_many_blocks_of_keys_with_shared_prefixes(prefix):
    values = {f"layer/é/{n:04d}/{'kernel' * 200}": np.array(n) for n in range(500)}
    save(prefix, *((key, "", value) for key, value in values.items()))
    assert index_path(prefix).stat().st_size > 2 * 256 * 1024  # TensorFlow's block size
    checkpoint = Checkpoint(prefix)
    assert list(checkpoint.keys()) == list(values)
    assert all(checkpoint.read(key) == as_stored(value) for key, value in values.items())


def test_opens_only_the_shards_it_needs(tmp_path, prefix):
    save(tmp_path / "0", ("a", "", NUMBERS), ("v", "10 4 0,5:-", NUMBERS[:5]))
    save(tmp_path / "1", ("b", "", STRINGS), ("v", "10 4 5,5:-", NUMBERS[5:]))
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=[str(tmp_path / n) for n in "01"], destination_prefix=str(prefix))
    checkpoint = Checkpoint(prefix)
    assert list(checkpoint.keys()) == ["a", "b", "v"]
    assert checkpoint.read("b") == as_stored(STRINGS)
    assert [file.path.suffix for file in checkpoint.files] == [".index", ".data-00001-of-00002"]
    assert checkpoint.read("v") == as_stored(NUMBERS)


@pytest.mark.parametrize("value", [NUMBERS, STRINGS], ids=["numbers", "strings"])
@pytest.mark.parametrize("sliced", [False, True])
def test_reads_any_part(prefix, value, sliced, monkeypatch):
    monkeypatch.setattr(stored, "CHUNK_BYTES", 32)
    monkeypatch.setattr(slices, "CHUNK_BYTES", 32)
    if sliced:
        save_sliced(prefix, value)
    else:
        save(prefix, ("v", "", value))
    checkpoint = Checkpoint(prefix)
    others = {"": np.s_[:], "10 4 -:-": np.s_[:], "10 4 3,4:0,2": np.s_[3:7, :2], "10 4 3,0:-": np.s_[:0]}
    for spec, part in (SLICES | others).items():
        assert checkpoint.read("v", spec) == as_stored(value[part])


def test_a_stored_slice_is_not_copied(prefix, mapping_all):
    save_sliced(prefix, NUMBERS)
    assert is_mapped(Checkpoint(prefix).read("v", "10 4 0,5:0,4"))


@pytest.mark.parametrize("start", [63, 64, 8191, 8192, 2**20, 2**34])
def test_finds_a_slice_under_any_key_at_any_start(prefix, start):
    spec = f"{2**35} {start},4"
    save(prefix, (b"a\0\xff", spec, NUMBERS[0]))
    assert Checkpoint(prefix).read("a\0\udcff", spec) == as_stored(NUMBERS[0])


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="reads resident memory from /proc")
def test_verifying_leaves_little_resident(mapping_all, prefix):
    def resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    write_checkpoint(prefix, {"v": StoredTensor(dtypes.UINT8, (48 << 20,), memoryview(bytes(48 << 20)))})
    before = resident_bytes()
    tensor = Checkpoint(prefix).read("v")
    assert resident_bytes() - before < len(tensor.data) / 4


def test_writes_the_same_bytes_in_any_order(tmp_path):
    tensors = {f"v{n}": as_stored(NUMBERS + n) for n in range(30)}
    write_checkpoint(tmp_path / "a", tensors)
    write_checkpoint(tmp_path / "b", dict(reversed(tensors.items())))
    for suffix in (".index", ".data-00000-of-00001"):
        assert (tmp_path / f"a{suffix}").read_bytes() == (tmp_path / f"b{suffix}").read_bytes()
    for n in range(30):
        np.testing.assert_array_equal(restore(tmp_path / "a", f"v{n}", tf.float32), NUMBERS + n)


def test_writes_an_empty_checkpoint(prefix):
    write_checkpoint(prefix, {})
    assert tf.train.list_variables(str(prefix)) == list(Checkpoint(prefix).keys()) == []


@pytest.mark.parametrize(
    ("key", "tensor", "complaint"),
    [
        ("", as_stored(NUMBERS), "reserves this key"),
        ("v", as_stored(NUMBERS)._replace(shape=(3,)), "'v'.*disagrees with its shape"),
        ("v", as_stored(STRINGS)._replace(shape=(3,)), "'v'.*disagree with its shape"),
    ],
)
def test_refuses_to_write_what_could_not_be_read(prefix, key, tensor, complaint):
    with pytest.raises(InputError, match=complaint):
        write_checkpoint(prefix, {key: tensor})


@pytest.mark.parametrize("name", ["absent", "other.index", "no/folder", "nul\0", "long" * 100])
def test_no_such_checkpoint(prefix, name):
    save(prefix, ("v", "", NUMBERS))
    with pytest.raises(InputError, match="there is no checkpoint"):
        Checkpoint(prefix.parent / name)


@pytest.mark.parametrize(
    ("file", "name"), [("old", "old"), ("old-00000-of-00002", "old"), ("old-00000-of-00002", "old-?????-of-?????")]
)
def test_the_v1_format(tmp_path, file, name):
    tf.raw_ops.Save(filename=str(tmp_path / file), tensor_names=["v"], data=[NUMBERS])
    with pytest.raises(InputError, match="old V1 format"):
        Checkpoint(tmp_path / name)


def flip(position):
    def damage(path):
        data = bytearray(path.read_bytes())
        data[position] ^= 1
        path.write_bytes(data)

    return damage


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-1])


@pytest.mark.parametrize(
    ("value", "files", "damage", "complaint"),
    [
        (NUMBERS, "*.data*", Path.unlink, "shard is missing.*data-00000-of-00001"),
        (NUMBERS, "*.data*", cut_short, "data-00000-of-00001 is too short"),
        (NUMBERS, "*.data*", flip(9), "'v'.*bad checksum"),
        (STRINGS, "*.data*", flip(-1), "'v'.*bad checksum"),
        (STRINGS, "*.data*", flip(0), "'v'.*disagrees with the lengths"),
        (NUMBERS, "*.index", flip(9), "index.*bad checksum"),
        (NUMBERS, "*.index", cut_short, "cut short"),
    ],
)
def test_damaged_files(prefix, value, files, damage, complaint):
    save(prefix, ("v", "", value))
    damage(next(prefix.parent.glob(files)))
    with pytest.raises(InputError, match=complaint):
        Checkpoint(prefix).read("v")


def test_a_shard_that_changed_after_it_was_opened(prefix, mapping_all):
    save(prefix, ("v", "", NUMBERS))
    checkpoint = Checkpoint(prefix)
    checkpoint.read("v")
    layout.shard_path(prefix, 0, 1).write_bytes(b"")
    with pytest.raises(InputError, match="changed after it was loaded"):
        checkpoint.read("v")


def test_a_variant_is_refused_and_the_rest_is_read(prefix):
    save(prefix, ("list", "", tf.raw_ops.OptionalFromValue(components=[NUMBERS])), ("v", "", NUMBERS))
    checkpoint = Checkpoint(prefix)
    assert checkpoint.read("v") == as_stored(NUMBERS)
    with pytest.raises(InputError, match=r"'list'.*its type is variant"):
        checkpoint.read("list")


@pytest.mark.parametrize(
    ("key", "fields", "complaint"),
    [
        (b"", {"endianness": "BIG"}, "big-endian"),
        (b"", {"version": {"producer": 3, "min_consumer": 2}}, "version 3, is newer"),
        (b"v", {"shape": shape(10, 5)}, r"160 bytes disagrees with its shape \[10, 5\]"),
        (b"v", {"shape": shape(-10, -4)}, "not fully known"),
        (b"v", {"shape": {"unknown_rank": True}}, "shape is unknown"),
        (b"v", {"shape": shape(2**40), "size": 2**42}, "past the limit of .* bytes"),
        (b"v", {"shape": shape(0, 2**62, 2**62), "size": 0}, "past the limit of .* bytes"),
        (b"v", {"shape": shape(*[1] * 65)}, "past the limit of 64"),
        (b"v", {"shape": shape(2**30), "dtype": dtypes.STRING}, "past the limit of .* strings"),
        (b"v", {"offset": -160}, "negative"),
        (b"v", {"shard_id": -1}, "in shard -1, but there are 1"),
        (b"v", {"slices": [{}] * (slices.MAX_SLICES + 1)}, "slices are past the limit"),
        (b"v", {"slices": [extents((0, 5))]}, "slice of 1 dimensions"),
        (b"v", {"slices": [extents((0, 11), (0, 4))]}, "outside its shape"),
        (b"v", {"slices": [extents((0, 5), (0, 4))]}, "lacks one of its slices"),
    ],
)
def test_entries_that_are_wrong(prefix, key, fields, complaint):
    save(prefix, ("v", "", NUMBERS))
    edit_entry(prefix, key, **fields)
    with pytest.raises(InputError, match=complaint):
        Checkpoint(prefix).read("v")


@pytest.mark.parametrize(
    ("fields", "complaint"), [({"offset": 0}, "in the same bytes"), ({"dtype": dtypes.INT32}, "in type or shape")]
)
def test_slices_that_are_wrong(prefix, fields, complaint):
    save_sliced(prefix, NUMBERS)
    edit_entry(prefix, slices.slice_key(b"v", [(5, 5), (1, 3)]), **fields)
    with pytest.raises(InputError, match=complaint):
        Checkpoint(prefix).read("v")


@pytest.mark.parametrize("starts", [[0], [0, 1], [0, 1, 2]], ids=["gap", "gap and overlap", "overlap"])
def test_slices_must_tile_the_variable(prefix, starts):
    save(prefix, *(("v", f"4 {start},2", NUMBERS[0, :2]) for start in starts))
    with pytest.raises(InputError, match="overlap or leave a gap"):
        Checkpoint(prefix).read("v")


@pytest.mark.parametrize(
    ("key", "spec", "complaint"),
    [
        ("w", "", "has no tensor 'w'"),
        ("v", "10 4", "not a shape and a slice"),
        ("v", "10 5 -:-", "disagrees with the shape in"),
        ("v", "10 4 8,3:-", "outside its shape"),
    ],
)
def test_requests_that_are_wrong(prefix, key, spec, complaint):
    save(prefix, ("v", "", NUMBERS))
    with pytest.raises(InputError, match=complaint):
        Checkpoint(prefix).read(key, spec)


@pytest.mark.parametrize(("limit", "value"), [("MAX_KEYS", 10), ("MAX_INDEX_BYTES", 100), ("MAX_INDEX_BYTES", 10_000)])
def test_an_index_past_its_limits(prefix, monkeypatch, limit, value):
    save(prefix, *((f"{'shared' * 200}{n}", "", 1.0) for n in range(20)))
    monkeypatch.setattr(table, limit, value)
    with pytest.raises(InputError, match="past the limit"):
        Checkpoint(prefix)
