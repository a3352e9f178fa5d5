"""How soon a result gives its first answer in TensorFlow, beside the original."""

import numpy as np
import pytest

import grappler
from benchmarks.answers import assert_close
from benchmarks.process import run_python

VARIANTS = {"signature": {"signature": "serving_default"}, "freeze": {"freeze": True}}
LOAD_AND_CALL = """
import sys, time, numpy as np, tensorflow as tf
folder, loader, examples, answers = sys.argv[1:]
first, second = np.load(examples)
tf.constant(0)  # starts the runtime
start = time.perf_counter()
if loader == "tf2":
    model = tf.saved_model.load(folder)
    call = lambda x: list(model.signatures["serving_default"](tf.constant(x)).values())
else:
    session = tf.compat.v1.Session(graph=tf.Graph())
    ends = tf.compat.v1.saved_model.loader.load(session, ["serve"], folder).signature_def["serving_default"]
    inputs, outputs = ([info.name for info in side.values()] for side in (ends.inputs, ends.outputs))
    call = lambda x: session.run(outputs, {inputs[0]: x})
answer = call(first)
print(time.perf_counter() - start)
np.save(answers, [answer, call(second)])
"""


@pytest.mark.parametrize("loader", ["tf2", pytest.param("v1", marks=pytest.mark.large)])
def test_load_and_first_call(benchmark, scale, model_named, tmp_path, loader):
    model = model_named(scale.pick("MobileNetV2", "Attention"))
    folders = {"original": model.saved}
    for name, options in VARIANTS.items():
        result = grappler.optimize(model.saved, **options)
        assert result.report["nodes_after"] < result.report["nodes_before"] / 2
        result.save(folders.setdefault(name, tmp_path / name))

    def load(name):
        return run_python(LOAD_AND_CALL, folders[name], loader, model.examples, tmp_path / name)[1][0]

    def load_each():  # in turns, so that a slow spell of the machine meets them all
        return [list(map(load, folders)) for _ in range(scale.pick(2, 1))]

    for name, seconds in zip(folders, np.min(benchmark.pedantic(load_each), axis=0), strict=True):
        assert_close(np.load(tmp_path / "original.npy"), np.load(tmp_path / f"{name}.npy"))
        benchmark.extra_info[f"{name}_seconds"] = float(seconds)
