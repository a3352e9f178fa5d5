"""Whole commands: start-up, memory, and what they gain a model's users."""

import numpy as np
import pytest

import grappler
from benchmarks import workloads
from benchmarks.peer import race
from benchmarks.process import run_command, run_python

tf = pytest.importorskip("tensorflow")
tf_keras = pytest.importorskip("tf_keras")

LOAD_AND_CALL = """
import sys, time, numpy as np, tensorflow as tf
image = np.ones((1, 96, 96, 3), "f")
tf.constant(0)  # starts the runtime
start = time.perf_counter()
if sys.argv[2] == "tf2":
    model = tf.saved_model.load(sys.argv[1])
    model.signatures["serving_default"](tf.constant(image))
else:
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        meta_graph = tf.compat.v1.saved_model.loader.load(session, ["serve"], sys.argv[1])
        signature = meta_graph.signature_def["serving_default"]
        feed = {info.name: image for info in signature.inputs.values()}
        session.run([info.name for info in signature.outputs.values()], feed)
print(time.perf_counter() - start)
"""


def test_small_graph_beside_importing_tensorflow(benchmark, tmp_path):
    (tmp_path / "in.pb").write_bytes(workloads.residual(1000))
    benchmark.pedantic(
        run_command, ("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--fetch", "out", "--force"), rounds=5
    )
    ours, theirs = benchmark.stats["min"], min(run_python("import tensorflow")[0] for _ in range(2))
    benchmark.extra_info.update(seconds=ours, import_seconds=theirs, times_as_fast=theirs / ours)


@pytest.mark.parametrize("n_constants", [32, 1024])
def test_memory_of_pruning_512_mib(benchmark, tmp_path, n_constants):
    (tmp_path / "in.pb").write_bytes(workloads.heavy(n_constants))
    arguments = ("optimize", tmp_path / "in.pb", "-o", tmp_path / "out.pb", "--fetch", "out", "--passes", "pruning")
    seconds, peak = benchmark.pedantic(run_command, arguments)
    benchmark.extra_info.update(seconds=seconds, peak_mib=peak, of_file_size=peak / 512)


def test_memory_of_freezing_1_gib(benchmark, tmp_path):
    module = tf.Module()
    module.layers = [tf.Variable(np.random.default_rng(seed).random((4096, 4096), "f")) for seed in range(16)]

    @tf.function(input_signature=[tf.TensorSpec([None, 4096])])
    def predict(x):
        for weights in module.layers:
            x = tf.nn.relu(x @ weights + 0.5)
        return x

    tf.saved_model.save(module, tmp_path / "in", predict)
    seconds, peak = benchmark.pedantic(
        run_command, ("optimize", tmp_path / "in", "-o", tmp_path / "out.pb", "--freeze")
    )
    benchmark.extra_info.update(seconds=seconds, peak_mib=peak)


def test_memory_of_serving_3_gib(benchmark, tmp_path):
    """Each of its weights has 64 MiB, and is stored transposed."""
    module, x = tf.Module(), tf.ones([2, 4096])
    module.layers = [tf.Variable(tf.random.stateless_uniform((4096, 4096), (n, 0), -0.04, 0.04)) for n in range(48)]

    @tf.function(input_signature=[tf.TensorSpec([2, 4096])])
    def predict(x):
        for weights in module.layers:
            x = tf.nn.relu(tf.matmul(x, weights, transpose_b=True))
        return {"y": x}

    tf.saved_model.save(module, tmp_path / "in", predict)
    expected = predict(x)["y"].numpy()
    for weights in module.layers:  # or the result would be in memory beside them
        tf.raw_ops.DestroyResourceOp(resource=weights.handle)
    arguments = ("optimize", tmp_path / "in", "-o", tmp_path / "out", "--target", "serving")
    seconds, peak = benchmark.pedantic(run_command, arguments)
    benchmark.extra_info.update(seconds=seconds, peak_mib=peak)
    got = tf.saved_model.load(tmp_path / "out").signatures["serving_default"](x)["y"]
    np.testing.assert_allclose(got, expected, atol=1e-4 * expected.max())
    assert peak < 100 + 3 * 64


@pytest.fixture(scope="module")
def mobilenet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mobilenet")
    tf_keras.applications.MobileNetV2((96, 96, 3), alpha=0.35, weights=None).save(folder)
    return folder


def test_default_pipeline_on_mobilenet(benchmark, mobilenet):
    meta_graph = grappler.protos.SavedModel.FromString((mobilenet / "saved_model.pb").read_bytes()).meta_graphs[0]
    race(benchmark, meta_graph.graph_def.SerializeToString(), ["StatefulPartitionedCall:0"])


@pytest.mark.parametrize("loader", ["tf2", "v1"])
def test_load_and_first_call_of_mobilenet(benchmark, mobilenet, tmp_path, loader):
    folders = {"original": mobilenet}
    for name, options in {
        "default": {},
        "signature": {"signature": "serving_default"},
        "freeze": {"freeze": True},
    }.items():
        grappler.optimize(mobilenet, **options).save(folders.setdefault(name, tmp_path / name))

    def load_each():  # in turns, so that a slow spell of the machine meets them all
        return [run_python(LOAD_AND_CALL, folder, loader)[1][0] for folder in folders.values()]

    best = np.min([load_each(), benchmark.pedantic(load_each)], axis=0)
    benchmark.extra_info.update(
        {f"{name}_seconds": float(seconds) for name, seconds in zip(folders, best, strict=True)}
    )
