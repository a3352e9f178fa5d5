"""TensorFlow's checkpoints ("tensor bundles"): `PREFIX.index` says where each tensor lies in `PREFIX.data-*`."""

from grappler.formats.checkpoint.reader import Checkpoint, open_index
from grappler.formats.checkpoint.stored import StoredTensor
from grappler.formats.checkpoint.writer import write_checkpoint

__all__ = ["Checkpoint", "StoredTensor", "open_index", "write_checkpoint"]
