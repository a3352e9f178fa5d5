"""--inference on each way in which dropout has been written, and on the random numbers that must stay."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from tf_keras.src.layers.rnn.legacy_cell_wrappers import DropoutWrapper
from tf_keras.src.layers.rnn.legacy_cells import BasicRNNCell

import grappler
from grappler.program import activations
from grappler.program.phases import find_learning_phases
from support.graphs import new_graph
from support.training import SHAPE, X, check, evaluate, freeze, run, save, training_ops, v1, weights


def uniform(x):
    return tf.random.uniform(tf.shape(x))


def old_uniform(x):
    return uniform(x) * (tf.constant(1.0) - tf.constant(0.0)) + 0.0


def per_example(x):
    return tf.random.uniform([tf.shape(x)[0], 1, 1, 1])


def alpha(x, keep):
    floor = -1.7580993408473766
    mask = tf.cast(uniform(x) >= 1 - keep, tf.float32)
    a = (keep * (1 + (1 - keep) * floor**2)) ** -0.5
    return a * (x * mask + floor * (1 - mask)) + -a * floor * (1 - keep)


DROPOUTS = {
    "reciprocal": lambda x, keep: x * tf.math.reciprocal(keep) * tf.floor(keep + old_uniform(x)),
    "div": lambda x, keep: tf.raw_ops.Div(x=x, y=keep) * tf.floor(keep + old_uniform(x)),
    "real_div": lambda x, keep: x / keep * tf.floor(uniform(x) + keep),
    "cast": lambda x, keep: x * (1 / (1 - (1 - keep))) * tf.cast(uniform(x) >= 1 - keep, tf.float32),
    "select": lambda x, keep: tf.nn.dropout(x, 1 - keep),
    "spatial": lambda x, keep: tf.nn.dropout(x, 1 - keep, [tf.shape(x)[0], 1, 1, 5]),
    "stateless": lambda x, keep: tf.nn.experimental.stateless_dropout(x, 1 - keep, [1, 2]),
    "drop_connect": lambda x, keep: x / keep * tf.floor(keep + per_example(x)),
    "scaled_mask": lambda x, keep: x * (tf.floor(keep + per_example(x)) / keep),
    "scaled_after": lambda x, keep: x * tf.cast(uniform(x) < keep, tf.float32) / keep,
    "dropped_first": lambda x, keep: tf.where(uniform(x) < 1 - keep, 0.0, x / keep),
    "alpha": alpha,
}
KEEPS = {
    "constant": lambda: 0.8,
    "keep_prob": lambda: v1.placeholder(tf.float32, name="a"),
    "rate": lambda: 1 - v1.placeholder_with_default(0.2, [], "a"),
    "chosen": lambda: tf.cond(v1.placeholder(tf.bool, [], "a"), lambda: 0.8, lambda: 1.0),
    "variable": lambda: weights("a") / 2,
    "listed": lambda: weights("a", 3)[1] / 2,
}


def network(layer):
    def model(x, training):
        hidden = tf.tanh(x * weights("w", 5))
        return (hidden if training is False else layer(hidden, training)) + hidden * weights("b", 5)

    return model


@pytest.mark.parametrize("keep", ["constant", "keep_prob"])
@pytest.mark.parametrize("form", DROPOUTS)
def test_each_form_goes(form, keep, tmp_path):
    check(network(DROPOUTS[form]), KEEPS[keep], tmp_path)


@pytest.mark.parametrize("keep", ["rate", "chosen", "variable", "listed"])
def test_a_rate_may_come_from_anywhere(keep, tmp_path):
    check(network(DROPOUTS["real_div"]), KEEPS[keep], tmp_path)


FLAGS = {
    "fixed": True,
    "flag": lambda: v1.placeholder(tf.bool, name="a"),
    "default": lambda: v1.placeholder_with_default(True, [], "a"),
    "negated": lambda: tf.logical_not(v1.placeholder(tf.bool, [], "a")),
    "number": lambda: tf.cast(v1.placeholder(tf.uint8, [], "a"), tf.bool),
}
LAYERS = {"Dropout": 0.3, "SpatialDropout2D": 0.3, "AlphaDropout": 0.3, "GaussianDropout": 0.3, "GaussianNoise": 1.0}


@pytest.mark.parametrize(("flag", "v2"), [("fixed", True), ("flag", False), ("default", True)])
@pytest.mark.parametrize("name", LAYERS)
def test_keras_layers(name, flag, v2, tmp_path):
    layer = getattr(tf_keras.layers, name)
    check(network(lambda x, training: layer(LAYERS[name])(x, training=training)), FLAGS[flag], tmp_path, v2)


CHOICES = {
    "cond": lambda x, flag: tf.cond(flag, lambda: tf.nn.dropout(x, 0.5), lambda: x),
    "select": lambda x, flag: tf.where(flag, tf.nn.dropout(x, 0.5), x),
    "call": lambda x, flag: tf.function(CHOICES["cond"], autograph=False)(x, flag),
    "product": lambda x, flag: tf.nn.dropout(x, 0.5 * tf.cast(flag, tf.float32)),
}


@pytest.mark.parametrize("flag", ["default", "negated", "number"])
@pytest.mark.parametrize("choice", CHOICES)
def test_flags(choice, flag, tmp_path):
    check(network(CHOICES[choice]), FLAGS[flag], tmp_path, v2=choice == "call")


@pytest.mark.parametrize("v2", [False, True])
@pytest.mark.parametrize("keep", ["constant", "keep_prob"])
@pytest.mark.parametrize("variational", [False, True])
@pytest.mark.filterwarnings("ignore:.*is deprecated")
def test_dropout_wrapper(variational, keep, v2, tmp_path):
    def model(x, keep):
        cell = BasicRNNCell(4, name="cell")
        if keep is not False:
            cell = DropoutWrapper(cell, keep, keep, keep, variational, input_size=10, dtype=tf.float32)
        return v1.nn.dynamic_rnn(cell, tf.reshape(x, [-1, 3, 10]), dtype=tf.float32)[0]

    check(model, KEEPS[keep], tmp_path, v2, loops=True)


@pytest.mark.parametrize("v2", [False, True])
def test_a_flag_is_followed_into_a_loop(v2, tmp_path):
    def layer(x, flag):
        return tf.while_loop(lambda i, _: i < 3, lambda i, x: (i + 1, CHOICES["cond"](x, flag)), (0, x))[1]

    check(network(layer), FLAGS["default"], tmp_path, v2, loops=not v2)


def test_stochastic_depth_takes_the_mean_of_its_coin(tmp_path):
    def model(x, training):
        coin = tf_keras.backend.random_bernoulli([], 0.7) if training else 0.7
        return x + coin * tf.tanh(x)

    check(model, True, tmp_path)


SAMPLERS = {
    "vae": lambda x: x + tf.exp(x * weights("w", 5)) * tf.random.normal(tf.shape(x)),
    "gan": lambda x: tf.tanh(tf.random.normal(tf.shape(x)) * weights("w", 5)) + x,
    "policy": lambda x: tf.random.normal(tf.shape(x), x, 0.1),
    "top_k": lambda x: tf.random.categorical(tf.math.top_k(tf.reshape(x, [-1, 5]), 3).values, 1),
    "bernoulli": lambda x: x * tf.cast(uniform(x) < tf.sigmoid(x), tf.float32),
    "gumbel": lambda x: x - tf.math.log(-tf.math.log(uniform(x))),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_sampling_stays(name, tmp_path):
    _, output = freeze(save(lambda x, _: SAMPLERS[name](x), True, tmp_path), inference=True)
    assert not np.array_equal(run(output), run(output))


OTHER_CHOICES = {
    "activation": lambda x, flag: tf.cond(flag, lambda: tf.tanh(x), lambda: x),
    "sampling": lambda x, flag: tf.cond(flag, lambda: SAMPLERS["gumbel"](x), lambda: x),
    "heads": lambda x, flag: tf.cond(
        flag, lambda: tf.nn.dropout(x, 0.5) @ weights("p", 5, 2), lambda: x @ weights("q", 5, 2)
    ),
}


@pytest.mark.parametrize("name", OTHER_CHOICES)
def test_other_booleans_stay_inputs(name, tmp_path):
    path = save(OTHER_CHOICES[name], FLAGS["flag"], tmp_path)
    assert not find_learning_phases(grappler.load(path)._program)
    assert freeze(path, inference=True)[0].report["ops_after"]["Placeholder"] == 2


@pytest.mark.parametrize(
    ("layer", "setting", "options", "feeds"),
    [
        (CHOICES["cond"], FLAGS["flag"], {"feed": "a"}, {"a:0": True}),
        (CHOICES["cond"], FLAGS["flag"], {"bind": "a=true"}, {}),
        (DROPOUTS["real_div"], KEEPS["keep_prob"], {"feed": "a"}, {"a:0": 0.5}),
        (DROPOUTS["real_div"], KEEPS["keep_prob"], {"bind": "a=0.5"}, {}),
    ],
)
def test_what_the_user_feeds_or_binds_is_theirs(layer, setting, options, feeds, tmp_path):
    result, output = freeze(save(network(layer), setting, tmp_path), inference=True, **options)
    assert not np.array_equal(run(output, feeds), run(output, feeds))
    assert any("'a' is in --feed" in note for note in result.report["notes"]) == (feeds.get("a:0") is True)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, _: x * tf.floor(0.8 + tf.random.uniform(tf.shape(x), name="u")),
        lambda x, _: x / 0.5 * tf.floor(0.8 + tf.random.uniform(tf.shape(x), name="u")),
        lambda x, _: tf.cond(tf.random.uniform([], name="u") < 0.5, lambda: -x, lambda: x),
    ],
)
def test_a_doubtful_mask_is_refused_unless_it_is_kept(layer, tmp_path):
    path = save(network(layer), True, tmp_path)
    with pytest.raises(grappler.GrapplerError, match="'u/RandomUniform'"):
        freeze(path, inference=True)
    assert "RandomUniform" in training_ops(freeze(path, inference=True, keep="u/RandomUniform")[0])


def test_a_graph_def_needs_no_fetch(tmp_path):
    with new_graph() as graph:
        tf.identity(tf.nn.dropout(v1.placeholder(tf.float32, SHAPE, "x"), 0.5), "y")
    grappler.optimize(graph.as_graph_def(), inference=True).save(tmp_path / "out.pb")
    np.testing.assert_array_equal(run(tmp_path / "out.pb"), X)


@pytest.mark.parametrize("form", ["reciprocal", "div", "cast", "select", "spatial", "drop_connect", "scaled_after"])
def test_a_rate_of_zero_needs_no_option(form, tmp_path):
    model = network(DROPOUTS[form])
    result, output = freeze(save(model, KEEPS["keep_prob"], tmp_path), bind="a=1")
    assert not training_ops(result) and not {"Floor", "SelectV2"} & result.report["ops_after"].keys()
    np.testing.assert_array_equal(run(output), evaluate(model, tmp_path))


@pytest.mark.parametrize(
    "layer",
    [
        lambda x, _: x * tf.cast(uniform(x) > 0.0, tf.float32),
        lambda x, _: x * tf.floor(1.0 + 2.0 * uniform(x)),
        lambda x, _: x * tf.cast(tf.floor(1.0 + tf.cast(uniform(x), tf.half)), tf.float32),
        lambda x, _: x * tf.floor(1.0 + (u := uniform(x))) + u,
    ],
)
def test_a_mask_that_is_not_certain_stays(layer, tmp_path):
    assert "RandomUniform" in training_ops(freeze(save(network(layer), True, tmp_path))[0])


def test_a_certain_mask_still_broadcasts(tmp_path):
    path = save(lambda x, _: x * tf.floor(1.0 + tf.random.uniform([2, *SHAPE])), True, tmp_path)
    result, output = freeze(path)
    assert not training_ops(result)
    np.testing.assert_array_equal(run(output), np.stack([X, X]), strict=True)


@pytest.mark.parametrize(("layer", "setting"), [(DROPOUTS["select"], 0.5), (CHOICES["cond"], FLAGS["default"])])
def test_freezing_alone_names_the_option(layer, setting, tmp_path):
    path = save(network(layer), setting, tmp_path)
    assert any("--inference" in note for note in freeze(path)[0].report["notes"])
    assert not freeze(path, inference=True)[0].report["notes"]


def test_a_model_with_too_many_calls_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(activations, "MAX_ACTIVATIONS", 1)
    inner = tf.function(lambda x: tf.nn.dropout(x, 0.5), autograph=False)
    path = save(lambda x, _: inner(inner(x)), True, tmp_path, v2=True)
    with pytest.raises(grappler.GrapplerError, match="follows at most"):
        freeze(path, inference=True)


@pytest.mark.parametrize("keep", [lambda: v1.placeholder_with_default(0.8, [], "a"), KEEPS["keep_prob"], KEEPS["rate"]])
@pytest.mark.parametrize("name", ["select", "dropped_first"])
def test_gradients_do_not_turn_a_keep_prob_into_a_rate(name, keep, tmp_path):
    def model(x, keep):
        y = network(DROPOUTS[name])(x, keep)
        tf.gradients(tf.square(y), v1.trainable_variables())
        return y

    check(model, keep, tmp_path)
