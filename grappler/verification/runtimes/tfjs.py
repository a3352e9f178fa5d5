"""TensorFlow.js's converter, by the command that we print, and its JavaScript backend under Node."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np

from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover
from grappler.targets.tfjs import command
from grappler.verification.runtimes.table import Run

_SCRIPT = """
const fs = require("fs"), tf = require("@tensorflow/tfjs");
const read = name => fs.readFileSync(name);
const saved = JSON.parse(read("model.json")), job = JSON.parse(read("job.json"));
const weights = Buffer.concat(saved.weightsManifest.flatMap(group => group.paths.map(read)));
const model = tf.loadGraphModelSync([saved, new Uint8Array(weights).buffer]);
const feed = job.inputs.map(([name, values, shape, dtype]) =>
    [name, tf.tensor(dtype == "string" ? values : values.map(Number), shape, dtype)]);
model.executeAsync(Object.fromEntries(feed), job.outputs).then(answers => {
    const plain = [answers].flat().map(answer => [Array.from(answer.dataSync(), String), answer.shape, answer.dtype]);
    fs.writeFileSync("answers.json", JSON.stringify(plain));
});
"""
_DTYPES = {"f": "float32", "i": "int32", "u": "int32", "b": "bool", "O": "string"}  # by numpy's kind; it has no others


def load(model: Handover, scratch: Path) -> Run:
    _call(command(model, str(scratch)), Path.cwd())

    def run(values: list[Array]) -> list[Array]:
        inputs = [
            [end.node, _as_text(value), value.shape, _DTYPES[value.dtype.kind]]
            for end, value in zip(model.inputs, values, strict=True)
        ]
        job = {"inputs": inputs, "outputs": [end.tensor for end in model.outputs]}
        (scratch / "job.json").write_text(json.dumps(job))
        _call(["node", "-e", _SCRIPT], scratch)
        return [_from_text(*answer) for answer in json.loads((scratch / "answers.json").read_text())]

    return run


def _as_text(value: Array) -> list[str]:
    """JSON itself has no NaN or infinity."""
    if value.dtype == object:
        return [text.decode() for text in value.flat]
    return list(map(json.dumps, value.astype(float).ravel().tolist()))


def _from_text(texts: list[str], shape: list[int], dtype: str) -> Array:
    return (np.array(texts, object) if dtype == "string" else np.array(texts, float).astype(dtype)).reshape(shape)


def _call(words: list[str], folder: Path) -> None:
    """The converter needs an older TensorFlow than ours, so it may have an environment of its own."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(done.stderr[max(0, done.stderr.rfind("Error: ")) :].removeprefix("Error: "))
