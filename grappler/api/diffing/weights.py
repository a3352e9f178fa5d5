"""A model's variables and constants. Values are read a piece at a time, and none is kept."""

import hashlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from grappler.deploy.objects import restorations_of_objects
from grappler.deploy.restoring import Restoration, Saved, find_restorations
from grappler.formats import prefixes
from grappler.formats.checkpoint import Checkpoint
from grappler.formats.folders import default_checkpoint
from grappler.formats.model import ModelFile
from grappler.graph.kinds import Kind
from grappler.ops.groups import ASSIGNS
from grappler.ops.traits import VARIABLES
from grappler.program import collections
from grappler.program.program import Program
from grappler.program.resources import resource_name
from grappler.program.survey import constant_sizes, json_shape
from grappler.schema import dtypes
from grappler.schema.dtypes import Array

PIECE_ELEMENTS = 1 << 20
MIN_LISTED_ELEMENTS = 32  # a smaller constant is mostly a shape, an axis or an epsilon, unless it is a float vector


@dataclass(eq=False)
class Weight:
    name: str  # `node@function` in a body
    is_variable: bool
    dtype: int
    shape: tuple[int | None, ...] | None
    read: Callable[[], Array | None]  # the elements, or their bytes for a type that numpy lacks; None if not known
    release: Callable[[], None]  # hands back the memory that reading took
    is_initial_value: bool = False  # of a variable

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(size or 0 for size in self.shape)

    @property
    def is_number(self) -> bool:
        return self.dtype != dtypes.STRING and dtypes.to_numpy(self.dtype) is not None

    @property
    def n_bytes(self) -> int:
        return self.size * np.dtype(dtypes.to_numpy(self.dtype)).itemsize if self.is_number else 0

    @cached_property
    def is_notable(self) -> bool:
        """Whether it is worth a row even if it has not changed."""
        if self.is_variable or self.is_initial_value:
            return self.is_variable
        is_float_vector = self.dtype in dtypes.FLOATS and bool(self.shape) and self.size > 0
        if not is_float_vector and self.size < MIN_LISTED_ELEMENTS:
            return False
        return self.digest is None or any(piece.any() for piece in self.pieces())

    def pieces(self) -> Iterator[Array]:
        return iter(()) if (values := self.read()) is None else self._split(values)

    def _split(self, values: Array) -> Iterator[Array]:
        flat = values.reshape(-1)
        for start in range(0, flat.size, PIECE_ELEMENTS):
            yield flat[start : start + PIECE_ELEMENTS]
            self.release()

    @cached_property
    def digest(self) -> bytes | None:
        """Of the elements' bits. None if the value is not known."""
        if (values := self.read()) is None:
            return None
        digest = hashlib.sha256()
        for piece in self._split(values):
            digest.update(repr(piece.tolist()).encode() if piece.dtype == object else piece.tobytes())
        return digest.digest()

    @property
    def fingerprint(self) -> tuple[Any, ...] | None:
        """Equal for weights of the same type, shape and bits."""
        return None if self.digest is None else (self.dtype, self.shape, self.digest)

    def to_json(self) -> dict[str, Any]:
        kind = "variable" if self.is_variable else "constant"
        return {
            "name": self.name,
            "kind": kind,
            "dtype": dtypes.name_of(self.dtype),
            "shape": json_shape(self.shape),
        }


def open_checkpoint(program: Program, given: Path | None, fallback: Path | None) -> Checkpoint | None:
    """The given one, or else the model's own, or else the fallback."""
    if given is None and not program.module.top.graph.with_ops(VARIABLES):
        return None
    own = default_checkpoint(program.file)
    if prefix := given or (own if own is not None and prefixes.has_index(own) else fallback):
        return Checkpoint(prefix)
    program.file.notes.append(f"{program.file.label} has variables and no checkpoint, so their values are not known")
    return None


def list_weights(program: Program, checkpoint: Checkpoint | None) -> list[Weight]:
    return [*_variables(program, checkpoint), *_constants(program)]


def _variables(program: Program, checkpoint: Checkpoint | None) -> Iterator[Weight]:
    graph = program.module.top.graph
    restorations = {} if checkpoint is None else _restorations(program, checkpoint)
    nodes = (node for node in reversed(graph.with_ops(VARIABLES)) if graph.kind(node).n_inputs == 0)
    for resource, node in reversed({resource_name(graph, node): node for node in nodes}.items()):
        saved = restorations[resource].tensors[0] if resource in restorations else None
        dtype, shape = graph.kind(node).attrs["dtype"], program.module.shapes.declared_shape(graph.kind(node))
        if checkpoint is None or saved is None or saved.key not in checkpoint:
            sizes = json_shape(shape)
            yield Weight(graph.name(node), True, dtype, None if sizes is None else (*sizes,), _nothing, _nothing)
            continue
        dtype, stored_shape = checkpoint.declaration(saved.key)
        stored_shape = checkpoint.read(*saved).shape if saved.slice_spec else stored_shape
        read = partial(_read_variable, checkpoint, saved)
        yield Weight(graph.name(node), True, dtype, stored_shape, read, checkpoint.release)


def _restorations(program: Program, checkpoint: Checkpoint) -> dict[str, Restoration]:
    meta_graph = program.meta_graph
    if meta_graph.HasField("object_graph_def") and not any(s.restore_op_name for s in collections.savers(meta_graph)):
        return restorations_of_objects(meta_graph, program.module.top.graph, checkpoint)
    return find_restorations(meta_graph, program.module)


def _nothing() -> None:
    return None


def _read_variable(checkpoint: Checkpoint, saved: Saved) -> Array:
    dtype, _, data = checkpoint.read(*saved)
    if isinstance(data, list):
        return np.array(data, object)
    return np.frombuffer(data, dtypes.to_numpy(dtype) or np.uint8)


def _constants(program: Program) -> Iterator[Weight]:
    release, top = partial(_release, program.file), program.module.top
    assigned = {producer for node in top.graph.with_ops(ASSIGNS) for producer, _ in top.graph.inputs(node)}
    for _, scope, node in constant_sizes(program.module):
        kind, name = scope.graph.kind(node), scope.graph.name(node)
        name = f"{name}@{scope.name}" if scope.name else name
        read, is_initial_value = partial(_read_constant, kind), scope is top and node in assigned
        yield Weight(name, False, kind.attrs["dtype"], kind.attrs["value"].shape, read, release, is_initial_value)


def _read_constant(kind: Kind) -> Array | None:
    if kind.value is not None:
        return kind.value
    content = kind.attrs["value"].content
    is_foreign = dtypes.to_numpy(kind.attrs["dtype"]) is None
    return np.frombuffer(content, np.uint8) if is_foreign and content is not None else None


def _release(model: ModelFile) -> None:
    for file in model.mapped:
        file.release()
        file.check()
