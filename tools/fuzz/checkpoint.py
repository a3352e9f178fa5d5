"""Fuzz the checkpoint reader, guided by coverage.

    pip install atheris
    python tools/fuzz/checkpoint.py CORPUS_FOLDER -max_total_time=300   # further options go to libFuzzer

An input is fields joined by SEPARATOR: a slice spec, the shard, and then either the index file or its keys and
values in turn. The first form tests the table's framing; in the second, a mutation may change an entry's length.
"""

import math
import sys
import tempfile
from contextlib import suppress
from itertools import chain
from pathlib import Path

from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint, layout, snappy
from grappler.formats.checkpoint.coding import UINT32, ChecksumError
from grappler.formats.checkpoint.stored import ELEMENT_BYTES
from grappler.formats.checkpoint.table import encode_table, read_table
from grappler.formats.prefixes import index_path
from grappler.verification.runtime import import_tensorflow

SEPARATOR = b"<|>"
MAX_REPAIR_ROUNDS = 6  # a change in a string breaks its two checksums in turn, and each repair breaks the block's


def fuzz_one(data: bytes, prefix: Path) -> int:
    """Read all there is, repairing checksums to get past them. Returns how many reads worked; a finding raises."""
    with suppress(InputError):  # directly, because TensorFlow's wheel writes no compressed block to start from
        snappy.decompress(memoryview(data), max_bytes=1 << 20)
    n_read = 0
    for _ in range(MAX_REPAIR_ROUNDS):
        n_read, errors = _read_all(data, prefix)
        repairs = {(cause.stored, cause.computed) for cause in errors if isinstance(cause, ChecksumError)}
        if not repairs:
            break
        for stored, computed in sorted(repairs):
            data = data.replace(UINT32.pack(stored), UINT32.pack(computed))
    return n_read


def _read_all(data: bytes, prefix: Path) -> tuple[int, list[BaseException | None]]:
    """How many reads worked, and the causes of the refusals."""
    if data.count(SEPARATOR) < 2:
        return 0, []
    spec, shard, *index = data.split(SEPARATOR)
    table = dict(zip(index[::2], index[1::2], strict=False))
    index_path(prefix).write_bytes(encode_table(table) if table else index[0])
    layout.shard_path(prefix, 0, 1).write_bytes(shard)
    try:
        checkpoint = Checkpoint(prefix)
    except InputError as error:
        return 0, [error.__cause__]
    n_read, causes = 0, []
    keys = checkpoint.keys()
    for key in keys:
        for shape_and_slice in ("", spec.decode("latin-1")):
            try:
                dtype, shape, content = checkpoint.read(key, shape_and_slice)
            except InputError as error:
                causes.append(error.__cause__)
            else:
                assert len(content) == math.prod(shape) * ELEMENT_BYTES.get(dtype, 1)
                n_read += 1
    return n_read, causes


def seed_inputs(prefix: Path) -> list[bytes]:
    """Small checkpoints that TensorFlow writes, in both forms."""
    tf = import_tensorflow()
    numbers = tf.reshape(tf.constant(range(12), tf.int16), [4, 3])
    strings = tf.strings.as_string(numbers)
    checkpoints = [
        [("scalar", "", tf.constant(1.5)), ("empty", "", numbers[:0]), ("whole", "", numbers)],
        [("text", "", strings), ("word", "", tf.constant("x" * 130))],
        *(
            [("v", "4 3 0,2:-", value[:2]), ("v", "4 3 2,2:0,1", value[2:, :1]), ("v", "4 3 2,2:1,2", value[2:, 1:])]
            for value in (numbers, strings)
        ),
    ]
    inputs = []
    for tensors in checkpoints:
        keys, specs, values = zip(*tensors, strict=True)
        tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=keys, shape_and_slices=specs, tensors=values)
        index, shard = index_path(prefix).read_bytes(), layout.shard_path(prefix, 0, 1).read_bytes()
        for form in ([index], chain(*read_table(memoryview(index)).items())):
            inputs.append(SEPARATOR.join([b"4 3 1,2:-", shard, *form]))
    return inputs


def main() -> None:
    import atheris  # type: ignore

    atheris.instrument_all()  # before TensorFlow is imported, so that it is left out
    corpus = Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder, "fuzzed")
        for number, data in enumerate(seed_inputs(prefix)):
            (corpus / f"seed-{number}").write_bytes(data)
        atheris.Setup(sys.argv, lambda data: fuzz_one(data, prefix))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
