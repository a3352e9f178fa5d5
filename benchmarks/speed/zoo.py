"""A zoo of dense networks in mixed formats and sizes, the same on every run."""

import numpy as np
from google.protobuf import text_format

from grappler import protos

FLOAT = 1
SUFFIXES = (".pb", "", ".meta", ".pb", "", ".pbtxt")  # none is a SavedModel
MAX_TEXT_LAYERS = 20
WIDTH = 16
FEEDS = [{"x:0": x} for x in np.random.default_rng(0).normal(size=(2, 1, WIDTH))]


def write_zoo(folder, n_models):
    """Every model's output is `out`. Most are small and a few are large, and every 20 have the same mix of depths."""
    for index in range(n_models):
        suffix, n_layers = SUFFIXES[index % len(SUFFIXES)], round(20 * 1.22 ** (index % 20))
        graph = _network(MAX_TEXT_LAYERS if suffix == ".pbtxt" else n_layers, width=WIDTH, seed=index)
        _write(graph, folder / f"family_{index % 7}" / f"model_{index}{suffix}")
    return folder


def _network(n_layers, width, seed):
    """Each layer has something to prune, to fold and to merge."""
    graph, random = protos.GraphDef(versions={"producer": 1000}), np.random.default_rng(seed)

    def add(name, op, *inputs):
        graph.node.add(name=name, op=op, input=inputs).attr["T" if inputs else "dtype"].type = FLOAT
        return name

    def constant(name, *shape):
        add(name, "Const")
        tensor = graph.node[-1].attr["value"].tensor
        tensor.dtype, tensor.tensor_content = FLOAT, random.standard_normal(shape, np.float32).tobytes()
        for size in shape:
            tensor.tensor_shape.dim.add(size=size)
        return name

    x = add("x", "Placeholder")
    for layer in range(n_layers):
        kernel = add(f"{layer}/read", "Identity", constant(f"{layer}/kernel", width, width))
        bias = add(f"{layer}/scaled", "Mul", constant(f"{layer}/bias", width), constant(f"{layer}/scale"))
        x = add(f"{layer}/biased", "AddV2", add(f"{layer}/product", "MatMul", x, kernel), bias)
        add(f"{layer}/unused", "Square", x)
        x = add(f"{layer}/sum", "AddV2", add(f"{layer}/left", "Relu", x), add(f"{layer}/right", "Relu", x))
    add("out", "Identity", x)
    return graph


def _write(graph, path):
    message = graph
    if path.suffix in ("", ".meta"):
        message = protos.MetaGraphDef(graph_def=graph, meta_info_def={"tags": ["serve"]})
    if not path.suffix:
        message, path = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[message]), path / "saved_model.pb"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text_format.MessageToBytes(message) if path.suffix == ".pbtxt" else message.SerializeToString())
