"""What the core finds wrong with its input."""


class WireError(ValueError):
    """The bytes are no protobuf message of the expected type."""


class StructureError(ValueError):
    """The nodes do not form a graph."""
