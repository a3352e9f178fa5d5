"""Models that once came out unloadable, or were refused although they work."""

from pathlib import Path

import keras
import pytest
import tensorflow as tf

import grappler
from support.graphs import assert_same, floats, new_graph, noise, v1
from support.saved_models import assert_serves_the_same, call, serve

EXAMPLE = Path(__file__).parents[2] / "examples" / "classifier.pbtxt"


def outputs_differ_in_case(folder):
    module = tf.Module()
    module.w = tf.Variable(noise(4))
    module.f = tf.function(lambda x: {"Score": x * module.w, "score": x + 1, "X": -x})
    tf.saved_model.save(module, folder, module.f.get_concrete_function(tf.TensorSpec([4], name="x")))


def an_output_differs_from_a_variable(folder):
    with new_graph(), v1.Session() as session:
        x, w = floats([4]), v1.Variable(noise(4), name="w")
        session.run(w.initializer)
        v1.saved_model.simple_save(session, folder, {"x": x}, {"W": x * w})


@pytest.mark.parametrize("save", [outputs_differ_in_case, an_output_differs_from_a_variable])
def test_names_that_differ_only_in_case(save, tmp_path):
    save(str(tmp_path / "in"))
    grappler.optimize(tmp_path / "in", freeze=True).save(tmp_path / "out")
    assert_serves_the_same(tmp_path / "in", tmp_path / "out", [("serving_default", {"x": noise(4, seed=1)})])


@pytest.mark.parametrize("options", [{}, {"signature": "serving_default"}, {"freeze": True}])
def test_a_table_of_a_model_that_was_loaded_and_saved_again(options, tmp_path):
    module = tf.Module()
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["fig"], [7]), 0)
    module.f = tf.function(module.table.lookup, input_signature=[tf.TensorSpec([None], tf.string, "keys")])
    tf.saved_model.save(module, str(tmp_path / "first"), module.f)
    loaded = tf.saved_model.load(str(tmp_path / "first"))
    tf.saved_model.save(loaded, str(tmp_path / "in"), loaded.signatures)
    grappler.optimize(tmp_path / "in", **options).save(tmp_path / "out")
    assert_serves_the_same(tmp_path / "in", tmp_path / "out", [("serving_default", {"keys": ["fig", "yam"]})])


def test_a_keras_3_model_that_was_saved_as_a_plain_module(tmp_path):
    model = keras.Sequential([keras.Input([4]), keras.layers.Dense(3)])
    signature = tf.function(lambda x: model(x), input_signature=[tf.TensorSpec([None, 4], name="x")])
    tf.saved_model.save(model, str(tmp_path / "in"), signature)
    grappler.optimize(tmp_path / "in", freeze=True).save(tmp_path / "out")
    calls = [("serving_default", {"x": noise(2, 4)})]
    for load in (serve, call):
        assert_same(model(noise(2, 4)), list(load(tmp_path / "out", calls)[0].values()), tolerance=1e-6)


def test_a_served_model_is_no_file(tmp_path):
    result = grappler.optimize(EXAMPLE, fetch="probs", target="serving")
    with pytest.raises(grappler.GrapplerError, match="names a file"):
        result.save(tmp_path / "out.pb")
    assert not list(tmp_path.iterdir())
