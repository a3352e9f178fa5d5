"""--rename, and --fetch of a key or of a node inside a call."""

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_nodes
from support.graphs import assert_same, floats, new_graph, noise, v1
from support.saved_models import call, serve

X = noise(2, 4)
ANSWERS = {"high": np.maximum(X, 0) * 2, "low": -X}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("ends")
    module.scale = tf.Variable(2.0)
    module.f = tf.function(
        lambda x: {"high": tf.nn.relu(x, name="features") * module.scale, "low": -x},
        input_signature=[tf.TensorSpec([None, 4], name="x")],
    )
    tf.saved_model.save(module, str(folder), module.f)
    return folder


@pytest.mark.parametrize("freeze", [False, True])
@pytest.mark.parametrize("old", ["x", "serving_default_x", "serving_default/x"])
def test_keys_and_nodes_get_the_new_names(model, tmp_path, freeze, old):
    result = grappler.optimize(model, freeze=freeze, rename={old: "image", "high": "low", "low": "high"})
    assert result.report["inputs"] == {"image": "image:0"}
    assert result.report["outputs"] == {"high": "high:0", "low": "low:0"}
    assert freeze != any("new names" in note for note in result.report["notes"])
    result.save(tmp_path / "out")
    for load in (serve, call) if freeze else (serve,):
        answers = load(tmp_path / "out", [("serving_default", {"image": X})])
        assert_same([{"high": ANSWERS["low"], "low": ANSWERS["high"]}], answers)


def test_renaming_in_a_graph_def():
    with new_graph() as graph:
        x = floats([2, 4])
        with v1.colocate_with(x):
            tf.split(tf.negative(x, "hidden"), 2, name="halves")
    options = {"model": graph.as_graph_def(), "fetch": "halves:1"}
    result = grappler.optimize(**options, rename=["x=image", "halves:1=last"])
    assert result.report["outputs"] == {"last": "last:0"}
    assert_same([-X[1:]], evaluate_nodes(result.to_graph_def(), ["last"], {"image": X}))
    for rename, message in (
        ("halve=y", "did you mean 'halves'"),
        ("hidden=y", "is neither"),
        ("x=hidden", "is taken"),
        (["x=y", "halves:1=y"], "is taken"),
        (["x=y", "x:0=z"], "two names"),
        ("x=a b", "no name that TensorFlow takes"),
    ):
        with pytest.raises(grappler.GrapplerError, match=message):
            grappler.optimize(**options, rename=rename)


def test_fetching_a_key(model):
    result = grappler.optimize(model, freeze=True, fetch="high", format="graphdef", rename="x=image")
    assert result.report["outputs"] == {"high": "high:0"} and "Neg" not in result.report["ops_after"]
    assert_same([ANSWERS["high"]], evaluate_nodes(result.to_graph_def(), ["high"], {"image": X}))


@pytest.mark.parametrize("freeze", [False, True])
def test_fetching_inside_a_call(model, freeze):
    with pytest.raises(grappler.GrapplerError, match=r"did you mean '.+/features'") as refusal:
        grappler.optimize(model, freeze=freeze, fetch="features")
    name = str(refusal.value).split("'")[3]
    graph_def = grappler.optimize(model, freeze=freeze, fetch=name).to_graph_def()
    assert_same([np.maximum(X, 0)], evaluate_nodes(graph_def, [name], {"serving_default_x": X}))


def test_a_wrong_key_suggests_the_nearest(model):
    for options in ({"fetch": "hihg"}, {"rename": "hihg=y"}):
        with pytest.raises(grappler.GrapplerError, match="did you mean 'high'"):
            grappler.optimize(model, **options)
    with pytest.raises(grappler.GrapplerError, match="did you mean 'x'"):
        grappler.optimize(model, shape="X=1,4")
