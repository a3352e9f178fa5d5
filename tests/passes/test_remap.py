import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.grappler import tf_optimizer as theirs

import grappler
from grappler import tf_optimizer as ours
from support.graphs import check, floats, new_graph, noise, ops, v1

CPU = "/device:CPU:0"
IMAGE, ROWS = (2, 7, 7, 4), (4, 4)


def convolve(x, size=3, channels=4, **attrs):
    attrs = {"strides": [1, 1, 1, 1], "padding": "SAME"} | attrs
    return ops.Conv2D(input=x, filter=noise(size, size, channels, 6).astype(x.dtype.name), **attrs)


def biased(product, **attrs):
    return tf.nn.bias_add(product, noise(6).astype(product.dtype.name), **attrs)


PRODUCTS = {
    "convolution": (IMAGE, convolve),
    "strided": (IMAGE, lambda x: convolve(x, strides=[1, 2, 3, 1], padding="VALID")),
    "dilated": (IMAGE, lambda x: convolve(x, dilations=[1, 2, 1, 1])),
    "padded": (IMAGE, lambda x: convolve(x, 1, padding="EXPLICIT", explicit_paddings=[0, 0, 1, 2, 0, 1, 0, 0])),
    "product": (ROWS, lambda x: tf.matmul(x, noise(4, 6))),
    "transposed": (ROWS, lambda x: tf.matmul(x, noise(6, 4), transpose_a=True, transpose_b=True)),
}
ACTIVATIONS = [tf.abs, tf.tanh, tf.nn.relu, tf.nn.relu6, tf.nn.elu, lambda x: tf.nn.leaky_relu(x, 0.3)]


def remapped(optimizer, outputs):
    """By name, each node's op, inputs and what it fuses."""
    v1.get_collection_ref("train_op")[:] = outputs
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.append("remap")
    nodes = optimizer.OptimizeGraph(config, v1.train.export_meta_graph()).node
    return {node.name: (node.op, list(node.input), list(node.attr["fused_ops"].list.s)) for node in nodes}


@pytest.mark.parametrize(("shape", "multiply"), PRODUCTS.values(), ids=PRODUCTS)
def test_it_fuses_what_tensorflow_fuses(shape, multiply):
    with new_graph(), tf.device(CPU):
        x = floats(shape)
        outputs = [tf.identity(activate(biased(multiply(x)))) for activate in ACTIVATIONS]
        assert remapped(ours, outputs) == remapped(theirs, outputs)
        result = check(outputs, {x: 4 * noise(*shape)}, passes=["remap"], tolerance=1e-5)
    assert (result.ops["_FusedConv2D"] + result.ops["_FusedMatMul"], result.rules["fuse_activation"]) == (6, 4)


def test_only_the_product_is_placed_as_by_the_converter_of_tensorflow_js():
    with new_graph():
        x = floats(IMAGE)
        with tf.device(CPU):
            plain, grouped = convolve(x), convolve(x, channels=2)
        outputs = [tf.nn.relu(biased(plain), "fused"), biased(grouped, name="apart")]
        result = check(outputs, {x: noise(*IMAGE)}, passes=["remap"], tolerance=1e-5)
    assert [(result.nodes[name].op, result.nodes[name].device) for name in ("fused", "apart")] == [
        ("_FusedConv2D", CPU),
        ("BiasAdd", ""),
    ]


def test_an_activation_stays_apart_if_its_input_is_read_too():
    with new_graph():
        x = floats(ROWS)
        y = biased(tf.matmul(x, noise(4, 6)))
        result = check([y, tf.nn.relu(y)], {x: noise(*ROWS)}, passes=["remap"], tolerance=1e-5)
    assert [result.ops[op] for op in ("_FusedMatMul", "Relu", "MatMul")] == [1, 1, 0]


def test_shapes_are_known_behind_fused_nodes():
    with new_graph() as graph:
        tf.identity(biased(convolve(floats([None, 7, 7, 4]), padding="VALID")), "image")
        tf.identity(biased(tf.matmul(floats([None, 4]), noise(4, 6))), "rows")
    result = grappler.optimize(graph.as_graph_def(), fetch=["image", "rows"], passes=["remap"])
    fused = grappler.load(result.to_graph_def()).graph.nodes(op=["_FusedConv2D", "_FusedMatMul"])
    assert {node.outputs[0].shape for node in fused} == {(None, 5, 5, 6), (None, 6)}


def on_a_gpu():
    with tf.device("/device:GPU:0"):
        return biased(convolve(floats(IMAGE)))


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda: biased(convolve(floats(IMAGE), channels=2)), "may have groups"),
        (lambda: biased(convolve(floats([2, 7, 7, None]))), "may have groups"),
        (lambda: biased(tf.matmul(floats([2, 0]), np.zeros((0, 6), "f"))), "may be empty"),
        (lambda: tf.nn.bias_add(convolve(floats(IMAGE)), floats(None)), "no vector"),
        (on_a_gpu, "placed off the CPU"),
        (lambda: biased(convolve(v1.placeholder(tf.half, IMAGE))), ""),
        (lambda: biased(tf.matmul(v1.placeholder(tf.float64, ROWS), np.ones((4, 6)))), ""),
        (lambda: biased(convolve(floats([2, 4, 7, 7]), data_format="NCHW"), data_format="NCHW"), ""),
    ],
)
def test_it_declines(build, reason):
    with new_graph() as graph:
        name = build().op.name
    options = {"fetch": name, "passes": ["remap"]}
    assert grappler.optimize(graph.as_graph_def(), **options).report["ops_after"]["BiasAdd"] == 1
    assert reason in grappler.explain(graph.as_graph_def(), name, **options)
