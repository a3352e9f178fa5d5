"""Training graphs in several styles. Each builder returns the names that count as its true output."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


def dense(x, units, name, activation=None):
    with v1.variable_scope(name, reuse=v1.AUTO_REUSE):
        y = tf.nn.bias_add(x @ v1.get_variable("w", [x.shape[-1], units]), v1.get_variable("b", [units]))
    return activation(y) if activation else y


def batch_norm(x, is_training, name):
    """Fused, with its updates in the usual collection. `is_training` is a bool."""
    with v1.variable_scope(name, reuse=v1.AUTO_REUSE):
        scale, offset, mean, variance = (
            v1.get_variable(key, [x.shape[-1]], initializer=v1.constant_initializer(value), trainable=is_weight)
            for key, value, is_weight in [("g", 1, True), ("b", 0, True), ("mean", 0, False), ("variance", 1, False)]
        )
    if not is_training:
        return v1.nn.fused_batch_norm(x, scale, offset, mean, variance, is_training=False)[0]
    y, *statistics = v1.nn.fused_batch_norm(x, scale, offset, is_training=True)
    for moving, current in zip((mean, variance), statistics, strict=True):
        v1.add_to_collection(v1.GraphKeys.UPDATE_OPS, v1.assign_sub(moving, (moving - current) * 0.3))
    return y


def convnet(images, is_training):
    with v1.variable_scope("net", reuse=v1.AUTO_REUSE):
        x = tf.nn.conv2d(images, v1.get_variable("filter", [3, 3, 1, 4]), 1, "SAME")
        x = tf.reshape(tf.nn.relu(batch_norm(x, is_training, "norm")), [-1, 6 * 6 * 4])
        x = dense(x, 8, "hidden", tf.nn.relu)
        return dense(tf.nn.dropout(x, 0.25) if is_training else x, 3, "top")


def batches():
    random = np.random.default_rng(0)
    data = random.normal(size=(32, 6, 6, 1)).astype(np.float32), random.integers(0, 3, 32)
    dataset = tf.data.Dataset.from_tensor_slices(data).repeat().batch(8)
    return v1.data.make_initializable_iterator(dataset).get_next()


def placeholder(*shape, dtype=tf.float32):
    return v1.placeholder(dtype, [None, *shape])


def minimize(loss, **arguments):
    with tf.control_dependencies(v1.get_collection(v1.GraphKeys.UPDATE_OPS)):
        return v1.train.AdamOptimizer(0.05).minimize(loss, **arguments)


def estimator_like():
    images, labels = batches()
    logits = convnet(images, True)
    probabilities, classes = tf.nn.softmax(logits), tf.argmax(logits, 1)
    v1.metrics.accuracy(labels, classes)
    loss = v1.losses.sparse_softmax_cross_entropy(labels, logits)
    v1.summary.scalar("loss", loss)
    minimize(loss, global_step=v1.train.get_or_create_global_step())
    return probabilities, logits


def slim_like():
    queue = tf.queue.FIFOQueue(8, [tf.float32, tf.int32], [[6, 6, 1], []])
    queue.enqueue([tf.random.uniform([6, 6, 1]), 0])
    images, labels = queue.dequeue_many(4)
    logits = convnet(images, True)
    v1.summary.scalar("sparsity", tf.nn.zero_fraction(logits))
    loss = v1.losses.softmax_cross_entropy(tf.one_hot(labels, 3), logits, label_smoothing=0.1)
    minimize(loss + 1e-4 * tf.add_n([tf.nn.l2_loss(weight) for weight in v1.trainable_variables()]))
    v1.train.ExponentialMovingAverage(0.9).apply(v1.trainable_variables())
    return (logits,)


def keras_in_graph_mode():
    import tf_keras as keras

    layers = keras.layers
    stack = [layers.Dense(4, input_shape=[3]), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = keras.Sequential([*stack, layers.Dense(2, "softmax")])
    model.compile(keras.optimizers.legacy.Adam(), "categorical_crossentropy", ["accuracy"])
    model._make_train_function()
    return (model.output,)


def seq2seq():
    def unroll(ids, state, name):
        steps = tf.transpose(tf.gather(v1.get_variable(f"{name}/embedding", [9, 4]), ids), [1, 0, 2])
        weights = v1.get_variable(f"{name}/cell", [8, 4])
        return tf.scan(lambda state, x: tf.tanh(tf.concat([state, x], 1) @ weights), steps, state)

    source, target, labels = (placeholder(5, dtype=tf.int32) for _ in range(3))
    states = unroll(target, unroll(source, tf.zeros([tf.shape(source)[0], 4]), "encoder")[-1], "decoder")
    logits = tf.tensordot(tf.transpose(states, [1, 0, 2]), v1.get_variable("projection", [4, 9]), 1)
    mask = tf.sequence_mask(placeholder(dtype=tf.int32), 5, tf.float32)
    minimize(tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits) * mask) / tf.reduce_sum(mask))
    return (logits,)


def gan(noise=None):
    def judge(x):
        return dense(dense(x, 4, "d1", tf.nn.relu), 1, "d2")

    def loss(logits, fill):
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(fill(logits), logits))

    fake = dense(dense(placeholder(2) if noise is None else noise, 4, "g1", tf.nn.relu), 6, "g2", tf.tanh)
    of_real, of_fake = judge(placeholder(6)), judge(fake)
    minimize(loss(of_real, tf.ones_like) + loss(of_fake, tf.zeros_like), var_list=v1.trainable_variables("d"))
    minimize(loss(of_fake, tf.ones_like), var_list=v1.trainable_variables("g"))
    return (fake,)


def gan_with_its_own_noise():
    return gan(tf.random.normal([8, 2]))


def towers():
    images, labels = batches()
    optimizer, gradients, logits = v1.train.MomentumOptimizer(0.1, 0.9), [], []
    for index, (some_images, some_labels) in enumerate(zip(tf.split(images, 2), tf.split(labels, 2), strict=True)):
        with tf.device(f"/gpu:{index}"), tf.name_scope(f"replica{index}"):
            logits.append(convnet(some_images, True))
            loss = v1.losses.sparse_softmax_cross_entropy(some_labels, logits[-1])
            gradients.append(optimizer.compute_gradients(loss))
    optimizer.apply_gradients([((a + b) / 2, weight) for (a, weight), (b, _) in zip(*gradients, strict=True)])
    return logits


def autoencoder():
    x = placeholder(6)
    restored = dense(dense(x, 2, "encoder", tf.nn.relu), 6, "decoder", tf.sigmoid)
    minimize(tf.reduce_mean(tf.square(restored - x)))
    return (restored,)


def written_out_cross_entropy():
    scores, labels = dense(placeholder(4), 1, "top", tf.sigmoid), placeholder(1)
    minimize(-tf.reduce_mean(labels * tf.math.log(scores + 1e-7) + (1 - labels) * tf.math.log(1 - scores + 1e-7)))
    return (scores,)


def sigmoid_loss():
    logits = dense(dense(placeholder(4), 4, "hidden", tf.nn.relu), 3, "top")
    minimize(v1.losses.sigmoid_cross_entropy(placeholder(3), logits))
    return (logits,)


def two_heads():
    trunk = dense(placeholder(4), 4, "trunk", tf.nn.relu)
    classes, boxes = dense(trunk, 3, "classes"), dense(trunk, 4, "boxes")
    loss = v1.losses.softmax_cross_entropy(placeholder(3), classes) + v1.losses.huber_loss(placeholder(4), boxes)
    minimize(loss)
    return classes, boxes


STYLES = [
    estimator_like,
    slim_like,
    gan,
    gan_with_its_own_noise,
    towers,
    autoencoder,
    written_out_cross_entropy,
    sigmoid_loss,
    two_heads,
]
