"""--inference on norms that have no known form, and on flags that it leaves to the user."""

import re

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import grappler
from support.training import check, evaluate, freeze, run, save, v1, weights

AXES = [0, 1, 2]


def decay(variable, value):
    return v1.assign_sub(variable, 0.3 * (variable - value))


def moments(x):
    return tf.nn.moments(x, AXES)


def usual(x, mean, variance):
    return (x - mean) * tf.math.rsqrt(variance + 1e-3)


def norm(apply=usual, measure=moments, updates=(decay, decay), shape=(5,)):
    def model(x, training):
        x = tf.nn.conv2d(x, weights("w", 1, 1, 5, 5), 1, "SAME")
        moving = [weights(name, *shape, resource=True) for name in "mv"]
        if not training:
            return apply(x, *moving)
        own = measure(x)
        for update, variable, statistic in zip(updates, moving, own, strict=False):
            update(variable, statistic)
        return apply(x, *own)

    return model


def raw_moments(x):
    mean = tf.reduce_mean(x, AXES)
    return mean, tf.reduce_mean(x * x, AXES) - mean * mean


def unbiased(count):
    return decay, lambda variable, value: decay(variable, value * count() / (count() - 1))


def batch_size():
    return tf.cast(tf.shape(v1.get_default_graph().get_tensor_by_name("x:0"))[0] * 6, tf.float32)


def legacy(**options):
    def model(x, training):
        layer = tf_keras.layers.BatchNormalization(name="norm", **options)
        y = layer(x, training=training)
        assert bool(layer.updates) or not training
        return y

    return model


def scheduled(variable, value):
    return v1.assign_sub(variable, tf.cos(weights("step")) * (variable - value))


def contracted(x):
    rows = tf.reshape(x, [-1, 5])
    return [tf.einsum("nc,nc->c", rows, rows) / 24]


SPELLINGS = {
    "power": norm(lambda x, m, v: (x - m) / (v + 1e-3) ** 0.5),
    "epsilon_outside": norm(lambda x, m, v: (x - m) / (tf.sqrt(v) + 1e-3)),
    "raw_moments": norm(measure=raw_moments),
    "deviation": norm(lambda x, m, s: (x - m) / s, lambda x: (tf.reduce_mean(x, AXES), tf.math.reduce_std(x, AXES))),
    "mean_only": norm(lambda x, m, _: x - m, updates=[decay]),
    "range": norm(lambda x, a, b: (x - a) / b, lambda x: (tf.reduce_min(x, AXES), tf.reduce_max(x, AXES))),
    "negative_axes": norm(measure=lambda x: tf.nn.moments(x, [-4, -3, -2])),
    "bessel": norm(updates=unbiased(batch_size)),
    "constant_bessel": norm(updates=unbiased(lambda: 24.0)),
    "scheduled": norm(lambda x, m, _: x - m, updates=[scheduled]),
    "blended": norm(lambda x, m, v: usual(x, m, 0.5 * v + 0.5 * weights("u", 5))),
    "ghost": legacy(virtual_batch_size=2),
    "synchronized": legacy(synchronized=True),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_any_spelling_gets_its_moving_statistics(name, tmp_path):
    check(SPELLINGS[name], True, tmp_path)
    assert any("normalizes by its batch" in note for note in freeze(str(tmp_path / "model.meta"))[0].report["notes"])


@pytest.mark.parametrize("synchronized", [False, True])
def test_keras_3(synchronized, tmp_path):
    x = np.random.default_rng(0).normal(size=(4, 3, 5)).astype(np.float32)
    x[0, 1] = 0
    first = keras.layers.Dense(5) if synchronized else keras.layers.Masking()
    model = keras.Sequential([first, keras.layers.BatchNormalization(momentum=0.5, synchronized=synchronized)])
    model(x, training=True)
    root = tf.Module()
    root.held = [variable.value for variable in model.variables]
    serve = tf.function(lambda x: {"y": model(x, training=True)}, [tf.TensorSpec([None, 3, 5], name="x")])
    tf.saved_model.save(root, tmp_path / "model", serve)
    grappler.optimize(tmp_path / "model", freeze=True, inference=True).save(tmp_path / "model.pb")
    np.testing.assert_allclose(run(tmp_path / "model.pb", {"x:0": x}), model(x), rtol=1e-4, atol=1e-5)


DOUBTS = {
    "several moving averages": legacy(renorm=True),
    "not as a plain moving average": norm(updates=(decay, lambda variable, value: decay(variable, 3 * value))),
    "it has none": norm(lambda x, m, v: (x - m) / v**0.5, updates=[decay]),
    "no statistic of a known kind": norm(lambda x, m, *_: x / m, contracted, [decay]),
    "normalizes nothing": norm(lambda x, m, _: m * 2, updates=[decay]),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_what_cannot_be_exact_is_refused_until_it_is_kept(doubt, tmp_path):
    path = save(DOUBTS[doubt], True, tmp_path)
    with pytest.raises(grappler.GrapplerError, match=doubt) as refusal:
        freeze(path, inference=True)
    expected = run(freeze(path)[1])
    kept = run(freeze(path, inference=True, keep=re.search("name '(.*)' with --keep", str(refusal.value))[1])[1])
    np.testing.assert_allclose(kept, expected, rtol=1e-4, atol=1e-5)


def test_an_average_that_only_watches_changes_nothing(tmp_path):
    def model(x, training):
        pooled = tf.reduce_mean(x, [1, 2])
        decay(weights("watched", 5), tf.reduce_mean(pooled, 0))
        return tf.tanh(pooled + weights("b", 5))

    check(model, True, tmp_path)
    assert not freeze(str(tmp_path / "model.meta"))[0].report["notes"]


@pytest.mark.parametrize("measure", [lambda x: x[0, 0, 0], lambda x: tf.reduce_mean(x, [1, 2])])
def test_the_average_that_a_streaming_model_reads_stays(measure, tmp_path):
    def model(x, _):
        own = measure(x)
        state = weights("state", *[4, 5][-own.shape.rank :], resource=True)
        return own + decay(state, own)

    result = grappler.optimize(save(model, True, tmp_path), fetch="y", inference=True)
    assert "AssignSubVariableOp" in result.report["ops_after"]


@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize("inference", [False, True])
def test_a_note_names_the_flag_of_an_augmentation(inference, v2, tmp_path):
    def model(x, flag):
        return x + 1 if flag is False else tf.cond(flag, lambda: tf.image.random_flip_left_right(x), lambda: x) + 1

    path = save(model, lambda: v1.placeholder(tf.bool, [], "a"), tmp_path, v2)
    assert any("--bind a=false" in note for note in freeze(path, inference=inference)[0].report["notes"])
    result, output = freeze(path, inference=inference, bind="a=false")
    assert not result.report["notes"]
    np.testing.assert_array_equal(run(output), evaluate(model, tmp_path, v2))
