"""--inference on Keras models that were exported with training=True."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import grappler
from support.training import X, training_ops


def build(library):
    layers = library.layers
    model = library.Sequential(
        [
            library.Input(X.shape[1:]),
            layers.Conv2D(4, 1),
            layers.BatchNormalization(),
            layers.SpatialDropout2D(0.3),
            layers.GaussianNoise(1.0),
            layers.Reshape((3, 8)),
            layers.BatchNormalization(),
            layers.LayerNormalization(),
            layers.GaussianDropout(0.3),
            layers.LSTM(4, dropout=0.3, recurrent_dropout=0.3, return_sequences=True),
            layers.GRU(4, dropout=0.3),
            layers.AlphaDropout(0.3),
            layers.Dropout(0.3),
        ]
    )
    random = np.random.default_rng(0)
    for variable in model.weights:
        variable.assign(random.uniform(0.1, 0.5, variable.shape))
    return model


@pytest.fixture(scope="module", params=["keras", "tf_keras", "tf_keras with generators"])
def exported(request, tmp_path_factory):
    if "generators" in request.param:
        tf_keras.backend.experimental.enable_tf_random_generator()
        request.addfinalizer(tf_keras.backend.experimental.disable_tf_random_generator)
    model, root = build(keras if request.param == "keras" else tf_keras), tf.Module()
    serve = tf.function(lambda x: {"y": model(x, training=True)}, autograph=False)
    concrete = serve.get_concrete_function(tf.TensorSpec([None, *X.shape[1:]]))
    root.held = list(concrete.variables)
    folder = tmp_path_factory.mktemp("trains")
    tf.saved_model.save(root, str(folder), {"serving_default": concrete})
    return folder, np.asarray(model(X, training=False))


@pytest.mark.parametrize("freeze", [False, True])
def test_the_signature_gives_the_answers_of_evaluation(exported, freeze, tmp_path):
    folder, expected = exported
    result = grappler.optimize(folder, inference=True, freeze=freeze)
    result.save(tmp_path / "out")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    for _ in range(2):
        np.testing.assert_allclose(loaded.signatures["serving_default"](x=X)["y"], expected, rtol=1e-4, atol=1e-5)
    assert not result.report["notes"]
    assert not [op for op in training_ops(result) if freeze or "Random" in op]


def test_a_flag_leaves_the_signature(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec(X.shape), tf.TensorSpec([], tf.bool)], autograph=False)
    def serve(x, mode):
        return {"y": tf.cond(mode, lambda: tf.nn.dropout(x, 0.5), lambda: x) + 1}

    tf.saved_model.save(tf.Module(), str(tmp_path / "in"), {"serving_default": serve})
    (note,) = grappler.optimize(tmp_path / "in", inference=True).report["notes"]
    assert "--freeze" in note
    grappler.optimize(tmp_path / "in", inference=True, freeze=True).save(tmp_path / "out")
    loaded = tf.saved_model.load(str(tmp_path / "out"))
    np.testing.assert_array_equal(loaded.signatures["serving_default"](x=tf.constant(X))["y"], X + 1)
