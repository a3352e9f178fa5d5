"""Ops that a converter lacks, spelled with others: the same answers in TensorFlow, and then in the runtime."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.compiler.tf2xla.python import xla

from grappler.targets.lowerings.common import SPELLINGS
from grappler.targets.lowerings.weighted_sums import WEIGHTED_SUMS
from grappler.targets.table import target_named
from support.converters import assert_converts, builtin_ops, frozen_file, lower
from support.graphs import floats, new_graph, noise, ops, v1

TARGETS = ("tflite", "onnx", "openvino")
NUMBERS = np.float32([0, 1e-6, -1e-3, 0.009, -0.011, 0.3, -0.9, 1, -1, 2.5, -7, 40, -88, 1e20])
BOXES_GIVEN = np.float32([[0, 0, 1, 1], [0.1, 0.1, 1, 1], [0.9, 0.2, 0.3, 0.6], [-0.4, 0.5, 0.45, 1.3]])


def call(name, *values, **attrs):
    """The op on placeholders for these values, which go to its first inputs."""

    def make():
        tensors = [v1.placeholder(value.dtype, value.shape) for value in values]
        names = [argument.name for argument in tf.Graph().op_def_for_type(name).input_arg]
        given = dict(zip(names, tensors, strict=False))
        return getattr(ops, name)(**given, **attrs), dict(zip(tensors, values, strict=True))

    return name, make


def old_concat():
    x = floats((2, 3))
    return ops.Concat(concat_dim=1, values=[x, -x]), {x: noise(2, 3)}


def window(name, start):
    def make():
        x, corner = floats((4, 5)), v1.placeholder(tf.int32, [2])
        if name == "XlaDynamicSlice":
            return xla.dynamic_slice(x, corner, [2, 3]), {x: noise(4, 5), corner: np.int32(start)}
        return xla.dynamic_update_slice(x, noise(2, 3, seed=1), corner), {x: noise(4, 5), corner: np.int32(start)}

    return name, make


def pool(name, padding):
    return call(name, noise(2, 5, 4, 6, 3), ksize=[1, 3, 2, 3, 1], strides=[1, 2, 1, 2, 1], padding=padding)


def crop(**attrs):
    return call("CropAndResize", noise(2, 5, 7, 3), BOXES_GIVEN, np.int32([1, 0, 1, 0]), **attrs)


def patches(strides):
    return call(
        "ExtractImagePatches", noise(2, 4, 6, 3), ksizes=[1, 2, 3, 1], strides=strides, rates=[1] * 4, padding="SAME"
    )


def bincount(ids, **attrs):
    return call("DenseBincount", np.int32(ids), **{"size": 4, "weights": np.float32([])} | attrs)


UNARY = "Acos Acosh Asin Asinh Atan Atanh Cosh Erf Erfc Expm1 Inv L2Loss Log1p Sinh Softsign"
PAIRS = np.float32([0, 0, 2, 3, np.inf, 0.5]), np.float32([0, -1, 0, 0.004, 0, 7])
SIGNED = np.int32([7, -7, 7, -7, -6, 0]), np.int32([2, 2, -2, -2, 3, -5])
CALLS = [
    *(call(name, NUMBERS[:-1] if name == "L2Loss" else NUMBERS) for name in UNARY.split()),
    *(call(name, *PAIRS) for name in ("MulNoNan", "Xdivy", "Xlog1py", "Xlogy")),
    *(call(name, NUMBERS) for name in ("PreventGradient", "GuaranteeConst")),
    ("Concat", old_concat),
    call("Bucketize", np.append(NUMBERS, np.float32("nan")), boundaries=[-1, 0, 0.3, 5]),
    call("Bucketize", np.int64([[-2, 0], [1, 9]]), boundaries=[0, 0.5, 1]),
    bincount([0, 3, 3, 9]),
    bincount([[0, 3, 3], [1, 1, 2]], binary_output=True),
    call("MatrixBandPart", noise(2, 4, 5), num_lower=1, num_upper=-1),
    call("MatrixBandPart", noise(4, 3) > 0, num_lower=-1, num_upper=0),
    *(pool(name, padding) for name in ("MaxPool3D", "AvgPool3D") for padding in ("SAME", "VALID")),
    *(window(name, start) for name in ("XlaDynamicSlice", "XlaDynamicUpdateSlice") for start in ([1, 1], [-1, 4])),
    patches(strides=[1, 2, 3, 1]),
    call("Roll", noise(2, 5, 4), shift=[-2, 4, 7], axis=[1, 2, -1]),
    *(call(name, np.float32([[0, 1, 1, 3]]), np.float32([[1, -1, 2, 5]])) for name in ("LowerBound", "UpperBound")),
    *(call(f"TensorScatter{how}", noise(4, 2), np.int32([[1], [3], [1]]), noise(3, 2)) for how in ("Add", "Sub")),
    call("ScatterNd", np.int32([[1], [3], [1]]), noise(3, 2), shape=[4, 2]),
    *(call("OneHot", np.int32([[0, -1], [2, 3]]), depth=3, on_value=2.0, off_value=-1.0, axis=a) for a in (-1, 0, 1)),
    *(call(name, *SIGNED) for name in ("TruncateDiv", "TruncateMod", "Mod", "FloorDiv", "FloorMod")),
    call("MatrixDiagV3", noise(1, 3), k=0, num_rows=-1, num_cols=-1, padding_value=2.0),
    *(call("MatrixDiagPartV3", noise(*shape), k=0, padding_value=0.0) for shape in ((2, 3, 4), (4, 2))),
    call("ResizeArea", noise(1, 1080, 2, 1), size=[224, 1]),
    call("LRN", noise(1, 2, 3, 40), depth_radius=1, bias=2.0, alpha=0.7, beta=0.75),
    *(call("ResizeArea", noise(2, 7, 4, 3), size=[3, 9], align_corners=aligns) for aligns in (False, True)),
    *(
        call("ResizeBicubic", noise(2, 7, 4, 3), size=[3, 9], **dict.fromkeys(flags, True))
        for flags in ([], ["align_corners"], ["half_pixel_centers"])
    ),
    call("NonMaxSuppressionV2", BOXES_GIVEN, noise(4), max_output_size=4, iou_threshold=0.5),
    call("NonMaxSuppressionV3", BOXES_GIVEN, noise(4), max_output_size=4, iou_threshold=0.5, score_threshold=-0.2),
    crop(crop_size=[3, 4], extrapolation_value=5.0),
    crop(crop_size=[1, 1]),
]


def lacks(target, name):
    converter = target_named(target).converter
    return name not in converter.ops - converter.misread_ops or (target == "tflite" and name.startswith("Erf"))


def test_each_spelling_has_a_case():
    assert {"Erf"}.union(*SPELLINGS, WEIGHTED_SUMS) == {name for name, _ in CALLS}


@pytest.mark.parametrize(("name", "make"), CALLS, ids=[name for name, _ in CALLS])
def test_same_answers(name, make):
    target = next(target for target in TARGETS if lacks(target, name))
    with new_graph():
        assert not lower(*make(), target, tolerance=1e-5).ops[name]


@pytest.mark.parametrize("target", TARGETS)
def test_the_runtime_takes_the_spellings(target, tmp_path):
    with new_graph():
        made = [make() for name, make in CALLS if lacks(target, name)]
        feed = {tensor: value for _, feed in made for tensor, value in feed.items()}
        # Runtimes differ on infinities and NaNs.
        feed = {t: np.nan_to_num(v).clip(-9, 9) if v.dtype.kind == "f" else v for t, v in feed.items()}
        model = frozen_file([output for output, _ in made], feed, tmp_path / "in.pb")
    assert_converts(model, target, tmp_path)


def open_pool():
    x = floats((1, None, 4, 4, 1))
    return tf.nn.max_pool3d(x, 2, 2, "VALID"), {x: noise(1, 4, 4, 4, 1)}


@pytest.mark.parametrize(
    ("name", "make"),
    [
        call("Sinh", NUMBERS[:8].astype(np.complex64)),
        bincount([0, 3], weights=np.float32([2, 3])),
        call("MatrixBandPart", noise(3, 3), np.int64(1), np.int64(0)),
        ("MaxPool3D", open_pool),
        patches(strides=[1, 1, 1, 1]),
        call("Roll", noise(3), np.int32(1), axis=0),
        crop(crop_size=[3, 4], method="nearest"),
        call("TruncateMod", *PAIRS),
        call("Div", *np.int64(SIGNED)),
        call("MatMul", *np.float64(noise(2, 3, 3))),
        call("MatrixDiagPartV3", noise(3, 3), k=1, padding_value=0.0),
        call("ResizeArea", noise(1, 4, 4, 1), np.int32([2, 2])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_has_no_spelling_stays_and_is_reported(name, make):
    with new_graph():
        lowered = lower(*make(), "tflite")
    assert [obstacle["op"] for obstacle in lowered.result.report["conversion"]["obstacles"]] == [name]


def test_an_op_that_the_converter_has_stays():
    with new_graph():
        assert lower(*call("Sinh", NUMBERS)[1](), "onnx").ops["Sinh"] == 1


@pytest.mark.parametrize("target", ["onnx", "openvino"])
def test_a_misread_op_that_stays_is_reported(target):
    with new_graph():
        x = floats((1, None, 4, None))
        outputs = tf.image.resize(x, (2, 2), "area") if target == "onnx" else tf.nn.lrn(x)
        lowered = lower(outputs, {x: noise(1, 4, 4, 2)}, target)
    assert [each["option"] for each in lowered.result.report["conversion"]["obstacles"]] == ["--shape"]


def test_only_a_division_that_may_be_negative_is_spelled_out():
    with new_graph():
        size = tf.shape(x := floats((None, None)))[-1]
        lowered = lower([(size + 1) // 2, -size % 4, x // 2], {x: noise(2, 3)}, "onnx")
    assert (lowered.ops["FloorDiv"], lowered.ops["FloorMod"]) == (2, 0)


def test_onnx_takes_no_nan_from_the_side_that_is_not_selected(tmp_path):
    with new_graph():
        x, y = floats((None, 2)), floats((2,), "y")
        hazards = [
            tf.where(x > 0, 2 * tf.math.log(x), 0.0),
            v1.where(x[:, 0] > 0, x, 1 / (x - 1)),
            tf.where(tf.math.is_finite(y), y, 5.0),
            tf.where(x < 9, x, x - np.inf),
        ]
        feed = {x: np.float32([[1, -2], [0, 3]]), y: np.float32([np.nan, 1])}
        model = frozen_file([*hazards, tf.where(x > 1, x, -x)], feed, tmp_path / "in.pb")
    assert assert_converts(model, "onnx", tmp_path).report["ops_after"]["IsNan"] == len(hazards)


def test_an_image_of_bytes_is_resized_as_floats(tmp_path):
    with new_graph():
        x = v1.placeholder(tf.uint8, (1, None, None, 3), "x")
        pixels = (noise(1, 4, 5, 3) * 99).astype(np.int64).astype(np.uint8)
        model = frozen_file(tf.image.resize(x, (7, 3)), {x: pixels}, tmp_path / "in.pb")
    for target in ("tflite", "onnx"):
        assert_converts(model, target, tmp_path)


def test_tflite_keeps_its_gelu(tmp_path):
    with new_graph():
        x, y = floats((2, 3)), floats((2, 3), "y")
        outputs = tf.nn.gelu(x), 0.5 * y * (1 + tf.math.erf(y / np.float32(2**0.5)))
        model = frozen_file(outputs, {x: noise(2, 3), y: noise(2, 3, seed=1)}, tmp_path / "in.pb")
    assert_converts(model, "tflite", tmp_path)
    assert builtin_ops(model, tmp_path) == {"GELU": 2}


def test_a_gelu_whose_erf_is_read_again_is_spelled_out():
    with new_graph():
        erf = tf.math.erf((x := floats((2, 3))) / np.float32(2**0.5))
        assert not lower([0.5 * x * (1 + erf), erf * 3], {x: noise(2, 3)}, "tflite", tolerance=1e-6).ops["Erf"]


@pytest.mark.parametrize("control_flow_v2", [False, True])
def test_asserts_go_with_all_that_only_they_need(control_flow_v2):
    with new_graph(control_flow_v2):
        x = floats((None,))
        with tf.control_dependencies([tf.debugging.assert_less(x, 2.0)]):
            lowered = lower(tf.debugging.check_numerics(tf.exp(x), "bad"), {x: noise(3)}, "onnx")
    assert lowered.ops.keys() == {"Placeholder", "Exp", "Identity"}
