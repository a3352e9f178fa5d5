"""Writes grappler/schema/kernels.json from the installed TensorFlow: the dtypes of each op's CPU kernels, and
whether the op has a gradient."""

import json
from collections import defaultdict
from pathlib import Path

import tensorflow as tf
from tensorflow.python.framework import kernels, ops

from grappler.schema.ops import registered_ops

TARGET = Path(__file__).parents[1] / "grappler" / "schema" / "kernels.json"


def dtypes_by_op() -> dict[str, dict[str, list[int]]]:
    """An attribute is left out if some kernel takes any dtype for it."""
    constraints = defaultdict(list)
    for kernel in kernels.get_all_registered_kernels().kernel:
        if kernel.device_type in ("CPU", "DEFAULT") and not kernel.label:
            constraints[kernel.op].append({c.name: set(c.allowed_values.list.type) for c in kernel.constraint})
    return {
        op: {attr: sorted(set().union(*(row[attr] for row in rows))) for attr in sorted(constrained)}
        for op, rows in sorted(constraints.items())
        if op in registered_ops() and (constrained := set.intersection(*map(set, rows)))
    }


def ops_with_gradients() -> list[str]:
    registry = ops._gradient_registry
    return sorted(op for op in registry.list() if op in registered_ops() and registry.lookup(op) is not None)


if __name__ == "__main__":
    data = {"tensorflow": tf.__version__, "dtypes": dtypes_by_op(), "gradients": ops_with_gradients()}
    TARGET.write_text(json.dumps(data, separators=(",", ":")) + "\n")
