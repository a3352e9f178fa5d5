"""Write classifier.pbtxt, a tiny image classifier as training leaves it. Needs TensorFlow."""

from pathlib import Path

import numpy as np
import tensorflow as tf

random = np.random.default_rng(0)


def weights(name: str, *shape: int, low: float = -1.0) -> tf.Tensor:
    return tf.identity(tf.constant(random.uniform(low, 1, shape).astype(np.float32), name=name), f"{name}/read")


@tf.function
def normalize(pixels: tf.Tensor) -> tf.Tensor:
    return pixels * (tf.constant(2.0) / 255.0) - 1.0


with tf.Graph().as_default() as graph:
    image = tf.compat.v1.placeholder(tf.float32, [None, 6, 6, 1], "image")
    features = tf.nn.conv2d(normalize(image), weights("filter", 3, 3, 1, 2), 2, "VALID", name="conv")
    statistics = [weights(name, 2, low=0.1) for name in ("scale", "offset", "mean", "variance")]
    features = tf.nn.relu(tf.compat.v1.nn.fused_batch_norm(features, *statistics, is_training=False)[0])
    shape = tf.shape(features)
    flat = tf.reshape(features, [shape[0], shape[1] * shape[2] * shape[3]], "flatten")
    logits = tf.nn.bias_add(flat @ weights("kernel", 8, 3), weights("bias", 3), name="logits")
    tf.nn.softmax(logits, name="probs")
    labels = tf.compat.v1.placeholder(tf.float32, [None, 3], "labels")
    tf.reduce_mean(tf.square(logits - labels), name="loss")

Path(__file__).with_name("classifier.pbtxt").write_text(str(graph.as_graph_def()))
