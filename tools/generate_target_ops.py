"""Writes grappler/targets/ops/NAME.json from the installed converters: the TensorFlow ops that each takes.

Usage: generate_target_ops.py [NAME...]
"""

import json
import sys
from importlib.metadata import version
from pathlib import Path

from grappler.schema.ops import registered_ops

FOLDER = Path(__file__).parents[1] / "grappler" / "targets" / "ops"


def onnx() -> tuple[str, set[str]]:
    import tf2onnx.tfonnx  # noqa: F401  (it registers the handlers)
    from tf2onnx.handler import tf_op

    from grappler.targets.onnx import OPSET

    handled = {op for opset in tf_op.get_opsets()[""][: OPSET + 1] for op in opset}
    return f"tf2onnx {version('tf2onnx')}", handled & registered_ops().keys()


# Each gives the package with its version, and the ops.
SOURCES = {
    "onnx": onnx,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SOURCES:
        package, ops = SOURCES[name]()
        data = {"version": package, "ops": sorted(ops)}
        (FOLDER / f"{name}.json").write_text(json.dumps(data, separators=(",", ":")) + "\n")
