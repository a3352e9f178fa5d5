"""Writes graphs without TensorFlow, which would take minutes for the large ones."""

import numpy as np

FLOAT, INT32, BOOL = 1, 3, 10
_NUMPY_TYPES = {FLOAT: np.float32, INT32: np.int32, BOOL: np.bool_}
FLOATS, INTEGERS = {"type": FLOAT}, {"type": INT32}  # as attributes


class Nodes:
    def __init__(self, nodes):
        self._nodes = nodes

    def add(self, op, *inputs, name=None, **attrs):
        """Without attributes, it is of floats."""
        name = name or f"net/stage_{len(self._nodes) // 1000}/unit_{len(self._nodes) // 20}/{op}_{len(self._nodes)}"
        node = self._nodes.add(name=name, op=op, input=inputs, attr=attrs or None)
        if not attrs and op != "NoOp":
            node.attr["T"].type = FLOAT
        return name

    def constant(self, values, dtype=FLOAT):
        array = np.asarray(values, _NUMPY_TYPES[dtype])
        tensor = {"dtype": dtype, "tensor_shape": shape(array.shape), "tensor_content": array.tobytes()}
        return self.add("Const", dtype={"type": dtype}, value={"tensor": tensor})

    def call(self, function, tensor):
        types = {"list": {"type": [FLOAT]}}
        return self.add("PartitionedCall", tensor, f={"func": {"name": function}}, Tin=types, Tout=types)


def shape(sizes):
    return {"dim": [{"size": size} for size in sizes]}


def add_function(graph, name, argument_types=(FLOAT,), result_types=(FLOAT,), **attrs):
    """Its arguments are a0, a1, ..., and its results r0, r1, ... Returns it and its nodes."""
    ends = {
        side: [{"name": f"{letter}{index}", "type": dtype} for index, dtype in enumerate(types)]
        for side, letter, types in (("input_arg", "a", argument_types), ("output_arg", "r", result_types))
    }
    function = graph.library.function.add(signature={"name": name, **ends}, attr=attrs)
    return function, Nodes(function.node_def)
