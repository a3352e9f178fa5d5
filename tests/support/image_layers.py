"""Layers on an image with four channels, each in a spelling that OpenCV has trouble with. None changes the shape."""

import numpy as np
import tensorflow as tf

from support.graphs import noise, ops, v1

IMAGES = 2 * noise(2, 8, 8, 4)
VECTOR = noise(4)


def convolve(x, size=1, padding="SAME", channels=4, **attrs):
    return tf.nn.conv2d(x, noise(size, size, channels, 4) / size, attrs.pop("strides", 1), padding, **attrs)


def padded(x):
    return tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]])


def halved(x):
    return tf.nn.avg_pool(x, 2, 2, "VALID")


def transposed(x, size, stride=2, window=2, padding="SAME"):
    """As Keras has it for a known height and width."""
    return tf.nn.conv2d_transpose(x, noise(window, window, 4, 4), [tf.shape(x)[0], size, size, 4], stride, padding)


def transposed_as_by_keras_2(x, stride=2):
    shape = tf.shape(x)
    sizes = tf.stack([shape[0], shape[1] * stride, shape[2] * stride, 4])
    return tf.nn.conv2d_transpose(x, noise(3, 3, 4, 4), sizes, stride, "SAME")


def repeated(x):
    """As Keras 3 upsamples."""
    return tf.repeat(tf.repeat(x, 2, 1), 2, 2)


def normalized(x):
    mean, variance = tf.nn.moments(x, [-1], keepdims=True)
    return tf.nn.batch_normalization(x, mean, variance, VECTOR, VECTOR + 2, 0.1)


def normalized_as_by_tf_keras(x, width=4):
    rows = tf.reshape(x, [1, -1, width, 1])
    ones, zeros = (tf.fill(tf.shape(x)[:1] * (256 // width), value) for value in (1.0, 0.0))
    return tf.reshape(v1.nn.fused_batch_norm(rows, ones, zeros, epsilon=0.1, data_format="NCHW")[0], tf.shape(x))


def excited(x):
    gate = tf.sigmoid(tf.matmul(tf.reduce_mean(x, [2, 1]), noise(4, 4), transpose_b=True) + VECTOR)
    return x * tf.reshape(gate, [tf.shape(x)[0], 1, 1, 4])


def prelu(x):
    return tf.nn.relu(x) + tf.constant(VECTOR / 3) * tf.nn.relu(-x)


def with_two_readers(y, read):
    return read(y) + tf.nn.relu(y)


LAYERS = {
    "negation": lambda x: -x,
    "constant first": lambda x: (1 - x) + 2 / (x * x + 1),
    "squared difference": lambda x: tf.math.squared_difference(x, tf.nn.relu(x)),
    "roots and powers": lambda x: tf.math.rsqrt(x**2 + 1) + x**3 / 9 + (x**4 + 1) ** -0.5,
    "bounds": lambda x: tf.minimum(tf.maximum(x, 0.0), 0.5) + tf.maximum(0.1 * x, x),
    "gelu": tf.nn.gelu,
    "prelu": prelu,
    "shifts": lambda x: tf.tanh(tf.nn.bias_add(tf.tanh(x), VECTOR)) - VECTOR.reshape(1, 1, 1, 4),
    "scaled residual": lambda x: x + tf.tanh(x) * VECTOR,
    "repeated values": lambda x: tf.nn.bias_add(convolve(x), tf.constant(0.5, shape=[4])),
    "softmax": tf.nn.softmax,
    "log softmax": tf.nn.log_softmax,
    "layer norm": normalized,
    "fused layer norm": normalized_as_by_tf_keras,
    "rows": lambda x: tf.reshape((rows := tf.reshape(x, [-1, 16])) - tf.reduce_max(rows, 1, True), [-1, 8, 8, 4]),
    "unit length": lambda x: tf.nn.l2_normalize(x, -1, 0.1),
    "squeeze and excite": excited,
    "dense": lambda x: tf.matmul(x, noise(4, 4)) + VECTOR,
    "dense on a sequence": lambda x: tf.reshape(tf.matmul(tf.reshape(x, [-1, 64, 4]), noise(4, 4)), [-1, 8, 8, 4]),
    "tensordot": lambda x: tf.tensordot(x, noise(4, 4), 1),
    "einsum": lambda x: tf.einsum("...c,dc->...d", x, noise(4, 4)),
    "groups": lambda x: convolve(x, 3, channels=2),
    "dilated": lambda x: convolve(x, 3, dilations=[3, 2]),
    "atrous": lambda x: tf.nn.atrous_conv2d(x, noise(3, 3, 4, 4) / 3, 3, "SAME"),
    "shared blocks": lambda x: sum(tf.nn.atrous_conv2d(x, noise(3, 3, 4, 4, seed=n) / 6, 2, "SAME") for n in (1, 2)),
    "shared convolution": lambda x: with_two_readers(convolve(x), lambda y: tf.nn.bias_add(y, VECTOR)),
    "shared padding": lambda x: convolve(padded(x), 3, "VALID") + tf.nn.max_pool(padded(x), 3, 1, "VALID"),
    "padded twice": lambda x: convolve(padded(x), 3)[:, 1:-1, 2:],
    "transposed": lambda x: transposed(transposed(halved(halved(x)), 4), 8, window=3),
    "transposed, valid": lambda x: transposed(halved(x)[:, 1:, :3], 8, window=4, padding="VALID"),
    "upsampling": lambda x: repeated(x[:, ::2, 1::2]),
    "one row": lambda x: x + tf.reshape(x[:, 3, -1], [-1, 1, 1, 4]),
    "split": lambda x: tf.concat(tf.split(x, [1, 3], -1)[::-1], -1),
    "reshaped": lambda x: tf.reshape(tf.concat([y := tf.reshape(x, [-1, 4, 16, 4]), y], 3)[..., 2:6], [-1, 8, 8, 4]),
}

# By a part of the reason that the target gives.
REFUSED = {
    "weights are computed": lambda x: tf.matmul(rows := tf.reshape(x, [-1, 4]), rows, transpose_a=True),
    "ignores the dilation": lambda x: convolve(x, 3, [[0, 0], [1, 1], [1, 1], [0, 0]], dilations=2),
    "neither a number nor": lambda x: x + noise(8, 1),
    "broadcasts along other axes": lambda x: x - tf.reduce_mean(x, 1, True),
    "more than four": lambda x: tf.sin(tf.reshape(x, [-1, 8, 8, 2, 2])),
    "image of unknown size": lambda x: tf.reshape(x, [1, -1, 8, 4]),
    "only move an image's channels": lambda x: tf.transpose(x, [0, 2, 1, 3]),
    "reduces only": lambda x: tf.reduce_sum(x, [0, 1]),
    "statistics of each image": lambda x: normalized_as_by_tf_keras(x, 32),
    "slices only forwards": lambda x: x[:, ::-1],
    "only reflects": lambda x: tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "SYMMETRIC"),
    "stacks only": lambda x: tf.stack([tf.reshape(x, [-1, 4]), tf.reshape(tf.sin(x), [-1, 4])], 1),
    "computes with no shapes": lambda x: transposed(x, 15, window=3),
    "lacks the op": lambda x: ops.Pow(x=x, y=np.float32(0.3)),
}
