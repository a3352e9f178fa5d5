"""The nodes that OpenCV refuses or computes otherwise, though it has their op."""

from collections.abc import Callable, Iterator

from grappler.functions.traversal import post_order
from grappler.rewrite.views import Node
from grappler.targets.converter import Obstacle
from grappler.targets.opencv.fences import is_taken_for_pixels
from grappler.targets.opencv.layers import is_sized_as_by_keras

_IMAGE_ORDERS = ([0, 3, 1, 2], [0, 2, 3, 1], [0, 3, 2, 1])

# By op, the inputs that must be constants.
_WEIGHTS = dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative", "Conv2DBackpropInput", "MatMul"), slice(1, 2))
_WEIGHTS |= dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV3", "ClipByValue"), slice(1, None))


def _computed_weights(node: Node) -> str | None:
    return None if all(w.node.op == "Const" for w in node.inputs[_WEIGHTS[node.op]]) else "its weights are computed"


def _dilation(node: Node) -> str | None:
    return "it ignores the dilation" if set(node.attrs["dilations"]) != {1} else None


def _broadcast(node: Node) -> str | None:
    """It repeats a number, or one for each channel."""
    whole = node.outputs[0].shape
    for term in node.inputs:
        if whole is None or (shape := term.shape) is None:
            continue
        if term.value is not None:
            if term.value.size > 1 and (term.value.size != shape[-1] or len(whole) not in (2, 4)):
                return "its constant is neither a number nor one for each channel"
        elif shape != whole and not (len(shape) == len(whole) == 4 and shape[1:] == (1, 1, whole[3])):
            return "it broadcasts along other axes than an image's height and width together"
    return None


def _high_rank(node: Node) -> str | None:
    return "it mixes up the axes of more than four" if len(node.outputs[0].shape or ()) > 4 else None


def _open_image(node: Node) -> str | None:
    source, sizes = node.inputs[0].shape, node.inputs[1].value
    if sizes is None or sizes.shape != (4,):
        return None
    is_read = sizes[1] == sizes[2] == 1 if is_taken_for_pixels(sizes.tolist()) else source is None or len(source) == 4
    return None if is_read else "it mixes up the axes of an image of unknown size"


def _order(node: Node) -> str | None:
    order = node.inputs[1].value
    is_foreign = order is not None and order.size == 4 and order.tolist() not in _IMAGE_ORDERS
    return "it can only move an image's channels" if is_foreign else None


def _axes(node: Node) -> str | None:
    axes = node.inputs[1].value
    is_known = axes is not None and (axes.size == 1 or axes.tolist() == [1, 2])
    return None if is_known and len(node.inputs[0].shape or [0] * 4) == 4 else "it reduces only the axes of an image"


def _wrong_axis(node: Node) -> str | None:
    return "it takes an image's width for its last axis" if len(node.inputs[0].shape or ()) == 4 else None


def _training(node: Node) -> str | None:
    return "it takes the statistics of each image, and not of the batch" if node.attrs["is_training"] else None


def _mirror(node: Node) -> str | None:
    return "it only reflects" if node.attrs["mode"] != b"REFLECT" else None


def _stacking(node: Node) -> str | None:
    return "it stacks only along the first axis" if node.attrs["axis"] else None


_CHECKS: list[tuple[str, Callable[[Node], str | None]]] = [
    (" ".join(_WEIGHTS), _computed_weights),
    ("Conv2D Conv3D DepthwiseConv2dNative Conv2DBackpropInput", _dilation),
    ("Add AddV2 BiasAdd Sub Mul RealDiv", _broadcast),
    ("Reshape ExpandDims Transpose Pack", _high_rank),
    ("Reshape", _open_image),
    ("Transpose", _order),
    ("Mean Sum Max", _axes),
    ("Softmax", _wrong_axis),
    ("FusedBatchNorm FusedBatchNormV3", _training),
    ("StridedSlice", lambda _: "it slices only forwards, by known amounts"),
    ("IdentityN", lambda _: "it lacks the op"),
    ("MirrorPad", _mirror),
    ("Pack", _stacking),
]
_CHECKS_BY_OP = {op: [check for ops, check in _CHECKS if op in ops.split()] for ops, _ in _CHECKS for op in ops.split()}
PICKY_OPS = frozenset({"Shape", *_CHECKS_BY_OP})


def objections(node: Node) -> Iterator[Obstacle]:
    if node.op == "Shape":
        if not _only_sizes_convolutions(node):
            yield Obstacle(node, "it computes with no shapes", "--shape")
    elif node.outputs[0].dtype not in ("int32", "int64"):  # those come from a Shape
        for reason in filter(None, (check(node) for check in _CHECKS_BY_OP[node.op])):
            is_open = (shape := node.inputs[0].shape) is None or None in shape[1:]
            yield Obstacle(node, reason, "--shape" if is_open else None)


def _only_sizes_convolutions(shape: Node) -> bool:
    def readers(node: Node) -> list[Node]:
        return node.outputs[0].consumers if node.outputs and node.outputs[0].dtype == "int32" else []

    ends = [node for node in post_order([shape], readers) if not readers(node)]
    return all(node.op == "Conv2DBackpropInput" and is_sized_as_by_keras(node) for node in ends)
