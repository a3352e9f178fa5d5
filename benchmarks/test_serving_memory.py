"""`--target serving` on a model that no single file could hold. It needs 4 GiB of memory and 10 GiB of disk."""

import numpy as np
import pytest

from benchmarks.process import run_command

tf = pytest.importorskip("tensorflow")

WIDTH, N_LAYERS, WEIGHT_MIB = 4096, 48, 64


def save_model(folder, x):
    """Returns its answer. Each of its weights is one that gets stored transposed."""
    module = tf.Module()
    module.layers = [
        tf.Variable(tf.random.stateless_uniform((WIDTH, WIDTH), (seed, 0), -0.04, 0.04)) for seed in range(N_LAYERS)
    ]

    @tf.function(input_signature=[tf.TensorSpec(x.shape)])
    def predict(x):
        for weights in module.layers:
            x = tf.nn.relu(tf.matmul(x, weights, transpose_b=True))
        return {"y": x}

    tf.saved_model.save(module, folder, predict)
    answer = predict(x)["y"].numpy()
    for weights in module.layers:  # or the result would be in memory beside them
        tf.raw_ops.DestroyResourceOp(resource=weights.handle)
    return answer


def test_memory_of_serving_3_gib(benchmark, tmp_path):
    expected = save_model(tmp_path / "in", x := tf.ones([16, WIDTH]))
    arguments = ("optimize", tmp_path / "in", "-o", tmp_path / "out", "--target", "serving")
    seconds, peak = benchmark.pedantic(run_command, arguments)
    benchmark.extra_info.update(seconds=seconds, peak_mib=peak)
    served = tf.saved_model.load(tmp_path / "out")
    np.testing.assert_allclose(served.signatures["serving_default"](x)["y"], expected, atol=1e-4 * expected.max())
    products = [node for node in served.graph.get_operations() if node.type == "MatMul"]
    assert [node.get_attr("transpose_b") for node in products] == [False] * N_LAYERS
    assert peak < 100 + 3 * WEIGHT_MIB
