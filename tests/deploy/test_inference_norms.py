"""--inference on batch norms and on writes."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tensorflow.python.training.moving_averages import assign_moving_average
from tf_keras.src.legacy_tf_layers.normalization import batch_normalization

import grappler
from support.training import check, evaluate, freeze, run, save, training_ops, v1, weights

pytestmark = pytest.mark.filterwarnings("ignore:.*is deprecated")

AXES = [0, 1, 2]


def flag():
    return v1.placeholder_with_default(True, [], "a")


def constant():
    return tf.constant(True)


def choose(training, if_true, if_false):
    return (if_true if training else if_false)() if isinstance(training, bool) else tf.cond(training, if_true, if_false)


def layers(fused):
    return lambda x, training: batch_normalization(x, fused=fused, training=training, name="norm")


def awaited(norm):
    def model(x, training):
        y = norm(x, training)
        with tf.control_dependencies(v1.get_collection(v1.GraphKeys.UPDATE_OPS)):
            return tf.identity(y)

    return model


def by_hand(update, moments=lambda x: tf.nn.moments(x, AXES), resource=False, fused=False):
    def model(x, training):
        scale, offset, *moving = (weights(name, 5, resource=resource) for name in ("scale", "offset", "m", "v"))

        def train():
            if fused:
                y, *own = v1.nn.fused_batch_norm(x, scale, offset)
            else:
                y = tf.nn.batch_normalization(x, *(own := moments(x)), offset, scale, 1e-3)
            with tf.control_dependencies(list(map(update, moving, own))):
                return tf.identity(y)

        return choose(training, train, lambda: tf.nn.batch_normalization(x, *moving, offset, scale, 1e-3))

    return model


def decayed(variable, value):
    return assign_moving_average(variable, value, 0.9, zero_debias=False)


def debiased(variable, value):
    with tf.init_scope():
        biased, step = weights(f"{variable.op.name}_biased", 5), weights(f"{variable.op.name}_step")
    quotient = v1.assign_sub(biased, (biased - value) * 0.1) / (1 - 0.9 ** v1.assign_add(step, 1.0))
    return v1.assign_sub(variable, variable - quotient)


def blended(variable, value):
    return v1.assign(variable, variable * 0.9 + value * (1 - 0.9))


def classic_moments(x):
    mean = tf.reduce_mean(x, AXES, keepdims=True)
    variance = tf.reduce_mean(tf.math.squared_difference(x, tf.stop_gradient(mean)), AXES, keepdims=True)
    return tf.squeeze(mean, AXES), tf.squeeze(variance, AXES)


def shifted_moments(x):
    """As TensorFlow 1.0 had them."""
    shift = tf.stop_gradient(tf.reduce_mean(x, AXES, keepdims=True))
    divisor = 1 / tf.cast(tf.size(x) // 5, tf.float32)
    rest = tf.reduce_sum(x - shift, AXES, keepdims=True) * divisor
    squares = tf.reduce_sum(tf.math.squared_difference(x, shift), AXES, keepdims=True)
    return tf.squeeze(rest + shift, AXES), tf.squeeze(squares * divisor - tf.square(rest), AXES)


def averaged(zero_debias):
    def model(x, training):
        own = [tf.identity(moment, name) for moment, name in zip(tf.nn.moments(x, AXES), "mv", strict=True)]
        average = tf.train.ExponentialMovingAverage(0.9, zero_debias=zero_debias)
        update = average.apply(own)

        def train():
            with tf.control_dependencies([update]):
                return [tf.identity(moment) for moment in own]

        stored = [tf.identity(average.average(moment)) for moment in own]
        return tf.nn.batch_normalization(x, *choose(training, train, lambda: stored), None, None, 1e-3)

    return model


def towers(fused):
    """Only the first updates the statistics."""

    def model(x, training):
        return by_hand(decayed, fused=fused)(x, training) + by_hand(lambda *_: tf.no_op(), fused=fused)(-x, training)

    return model


def in_a_call(x, training):
    norm = tf_keras.layers.BatchNormalization(name="norm")
    norm.build(x.shape)
    return tf.function(lambda x: norm(x, training=training), autograph=False)(x)


def updated_outside_its_call(x, training):
    scale, offset, *moving = (weights(name, 5, resource=True) for name in ("scale", "offset", "m", "v"))
    if not training:
        return tf.nn.batch_normalization(x, *moving, offset, scale, 1e-3)
    y, *own = tf.function(lambda x: v1.nn.fused_batch_norm(x, scale, offset), autograph=False)(x)
    list(map(decayed, moving, own))
    return y


def in_a_loop(x, training):
    norm = by_hand(decayed, fused=True, resource=True)
    norm(x, False)
    return tf.while_loop(lambda i, _: i < 2, lambda i, x: (i + 1, norm(x, training)), (0, x))[1]


NORMS = {
    "fused": layers(True),
    "unfused": layers(False),
    "awaited_fused": awaited(layers(True)),
    "awaited_unfused": awaited(layers(False)),
    "slim": by_hand(decayed, fused=True),
    "debiased": by_hand(debiased),
    "blended": by_hand(blended, resource=True),
    "shifted": by_hand(decayed, shifted_moments),
    "classic": by_hand(decayed, classic_moments),
    "raw_moments": by_hand(
        blended, lambda x: (m := tf.reduce_mean(x, AXES), tf.reduce_mean(tf.square(x), AXES) - m**2)
    ),
    "averaged": averaged(False),
    "averaged_debiased": averaged(True),
    "siblings": lambda x, training: (
        batch_normalization(x, fused=False, training=training, name="other") + layers(False)(x, training)
    ),
    "fused_towers": towers(True),
    "unfused_towers": towers(False),
}


def behind_a_layer(norm):
    return lambda x, training: tf.tanh(norm(tf.nn.conv2d(x, weights("w", 1, 1, 5, 5), 1, "SAME"), training))


@pytest.mark.parametrize("training", [True, flag, pytest.param(constant, marks=pytest.mark.sweep)])
@pytest.mark.parametrize("name", NORMS)
def test_moving_statistics_are_used(name, training, tmp_path):
    check(behind_a_layer(NORMS[name]), training, tmp_path)


@pytest.mark.parametrize("training", [True, flag, constant])
@pytest.mark.parametrize("norm", [NORMS["awaited_fused"], NORMS["awaited_unfused"], NORMS["blended"], in_a_call])
def test_with_functional_control_flow(norm, training, tmp_path):
    check(behind_a_layer(norm), training, tmp_path, v2=True)


def test_a_call_that_lacks_the_statistics_is_inlined(tmp_path):
    check(updated_outside_its_call, True, tmp_path, v2=True)


@pytest.mark.parametrize("v2", [False, True])
def test_in_a_loop(v2, tmp_path):
    check(in_a_loop, True, tmp_path, v2, loops=True)


OTHER_NORMS = {
    "layer": lambda x, _: tf_keras.layers.LayerNormalization(name="norm")(x),
    "group": lambda x, _: tf_keras.layers.GroupNormalization(5, name="norm")(x),
    "instance": lambda x, _: v1.nn.fused_batch_norm(
        tf.reshape(tf.transpose(x, [1, 2, 0, 3]), [1, 3, 2, 20]), tf.ones(20), tf.zeros(20)
    )[0],
    "weights": lambda x, _: x * tf.nn.batch_normalization(w := weights("w", 2, 5), *tf.nn.moments(w, [0]), 0, 1, 1e-3),
}


@pytest.mark.parametrize("name", OTHER_NORMS)
def test_other_norms_stay(name, tmp_path):
    check(OTHER_NORMS[name], True, tmp_path)
    assert not freeze(str(tmp_path / "model.meta"))[0].report["notes"]


@pytest.mark.parametrize(("fused", "node"), [(True, "FusedBatchNormV3"), (False, "batchnorm/Rsqrt")])
def test_a_norm_without_updates_is_refused_unless_it_is_kept(fused, node, tmp_path):
    path = save(by_hand(lambda *_: tf.no_op(), fused=fused), True, tmp_path)
    with pytest.raises(grappler.GrapplerError, match=repr(node)):
        freeze(path, inference=True)
    result, output = freeze(path)
    assert any("--inference" in note for note in result.report["notes"])
    expected = run(output)
    np.testing.assert_array_equal(run(freeze(path, inference=True, keep=node)[1]), expected)


def test_two_averages_of_one_statistic_are_refused(tmp_path):
    def twice(variable, value):
        return tf.group(decayed(variable, value), decayed(weights(f"{variable.op.name}_2", 5), value))

    with pytest.raises(grappler.GrapplerError, match="FusedBatchNormV3"):
        freeze(save(by_hand(twice, fused=True), True, tmp_path), inference=True)


@pytest.mark.parametrize("resource", [False, True])
def test_a_write_goes_unless_an_output_reads_it(resource, tmp_path):
    def model(x, is_read):
        count = weights("count", resource=resource)
        with tf.control_dependencies([v1.assign_add(count, 1.0)]):
            return x + count.read_value() if is_read else tf.identity(x)

    check(lambda x, training: model(x, False), True, tmp_path)
    result = grappler.optimize(save(model, True, tmp_path), fetch="y", freeze=True, inference=True)
    assert any("AssignAdd" in op for op in training_ops(result))


@pytest.mark.parametrize(("name", "v2"), [("slim", False), ("blended", False), ("blended", True)])
def test_binding_comes_before_deciding_what_is_state(name, v2, tmp_path):
    result, output = freeze(save(NORMS[name], flag, tmp_path, v2), bind="a=false")
    assert not training_ops(result)
    np.testing.assert_allclose(run(output), evaluate(NORMS[name], tmp_path, v2), rtol=1e-5, atol=1e-6)
