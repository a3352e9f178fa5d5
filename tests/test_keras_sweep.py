"""Every Keras layer and activation, and a dozen applications: optimized in each way, then loaded, run and trained."""

import keras
import numpy as np
import pytest
import tf_keras

import grappler
from support.graphs import assert_same
from support.keras_layers import EXCLUDED_LAYERS, LAYERS, TRAINING_LAYERS, activation, activation_names, layer_names
from support.keras_models import APPLICATIONS, save_application, save_layers
from support.saved_models import assert_no_larger, call, serve, train_step, unoptimized

LAYERS_PER_MODEL = 12
VERSIONS = [pytest.param(keras, id="keras"), pytest.param(tf_keras, id="tf_keras")]


def groups(table):
    for version in (keras, tf_keras):
        names = [name for name in table if name in layer_names(version)]
        for start in range(0, len(names), LAYERS_PER_MODEL):
            yield pytest.param(
                version, names[start : start + LAYERS_PER_MODEL], id=f"{version.__name__}-{names[start]}"
            )


def assert_same_by_key(expected, actual, tolerance):
    """Each tensor is compared in units of its largest element, since sums cancel."""
    assert expected.keys() == actual.keys()
    for key in expected:
        want, got = np.asarray(expected[key]), np.asarray(actual[key])
        try:
            if want.dtype.kind == "f":
                unit = np.abs(want[np.isfinite(want)]).max(initial=1e-3)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * unit, strict=True)
            else:
                assert_same(want, got)
        except AssertionError as error:
            raise AssertionError(f"{key} differs") from error


def check_every_way(saved, tmp_path, tolerance=1e-4):
    """Returns the original's outputs and gradients."""
    calls = [("serving_default", saved.inputs)]
    with unoptimized():
        (served,), trained = serve(saved.folder, calls), train_step(saved.folder, saved.inputs)
        ways = {"default": {}, "signature": {"signature": "serving_default"}, "freeze": {"freeze": True}}
        for way, options in ways.items():
            grappler.optimize(saved.folder, **options).save(folder := tmp_path / way)
            assert_same_by_key(served, *serve(folder, calls), tolerance)
            if options:
                assert_same_by_key(trained[0], *call(folder, calls), tolerance)
                continue
            assert_no_larger(saved.folder, folder)
            for expected, actual in zip(trained, train_step(folder, saved.inputs), strict=True):
                assert_same_by_key(expected, actual, tolerance)
    return trained[:2]


@pytest.mark.parametrize("version", VERSIONS)
def test_every_layer_is_covered_or_excluded(version):
    assert set(layer_names(version)) - LAYERS.keys() - EXCLUDED_LAYERS.keys() == set()


@pytest.mark.parametrize("version", VERSIONS)
def test_sample(version, tmp_path):
    names = ["BatchNormalization", "Conv2D", "SimpleRNN", "StringLookup"]
    uses = {name: LAYERS[name] for name in names} | {"swish": activation(version, "swish")}
    _, gradients = check_every_way(save_layers(version, uses, tmp_path / "in"), tmp_path)
    assert len(gradients) == 7 + 4  # of the weights, and of the inputs but the text


@pytest.mark.sweep
@pytest.mark.parametrize(("version", "names"), list(groups(LAYERS)))
def test_layers(version, names, tmp_path):
    check_every_way(save_layers(version, {name: LAYERS[name] for name in names}, tmp_path / "in"), tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize(("version", "names"), list(groups(TRAINING_LAYERS)))
def test_layers_while_training(version, names, tmp_path):
    uses = {name: LAYERS[name] for name in names}
    check_every_way(save_layers(version, uses, tmp_path / "in", training=True), tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("version", VERSIONS)
def test_activations(version, tmp_path):
    uses = {name: activation(version, name) for name in activation_names(version)}
    _, gradients = check_every_way(save_layers(version, uses, tmp_path / "in"), tmp_path)
    assert len(gradients) == len(uses)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("version", "name"),
    [pytest.param(keras, name, id=f"keras-{name}") for name in APPLICATIONS]
    + [pytest.param(tf_keras, name, id=f"tf_keras-{name}") for name in ("EfficientNetB0", "MobileNet")],
)
def test_application(version, name, tmp_path):
    outputs, gradients = check_every_way(save_application(version, name, tmp_path / "in"), tmp_path, tolerance=1e-3)
    ((first, second),) = map(np.asarray, outputs.values())
    assert np.abs(first - second).max() > 1e-2 * np.abs(first).max()  # else a wrong result could pass
    assert len(gradients) > 20
