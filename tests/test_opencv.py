"""A frozen Keras model loads in OpenCV's dnn module, a consumer that knows few ops, and gives Keras's answer."""

import numpy as np
import pytest

import grappler
from support.graphs import assert_same, noise

cv2 = pytest.importorskip("cv2")

IMAGE = (64, 64, 3)  # 32 pixels shrink to 1x1, where OpenCV 5.0 gets a padded depthwise convolution wrong
MAX_NODES = 270


def calibrated_mobilenet(keras):
    """With the initial statistics the signal dies out, and any two models would agree."""
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2(input_shape=IMAGE, alpha=0.35, weights=None, classes=10)
    for seed, layer in enumerate(model.layers):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.gamma.assign(1 + noise(*layer.gamma.shape, seed=seed) / 4)
            layer.beta.assign(noise(*layer.beta.shape, seed=seed + 1) / 2)
    model(noise(16, *IMAGE), training=True)
    return model


@pytest.mark.parametrize("library", ["tf_keras", "keras"])
def test_frozen_mobilenet(library, tmp_path):
    model = calibrated_mobilenet(pytest.importorskip(library))
    model.export(str(tmp_path / "exported"))
    result = grappler.optimize(tmp_path / "exported", freeze=True, signature="serving_default")
    result.save(tmp_path / "frozen.pb")

    assert result.report["nodes_after"] <= MAX_NODES
    assert not [op for op in result.report["ops_after"] if "BatchNorm" in op or op in ("Mul", "Rsqrt")]

    images = noise(2, *IMAGE, seed=1)
    expected = np.asarray(model(images, training=False))
    assert np.abs(expected[0] - expected[1]).max() > 0.01
    network = cv2.dnn.readNetFromTensorflow(str(tmp_path / "frozen.pb"))
    network.setInput(images.transpose(0, 3, 1, 2).copy())  # OpenCV takes NCHW whatever the graph says
    assert_same(expected, network.forward(), tolerance=1e-3)
