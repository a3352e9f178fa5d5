"""The rows of the matrix in docs/targets.md: models that converters are asked for again and again."""

import keras
import numpy as np
import tensorflow as tf
import tf_keras

from support.converters import frozen_file, saved_model
from support.graphs import floats, new_graph, noise, v1
from support.keras_layers import IDS, IMAGE, SEQUENCE, Use
from support.keras_models import save_layers


def chained(given, make):
    """`make` gives the layers, which are applied in turn."""

    def make_model(layers):
        def apply(x):
            for layer in make(layers):
                x = layer(x)
            return x

        return apply

    return Use((given,), make_model, False)


def _transformer(layers):
    def apply(ids):
        x = layers.Embedding(8, 8)(ids)
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
        return layers.Dense(3)(layers.Dense(16, "gelu")(x))

    return apply


KERAS_MODELS = {
    "cnn": chained(IMAGE, lambda L: [L.Conv2D(4, 3), L.BatchNormalization(), L.ReLU(), L.Dropout(0.5), L.Dense(3)]),
    "lstm": chained(SEQUENCE, lambda L: [L.LSTM(5), L.Dense(3)]),
    "stacked_gru": chained(SEQUENCE, lambda L: [L.GRU(5, return_sequences=True), L.GRU(5, return_sequences=True)]),
    "masked_bidirectional": chained(IDS, lambda L: [L.Embedding(8, 4, mask_zero=True), L.Bidirectional(L.LSTM(5))]),
    "transformer": Use((IDS,), _transformer, False),
    "integer_lookup": chained(IDS, lambda L: [L.IntegerLookup(vocabulary=[1, 3, 4]), L.Embedding(4, 3)]),
}


def keras_model(version, use, folder):
    return saved_model(*save_layers(version, {"y": use}, folder))


def dynamic_rnn(x, lengths=None):
    """As TensorFlow 1's function of that name builds it."""
    steps, n_steps = tf.transpose(x, [1, 0, 2]), tf.shape(x)[1]
    inputs = tf.TensorArray(tf.float32, n_steps, element_shape=steps.shape[1:]).unstack(steps)

    def step(time, outputs, state):
        new = tf.tanh(tf.concat([inputs.read(time), state], 1) @ noise(x.shape[2] + 5, 5) + noise(5))
        if lengths is not None:
            new = v1.where(time < lengths, new, state)
        return time + 1, outputs.write(time, new), new

    start = 0, tf.TensorArray(tf.float32, n_steps, element_shape=(x.shape[0], 5)), tf.zeros([tf.shape(x)[0], 5])
    _, outputs, state = v1.while_loop(lambda time, *_: time < n_steps, step, start, maximum_iterations=n_steps)
    return tf.transpose(outputs.stack(), [1, 0, 2]), state


def _v1_rnn():
    x, lengths = floats((None, 6, 4)), v1.placeholder(tf.int32, (None,), "lengths")
    return dynamic_rnn(x, lengths), {x: noise(2, 6, 4), lengths: np.int32([6, 3])}


def _v1_map():
    x = floats((None, 4))
    return tf.map_fn(lambda row: row * tf.reduce_max(row), x), {x: noise(3, 4)}


def _v1_branch_in_loop():
    x = floats((None, 4))
    rows = tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * 2, lambda: row - 1), x)
    return rows, {x: np.float32([[1], [-1], [1]]) * np.abs(noise(3, 4))}


def _v1_conds():
    """As a static RNN with lengths has them, with an axis that is made outside."""
    x, axis = floats((None, 4)), tf.constant(1)
    state = x
    for step in range(2):
        state = tf.cond(
            x[0, step] > 0, lambda old=state: tf.concat([x, old], axis) @ noise(8, 4), lambda old=state: -old
        )
    return state, {x: np.float32([[1, -1, 2, 3]])}


def _nested_maps():
    x = floats((None, 3, 4))
    return tf.map_fn(lambda rows: tf.map_fn(lambda row: row * tf.reduce_max(row), rows), x), {x: noise(2, 3, 4)}


def _shared_loop():
    x, y = floats((3, 4)), floats((3, 4), "y")
    scan = tf.function(lambda rows: tf.scan(lambda total, row: tf.tanh(total + row), rows, tf.zeros(4)))
    return scan(x) * scan(y), {x: noise(3, 4), y: noise(3, 4, seed=1)}


def _early_stop():
    """As a decoder does."""
    x = floats((None, 4))

    def step(index, value, array):
        return index + 1, value * 0.5, array.write(index, value)

    start = 0, x, tf.TensorArray(tf.float32, 8, element_shape=x.shape)
    _, _, array = tf.while_loop(lambda _, value, __: tf.reduce_max(tf.abs(value)) > 0.1, step, start)
    return array.stack(), {x: noise(2, 4)}


def _detection():
    image, boxes, scores = floats((1, 8, 8, 3), "image"), floats((None, 4), "boxes"), floats((None,), "scores")
    chosen = tf.gather(boxes, tf.image.non_max_suppression(boxes, scores, 3))
    crops = tf.image.crop_and_resize(image, chosen, tf.zeros(tf.shape(chosen)[:1], tf.int32), (3, 3))
    corners = np.float32([[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.6], [0.4, 0.5, 0.9, 1]])
    return crops, {image: noise(1, 8, 8, 3), boxes: corners, scores: np.float32([0.9, 0.8, 0.7])}


def _backward_scan():
    x = floats((5, 4))
    return tf.scan(lambda total, row: tf.tanh(total) + row, x, reverse=True), {x: noise(5, 4)}


def _growing_array():
    x = floats((4,))

    def step(index, value, array):
        return index + 1, value * 0.5, array.write(index, value)

    start = 0, x, tf.TensorArray(tf.float32, 0, dynamic_size=True)
    _, _, array = tf.while_loop(lambda _, value, __: tf.reduce_max(tf.abs(value)) > 0.1, step, start)
    return array.stack(), {x: noise(4)}


def _checked():
    x = floats((None, 4))
    with tf.control_dependencies([tf.debugging.assert_less(x, 2.0, message="too large")]):
        return tf.debugging.check_numerics(tf.exp(x), "not finite"), {x: noise(3, 4)}


# Each with whether its control flow is TensorFlow 2's.
GRAPHS = {
    "v1_rnn": (_v1_rnn, False),
    "v1_map": (_v1_map, False),
    "v1_branch_in_loop": (_v1_branch_in_loop, False),
    "v1_conds": (_v1_conds, False),
    "v1_backward_scan": (_backward_scan, False),
    "v1_growing_array": (_growing_array, False),
    "backward_scan": (_backward_scan, True),
    "growing_array": (_growing_array, True),
    "v1_nested_maps": (_nested_maps, False),
    "nested_maps": (_nested_maps, True),
    "shared_loop": (_shared_loop, True),
    "early_stop": (_early_stop, True),
    "detection": (_detection, True),
    "asserts": (_checked, True),
}

VERSIONS = {"keras": keras, "tf_keras": tf_keras}
NAMES = [*(f"{version}-{name}" for name in KERAS_MODELS for version in VERSIONS), *GRAPHS]


def build(name, folder):
    if name in GRAPHS:
        make, control_flow_v2 = GRAPHS[name]
        with new_graph(control_flow_v2):
            return frozen_file(*make(), folder / f"{name}.pb")
    version, _, model = name.partition("-")
    return keras_model(VERSIONS[version], KERAS_MODELS[model], folder / name)
