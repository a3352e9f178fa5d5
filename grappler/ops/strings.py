"""Ops that make, parse or split strings."""

from grappler.ops.dims import chain, merge_all, with_rank
from grappler.ops.facts import Attrs, Fact, Shape
from grappler.ops.table import always_shaped, shape_rule, shaped_like_input

shaped_like_input(
    0,
    """
    AsString DecodeBase64 EncodeBase64 RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace
    StringLength StringLower StringStrip StringToHashBucket StringToHashBucketFast StringToHashBucketStrong
    StringToNumber StringUpper
    """,
)
always_shaped(
    [()],
    "HistogramSummary ImageSummary MergeSummary ScalarSummary ShardedFilename ShardedFilespec StringFormat",
)
always_shaped([(None, 2), (None,), (2,)], "StringSplit StringSplitV2")


@shape_rule("StringJoin")
def string_join(attrs: Attrs, *inputs: Fact) -> Fact:
    """Scalars are repeated. All other inputs have the same shape."""
    shapes = [x.shape for x in inputs if x.shape != ()]
    return Fact(merge_all(shapes) if shapes else ())


@shape_rule("DecodeRaw")
def decode_raw(attrs: Attrs, x: Fact) -> Fact:
    return Fact(chain(x.shape, (None,)))


def _parsed(batch: Shape, n_sparse: int, dense_shapes: tuple[Shape, ...]) -> list[Fact]:
    """The indices, values and shapes of the sparse features, then the dense features."""
    rank = None if batch is None else len(batch) + 1
    sparse = [Fact(shape) for shape in ((None, rank), (None,), (rank,)) for _ in range(n_sparse)]
    return sparse + [Fact(chain(batch, shape)) for shape in dense_shapes]


@shape_rule("ParseExample")
def parse_example(attrs: Attrs, serialized: Fact, *rest: Fact) -> list[Fact]:
    return _parsed(with_rank(serialized.shape, 1), len(attrs["sparse_types"]), attrs["dense_shapes"])


@shape_rule("ParseExampleV2 ParseSingleExample")
def parse_examples(attrs: Attrs, serialized: Fact, *rest: Fact) -> list[Fact]:
    return _parsed(serialized.shape, len(attrs["sparse_types"]), attrs["dense_shapes"])
