"""The real converters: a model as it came, or as a target leaves it, is converted, run and compared with TensorFlow."""

import os
import tempfile
from collections import Counter
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

import grappler
from grappler.errors import InputError
from grappler.targets.converter import End, Handover
from grappler.targets.handover import hand_over
from grappler.verification.runtime import plain_config
from grappler.verification.runtimes.table import NO_STATISTICS, load_in
from support.graphs import check, v1
from support.saved_models import read_meta_graph, serve

SIGNATURE = "serving_default"
TOLERANCE = 1e-3  # of an output's largest element


class Model(NamedTuple):
    """A SavedModel or a frozen file, with one run of it. The keys are the signature's, or the names of nodes."""

    path: Path
    feed: dict[str, np.ndarray]
    answers: dict[str, np.ndarray]

    @property
    def shapes(self):
        return {key: value.shape for key, value in self.feed.items()}


def saved_model(folder, feed):
    (answers,) = serve(folder, [(SIGNATURE, feed)])
    return Model(folder, feed, answers)


def frozen_file(outputs, feed, path):
    """Writes the graph of `outputs`, which are named out, out_1, ... in it. `feed` is by placeholder."""
    outputs = tf.nest.flatten(outputs)
    with outputs[0].graph.as_default() as graph, v1.Session(config=plain_config()) as session:
        named = [tf.identity(output, "out") for output in outputs]
        session.run(graph.get_collection(v1.GraphKeys.TABLE_INITIALIZERS))
        answers = session.run({output.op.name: output for output in named}, feed)
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return Model(path, {tensor.op.name: np.asarray(value) for tensor, value in feed.items()}, answers)


def as_it_came(model):
    if model.path.is_file():
        sides = ([End(f"{key}:0", None, key) for key in side] for side in (model.feed, model.answers))
        return Handover(str(model.path), *sides)
    signature = read_meta_graph(model.path).signature_def[SIGNATURE]
    sides = (
        [End(info.name, None, key) for key, info in side.items()] for side in (signature.inputs, signature.outputs)
    )
    return Handover(str(model.path), *sides, SIGNATURE, ("serve",))


def deliver(model, folder, **options):
    """Optimizes the model into one file, or a SavedModel if it has state. Returns the Result and its Handover."""
    options |= {"fetch": list(model.answers)} if model.path.is_file() else {"signature": SIGNATURE}
    try:
        (result := grappler.optimize(model.path, format="graphdef", **options)).save(path := folder / "out.pb")
    except InputError as error:
        if "one file cannot hold" not in str(error):
            raise
        (result := grappler.optimize(model.path, format="saved_model", **options)).save(path := folder / "out")
    return result, hand_over(result._programs[0], str(path), path.is_dir())


def fault_in(runtime, handover, model):
    """None if what is handed over converts and gives the model's answers, and else why not."""
    try:
        answers = _worker().submit(_run, runtime, handover, [model.feed[end.key] for end in handover.inputs]).result()
    except BrokenProcessPool:
        _worker.cache_clear()
        return "the converter crashed"
    if isinstance(answers, str):
        return answers
    for end, got in zip(handover.outputs, answers, strict=True):
        if not _agree(np.asarray(model.answers[end.key]), np.asarray(got)):
            return f"{end.key} differs"
    return None


def assert_converts(model, target, folder, **options):
    """Returns the Result."""
    result, handover = deliver(model, folder, target=target, **options)
    obstacles, fault = result.report["conversion"]["obstacles"], fault_in(target, handover, model)
    assert not obstacles, obstacles
    assert fault is None, fault
    return result


def lower(outputs, feeds, target, **options):
    """`check`, in TensorFlow, of the one file that a target makes."""
    return check(outputs, feeds, target=target, format="graphdef", **options)


def builtin_ops(model, folder, **options):
    """How often TF Lite's converter writes each of its ops, given what the target makes of the model."""
    _, handover = deliver(model, folder, target="tflite", **options)
    return _worker().submit(_count_builtin_ops, handover).result()


def _count_builtin_ops(handover):
    from ai_edge_litert import schema_py_generated as schema

    from grappler.verification.runtimes.tflite import convert

    model = schema.ModelT.InitFromPackedBuf(convert(handover))
    names = {code: name for name, code in vars(schema.BuiltinOperator).items() if name.isupper()}
    codes = [model.operatorCodes[op.opcodeIndex] for graph in model.subgraphs for op in graph.operators]
    return Counter(names[code.builtinCode] for code in codes)


def _agree(want, got):
    if got.shape != want.shape and not want.size == got.size == 1:
        return False
    if want.dtype.kind == "f":
        return np.allclose(got, want, 0, TOLERANCE * np.abs(want[np.isfinite(want)]).max(initial=0), equal_nan=True)
    return [each.encode() if isinstance(each, str) else each for each in got.ravel().tolist()] == want.ravel().tolist()


@cache
def _worker():
    """Converters crash, and change TensorFlow's global settings."""
    return ProcessPoolExecutor(1, get_context("spawn"))


def _run(runtime, handover, values):
    os.environ.update(NO_STATISTICS)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            return load_in(runtime, handover, Path(scratch))(values)
        except (Exception, SystemExit) as error:
            return " ".join(f"{type(error).__name__}: {error}".split())
