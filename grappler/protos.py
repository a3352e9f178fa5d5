"""TensorFlow's message classes, without TensorFlow. On the wire and as text they equal its own."""

from typing import Any

from grappler.schema import messages

__all__ = [
    "AssetFileDef",
    "AttrValue",
    "CollectionDef",
    "ConfigProto",
    "FunctionDef",
    "FunctionDefLibrary",
    "GraphDef",
    "MetaGraphDef",
    "NameAttrList",
    "NodeDef",
    "OpDef",
    "OpList",
    "QueueRunnerDef",
    "RewriterConfig",
    "SavedModel",
    "SaverDef",
    "SignatureDef",
    "TensorInfo",
    "TensorProto",
    "TensorShapeProto",
    "VariableDef",
    "VersionDef",
]


def _message_class(name: str) -> Any:
    """With its nested classes as attributes, which protobuf's pure-Python backend leaves out."""
    message_class = messages.message_class(name)
    for nested in message_class.DESCRIPTOR.nested_types:
        if not hasattr(message_class, nested.name):
            setattr(message_class, nested.name, _message_class(f"{name}.{nested.name}"))
    return message_class


AssetFileDef = _message_class("AssetFileDef")
AttrValue = _message_class("AttrValue")
CollectionDef = _message_class("CollectionDef")
ConfigProto = _message_class("ConfigProto")
FunctionDef = _message_class("FunctionDef")
FunctionDefLibrary = _message_class("FunctionDefLibrary")
GraphDef = _message_class("GraphDef")
MetaGraphDef = _message_class("MetaGraphDef")
NameAttrList = _message_class("NameAttrList")
NodeDef = _message_class("NodeDef")
OpDef = _message_class("OpDef")
OpList = _message_class("OpList")
QueueRunnerDef = _message_class("QueueRunnerDef")
RewriterConfig = _message_class("RewriterConfig")
SavedModel = _message_class("SavedModel")
SaverDef = _message_class("SaverDef")
SignatureDef = _message_class("SignatureDef")
TensorInfo = _message_class("TensorInfo")
TensorProto = _message_class("TensorProto")
TensorShapeProto = _message_class("TensorShapeProto")
VariableDef = _message_class("VariableDef")
VersionDef = _message_class("VersionDef")
