import numpy as np
import pytest
import tensorflow as tf

import grappler
from support.graphs import Optimized, assert_same, check, flag, floats, new_graph, noise, ops, v1

IMAGE = (2, 5, 5, 4)
ALONE = {"passes": ["fold_batch_norms"]}
ROUNDING = 1e-5  # a scaled filter rounds differently


@pytest.fixture(autouse=True)
def graph():
    with new_graph(control_flow_v2=False) as graph:
        yield graph


def statistics(n_channels):
    """Gamma, beta, mean and variance."""
    return *(noise(n_channels, seed=seed) for seed in range(3)), noise(n_channels, seed=3) + 1.5


def fused(x, op=ops.FusedBatchNormV3, n_channels=None, **attrs):
    gamma, beta, mean, variance = statistics(n_channels or x.shape[-1])
    return op(x=x, scale=gamma, offset=beta, mean=mean, variance=variance, **{"is_training": False, **attrs})


def unfused(x):
    gamma, beta, mean, variance = statistics(x.shape[-1])
    return tf.nn.batch_normalization(x, mean, variance, beta, gamma, 1e-3)


def conv(x, weights=None, **attrs):
    return tf.nn.conv2d(x, noise(3, 3, 4, 5) if weights is None else weights, 1, "SAME", **attrs)


def check_on(shape, build, tolerance=ROUNDING, **options):
    x = floats(shape)
    return check(build(x), {x: noise(*shape)}, tolerance=tolerance, **options)


def computing_ops(optimized):
    return [node.op for node in optimized.graph_def.node if node.op not in ("Const", "Placeholder", "Identity")]


def n_folds(optimized):
    return optimized.rules["fold_scale_into_filter"]


LAYERS = {
    "conv": (IMAGE, conv),
    "depthwise": (IMAGE, lambda x: tf.nn.depthwise_conv2d(x, noise(3, 3, 4, 3), [1] * 4, "SAME")),
    "transposed": (IMAGE, lambda x: tf.nn.conv2d_transpose(x, noise(3, 3, 4, 4), [2, 10, 10, 4], 2)),
    "conv3d": ((1, *IMAGE), lambda x: tf.nn.conv3d(x, noise(2, 2, 2, 4, 3), [1] * 5, "SAME")),
    "transposed3d": ((1, *IMAGE), lambda x: tf.nn.conv3d_transpose(x, noise(2, 2, 2, 3, 4), [1, 2, 5, 5, 3], 1)),
    "conv1d": ((2, 5, 4), lambda x: tf.nn.conv1d(x, noise(3, 4, 5), 1, "SAME")),
    "dilated": (IMAGE, lambda x: tf.nn.atrous_conv2d(x, noise(3, 3, 4, 5), 2, "SAME")),
    "matmul": ((3, 4), lambda x: x @ noise(4, 4)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_folds_into_each_layer_and_its_bias(name):
    shape, layer = LAYERS[name]
    optimized = check_on(shape, lambda x: unfused(tf.nn.bias_add(y := layer(x), noise(y.shape[-1], seed=5))))
    assert (optimized.ops["BiasAdd"], optimized.ops["Mul"], optimized.ops["AddV2"]) == (1, 0, 0)


@pytest.mark.parametrize("op", [ops.FusedBatchNorm, ops.FusedBatchNormV2, ops.FusedBatchNormV3])
def test_fused_batch_norm_becomes_a_bias_of_its_name(op):
    optimized = check_on(IMAGE, lambda x: fused(conv(x), op, name="norm")[0], **ALONE)
    assert computing_ops(optimized) == ["Conv2D", "BiasAdd"]
    assert optimized.nodes["norm"].op == "BiasAdd"


@pytest.mark.parametrize("is_scaled", [False, True])
def test_folds_global_normalization(graph, is_scaled):
    graph_def = fused(conv(tf.constant(noise(*IMAGE))), name="norm")[0].graph.as_graph_def()
    norm, graph_def.versions.producer = graph_def.node[-1], 8  # later versions refuse the op
    norm.op, norm.input[1:] = "BatchNormWithGlobalNormalization", [norm.input[slot] for slot in (3, 4, 2, 1)]
    norm.ClearField("attr")
    norm.attr["T"].type, norm.attr["variance_epsilon"].f = tf.float32.as_datatype_enum, 0.25
    norm.attr["scale_after_normalization"].b = is_scaled
    optimized = Optimized(grappler.optimize(graph_def, fetch="norm", **ALONE))
    assert computing_ops(optimized) == ["Conv2D", "BiasAdd"]

    gamma, beta, mean, variance = statistics(5)
    expected = tf.nn.batch_normalization(conv(noise(*IMAGE)), mean, variance, beta, gamma if is_scaled else None, 0.25)
    with v1.Session() as session:
        (actual,) = tf.import_graph_def(optimized.graph_def, return_elements=["norm:0"])
        assert_same(*session.run([expected, actual]), ROUNDING)


def test_folds_any_chain_with_constants_on_either_side():
    def build(x):
        return noise(5, seed=1) + 3.0 * (noise(1, 1, 1, 5) - (conv(x) - noise(1, 5)) / (noise(5) + 2))

    assert computing_ops(check_on(IMAGE, build, aggressive=True, **ALONE)) == ["Conv2D", "BiasAdd"]


LONE_SCALES = {
    "scalar": lambda y: y / 49.0,
    "vector": lambda y: y * noise(5),
    "scalar_and_shift": lambda y: y * 0.1 + noise(5),
    "vector_and_scalar_shift": lambda y: y * noise(5) - 1.0,
    "division_and_shift": lambda y: y / (noise(5) + 2) + noise(5),
    "subtracted": lambda y: noise(5) - y * noise(5, seed=1),
    "after_a_bias": lambda y: tf.nn.bias_add(y, noise(5)) * noise(5, seed=1),
    "before_a_batch_norm": lambda y: fused(y * noise(5))[0],
}


@pytest.mark.parametrize("name", LONE_SCALES)
def test_a_scale_that_is_no_batch_norm_waits_to_be_asked(name):
    def build(x):
        return LONE_SCALES[name](conv(x))

    assert n_folds(check_on(IMAGE, build, tolerance=0)) == 0
    with new_graph():
        assert n_folds(check_on(IMAGE, build, aggressive=True, **ALONE)) == 1


def test_a_scale_after_a_batch_norm_stays():
    assert computing_ops(check_on(IMAGE, lambda x: unfused(conv(x)) / 49.0)) == ["Conv2D", "BiasAdd", "RealDiv"]


def test_scale_alone_needs_no_bias():
    assert computing_ops(check_on(IMAGE, lambda x: conv(x) * noise(5), aggressive=True)) == ["Conv2D"]


def test_channels_first_folds_to_the_constants_of_channels_last():
    last = fused(conv(floats(IMAGE)) * noise(5) + noise(5), name="last")[0]
    scaled = conv(floats((2, 4, 5, 5)), data_format="NCHW") * noise(5).reshape(1, 5, 1, 1)
    first = fused(scaled + noise(5).reshape(1, 5, 1, 1), data_format="NCHW", name="first")[0]
    fetch = [tf.identity(last).name, tf.identity(first).name]
    optimized = Optimized(grappler.optimize(last.graph.as_graph_def(), fetch=fetch))
    assert optimized.nodes["first"].attr["data_format"].s == b"NCHW"
    assert (optimized.ops["BiasAdd"], optimized.ops["Const"]) == (2, 2)  # equal constants are merged


@pytest.mark.parametrize("follow", [lambda y: y * noise(5), lambda y: fused(y)[0]])
def test_last_axis_of_channels_first_is_no_channel(follow):
    out = tf.identity(follow(conv(floats((2, 4, 5, 5)), data_format="NCHW")))
    assert n_folds(Optimized(grappler.optimize(out.graph.as_graph_def(), fetch=out.name, aggressive=True))) == 0


def test_lone_bias_becomes_bias_add_and_is_not_regrouped():
    optimized = check_on(IMAGE, lambda x: conv(x) + noise(1, 1, 1, 5) + noise(5), tolerance=0)
    assert computing_ops(optimized) == ["Conv2D", "BiasAdd", "AddV2"]


def test_epsilon_survives_a_later_scale():
    x = floats((1, 1))
    out = tf.math.log(((1.0 - x @ np.ones((1, 1), "f")) + 1e-9) * 2.0)
    assert n_folds(check(out, {x: [[1.0]]}, aggressive=True, **ALONE)) == 0


def test_zero_scale_keeps_nans():
    x = floats((3, 2))
    feed = {x: [[np.inf, 1], [np.nan, 1], [1, 2]]}
    assert n_folds(check((x @ noise(2, 2)) * np.array([0, -2], "f") + noise(2), feed, tolerance=ROUNDING)) == 1


def read_twice(y):
    return [fused(y)[0], y]


DECLINED = {
    "training": lambda x: fused(conv(x), is_training=True)[0],
    "statistics_read": lambda x: fused(conv(x))[:2],
    "only_statistics_read": lambda x: fused(conv(x))[1] * noise(5),
    "second_consumer": lambda x: read_twice(conv(x)),
    "scale_per_row": lambda x: conv(x) * noise(5, 1),
    "higher_rank": lambda x: conv(x) * noise(1, 1, 1, 1, 5),
    "more_channels": lambda x: conv(x, noise(3, 3, 4, 1)) * noise(5),
    "unknown_scale": lambda x: conv(x) * x[0, 0, :, 0],
    "reciprocal": lambda x: noise(5) / conv(x),
    "division_by_zero": lambda x: conv(x) / np.arange(5, dtype="f"),
    "overflow": lambda x: conv(x * 1e-30, noise(3, 3, 4, 5) * 1e30) * 1e30,
    "integers": lambda x: (tf.cast(x[0, 0] * 9, tf.int32) @ np.ones((4, 2), "i")) * [2, 3],
    "quantized_filter": lambda x: fused(conv(x, tf.quantization.fake_quant_with_min_max_args(noise(3, 3, 4, 5))))[0],
    "short_form_filter": lambda x: fused(conv(x, tf.constant(0.5, shape=(5, 5, 4, 64))))[0],
    "squeezed_channels": lambda x: tf.squeeze(conv(x, noise(3, 3, 4, 1)), [3]) * noise(1),
    "squeezed_anything": lambda x: tf.squeeze(conv(x[:1])) * noise(1, 1, 1, 5),
}


@pytest.mark.parametrize("name", DECLINED)
def test_declines(name):
    assert n_folds(check_on(IMAGE, DECLINED[name], tolerance=0, aggressive=True, **ALONE)) == 0


@pytest.mark.parametrize("fetch", ["conv:0", "norm:1"])
def test_fetched_nodes_keep_their_values(fetch):
    optimized = check_on(IMAGE, lambda x: fused(conv(x, name="conv"), name="norm")[0], fetch=[fetch])
    assert n_folds(optimized) == 0


def test_batch_norm_whose_first_output_is_fetched_folds_under_its_name():
    optimized = check_on(IMAGE, lambda x: fused(conv(x), name="norm")[0], fetch=["norm:0"])
    assert optimized.nodes["norm"].op == "BiasAdd"


def test_fed_filter_is_no_constant():
    x, weights = floats(IMAGE), tf.constant(noise(3, 3, 4, 5))
    assert n_folds(check(fused(conv(x, weights))[0], {x: noise(*IMAGE), weights: noise(3, 3, 4, 5, seed=1)})) == 0


def test_scalar_shift_needs_the_channels_of_a_transposed_convolution():
    x, sizes = floats(IMAGE), v1.placeholder(tf.int32, [4])
    outputs = [tf.nn.conv2d_transpose(x, noise(3, 3, 4, 4), shape, 1) * 2.0 + 1.0 for shape in (sizes, IMAGE)]
    optimized = check(outputs, {x: noise(*IMAGE), sizes: IMAGE}, aggressive=True, tolerance=ROUNDING)
    assert (optimized.ops["BiasAdd"], optimized.ops["AddV2"]) == (1, 1)


@pytest.mark.parametrize(("n_channels", "expected"), [(5, 2), (64, 0)])
def test_only_small_shared_filters_are_copied(n_channels, expected):
    weights = tf.constant(noise(3, 3, 4, n_channels))
    assert (
        n_folds(check_on(IMAGE, lambda x: [unfused(conv(x, weights)), fused(conv(-x, weights) + 3.0, epsilon=0.1)[0]]))
        == expected
    )


def test_layers_that_scale_a_filter_alike_go_on_sharing_it():
    weights = tf.constant(noise(3, 3, 4, 64))
    optimized = check_on(IMAGE, lambda x: [fused(conv(y, weights))[0] for y in (x, -x)], **ALONE)
    assert n_folds(optimized) == 2
    assert len(optimized.result.to_bytes()) < 1.5 * noise(3, 3, 4, 64).nbytes


@pytest.mark.parametrize("dtype", [tf.half, tf.bfloat16])
@pytest.mark.parametrize(("scale", "aggressive", "expected"), [(2, False, 1), (1.7, False, 0), (1.7, True, 1)])
def test_16_bits_are_rounded_again_only_on_request(dtype, scale, aggressive, expected):
    def build(x):
        y = tf.cast(x, dtype) @ tf.constant(noise(4, 4), dtype)
        return tf.cast(y * tf.constant([scale] * 4, dtype) + tf.constant([1] * 4, dtype), tf.float32)

    assert n_folds(check_on((3, 4), build, aggressive=aggressive, tolerance=0.03, **ALONE)) == expected


def test_folds_in_loops_and_branches():
    x, p = floats(IMAGE), flag()

    def block(y):
        return fused(conv(y, noise(3, 3, 4, 4)) + noise(4))[0]

    _, looped = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, block(y)), (0, x))
    feeds = [{x: noise(*IMAGE), p: b} for b in (True, False)]
    optimized = check(tf.cond(p, lambda: block(looped), lambda: x), feeds, tolerance=ROUNDING)
    assert (n_folds(optimized), optimized.ops["FusedBatchNormV3"]) == (2, 0)


def test_folds_in_function_bodies():
    body = tf.function(lambda x: fused(conv(x))[0], autograph=False)
    optimized = check_on(IMAGE, body, **ALONE)
    assert (optimized.ops["BiasAdd"], optimized.top_ops["BiasAdd"]) == (1, 0)


def test_control_inputs_of_folded_nodes_carry_over():
    x, counter = floats(IMAGE), v1.Variable(0.0)
    y = conv(x)
    with tf.control_dependencies([counter.assign_add(1.0)]):
        y *= noise(5)
    with tf.control_dependencies([y := y + noise(5)]):
        count = counter.read_value()
    optimized = check([y, count], {x: noise(*IMAGE)}, init=[counter.initializer], tolerance=ROUNDING, **ALONE)
    assert n_folds(optimized) == 1


@pytest.mark.parametrize("after", [lambda y: fused(y).y, unfused, lambda y: y + noise(6)])
def test_grouped_convolution_gets_no_bias_add(after):
    """TensorFlow's own optimizer would fuse the two, into a kernel that fails."""
    optimized = check_on(IMAGE, lambda x: after(conv(x, noise(3, 3, 2, 6))))
    assert computing_ops(optimized) in (["Conv2D", "Add"], ["Conv2D", "AddV2"])
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(optimized.graph_def, name="")
        assert session.run("out:0", {"x:0": noise(*IMAGE)}).shape == (2, 5, 5, 6)


@pytest.mark.parametrize("after", [unfused, lambda y: y + noise(5)])
def test_product_with_transposed_weights_gets_no_bias_add(after):
    optimized = check_on((3, 4), lambda x: after(tf.matmul(x, noise(5, 4), transpose_b=True)))
    assert computing_ops(optimized) in (["MatMul", "Add"], ["MatMul", "AddV2"])
