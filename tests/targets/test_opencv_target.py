"""OpenCV runs what --target opencv writes, and still runs what it ran before a plain optimization."""

import random
import shlex
import subprocess
import sys

import pytest
import tensorflow as tf

import grappler
from grappler.verification.runtime import plain_config
from support.converters import as_it_came, assert_converts, deliver, fault_in, frozen_file
from support.graphs import Optimized, assert_same, floats, new_graph, v1
from support.image_layers import IMAGES, LAYERS, REFUSED, VECTOR, convolve, padded, prelu, transposed_as_by_keras_2

OPEN = (None, None, None, 4)


def model_of(layers, folder, shape=(None, 8, 8, 4), images=IMAGES):
    with new_graph():
        x = floats(shape)
        return frozen_file(layers(tf.tanh(convolve(x, 3))), {x: images}, folder / "in.pb")


def assert_runs_in_both(model, folder, **options):
    result = assert_converts(model, "opencv", folder, **options)
    with new_graph(), v1.Session(config=plain_config()) as session:
        tf.import_graph_def(Optimized(result).graph_def, name="")
        answers = session.run({key: f"{key}:0" for key in model.answers}, {"x:0": model.feed["x"]})
    assert_same(model.answers, answers, tolerance=1e-4)
    return result


@pytest.mark.parametrize("name", LAYERS)
def test_layer(name, tmp_path):
    assert_runs_in_both(model_of(LAYERS[name], tmp_path), tmp_path)


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(2, 150))])
def test_layers_in_any_order(seed, tmp_path):
    chance = random.Random(seed)

    def layers(x):
        made = [x]
        for name in chance.sample(list(LAYERS), 5):
            y = LAYERS[name](chance.choice(made[-2:]))
            made.append(chance.choice([y, tf.tanh(y), y + chance.choice(made)]))
        return made[-2:]

    n_images = chance.choice([1, 2])
    shape = (chance.choice([None, n_images]), 8, 8, 4)
    assert_runs_in_both(model_of(layers, tmp_path, shape, IMAGES[:n_images]), tmp_path)


@pytest.mark.parametrize("sizes", [[1, 1, 64, 4], [1, -1, 16, 1], [1, 1, 1, 256], [4, 1, 1, 64]])
def test_reshapes_of_one_image(sizes, tmp_path):
    model = model_of(lambda x: tf.reshape(tf.sin(tf.reshape(x, [1, -1])), sizes), tmp_path, (1, 8, 8, 4), IMAGES[:1])
    assert_runs_in_both(model, tmp_path)


def test_each_output_can_be_asked_for_by_name(tmp_path):
    def layers(x):
        return [convolved := convolve(x), tf.nn.bias_add(convolved, VECTOR, name="biased"), tf.nn.relu(x)]

    model = model_of(layers, tmp_path)
    assert_runs_in_both(model._replace(answers=model.answers | {"biased": model.answers["out_1"]}), tmp_path)


def test_default_attributes_are_written_out(tmp_path):
    model = model_of(lambda x: tf.concat([tf.nn.leaky_relu(x), x], 3), tmp_path)
    grappler.optimize(model.path, passes=[], strip_defaults=True).save(stripped := tmp_path / "stripped.pb")
    model = model._replace(path=stripped)
    assert fault_in("opencv", as_it_came(model), model)
    assert_runs_in_both(model, tmp_path)


@pytest.mark.parametrize("reason", REFUSED)
def test_what_is_left_is_said(reason, tmp_path):
    result, _ = deliver(model_of(REFUSED[reason], tmp_path), tmp_path, target="opencv")
    assert any(reason in obstacle["reason"] for obstacle in result.report["conversion"]["obstacles"])


@pytest.mark.parametrize("name", ["softmax", "dilated", "upsampling", "padded twice"])
def test_an_open_size_asks_for_the_shape(name, tmp_path):
    model = model_of(LAYERS[name], tmp_path, OPEN)
    result, _ = deliver(model, tmp_path, target="opencv")
    assert "--shape" in {obstacle["option"] for obstacle in result.report["conversion"]["obstacles"]}
    assert_runs_in_both(model, tmp_path, shape=model.shapes)


def test_the_command_loads_the_file(tmp_path):
    result, _ = deliver(model_of(tf.nn.relu, tmp_path), tmp_path, target="opencv")
    _, *arguments = shlex.split(result.report["conversion"]["command"])
    result.save(tmp_path / "model.pb")
    assert subprocess.check_output([sys.executable, *arguments], text=True, cwd=tmp_path).split() == ["out"]


READ_AS_THEY_COME = {
    "square of a difference": lambda x: tf.square(x - tf.nn.relu(x)),
    "times minus one": lambda x: x * -1.0,
    "equal paddings": lambda x: convolve(padded(x), 3, "VALID") + tf.nn.max_pool(padded(x), 3, 1, "VALID"),
    "equal convolutions": lambda x: tf.nn.bias_add(convolve(x), VECTOR) + tf.nn.relu(convolve(x)),
    "equal slopes": lambda x: prelu(convolve(prelu(x))),
    "transposed convolutions": lambda x: transposed_as_by_keras_2(transposed_as_by_keras_2(x), 3),
    "resizing": lambda x: v1.image.resize_bilinear(x, [tf.shape(x)[1] * 2, tf.shape(x)[2] * 3]),
}


@pytest.mark.parametrize("shape", [(None, 8, 8, 4), OPEN], ids=["sized", "open"])
@pytest.mark.parametrize("name", READ_AS_THEY_COME)
def test_what_it_read_before_it_reads_after(name, shape, tmp_path):
    model = model_of(READ_AS_THEY_COME[name], tmp_path, shape)
    assert fault_in("opencv", as_it_came(model), model) is None
    assert fault_in("opencv", deliver(model, tmp_path)[1], model) is None


def test_a_graph_that_it_cannot_read_is_not_spared(tmp_path):
    model = model_of(lambda x: tf.square(x - tf.math.lgamma(x)), tmp_path)
    assert "SquaredDifference" in deliver(model, tmp_path)[0].report["ops_after"]


def test_equal_layers_merge_whole(tmp_path):
    model = model_of(lambda x: tf.nn.bias_add(convolve(x), VECTOR) + tf.nn.bias_add(convolve(x), VECTOR), tmp_path)
    result, handover = deliver(model, tmp_path)
    assert result.report["ops_after"]["BiasAdd"] == 1 and fault_in("opencv", handover, model) is None
