"""Write grappler/schema/*.binpb from the installed TensorFlow: python tools/generate_schema.py"""

import importlib
from pathlib import Path

from google.protobuf import descriptor_pb2
from google.protobuf.descriptor import FileDescriptor
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

SCHEMA = Path(__file__).parents[1] / "grappler" / "schema"
ROOT_MODULES = (
    "framework.variable_pb2",
    "protobuf.config_pb2",
    "protobuf.control_flow_pb2",
    "protobuf.queue_runner_pb2",
    "protobuf.saved_model_pb2",
    "protobuf.tensor_bundle_pb2",
)


def message_descriptors() -> descriptor_pb2.FileDescriptorSet:
    """The root files and all that they import, each after its imports."""
    files = descriptor_pb2.FileDescriptorSet()
    seen = set()

    def add(file: FileDescriptor) -> None:
        if file.name not in seen:
            seen.add(file.name)
            for dependency in file.dependencies:
                add(dependency)
            file.CopyToProto(files.file.add())

    for module in ROOT_MODULES:
        add(importlib.import_module(f"tensorflow.core.{module}").DESCRIPTOR)
    return files


def op_signatures() -> op_def_pb2.OpList:
    """Every registered op, internal ones too, without its documentation."""
    ops = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList()))
    for op in ops.op:
        op.ClearField("summary")
        for part in (op, *op.input_arg, *op.output_arg, *op.attr):
            part.ClearField("description")
        if op.HasField("deprecation"):
            op.deprecation.ClearField("explanation")
    return op_def_pb2.OpList(op=sorted(ops.op, key=lambda op: op.name))


if __name__ == "__main__":
    (SCHEMA / "messages.binpb").write_bytes(message_descriptors().SerializeToString(deterministic=True))
    (SCHEMA / "ops.binpb").write_bytes(op_signatures().SerializeToString(deterministic=True))
