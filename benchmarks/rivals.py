"""What a user could run instead of `--target serving`: TensorFlow's own freeze and Grappler, or ONNX Runtime.

    python -m benchmarks.rivals freeze|convert MODEL FOLDER [FETCH...]

Each is made in a process of its own, since that may take more memory than it is allowed.
"""

import json
import os
import resource
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import grappler
from grappler.graph.names import tensor_name
from grappler.targets.onnx import OPSET
from grappler.timing.jobs import SessionJob
from grappler.timing.workers import WorkerFailure, started_worker

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

SIGNATURE = "serving_default"
MAX_OPTIMIZED_BYTES = 100 << 20
MAX_MEMORY_BYTES = 8 << 30


def freeze(model, folder, fetch):
    """Writes `frozen.pb`, and then the tensors of its inputs and outputs to `frozen.json`."""
    import tensorflow as tf
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2
    from tensorflow.python.grappler import tf_optimizer

    v1, inputs = tf.compat.v1, {}
    if model.is_dir():
        loaded = tf.saved_model.load(str(model))
        signature = loaded.signatures[SIGNATURE]
        frozen = convert_variables_to_constants_v2(signature)
        inputs = dict(
            zip(sorted(signature.structured_input_signature[1]), (t.name for t in frozen.inputs), strict=True)
        )
        graph_def, fetch = frozen.graph.as_graph_def(), [tensor.name for tensor in frozen.outputs]
    else:
        graph_def = v1.GraphDef.FromString(model.read_bytes())
    config, meta_graph = v1.ConfigProto(), v1.MetaGraphDef(graph_def=graph_def)
    rewriter = config.graph_options.rewrite_options
    rewriter.remapping = rewriter.OFF  # its fusions are for one machine, and the session makes them as it loads
    placeholders = [node.name for node in graph_def.node if node.op == "Placeholder"]
    meta_graph.collection_def["train_op"].node_list.value.extend([*fetch, *placeholders])
    (folder / "frozen.pb").write_bytes(tf_optimizer.OptimizeGraph(config, meta_graph).SerializeToString())
    (folder / "frozen.json").write_text(json.dumps({"inputs": inputs, "fetch": fetch}))


def frozen_job(model, fetch, inputs, folder):
    """None if TensorFlow cannot make it; `frozen.log` then says why."""
    if not _make(folder / "frozen.json", "freeze", model, folder, *fetch):
        return None
    names = json.loads((folder / "frozen.json").read_text())
    feed = {names["inputs"].get(key, key): value for key, value in inputs.items()}
    return SessionJob("frozen", folder / "frozen.pb", [], [], names["fetch"], feed, n_threads=1)


def convert(model, folder, fetch):
    """Writes `converted.onnx`. `--target onnx` goes first: tf2onnx's own freeze takes twenty times a model's size."""
    import onnx
    import tensorflow as tf
    import tf2onnx

    result = grappler.optimize(model, target="onnx", **({"fetch": fetch} if fetch else {"signature": SIGNATURE}))
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(result.to_graph_def(tf.compat.v1.GraphDef), name="")
    inputs = [node.outputs[0].name for node in graph.get_operations() if node.type == "Placeholder"]
    outputs = fetch or [*result.report["outputs"].values()]
    translated = tf2onnx.tfonnx.process_tf_graph(graph, opset=OPSET, input_names=inputs, output_names=outputs)
    # Each of tf2onnx's optimizers leaves a copy of the weights in memory. ONNX Runtime has its own.
    if result.report["bytes_after"] <= MAX_OPTIMIZED_BYTES:
        translated = tf2onnx.optimizer.optimize_graph(translated)
    onnx.save(translated.make_model(model.name), folder / "converted.onnx")


def onnx_job(model, fetch, inputs, folder):
    """None if tf2onnx cannot make it; `converted.log` then says why."""
    path, feed = folder / "converted.onnx", {tensor_name(key): value for key, value in inputs.items()}
    return OnnxJob(path, feed) if _make(path, "convert", model, folder, *fetch) else None


def _make(product, *arguments):
    """Tried once: a log without its product stands for a failure."""
    if not (log := product.with_suffix(".log")).exists():
        finished = subprocess.run([sys.executable, "-m", __name__, *map(str, arguments)], capture_output=True)
        log.write_bytes(finished.stderr + f"exit status {finished.returncode}\n".encode())
    return product.exists()


def runs(job, folder):
    """Tried once. If it does not, `LABEL.failure` says why."""
    if not (failure := folder / f"{job.label}.failure").exists():
        try:
            with started_worker(job.label) as worker:
                worker.ask("take", job)
                worker.ask("time_first_answer")
        except WorkerFailure as error:
            failure.write_text(error.reason)
        else:
            failure.touch()
    return not failure.read_text()


@dataclass(frozen=True)
class OnnxJob:
    path: Path
    feed: dict
    label: str = "onnx"

    def import_runtime(self):
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        return f"ONNX Runtime {onnxruntime.__version__}"

    def load(self):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(self.path, options, providers=["CPUExecutionProvider"])
        return partial(session.run, None, self.feed)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    {"freeze": freeze, "convert": convert}[sys.argv[1]](Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
