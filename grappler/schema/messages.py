"""Message classes in a private pool, so that TensorFlow's own can live in the same process."""

from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# The classes are built at run time, so a type checker cannot see their fields.
Message: TypeAlias = Any

POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString(Path(__file__).with_name("messages.binpb").read_bytes()).file:
    POOL.Add(_file)


def message_class(name: str) -> Any:
    """The class of `tensorflow.<name>`."""
    return message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"tensorflow.{name}"))


def convert(message: Message, target_class: Any) -> Message:
    """A copy of `message` in `target_class`, which may come from another pool."""
    return target_class.FromString(message.SerializeToString())


def serialize(message: Message) -> bytes:
    """The same bytes for the same message: protobuf's map order varies unless told otherwise."""
    return message.SerializeToString(deterministic=True)
