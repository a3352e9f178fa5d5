"""The signatures of TensorFlow's ops."""

from functools import cache
from pathlib import Path

from grappler.schema.messages import Message, message_class


@cache
def registered_ops() -> dict[str, Message]:
    """Each op's OpDef, by name."""
    ops = message_class("OpList").FromString(Path(__file__).with_name("ops.binpb").read_bytes())
    return {op.name: op for op in ops.op}
