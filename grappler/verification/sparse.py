"""Which inputs are the parts of one sparse tensor. TensorFlow may abort if they do not fit one another."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from grappler.graph.attributes import shape_of_proto
from grappler.program.survey import json_shape
from grappler.schema.messages import Message
from grappler.verification.runtime import import_tensorflow
from grappler.verification.samples import SPARSE_PARTS, Sizes

_INDICES, _, _DENSE_SHAPE = SPARSE_PARTS
# In a SignatureDef, of `tf.sparse_placeholder`, of a composite tensor, and among a tf.function's flat arguments.
_SUFFIXES = (
    ("/indices", "/values", "/dense_shape"),
    ("/indices", "/values", "/shape"),
    ("/0", "/1", "/2"),
    ("", "_1", "_2"),
)


class SparsePart(NamedTuple):
    part: str
    whole: Sizes


def find_sparse_parts(inputs: Mapping[str, Any], infos: Mapping[str, Message]) -> dict[str, SparsePart]:
    """By tensor name. `inputs` are `tf.Tensor`s by label, and `infos` the signature's, if there is one."""
    found: dict[str, SparsePart] = {}
    for label, indices in inputs.items():
        if indices.dtype.name != "int64" or not indices.shape.is_compatible_with([None, None]):
            continue
        for parts in (*_named_alike(label, inputs), *_read_together(indices)):
            tensors = {part: tensor for part, tensor in zip(SPARSE_PARTS, parts, strict=True) if tensor is not None}
            whole = _whole_shape(tensors, infos.get(label.rpartition("/")[0]))
            found = {tensor.name: SparsePart(part, whole) for part, tensor in tensors.items()} | found
    return found


def _named_alike(label: str, inputs: Mapping[str, Any]) -> Iterator[list[Any]]:
    """A part that nothing needs is None."""
    for suffixes in _SUFFIXES:
        if label.endswith(suffixes[0]):
            parts = [inputs.get(label.removesuffix(suffixes[0]) + suffix) for suffix in suffixes]
            if suffixes[0] == "/indices" or _are_shaped_as_parts(*parts):
                yield parts


def _are_shaped_as_parts(indices: Any, values: Any, shape: Any) -> bool:
    if values is None or shape is None or shape.dtype != indices.dtype:
        return False
    ranks = indices.shape.rank, values.shape.rank, shape.shape.rank
    return ranks == (2, 1, 1) and indices.shape[1] == shape.shape[0] is not None


def _read_together(indices: Any) -> Iterator[list[Any]]:
    """An op takes a sparse tensor as three arguments in a row, such as `a_indices`, `a_values` and `a_shape`."""
    for reader in indices.consumers():
        endings = [argument.name.rpartition("_")[2] for argument in reader.op_def.input_arg]
        for start, tensor in enumerate(reader.inputs if len(endings) == len(reader.inputs) else ()):
            three = dict(zip(endings[start : start + 3], reader.inputs[start : start + 3], strict=True))
            if tensor is indices and endings[start] == "indices" and three.keys() == {"indices", "values", "shape"}:
                yield [indices, three["values"], three["shape"]]


def _whole_shape(parts: Mapping[str, Any], info: Message | None) -> Sizes:
    if info is not None and (declared := json_shape(shape_of_proto(info.tensor_shape))):
        return tuple(declared)
    if (shape := parts.get(_DENSE_SHAPE)) is not None:
        # `tf.sparse_placeholder` gives it a default, in which an unknown size is 0 or -1.
        default = shape.op.inputs[0] if shape.op.type == "PlaceholderWithDefault" else shape
        if (sizes := import_tensorflow().get_static_value(default)) is not None:
            return tuple(int(size) if size > 0 else None for size in sizes.ravel())
    indices = parts[_INDICES].shape
    return (None,) * ((indices.rank and indices[1]) or 2)
