"""Strings that a model can use: serialized Examples, images, numerals or words, by what it does with them."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

import numpy as np

from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message
from grappler.verification.runtime import import_tensorflow

StringMaker: TypeAlias = Callable[[np.random.Generator], bytes]

_IMAGE_SHAPE = (64, 64, 3)
_IMAGE_DECODERS = frozenset({"DecodeJpeg", "DecodePng", "DecodeImage"})  # each of them takes a PNG
_WORDS = (b"a", b"the quick fox", b"Hello, world", b"1")
_MAX_WORD_BYTES = 40
_SHARE_OF_KEYS = 0.75  # the other words show what becomes of one that no table has


def string_makers(bodies: Iterable[dict[str, Message]], keys: list[Array]) -> list[StringMaker]:
    """The likeliest first. `bodies` are the nodes that will run, and `keys` those of each table of strings."""
    features: dict[bytes, tuple[int, int]] = {}
    words: set[bytes] = set(_WORDS)
    ops = set()
    for body in bodies:
        for node in body.values():
            ops.add(node.op)
            if node.op in ("ParseExample", "ParseExampleV2"):
                features |= _features_parsed(node, body)
            elif len(strings := _strings_of(node)) > 1:  # a vocabulary, maybe
                words.update(word for word in strings if len(word) <= _MAX_WORD_BYTES)
    vocabulary = sorted(words)

    def word(rng: np.random.Generator) -> bytes:
        source = keys[rng.integers(len(keys))] if keys and rng.random() < _SHARE_OF_KEYS else vocabulary
        return source[rng.integers(len(source))]

    def example(rng: np.random.Generator) -> bytes:
        message = import_tensorflow().train.Example()
        for key, (dtype, count) in features.items():
            feature = message.features.feature[key.decode(errors="replace")]
            if dtype == dtypes.STRING:
                feature.bytes_list.value.extend(word(rng) for _ in range(count))
            elif dtype == dtypes.FLOAT:
                feature.float_list.value.extend(rng.random(count))
            else:
                feature.int64_list.value.extend(rng.integers(0, 2, count))
        return message.SerializeToString(deterministic=True)

    likely = ((example, bool(features)), (_image, bool(ops & _IMAGE_DECODERS)), (_numeral, "StringToNumber" in ops))
    return [*(maker for maker, fits in likely if fits), word]


def _strings_of(node: Message | None) -> list[bytes]:
    return list(node.attr["value"].tensor.string_val) if node is not None and "value" in node.attr else []


def _features_parsed(node: Message, body: dict[str, Message]) -> Iterator[tuple[bytes, tuple[int, int]]]:
    """(key, (dtype, number of values)). Both versions of the op take the sparse keys, the dense, then the ragged."""
    sparse, dense, ragged = (
        list(node.attr[name].list.type) if name in node.attr else []
        for name in ("sparse_types", "Tdense", "ragged_value_types")
    )
    shapes = node.attr["dense_shapes"].list.shape if "dense_shapes" in node.attr else []
    counts = [1] * len(sparse) + [math.prod(abs(dim.size) for dim in shape.dim) for shape in shapes] + [1] * len(ragged)
    keys = (key for name in node.input[2:] for key in _strings_of(body.get(name.partition(":")[0])))
    return zip(keys, zip(sparse + dense + ragged, counts, strict=False), strict=False)


def _image(rng: np.random.Generator) -> bytes:
    tf = import_tensorflow()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        return session.run(tf.io.encode_png(rng.integers(0, 256, _IMAGE_SHAPE, np.uint8)))


def _numeral(rng: np.random.Generator) -> bytes:
    return b"%d" % rng.integers(10)
