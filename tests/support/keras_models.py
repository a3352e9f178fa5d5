"""Seeded Keras models, saved as their users save them. `keras` is the module: Keras 3 or tf_keras."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tf_keras

from support.keras_layers import Input, sample

# The smallest input that each takes, and what else makes it small.
APPLICATIONS = {
    "ConvNeXtTiny": (32, {}),
    "DenseNet121": (32, {}),
    "EfficientNetB0": (32, {}),
    "EfficientNetV2B0": (32, {}),
    "InceptionV3": (75, {}),
    "MobileNet": (32, {"alpha": 0.25}),
    "MobileNetV2": (32, {"alpha": 0.35}),
    "MobileNetV3Small": (32, {}),
    "ResNet50": (32, {}),
    "ResNet50V2": (32, {}),
    "VGG16": (32, {}),
    "Xception": (71, {}),
}


class Saved(NamedTuple):
    folder: Path
    inputs: dict[str, np.ndarray]  # for the default signature


def save_layers(keras, uses, folder, training=False):
    """One model that holds the layers side by side, each with its own inputs and an output under its key."""
    keras.utils.set_random_seed(0)
    rng, inputs, outputs, values = np.random.default_rng(0), {}, {}, {}
    for key, use in uses.items():
        tensors = []
        for position, given in enumerate(use.inputs):
            name = f"{key.lower()}_input{position}"
            inputs[name], values[name] = keras.Input(given.shape, dtype=given.dtype, name=name), sample(given, rng)
            tensors.append(inputs[name])
        arguments = [tensors] if use.takes_list and len(tensors) > 1 else tensors
        outputs[key] = use.make(keras.layers)(*arguments, **({"training": True} if training else {}))
    model = keras.Model(inputs, outputs)
    for weight in model.trainable_weights:  # biases of 0 and scales of 1 would hide mistakes
        weight.assign(weight + rng.uniform(-0.3, 0.3, weight.shape).astype(np.float32))
    for layer in _batch_norms(keras, model):
        _vary_statistics(layer, rng)
    _save(keras, model, folder)
    return Saved(folder, values)


def save_application(keras, name, folder):
    """Without its classifier, whose softmax would give about the same for any input."""
    keras.utils.set_random_seed(0)
    rng, (size, options) = np.random.default_rng(0), APPLICATIONS[name]
    image = keras.Input((size, size, 3), name="image")
    model = getattr(keras.applications, name)(
        weights=None, include_top=False, pooling="avg", input_tensor=image, input_shape=(size, size, 3), **options
    )
    images = (sample(Input((size, size, 3)), rng, batch=16) + 1) * 127
    # With statistics that do not fit its activations, a deep model's output hardly depends on its input.
    for layer in _batch_norms(keras, model):
        layer.momentum = 0.0
    model(images, training=True)
    for layer in _batch_norms(keras, model):
        _vary_statistics(layer, rng)
    _save(keras, model, folder)
    return Saved(folder, {"image": images[:2]})


def _batch_norms(keras, model):
    return [layer for layer in model.layers if isinstance(layer, keras.layers.BatchNormalization)]


def _vary_statistics(layer, rng):
    def between(low, high):
        return rng.uniform(low, high, layer.moving_mean.shape).astype(np.float32)

    variance = layer.moving_variance.numpy()
    layer.moving_mean.assign(layer.moving_mean.numpy() + np.sqrt(variance) * between(-0.1, 0.1))
    layer.moving_variance.assign(variance * between(0.9, 1.3) + 0.1 * variance.mean())
    layer.beta.assign(between(-0.2, 0.2))
    if layer.scale:
        layer.gamma.assign(between(0.8, 1.2))


def _save(keras, model, folder):
    if keras is tf_keras:
        model.save(folder)
    else:
        model.export(str(folder), verbose=False)
