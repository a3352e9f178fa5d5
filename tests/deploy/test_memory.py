"""Rewritten weights are not all held at once."""

import errno
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import grappler
from support.graphs import floats, new_graph, noise, v1
from support.saved_models import serve

WIDTH, N_LAYERS = 1024, 28  # 112 MiB of weights, of 4 MiB each
MEASURE = """
import sys, grappler
grappler.optimize(sys.argv[1], target="serving", weights=sys.argv[3] or None).save(sys.argv[2])
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("large")
    module.kernels = [tf.Variable(noise(WIDTH, WIDTH, seed=seed) / 18) for seed in range(N_LAYERS)]

    def predict(x):
        for kernel in module.kernels:
            x = tf.nn.conv2d(x, tf.transpose(kernel)[None, None], 1, "SAME")  # both the Transpose and the norm fold
            x = v1.nn.fused_batch_norm(x, *[np.full(WIDTH, each, "f") for each in (1.1, 0, 0, 1.2)], is_training=False)[
                0
            ]
        return x

    tf.saved_model.save(
        module, folder, tf.function(predict).get_concrete_function(tf.TensorSpec([1, 1, 1, WIDTH], name="x"))
    )
    return folder


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("storage", "tolerance"), [("", 1e-4), ("fp16", 1e-2)])
def test_the_peak_is_that_of_a_few_tensors(model, tmp_path, storage, tolerance):
    peak_kib = subprocess.check_output([sys.executable, "-c", MEASURE, model, tmp_path / "out", storage])
    assert int(peak_kib) < (100 + 3 * 4) << 10
    calls = [("serving_default", {"x": noise(1, 1, 1, WIDTH)})]
    want, got = (serve(folder, calls)[0]["output_0"] for folder in (model, tmp_path / "out"))
    assert np.abs(got - want).max() < tolerance * np.abs(want).max()


def test_a_full_disk_is_a_clear_error(monkeypatch):
    def refuse():
        raise OSError(errno.ENOSPC, "No space left on device")

    with new_graph() as graph:
        tf.matmul(floats([1, 200]), noise(200, 200), name="y")
    monkeypatch.setattr("tempfile.TemporaryFile", refuse)
    with pytest.raises(grappler.GrapplerError, match=r"No space left.*TMPDIR"):
        grappler.optimize(graph.as_graph_def(), fetch="y", weights="int8")
