"""Lists, arrays, stacks, queues, iterators and lookup tables.

A handle's `content` is only ever a shape that the container checks each new item against. The shapes of the
items that it holds now would not survive a write.
"""

from grappler.ops.dims import as_dim, chain, dim_at, merge
from grappler.ops.elements import as_partial_shape, as_size
from grappler.ops.facts import SCALAR, Attrs, Fact
from grappler.ops.table import always_shaped, shape_rule, shaped_like_input

always_shaped(
    [()],
    """
    IteratorToStringHandle IteratorV2 LookupTableSizeV2 OptionalFromValue
    OptionalHasValue OptionalNone QueueSizeV2 TensorArrayScatterV3 TensorArraySizeV3 TensorArrayWriteV3
    TensorListLength TensorListScatterV2
    """,
)
shaped_like_input(1, "StackPushV2")


@shape_rule("EmptyTensorList TensorListReserve")
def new_list(attrs: Attrs, element_shape: Fact, size: Fact) -> Fact:
    return Fact((), None, as_partial_shape(element_shape))


@shape_rule("TensorListFromTensor")
def list_from_tensor(attrs: Attrs, tensor: Fact, element_shape: Fact) -> Fact:
    return Fact((), None, as_partial_shape(element_shape))


@shape_rule("TensorListPushBack TensorListResize TensorListSetItem")
def updated_list(attrs: Attrs, handle: Fact, *rest: Fact) -> Fact:
    return Fact((), None, handle.content)


@shape_rule("QueueDequeueV2 TensorArrayReadV3 TensorListGetItem")
def item(attrs: Attrs, handle: Fact, *rest: Fact) -> Fact:
    return Fact(handle.content)


@shape_rule("TensorListPopBack")
def pop_back(attrs: Attrs, handle: Fact, element_shape: Fact) -> list[Fact]:
    return [updated_list(attrs, handle), item(attrs, handle)]


@shape_rule("TensorListStack")
def stack_list(attrs: Attrs, handle: Fact, element_shape: Fact) -> Fact:
    length = None if attrs["num_elements"] == -1 else as_dim(attrs["num_elements"])
    return Fact(chain((length,), merge(handle.content, as_partial_shape(element_shape))))


@shape_rule("TensorListGather")
def gather_list(attrs: Attrs, handle: Fact, indices: Fact, element_shape: Fact) -> Fact:
    count = indices.shape[0] if indices.shape is not None and len(indices.shape) == 1 else None
    return Fact(chain((count,), merge(handle.content, as_partial_shape(element_shape))))


@shape_rule("TensorArrayV3")
def new_array(attrs: Attrs, size: Fact) -> list[Fact]:
    return [Fact((2,), None, attrs["element_shape"]), SCALAR]


@shape_rule("TensorArrayGatherV3")
def gather_array(attrs: Attrs, handle: Fact, indices: Fact, flow: Fact) -> Fact:
    return Fact(chain((dim_at(indices.shape, 0),), merge(handle.content, attrs["element_shape"])))


@shape_rule("FIFOQueueV2 PaddingFIFOQueueV2 RandomShuffleQueueV2")
def new_queue(attrs: Attrs) -> Fact:
    """A fact has room for one shape, so it describes the first component."""
    return Fact((), None, attrs["shapes"][0] if attrs["shapes"] else None)


@shape_rule("QueueDequeueManyV2")
def dequeue_many(attrs: Attrs, handle: Fact, count: Fact) -> Fact:
    return Fact(chain((as_size(count),), handle.content))


@shape_rule("QueueDequeueUpToV2")
def dequeue_up_to(attrs: Attrs, handle: Fact, count: Fact) -> Fact:
    return Fact(chain((None,), handle.content))


@shape_rule("IteratorGetNext IteratorGetNextSync OptionalGetValue")
def checked_components(attrs: Attrs, handle: Fact) -> list[Fact]:
    return [Fact(shape) for shape in attrs["output_shapes"]]


@shape_rule("LookupTableFindV2")
def look_up(attrs: Attrs, table: Fact, keys: Fact, default: Fact) -> Fact:
    """Known for a table of scalars. Others, such as a dense hash table, can have vectors as keys or as values."""
    return Fact(keys.shape if table.content == () else None)


@shape_rule("HashTableV2 MutableHashTableV2")
def new_scalar_table(attrs: Attrs) -> Fact:
    return Fact((), None, ())
