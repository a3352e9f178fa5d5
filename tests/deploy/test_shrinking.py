"""--weights, and the two transforms of the same purpose."""

import zlib

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.graph_transforms import TransformGraph
from grappler.reports.page import render_report
from grappler.testing import evaluate_nodes
from support.cli import run_cli
from support.graphs import Optimized, assert_same, flag, floats, new_graph, noise, v1
from support.saved_models import call, serve

ERRORS = {"fp16": 1e-3, "int8": 2e-2}
SHARES = {"fp16": 0.55, "int8": 0.35}
both = pytest.mark.parametrize("storage", ERRORS)


@pytest.fixture
def low_folding_limit(monkeypatch):
    for module in ("grappler.deploy.shrinking", "grappler.deploy.shrinking.expansion"):
        monkeypatch.setattr(f"{module}.MAX_FOLDED_BYTES", 20_000)


def uneven(*shape, axes):
    """Its channels differ so much that one scale for all, or one along another axis, would lose most of them."""
    sizes = [size if axis in axes else 1 for axis, size in enumerate(shape)]
    return noise(*shape) * np.float32(10) ** (2 * noise(*sizes, seed=1))


def shrink(output, feed, storage, channel_axis=-1, **options):
    """Checks each channel of the output beside its own magnitude."""
    with output.graph.as_default() as graph:
        tf.identity(output, "out")
    original, feed = graph.as_graph_def(), {tensor.name: value for tensor, value in feed.items()}
    optimized = Optimized(grappler.optimize(original, fetch="out", weights=storage, **options))
    (want,), (got,) = (evaluate_nodes(graph_def, ["out"], feed) for graph_def in (original, optimized.graph_def))
    assert (want.shape, want.dtype) == (got.shape, got.dtype)
    want, got = (np.moveaxis(y, channel_axis, 0).reshape(y.shape[channel_axis], -1) for y in (want, got))
    np.testing.assert_array_less(np.abs(got - want).max(1), ERRORS[storage] * np.abs(want).max(1) + 1e-30)
    return optimized


def stored_as(optimized):
    return [weight["stored_as"] for weight in optimized.result.report["weights"]]


LAYERS = {
    "dense": lambda x: x[:, 0, 0] @ uneven(64, 128, axes=[1]),
    "transposed": lambda x: tf.matmul(x[:, 0, 0], uneven(128, 64, axes=[0]), transpose_b=True),
    "weight first": lambda x: tf.transpose(tf.matmul(uneven(128, 64, axes=[0]), x[:, 0, 0], transpose_b=True)),
    "batched": lambda x: tf.matmul(x, uneven(128, 64, axes=[0]), adjoint_b=True),
    "convolution": lambda x: tf.nn.conv2d(x, uneven(3, 3, 64, 16, axes=[3]), 1, "SAME"),
    "depthwise": lambda x: tf.nn.depthwise_conv2d(x, uneven(7, 7, 64, 2, axes=[2, 3]), [1] * 4, "SAME"),
    "deconvolution": lambda x: tf.nn.conv2d_transpose(x, uneven(3, 3, 16, 64, axes=[2]), [8, 4, 4, 16], 1),
    "float64": lambda x: tf.cast(x[:, 0, 0], tf.float64) @ uneven(64, 128, axes=[1]).astype(np.float64),
}


@both
@pytest.mark.parametrize("layer", LAYERS)
def test_each_channel_keeps_its_precision(layer, storage):
    with new_graph():
        x = floats([8, 4, 4, 64])
        optimized = shrink(LAYERS[layer](x), {x: noise(8, 4, 4, 64)}, storage)
    report = optimized.result.report
    assert stored_as(optimized) == [storage] and report["bytes_after"] < SHARES[storage] * report["bytes_before"]


@pytest.mark.parametrize("dtype", [tf.float16, tf.bfloat16], ids=["float16", "bfloat16"])
def test_int8_halves_weights_of_16_bits(dtype):
    weight = noise(256, 128) * np.geomspace(0.004, 10, 128)
    with new_graph():
        x = floats([128, 256])
        y = tf.cast(tf.cast(x, dtype) @ tf.constant(weight.astype(dtype.as_numpy_dtype)), tf.float32)
        optimized = shrink(y, {x: np.sign(weight.T)}, "int8")
    report = optimized.result.report
    assert stored_as(optimized) == ["int8"] and report["bytes_after"] < 0.55 * report["bytes_before"]


@both
@pytest.mark.parametrize("layer", ["dense", "transposed", "weight first", "batched", "convolution"])
def test_a_weight_too_large_to_fold_is_expanded_in_slices(layer, storage, low_folding_limit):
    with new_graph():
        x = floats([8, 4, 4, 64])
        optimized = shrink(LAYERS[layer](x), {x: noise(8, 4, 4, 64)}, storage)
    casts = grappler.load(optimized.graph_def).graph.nodes(op="Cast")
    assert [4 * np.prod(cast.outputs[0].shape) < 20_000 for cast in casts] == [True, True]


@both
@pytest.mark.parametrize("axis", [0, 1])
def test_a_large_table_is_gathered_first(storage, axis, low_folding_limit):
    with new_graph():
        ids = v1.placeholder(tf.int32, [None, 2])
        rows = tf.gather(uneven(100, 100, axes=[axis]), ids, axis=axis)
        optimized = shrink(rows, {ids: [[3, 99], [0, 7], [8, 8]]}, storage, channel_axis=axis)
    (cast,) = grappler.load(optimized.graph_def).graph.nodes(op="Cast")
    assert cast.inputs[0].node.op == "GatherV2"


@both
def test_a_large_tied_table_is_stored_once(storage, low_folding_limit):
    with new_graph():
        table, ids = tf.constant(uneven(200, 64, axes=[0])), v1.placeholder(tf.int32, [None])
        logits = tf.identity(tf.gather(table, ids) @ tf.transpose(table), "y")
    original = logits.graph.as_graph_def()
    optimized = Optimized(grappler.optimize(original, fetch="y", weights=storage, passes="pruning"))
    (want,), (got,) = (evaluate_nodes(each, ["y"], {ids.name: [1, 5]}) for each in (original, optimized.graph_def))
    assert np.abs(got - want).max() < ERRORS[storage] * np.abs(want).max()
    assert len(optimized.result.to_bytes()) < (SHARES[storage] + 0.05) * 200 * 64 * 4 and optimized.ops["Slice"] == 3


@pytest.mark.parametrize("is_v2", [False, True])
def test_weights_in_branches_and_loops(is_v2):
    for choice in (True, False):
        with new_graph(control_flow_v2=is_v2):
            x, p, outside = floats([8, 64]), flag(), tf.constant(noise(64, 64, seed=1))
            y = tf.cond(p, lambda x=x: x @ noise(64, 64), lambda x=x: -x)
            y = tf.while_loop(
                lambda n, _: n < 1,
                lambda n, z, w=outside: (n + 1, z @ w @ noise(64, 32, seed=2) @ noise(32, 64)),
                (0, y),
            )[1]
            optimized = shrink(tf.reshape(y, [-1, 1]), {x: noise(8, 64), p: choice}, "int8")
        assert stored_as(optimized).count("int8") == (4 if is_v2 else 2)


def with_value(value):
    weight = noise(64, 64)
    weight[3, 4] = value
    return weight


@pytest.mark.parametrize(
    ("storage", "build", "reason"),
    [
        ("fp16", lambda x: x @ with_value(1e5), "overflow"),
        ("int8", lambda x: x @ with_value(np.inf), "not finite"),
        ("int8", lambda x: x @ with_value(np.nan), "not finite"),
        ("fp16", lambda x: x @ (noise(64, 64) * 1e-7), "relative error would be"),
        ("int8", lambda x: x + noise(64, 64), "element by element"),
        ("fp16", lambda x: tf.cast(x < noise(64, 64), tf.float32), "compared"),
        ("fp16", lambda x: tf.cast(x, tf.half) @ noise(64, 64).astype(np.float16), "16 bits"),
        ("int8", lambda x: tf.einsum("ab,bcd->acd", x, noise(64, 16, 16)), "in each call"),
        ("int8", lambda x: tf.nn.conv2d(x[None, None], noise(1, 8, 32, 32), 1, "SAME"), "in each call"),
        ("int8", lambda x: x @ noise(64, 15), None),
        ("fp16", lambda x: tf.reshape(x, [-1]) * noise(4096), None),
    ],
)
def test_what_is_left_as_it_is(storage, build, reason, low_folding_limit):
    with new_graph() as graph:
        tf.identity(build(floats([64, 64])), "out")
    plain, result = (grappler.optimize(graph.as_graph_def(), fetch="out", weights=each) for each in (None, storage))
    assert result.to_bytes() == plain.to_bytes()
    assert [reason in weight["reason"] for weight in result.report["weights"]] == ([True] if reason else [])
    assert any((reason or "large enough") in note for note in result.report["notes"])


@both
def test_the_reported_errors_are_those_of_the_written_weight(storage):
    weight = noise(600, 300)
    weight[:, 5] = 0
    with new_graph() as graph:
        tf.matmul(floats([1, 600]), tf.constant(weight, name="w"))
    result = grappler.optimize(graph.as_graph_def(), weights=storage)  # every node stays fetchable
    (written,), (entry,) = evaluate_nodes(result.to_graph_def(v1.GraphDef), ["w"], {}), result.report["weights"]
    assert entry["max_error"] == pytest.approx(np.abs(written - weight).max()) and not written[:, 5].any()
    assert entry["relative_error"] == pytest.approx(np.linalg.norm(written - weight) / np.linalg.norm(weight), 1e-4)
    assert f"{entry['relative_error']:.1e}" in render_report(result.report)


@both
@pytest.mark.parametrize("options", [[], ["--target", "serving"]])
def test_a_saved_model_expands_its_weights_once_and_verifies(tmp_path, storage, options, low_folding_limit):
    module = tf.Module()
    module.kernel, module.table = tf.Variable(noise(600, 30, 20)), tf.Variable(noise(500, 600))
    predict = tf.function(lambda ids: tf.einsum("ab,bcd->acd", tf.gather(module.table, ids), module.kernel))
    tf.saved_model.save(module, tmp_path / "in", predict.get_concrete_function(tf.TensorSpec([None], tf.int32, "ids")))
    np.savez(tmp_path / "ids.npz", ids=np.arange(4, dtype=np.int32))
    models, options = (tmp_path / "in", tmp_path / "out"), [*options, "--inputs", tmp_path / "ids.npz"]
    finished = run_cli("optimize", models[0], "-o", models[1], "--weights", storage, "--verify", *options)
    assert finished.status == 0 and ("frozen" in finished.stderr) == ("--target" not in options)
    sizes = [sum(path.stat().st_size for path in folder.rglob("*")) for folder in models]
    assert sizes[1] < SHARES[storage] * sizes[0]

    program = grappler.load(models[1])
    is_needed = program.graph.fanin(list(program.outputs.values()))
    assert [cast.inputs[0].node.op for cast in program.graph.nodes(op="Cast") if is_needed[cast.index]] == ["GatherV2"]
    calls = [("serving_default", {"ids": np.int32([1, 499])})]
    assert_same(serve(models[1], calls), call(models[1], calls), 1e-5)
    assert run_cli("verify", *models, "--weights", storage, *options).status == 0
    assert run_cli("verify", *models, *options).status == 1


def test_a_result_remembers_its_tolerance_and_a_given_one_wins():
    with new_graph() as graph:
        tf.matmul(floats([4, 64]), noise(64, 64), name="y")
    result = grappler.optimize(graph.as_graph_def(), fetch="y", weights="int8")
    assert grappler.verify(graph.as_graph_def(), result)["outputs"][0]["tolerance"] == 0.1
    with pytest.raises(grappler.GrapplerError, match="tolerance"):
        grappler.verify(graph.as_graph_def(), result, tolerance=1e-4)
    with pytest.raises(grappler.GrapplerError, match=r"fp16\|int8"):
        grappler.optimize(graph.as_graph_def(), weights="int4")


def constants_after(transform, **values):
    with new_graph() as graph:
        for name, value in values.items():
            tf.constant(value, name=name)
    graph_def = TransformGraph(graph.as_graph_def(), [], list(values), [transform])
    return graph_def, evaluate_nodes(graph_def, list(values), {})


@pytest.mark.parametrize("offset", [0, 0.3, 5, -5])
def test_quantize_weights(offset):
    large, small, mask = noise(64, 64) + offset, noise(10, 10), with_value(-np.inf)
    graph_def, values = constants_after("quantize_weights", large=large, small=small, mask=mask)
    assert [node.name for node in graph_def.node if node.op == "Dequantize"] == ["large"]
    assert np.abs(values[0] - large).max() <= np.ptp([0, large.min(), large.max()]) / 255 * 0.51
    assert_same([small, mask], values[1:])
    assert constants_after("quantize_weights(minimum_size=16)", small=small)[0].node[0].op == "Dequantize"


def test_round_weights():
    large, flat = noise(64, 64), np.full((8, 8), 3, "f")
    graph_def, (rounded, same) = constants_after("round_weights(num_steps=16)", large=large, flat=flat)
    assert len(np.unique(rounded)) == 16 and np.abs(rounded - large).max() <= np.ptp(large) / 15 * 0.51
    assert_same(flat, same)
    assert len(zlib.compress(graph_def.SerializeToString())) < large.nbytes / 3
    with pytest.raises(grappler.GrapplerError, match="at least 2"):
        constants_after("round_weights(num_steps=1)", large=large)
