"""Writes grappler/targets/ops/NAME.json from the installed converters: the TensorFlow ops that each takes.

Usage: generate_target_ops.py [NAME...]
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import distribution, version
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np

from grappler.ops.traits import op_set
from grappler.protos import GraphDef
from grappler.schema.ops import registered_ops
from grappler.verification.runtimes.table import NO_STATISTICS

FOLDER = Path(__file__).parents[1] / "grappler" / "targets" / "ops"


# TF Lite's package lists only its own ops. These are TensorFlow's that its converter renames, or spells with others.
TFLITE_REWRITES = op_set("""
    AddV2 All Any Assert AssignAddVariableOp AssignSubVariableOp AssignVariableOp AvgPool BatchMatMulV2 BatchMatMulV3
    BiasAdd CheckNumerics ClipByValue ConcatV2 Const Conv2DBackpropInput Conv3DBackpropInputV2 DepthwiseConv2dNative
    DivNoNan DynamicStitch Einsum EmptyTensorList EnsureShape Enter Erf Erfc Exit Expm1 FakeQuantWithMinMaxArgs
    FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel FusedBatchNorm FusedBatchNormV3 GatherV2 HashTableV2
    Identity IdentityN InvertPermutation IsFinite IsInf IsNan L2Loss LRN Log1p LookupTableFindV2 LookupTableImportV2
    LookupTableSizeV2 LoopCond MatMul MatrixDiagV2 MatrixDiagV3 MatrixSetDiagV2 MatrixSetDiagV3 Max MaxPool Merge Min
    MulNoNan NextIteration NoOp OnesLike Placeholder PlaceholderWithDefault Prod QuantizeAndDequantizeV4 RFFT
    ReadVariableOp RealDiv Reciprocal ResourceGather Rint Selu ShapeN Sigmoid Size Snapshot
    SoftmaxCrossEntropyWithLogits Softplus SparseSoftmaxCrossEntropyWithLogits StatelessIf StatelessWhile StopGradient
    Switch Tan TensorListConcatV2 TensorListFromTensor TensorListGetItem TensorListLength TensorListPushBack
    TensorListReserve TensorListResize TensorListSetItem TensorListStack TensorScatterUpdate VarHandleOp Xdivy Xlog1py
    Xlogy
""")
TFLITE_NAMESAKES = op_set("HashTable Skipgram")  # other ops than TensorFlow's of these names

# What tf2onnx's rewriters take, before its handlers see the graph, or what TensorFlow's Grappler removes for it.
ONNX_REWRITES = op_set("""
    Assert Enter Exit InitializeTableV2 LookupTableImportV2 LoopCond Merge NextIteration Rank ShapeN Snapshot Switch
    TensorArrayGatherV3 TensorArrayReadV3 TensorArrayScatterV3 TensorArraySizeV3 TensorArrayV3 TensorArrayWriteV3
""")

# For an op that it has no rule for, OpenCV tries its layer of that name. These were made for ONNX, and take other
# inputs. Of a Switch, it guesses the branch.
OPENCV_NAMESAKES = op_set("BatchMatMul DepthToSpace Einsum Gather Merge Requantize SpaceToDepth Switch Tile TopK")
OPENCV_IDIOMS = op_set("BatchToSpaceND Shape")  # it takes them only together with their neighbours
OPENCV_PASSING = op_set("IdentityN")  # a lowering of several outputs writes it, and the next round removes it

TFJS_PARTIAL = op_set("Einsum")  # it takes no ellipsis


def tflite() -> tuple[str, set[str]]:
    from ai_edge_litert.schema_py_generated import BuiltinOperator

    builtins = {name.replace("_", "").lower() for name in vars(BuiltinOperator)}
    same_names = {op for op in registered_ops() if op.lower() in builtins} - TFLITE_NAMESAKES
    return f"TF Lite {import_module('tensorflow').__version__}", same_names | TFLITE_REWRITES


def _probed(has_rule: Callable[[str], bool]) -> set[str]:
    """For a package without a list, which is given each op. A malformed node crashes it only if it has a rule."""
    ops, taken = sorted(registered_ops()), set()
    while ops:
        with ProcessPoolExecutor(1, get_context("fork")) as pool, suppress(BrokenProcessPool):
            while ops:
                taken.add(op := ops.pop())
                if not pool.submit(has_rule, op).result():
                    taken.remove(op)
    return taken


def openvino() -> tuple[str, set[str]]:
    os.environ["CI"] = "true"  # no usage statistics
    import_module("openvino.frontend")
    return f"OpenVINO {version('openvino')}", _probed(_openvino_has_rule)


@cache
def _openvino_frontend() -> Any:
    return import_module("openvino.frontend").FrontEndManager().load_by_framework("tf")


def _openvino_has_rule(op: str) -> bool:
    with tempfile.NamedTemporaryFile(suffix=".pb", buffering=0) as file:
        file.write(GraphDef(node=[{"name": "node", "op": op}]).SerializeToString())
        try:
            _openvino_frontend().convert(_openvino_frontend().load(file.name))
        except Exception as error:
            return "No conversion rule found" not in str(error)
    return True


def onnx() -> tuple[str, set[str]]:
    import tf2onnx.tfonnx  # noqa: F401  (it registers the handlers)
    from tf2onnx.handler import tf_op

    from grappler.targets.onnx import OPSET

    handled = {op for opset in tf_op.get_opsets()[""][: OPSET + 1] for op in opset}
    return f"tf2onnx {version('tf2onnx')}", (handled | ONNX_REWRITES) & registered_ops().keys()


def opencv() -> tuple[str, set[str]]:
    package = f"OpenCV {import_module('cv2').__version__}"
    return package, _probed(_opencv_has_layer) - OPENCV_NAMESAKES | OPENCV_IDIOMS | OPENCV_PASSING


def _opencv_has_layer(op: str) -> bool:
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    graph = GraphDef(node=[{"name": "x", "op": "Placeholder"}, {"name": "y", "op": op, "input": ["x"]}])
    try:
        network = cv2.dnn.readNetFromTensorflow(np.frombuffer(graph.SerializeToString(), np.uint8))
        network.setInput(np.ones((1, 2, 2, 2), np.float32))
        network.forward()
    except cv2.error as error:
        return "Can't create layer" not in str(error)
    return True


def tfjs() -> tuple[str, set[str]]:
    """It only reads the package's files, so `pip install --no-deps tensorflowjs` is enough."""
    lists = Path(str(distribution("tensorflowjs").locate_file("tensorflowjs/op_list"))).glob("*.json")
    ops = {entry["tfOpName"] for path in lists for entry in json.loads(path.read_text())}
    return f"TensorFlow.js {version('tensorflowjs')}", ops - TFJS_PARTIAL


# Each gives the package with its version, and the ops.
SOURCES = {
    "tflite": tflite,
    "onnx": onnx,
    "openvino": openvino,
    "opencv": opencv,
    "tfjs": tfjs,
}

if __name__ == "__main__":
    os.environ.update(NO_STATISTICS)
    for name in sys.argv[1:] or SOURCES:
        package, ops = SOURCES[name]()
        data = {"version": package, "ops": sorted(ops)}
        (FOLDER / f"{name}.json").write_text(json.dumps(data, separators=(",", ":")) + "\n")
