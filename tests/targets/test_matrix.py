"""Models in the real converters, as they came and after a target. The table in docs/targets.md says what to expect."""

import re
from pathlib import Path

import pytest

from support.converter_models import NAMES, VERSIONS, build
from support.converters import as_it_came, assert_converts, deliver, fault_in, saved_model
from support.keras_layers import LAYERS, activation, activation_names, layer_names
from support.keras_models import save_application, save_layers

TARGETS = ("tflite", "onnx", "openvino")
SAMPLE = ("keras-stacked_gru", "v1_rnn", "growing_array")
LAYERS_PER_MODEL = 12

# No runtime has the ops of these, and those that are random would not agree anyway.
FOREIGN_LAYERS = re.compile(r"Hash.*|TextVectorization|Random.*|CutMix|MixUp|Mosaic|Solarization")
LACKING_LAYERS = {
    "tflite": {"Equalization"},
    "onnx": {"Equalization", "MelSpectrogram"},
    "openvino": {"StringLookup"},
}


def documented():
    page = (Path(__file__).parents[2] / "docs" / "targets.md").read_text()
    rows = re.findall(r"^\| `([\w-]+)` \|[^|]*((?:\| \w+, [^|]+){3})\|$", page, re.M)
    return {name: [cell.strip() for cell in cells.split("|")[1:]] for name, cells in rows}


def cell(model, target, folder):
    before = "no" if fault_in(target, as_it_came(model), model) else "yes"
    for word, shape in (("yes", {}), ("with `--shape`", model.shapes)):
        result, handover = deliver(model, folder, target=target, shape=shape)
        if not result.report["conversion"]["obstacles"]:  # then nothing may be left that the report does not tell of
            return f"{before}, {fault_in(target, handover, model) or word}"
    return f"{before}, no"


def test_the_table_has_a_row_for_each_model_and_loses_no_cell():
    assert list(documented()) == NAMES
    assert not any(cell == "yes, no" for cells in documented().values() for cell in cells)


@pytest.mark.parametrize("name", SAMPLE)
def test_sample(name, tmp_path):
    model = build(name, tmp_path)
    for target in TARGETS:
        assert_converts(model, target, tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("name", NAMES)
def test_row(name, tmp_path):
    model = build(name, tmp_path)
    assert [cell(model, target, tmp_path) for target in TARGETS] == documented()[name]


def groups():
    """A layer that some runtime lacks is alone, for the others."""
    lonely = set().union(*LACKING_LAYERS.values())
    for label, version in VERSIONS.items():
        names = [name for name in LAYERS if name in layer_names(version) and not FOREIGN_LAYERS.fullmatch(name)]
        common = [name for name in names if name not in lonely]
        chunks = [common[start : start + LAYERS_PER_MODEL] for start in range(0, len(common), LAYERS_PER_MODEL)]
        for chunk in chunks + [[name] for name in names if name in lonely]:
            yield pytest.param(version, chunk, id=f"{label}-{chunk[0]}")


@pytest.mark.sweep
@pytest.mark.parametrize(("version", "names"), list(groups()))
def test_keras_layers(version, names, tmp_path):
    model = saved_model(*save_layers(version, {name: LAYERS[name] for name in names}, tmp_path / "in"))
    for target in TARGETS:
        if LACKING_LAYERS[target].isdisjoint(names):
            assert_converts(model, target, tmp_path, shape=model.shapes if target == "tflite" else {})


@pytest.mark.sweep
@pytest.mark.parametrize("version", VERSIONS.values(), ids=VERSIONS)
def test_keras_activations(version, tmp_path):
    uses = {name: activation(version, name) for name in activation_names(version)}
    model = saved_model(*save_layers(version, uses, tmp_path / "in"))
    for target in TARGETS:
        assert_converts(model, target, tmp_path)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["ConvNeXtTiny", "EfficientNetV2B0", "MobileNetV3Small"])
def test_keras_applications(name, tmp_path):
    model = saved_model(*save_application(VERSIONS["keras"], name, tmp_path / "in"))
    for target in TARGETS:
        assert_converts(model, target, tmp_path)
