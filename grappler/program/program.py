"""One MetaGraph on its way from the file that was read to the one that will be written."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from grappler import protos
from grappler.errors import InputError
from grappler.formats.model import MetaGraph, ModelFile
from grappler.formats.reading import blaming
from grappler.functions.module import Module
from grappler.graph.names import tensor_name
from grappler.graph.spill import Spill
from grappler.program import signatures
from grappler.program.references import find_references
from grappler.program.roles import Roles, export_functions, keep_contexts
from grappler.schema.messages import Message

if TYPE_CHECKING:
    from grappler.formats.checkpoint import StoredTensor
    from grappler.schema.dtypes import Array


class State(NamedTuple):
    """Something that freezing could not make a constant."""

    kind: str  # such as "variable" or "table"
    name: str
    reason: str = ""

    def __str__(self) -> str:
        return f"the {self.kind} {self.name!r}" + (f" ({self.reason})" if self.reason else "")


class Inference(NamedTuple):
    """What --inference did."""

    bound: dict[str, "Array"]  # the value that each learning-phase input was given, by its node's name
    rewritten: list[str]  # the dropouts, norms and writes that no input turned off


class Weight(NamedTuple):
    """What --weights did with a constant. The report has the same fields."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    bytes_before: int
    bytes_after: int
    stored_as: str | None = None
    relative_error: float = 0.0
    max_error: float = 0.0
    reason: str | None = None  # why it was left as it is


@dataclass
class Program:
    file: ModelFile
    source: MetaGraph  # as it was read
    meta_graph: Message  # to be written, without its graph
    module: Module
    roles: Roles  # what the caller named, an item's keep_ops and saver included
    checkpoint: Path | None = None  # the prefix that the caller gave, in place of the file's own
    cuts: dict[str, str] = field(default_factory=dict)  # the placeholder for each tensor of --cut-at
    state: list[State] = field(default_factory=list)
    new_checkpoint: dict[str, "StoredTensor"] = field(default_factory=dict)
    averages: dict[str, str] = field(default_factory=dict)  # for --ema: the checkpoint's key to read in place of each
    first_roles: Roles | None = None  # before --rename or --state-as-io changed them
    new_names: dict[str, str] = field(default_factory=dict)  # those of --rename
    has_state_as_io: bool = False
    is_unplaced: bool = False  # by --clear-devices
    is_for_serving: bool = False  # what only training needs is gone
    is_frozen: bool = False
    inference: Inference | None = None
    weights: list[Weight] = field(default_factory=list)
    has_fetches: bool = True  # as of the last `mark_roles`

    @classmethod
    def load(
        cls, file: ModelFile, source: MetaGraph, roles: Roles, differentiable: bool = False, ops: Iterable[Message] = ()
    ) -> "Program":
        """`ops` are OpDefs for what neither TensorFlow nor the model declares."""
        meta_graph = protos.MetaGraphDef()
        meta_graph.CopyFrom(source.header)
        with blaming(file.label):
            module = Module(source.data, [*ops, *meta_graph.meta_info_def.stripped_op_list.op], differentiable)
        if not module.top.graph.n_nodes and file.path is not None and not module.library.functions:
            raise InputError(f"{file.label} holds no nodes: it is truncated, or no TensorFlow model")
        if file.spares_memory:
            module.catalog.spill = Spill(file.release)
            file.spills = [*file.spills, module.catalog.spill]
        module.trains_functions = differentiable and can_be_fine_tuned(file, meta_graph)
        # From an object graph, the loader builds a model of functions alone.
        module.trains_top_graph = module.trains_functions and not meta_graph.HasField("object_graph_def")
        return cls(file, source, meta_graph, module, roles)

    def mark_roles(self) -> None:
        """Tell the module what must survive, as things stand."""
        graph = self.module.top.graph
        self.roles.check(graph)
        references = find_references(self.meta_graph, graph)
        roles = Roles(feed=list(self.cuts.values())) + self.roles + Roles.of_references(references)
        roles.mark(self.module)
        keep_contexts(references, self.module)
        export_functions(self.meta_graph, references, self.module)
        self.has_fetches = bool(roles.fetch)

    @property
    def inputs(self) -> dict[str, str]:
        """The tensor for each signature key, and for each name that the caller gave."""
        return self._tensors("inputs", self.roles.feed) | self.cuts

    @property
    def outputs(self) -> dict[str, str]:
        return self._tensors("outputs", self.roles.fetch)

    def _tensors(self, side: str, given: list[str]) -> dict[str, str]:
        return signatures.tensors_by_key(self.meta_graph, side) | {name: tensor_name(name) for name in given}


def can_be_fine_tuned(file: ModelFile, meta_graph: Message) -> bool:
    """Whether a loader gives a model that users take gradients of."""
    has_trainables = "trainable_variables" in meta_graph.collection_def
    return meta_graph.HasField("object_graph_def") or (has_trainables and file.is_saved_model)
