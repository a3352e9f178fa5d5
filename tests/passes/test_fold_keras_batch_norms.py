"""Batch norms fold as both versions of Keras write them."""

import importlib

import pytest
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from support.graphs import check, floats, new_graph, noise


@pytest.mark.parametrize("package", ["keras", "tf_keras"])
@pytest.mark.parametrize("center", [True, False])
@pytest.mark.parametrize("scale", [True, False])
def test_they_fold_though_a_class_is_picked_from_them(package, center, scale):
    keras = importlib.import_module(package)
    layers, options = keras.layers, {"center": center, "scale": scale}
    image_part = [keras.Input((4, 4, 2)), layers.Conv2D(3, 3), layers.BatchNormalization(**options), layers.Flatten()]
    model = keras.Sequential([*image_part, layers.Dense(5), layers.BatchNormalization(**options)])
    model.set_weights([noise(*weight.shape, seed=seed) / 2 + 0.6 for seed, weight in enumerate(model.weights)])
    classify = tf.function(lambda x: tf.argmax(model(x), 1), autograph=False)
    frozen = convert_variables_to_constants_v2(classify.get_concrete_function(tf.TensorSpec([2, 4, 4, 2])))
    with new_graph():
        x = floats([2, 4, 4, 2])
        classes = tf.import_graph_def(frozen.graph.as_graph_def(), {"x": x}, [frozen.outputs[0].name])
        optimized = check(classes, {x: noise(2, 4, 4, 2)})
    assert optimized.rules["fold_scale_into_filter"] == 2
    assert not optimized.ops.keys() & {"Rsqrt", "Mul", "FusedBatchNormV3"}
