"""--ema, against what TensorFlow's own recipe restores."""

from contextlib import nullcontext

import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_nodes
from support.graphs import assert_same, floats, new_graph, noise, v1
from support.saved_models import serve

X = noise(2, 4)


def network(**settings):
    with v1.variable_scope("net", **settings):
        kernel = v1.get_variable("kernel", [4, 3], initializer=v1.random_normal_initializer(seed=1))
        bias = v1.get_variable("bias", [3], initializer=v1.ones_initializer(), trainable=False)
    return tf.add(floats([None, 4]) @ tf.convert_to_tensor(kernel), bias, "y")


def train(folder, names=("ExponentialMovingAverage",), scope=None, **settings):
    """Returns the answer with the plain values, and with the first averages."""
    with new_graph(control_flow_v2=False), v1.Session() as session:
        y, variables = network(**settings), v1.trainable_variables()
        averagers = [tf.train.ExponentialMovingAverage(0.9, name=name) for name in names]
        with v1.variable_scope(scope) if scope else nullcontext():
            updates = [averager.apply(variables) for averager in averagers]
        session.run(v1.global_variables_initializer())
        session.run([v1.assign_add(variable, tf.ones_like(variable)) for variable in variables])
        session.run(updates)
        v1.train.Saver().save(session, str(folder / "model"))
        plain = session.run(y, {"x:0": X})
        session.run([v1.assign(each, averager.average(each)) for each in variables for averager in averagers[:1]])
        return plain, session.run(y, {"x:0": X})


def freeze(model, **options):
    result = grappler.optimize(model, fetch="y", **options)
    return evaluate_nodes(result.to_graph_def(), ["y"], {"x": X})[0], " ".join(result.report["notes"])


@pytest.mark.parametrize(
    "settings",
    [
        {"use_resource": False},
        {"use_resource": False, "names": ["smooth"]},
        {"use_resource": True, "names": ["smooth"]},
        {"scope": "train"},
        {"partitioner": v1.fixed_size_partitioner(2)},
        {"names": ["ExponentialMovingAverage", "slow"]},
    ],
)
def test_averages_take_the_place_of_their_variables(tmp_path, settings):
    plain, averaged = train(tmp_path, **settings)
    answer, notes = freeze(tmp_path / "model.meta", ema=True)
    assert_same(averaged, answer, 1e-6)
    assert "put moving averages in the place" in notes
    answer, notes = freeze(tmp_path / "model.meta", freeze=True)
    assert_same(plain, answer, 1e-6)
    assert "--ema freezes them" in notes


@pytest.mark.parametrize("scope", [None, "train"])
def test_an_evaluation_graph_gets_them_from_the_checkpoint(tmp_path, scope):
    _, averaged = train(tmp_path, scope=scope)
    with new_graph() as graph:
        network()
    assert_same(averaged, freeze(graph.as_graph_def(), ema=True, checkpoint=tmp_path / "model")[0], 1e-6)


def test_without_averages_the_values_are_the_saved_ones(tmp_path):
    plain, _ = train(tmp_path, names=())
    answer, notes = freeze(tmp_path / "model.meta", ema=True)
    assert_same(plain, answer, 1e-6)
    assert "the checkpoint holds none" in notes and "--ema" not in freeze(tmp_path / "model.meta", freeze=True)[1]


def test_two_averages_of_one_variable_are_named(tmp_path):
    train(tmp_path, names=("fast", "slow"))
    with pytest.raises(grappler.GrapplerError, match="'net/kernel/fast', 'net/kernel/slow'"):
        freeze(tmp_path / "model.meta", ema=True)


def test_a_variable_that_stays_or_loses_its_name_gets_its_average(tmp_path):
    with new_graph(), v1.Session() as session:
        x, count, scale = floats(), v1.get_variable("count", initializer=1.0), v1.get_variable("y", initializer=2.0)
        for name, value in (("count", 10.0), ("y", 3.0)):
            v1.get_variable(f"{name}/ExponentialMovingAverage", initializer=value)
        y = count.assign_add(x) * scale
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "in"), {"x": x}, {"y": y})
    grappler.optimize(tmp_path / "in", ema=True).save(tmp_path / "out")
    assert serve(tmp_path / "out", [("serving_default", {"x": 1.0})]) == [{"y": 33.0}]
