import pytest
import tensorflow as tf

from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint, layout, snappy
from grappler.formats.prefixes import index_path

# TensorFlow's wheel reads compressed blocks but writes none. These went through a snappy library.
COMPRESSED_INDEX = bytes.fromhex(
    "55a000000608011a020801000a0f64656e73652f626961730804120412020802280235c9f226e1000c1164011c045f31321e00002001204c"
    "10ef2a3300000000090000002500000003000000019193b83f081c00000000010000000106349f901960000c0264656e73655f312f626961"
    "73004c000000000100000001e9e89774510a601b000000000000000000000000000000000000000000000000000000000000000000000000"
    "57fb808b247547db"
)
LONG = bytes(range(256)) + b"tail"


def test_reads_a_compressed_index(tmp_path):
    prefix = tmp_path / "model"
    index_path(prefix).write_bytes(COMPRESSED_INDEX)
    layout.shard_path(prefix, 0, 1).write_bytes(bytes([1, 2, 3, 4]))
    for key, value in {"dense/bias": [1, 2], "dense_1/bias": [3, 4]}.items():
        assert list(Checkpoint(prefix).read(key).data) == list(tf.train.load_variable(str(prefix), key)) == value


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        (b"\x00", b""),
        (b"\x03\x08abc", b"abc"),
        (b"\x07\x04ab\x05\x02", b"abababa"),
        (b"\x05\x08abc\x06\x03\x00", b"abcab"),
        (b"\x04\x08abc\x03\x02\x00\x00\x00", b"abcb"),
        (b"\x88\x02\xf4\x03\x01" + LONG + b"\x21\x03", LONG + LONG[1:5]),
    ],
    ids=["empty", "literal", "repeating copy", "copy", "far copy", "long literal and short copy"],
)
def test_decompresses(stream, expected):
    assert snappy.decompress(memoryview(stream), max_bytes=1000) == expected


@pytest.mark.parametrize(
    ("stream", "complaint"),
    [
        (b"\x03\x08ab", "damaged"),
        (b"\x02\x08abc", "damaged"),
        (b"\x03\x08abcd", "damaged"),
        (b"\x07\x04ab\x05\x00", "damaged"),
        (b"\x07\x04ab\x05\x03", "damaged"),
        (b"\xff\xff\xff\xff\x0f", "past the limit"),
    ],
    ids=["cut short", "too long", "trailing bytes", "no distance", "before the start", "huge"],
)
def test_refuses(stream, complaint):
    with pytest.raises(InputError, match=complaint):
        snappy.decompress(memoryview(stream), max_bytes=1000)
