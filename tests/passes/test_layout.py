"""A plain CPU cannot run NCHW, so graphs make a round trip, or are compared with a twin built in NHWC."""

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_fetch_nodes
from support.graphs import Optimized, assert_same, check, flag, floats, new_graph, noise, ops, v1

IMAGE = (2, 6, 8, 4)
FIRST, LAST = [0, 3, 1, 2], [0, 2, 3, 1]


@pytest.fixture(autouse=True)
def graph():
    with new_graph(control_flow_v2=False) as graph:
        yield graph


def conv(x, strides=1, padding="SAME", **attrs):
    return tf.nn.conv2d(x, noise(3, 3, 4, 4), strides, padding, **attrs)


def norm(x, **attrs):
    return ops.FusedBatchNormV3(x=x, scale=noise(4), offset=noise(4), mean=noise(4), variance=noise(4) + 2, **attrs)


def formats(optimized):
    bodies = [node for function in optimized.graph_def.library.function for node in function.node_def]
    nodes = [*optimized.graph_def.node, *bodies]
    return {node.attr["data_format"].s.decode() for node in nodes if "data_format" in node.attr}


def run(graph_def, fetch, feed):
    feed = [(tensor.name, value) for tensor, value in feed.items()]
    return evaluate_fetch_nodes(grappler.GrapplerItem(graph=graph_def, fetch=fetch, feed=feed))


def round_trip(outputs, *feeds, **options):
    """Returns the graph in NCHW, and back in NHWC."""
    fetch = [output.name for output in tf.nest.flatten(outputs)]
    original = v1.get_default_graph().as_graph_def()
    options = {"fetch": fetch, "feed": [tensor.name for tensor in feeds[0]], **options}
    there = Optimized(grappler.optimize(original, layout="NCHW", **options))
    back = Optimized(grappler.optimize(there.graph_def, layout="NHWC", **options))
    for feed in feeds:
        assert_same(run(original, fetch, feed), run(back.graph_def, fetch, feed))
    data = there.result.to_bytes()
    assert grappler.optimize(data, layout="NCHW", **options).to_bytes() == data
    return there, back


def with_gradients(x):
    weights, bias = tf.constant(noise(3, 3, 4, 4)), tf.constant(noise(4))
    y = tf.nn.relu(norm(tf.nn.bias_add(tf.nn.conv2d(x, weights, 1, "SAME"), bias))[0])
    y = tf.nn.avg_pool2d(tf.nn.max_pool2d(y, (2, 1), 1, "SAME"), (1, 2), 1, "SAME")
    return tf.gradients(y, [x, weights, bias], y)


# What to build, and how many Transposes it takes in NCHW.
CONVERTED = {
    "strides_and_paddings": (lambda x: conv(x, (2, 1), [[0, 0], [1, 2], [0, 3], [0, 0]]), 2),
    "dilations": (lambda x: conv(x, dilations=(1, 2)), 2),
    "depthwise": (lambda x: tf.nn.depthwise_conv2d(conv(x), noise(3, 3, 4, 2), [1] * 4, "SAME"), 2),
    "transposed": (lambda x: tf.nn.conv2d_transpose(conv(x), noise(3, 3, 5, 4), [2, 12, 16, 5], 2), 2),
    "spatial_sizes": (
        lambda x: ops.Conv2DBackpropInput(
            input_sizes=[12, 16], filter=noise(3, 3, 5, 4), out_backprop=x, strides=[1, 2, 2, 1], padding="SAME"
        ),
        2,
    ),
    "pool_v2": (lambda x: ops.MaxPoolV2(input=x, ksize=[1, 2, 3, 1], strides=[1, 2, 1, 1], padding="VALID"), 2),
    "depth_and_space": (lambda x: tf.nn.space_to_depth(tf.nn.depth_to_space(conv(x), 2) * 2.0, 4), 2),
    "fetched_statistics": (lambda x: norm(conv(x))[:3], 2),
    "residual": (lambda x: conv(tf.nn.relu(conv(x) + x)), 2),
    "broadcasts": (lambda x: conv(tf.maximum(conv(x), noise(4)) * noise(8, 1) + noise(6, 8, 4) - 1.0), 2),
    "computed_vector": (lambda x: conv(conv(x) * x[0, 0, 0]), 2),
    "computed_plane": (lambda x: conv(conv(x) * x[0, 0]), 3),
    "concat_and_split": (lambda x: conv(tf.concat(tf.split(conv(x), 2, -1)[::-1], 1)[..., :2] @ noise(2, 4)), 4),
    "split_sizes": (lambda x: conv(tf.concat(tf.split(conv(x), [1, 3], 3)[::-1], -1)), 2),
    "pad_and_slice": (
        lambda x: conv(tf.slice(tf.pad(conv(x), [[0, 0], [1, 2], [3, 0], [0, 1]]), [0, 1, 2, 1], IMAGE)),
        2,
    ),
    "global_pool": (lambda x: tf.reduce_mean(tf.nn.relu(conv(x)), [1, 2]), 1),
    "excitation": (lambda x: conv((y := conv(x)) * tf.sigmoid(tf.reduce_max(y, [1, 2], keepdims=True))), 2),
    "reduction_that_reorders": (lambda x: tf.reduce_sum(conv(x), 1), 2),
    "squeeze": (lambda x: tf.squeeze(tf.nn.avg_pool2d(x, (6, 8), 1, "VALID"), [1, 2]), 1),
    "squeeze_that_reorders": (lambda x: tf.squeeze(tf.nn.avg_pool2d(x, (6, 1), 1, "VALID"), [1]), 2),
    "own_transposes": (lambda x: tf.transpose(tf.tanh(conv(tf.tanh(tf.transpose(x[:, :4], LAST)))), FIRST), 0),
    "costly_region": (lambda x: tf.split(conv(x), 2, 3), 2),
    "gradients": (with_gradients, 2),
}


@pytest.mark.parametrize("name", CONVERTED)
def test_round_trip(name):
    (build, n_transposes), x = CONVERTED[name], floats(IMAGE)
    there, back = round_trip(build(x), {x: noise(*IMAGE)})
    assert (formats(there), formats(back)) == ({"NCHW"}, {"NHWC"})
    assert there.ops["Transpose"] == n_transposes
    assert back.ops["Transpose"] == 2 * (name == "own_transposes")


def test_three_dimensions():
    x = floats((1, *IMAGE))
    y = tf.nn.bias_add(tf.nn.conv3d(x, noise(2, 2, 2, 4, 3), [1, 1, 2, 1, 1], "SAME"), noise(3))
    there, back = round_trip(tf.nn.max_pool3d(tf.nn.relu(y), (1, 2, 3), 1, "VALID"), {x: noise(1, *IMAGE)})
    assert (formats(there), there.ops["Transpose"], back.ops["Transpose"]) == ({"NCDHW", "NCHW"}, 2, 0)


def test_channels_first_equals_its_twin():
    x, scale = floats((None, 4, None, None)), floats([4], "scale")
    y = conv(x, (2, 1), [[0, 0], [0, 0], [1, 2], [0, 3]], data_format="NCHW")
    y = tf.nn.bias_add(y, noise(4), "NCHW") * tf.reshape(scale, [1, 4, 1, 1])
    y = tf.nn.conv2d_transpose(y, noise(3, 3, 4, 4), tf.shape(y), 1, data_format="NCHW")
    y = tf.nn.max_pool2d(tf.concat([y, -y], 1), (2, 3), 1, "VALID", "NCHW")
    twin = tf.nn.bias_add(conv(tf.transpose(x, LAST), (2, 1), [[0, 0], [1, 2], [0, 3], [0, 0]]), noise(4)) * scale
    twin = tf.nn.conv2d_transpose(twin, noise(3, 3, 4, 4), tf.shape(twin), 1)
    twin = tf.transpose(tf.nn.max_pool2d(tf.concat([twin, -twin], 3), (2, 3), 1, "VALID"), FIRST)

    original, feed = x.graph.as_graph_def(), {x: noise(2, 4, 6, 8), scale: noise(4)}
    optimized = Optimized(grappler.optimize(original, fetch=y.name, layout="NHWC"))
    assert_same(run(original, [twin.name], feed), run(optimized.graph_def, [y.name], feed))
    assert optimized.ops["Transpose"] == 2


def test_without_fetches_every_name_keeps_its_value():
    x = floats(IMAGE)
    outputs = [y := conv(x), y := norm(y)[0], y.op.outputs[1], *(parts := tf.split(y, 2, 1)), conv(parts[0] + parts[1])]
    there, _ = round_trip(outputs, {x: noise(*IMAGE)}, fetch=[], passes=["layout"])
    assert formats(there) == {"NCHW"}


def test_fed_tensor_keeps_its_layout():
    x = floats(IMAGE)
    fed = tf.nn.relu(conv(x))
    there, _ = round_trip(conv(fed), {x: noise(*IMAGE), fed: noise(*IMAGE, seed=1)})
    assert there.nodes[fed.op.name].op in ("Relu", "Placeholder")


def test_operand_of_unknown_rank_stops_the_move():
    x, other = floats(IMAGE), floats(None, "other")
    there, _ = round_trip(conv(conv(x) + other), *({x: noise(*IMAGE), other: noise(*s)} for s in [(4,), IMAGE]))
    assert there.ops["Transpose"] == 4


@pytest.mark.parametrize("passes", [None, ["layout"]])
def test_loops_and_branches(passes):
    x, p = floats(IMAGE), flag()
    _, y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, conv(tf.maximum(conv(y), noise(4))) + x), (0, x))
    out = tf.cond(p, lambda: tf.reduce_mean(conv(y), [1, 2]), lambda: y[:, 0, 0])
    there, _ = round_trip(out, *({x: noise(*IMAGE), p: taken} for taken in (True, False)), passes=passes)
    assert formats(there) == {"NCHW"}


def test_function_bodies():
    x = floats(IMAGE)
    body = tf.function(lambda x: conv(tf.nn.relu(norm(conv(x))[0])), autograph=False)
    there, back = round_trip(body(x), {x: noise(*IMAGE)}, passes=["layout"])
    assert (formats(there), there.ops["Transpose"], back.ops["Transpose"]) == ({"NCHW"}, 2, 0)


def test_variable_is_read_no_sooner():
    variable, bias = v1.Variable(noise(2, 4, 6, 8), use_resource=False), tf.constant(noise(4))
    with tf.control_dependencies([update := v1.assign_add(variable, noise(2, 4, 6, 8, seed=1))]):
        out = ops.BiasAdd(value=variable._ref(), bias=bias, data_format="NCHW")
    optimized = check(out, init=[variable.initializer], passes=["layout"])
    [reader] = [node for node in optimized.graph_def.node if node.op == "Transpose" and variable.op.name in node.input]
    assert f"^{update.op.name}" in reader.input


UNCONVERTED = {
    "pool_across_channels": lambda x: tf.nn.max_pool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
    "integers": lambda x: tf.nn.space_to_depth(tf.cast(x * 9, tf.int32), 2),
    "bias_of_no_convolution": lambda x: tf.nn.bias_add(x, noise(4)),
    "sizes_of_unknown_length": lambda x: tf.nn.conv2d_transpose(
        x, noise(3, 3, 4, 4), v1.placeholder_with_default(np.array(IMAGE, "i"), [None]), 1
    ),
}


@pytest.mark.parametrize("name", UNCONVERTED)
def test_stays_channels_last(name):
    x = floats(IMAGE)
    assert formats(check(UNCONVERTED[name](x), {x: noise(*IMAGE)}, layout="NCHW")) == {"NHWC"}
