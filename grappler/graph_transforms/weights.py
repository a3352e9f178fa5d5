"""Transforms that make the float32 constants smaller, or easier to compress."""

from collections.abc import Iterator

import numpy as np

from grappler.errors import InputError
from grappler.graph.attributes import shape_proto
from grappler.graph.names import node_name
from grappler.graph_transforms.draft import Draft
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import POOL, Message

_QUINT8 = POOL.FindEnumTypeByName("tensorflow.DataType").values_by_name["DT_QUINT8"].number
_N_STEPS_OF_8_BITS = 255
_MIN_ROUNDED_ELEMENTS = 16


def quantize_weights(draft: Draft, minimum_size: int = 1024) -> None:
    """Eight bits and a Dequantize, with one range for the whole tensor: the form that other tools expect of it."""
    names = set(draft.nodes())
    for node, value in _weights(draft, minimum_size):
        # Dequantize moves the range so that zero is one of its steps.
        low, high = np.float32(min(value.min(), 0)), np.float32(max(value.max(), 0))
        step = (float(high) - float(low)) / _N_STEPS_OF_8_BITS
        if not np.finfo(np.float32).tiny <= step <= np.finfo(np.float32).max / _N_STEPS_OF_8_BITS:
            continue
        levels = np.clip(np.rint(value / step) - np.rint(low / step), 0, _N_STEPS_OF_8_BITS).astype(np.uint8)
        parts = {"const": (_QUINT8, levels), "min": (dtypes.FLOAT, low), "max": (dtypes.FLOAT, high)}
        inputs = []
        for suffix, (dtype, part) in parts.items():
            name = f"{node.name}_quantized_{suffix}"
            while name in names:
                name += "_1"
            names.add(name)
            # The control inputs keep each part in the weight's loop or branch.
            constant = draft.graph_def.node.add(name=name, op="Const", device=node.device, input=node.input)
            _set_value(constant, dtype, np.asarray(part))
            inputs.append(name)
        node.op, node.input[:] = "Dequantize", inputs
        del node.attr["value"], node.attr["dtype"]
        node.attr["T"].type, node.attr["mode"].s = _QUINT8, b"MIN_FIRST"


def round_weights(draft: Draft, num_steps: int = 256) -> None:
    """They stay floats, of so few values that the file compresses well."""
    if num_steps < 2:
        raise InputError(f"num_steps is at least 2, not {num_steps}")
    for node, value in _weights(draft, _MIN_ROUNDED_ELEMENTS):
        low, high = np.float64(value.min()), np.float64(value.max())
        if step := (high - low) / (num_steps - 1):
            _set_value(node, dtypes.FLOAT, (np.rint((value - low) / step) * step + low).astype(np.float32))


def _weights(draft: Draft, min_elements: int) -> Iterator[tuple[Message, Array]]:
    """Those of the top graph that are finite, and whose every value is written out."""
    nodes, inputs = draft.nodes(), set(map(node_name, draft.inputs))
    for constant in draft.view().nodes(op="Const"):
        value = constant.outputs[0].value
        if value is None or value.dtype != np.float32 or value.size < max(min_elements, 1) or constant.name in inputs:
            continue
        if any(value.strides) and np.isfinite(value).all():
            yield nodes[constant.name], value


def _set_value(node: Message, dtype: int, value: Array) -> None:
    node.attr["dtype"].type = dtype
    tensor = node.attr["value"].tensor
    tensor.Clear()
    tensor.dtype, tensor.tensor_content = dtype, value.tobytes()
    tensor.tensor_shape.CopyFrom(shape_proto(value.shape))
