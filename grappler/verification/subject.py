"""One of the two models under comparison, with all that it takes to run it."""

import re
from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from grappler import protos
from grappler.formats import folders
from grappler.formats.model import Container as FileKind
from grappler.formats.model import MetaGraph, ModelFile
from grappler.formats.reading import asset_files, blaming
from grappler.functions.module import Module
from grappler.graph.core import Graph
from grappler.graph.names import node_name, split_name, tensor_name
from grappler.ops.traits import VARIABLES
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import collections, signatures
from grappler.program.program import Program
from grappler.program.roles import Roles
from grappler.rewrite.context import Context, Settings
from grappler.schema import dtypes
from grappler.schema.messages import Message

_RANDOM_OPS = re.compile(r"(?!Stateless).*(Random|Normal$|Multinomial|CandidateSampler|Shuffle|Timestamp).*")


def draws_random_numbers(nodes: Iterable[Message]) -> bool:
    return any(map(_RANDOM_OPS.fullmatch, {node.op for node in nodes}))


@dataclass
class Subject:
    label: str
    container: FileKind
    data: memoryview  # the serialized GraphDef
    meta_graph: Message  # the MetaGraphDef without its graph
    checkpoint: Path | None = None
    folder: Path | None = None  # of a SavedModel
    extra_init_ops: tuple[str, ...] = ()
    is_unplaced: bool = False  # it runs without its devices and colocation
    is_rewritten: bool = False  # its serving graph no longer does what its saved functions do
    # What only the Program that it was written from can tell.
    is_frozen: bool = False
    is_for_serving: bool | None = None
    reported: Message | None = None  # a MetaGraphDef whose signatures name the tensors that the report does

    @classmethod
    def of(cls, model: ModelFile, meta_graph: MetaGraph, checkpoint: Path | None = None) -> "Subject":
        """Without `checkpoint` it has the model's own, if there is one."""
        own = folders.default_checkpoint(model) if model.format.container is not FileKind.GRAPH_DEF else None
        if checkpoint is None and own is not None and Path(f"{own}.index").is_file():
            checkpoint = own
        folder = model.path if model.path is not None and model.path.is_dir() else None
        return cls(model.label, model.format.container, meta_graph.data, meta_graph.header, checkpoint, folder)

    def learn_from(self, program: Program) -> None:
        self.label, self.reported = "the optimized model", program.meta_graph
        self.is_frozen, self.is_for_serving = program.is_frozen, program.is_for_serving or program.is_frozen

    @property
    def tags(self) -> list[str]:
        return list(self.meta_graph.meta_info_def.tags)

    @property
    def has_objects(self) -> bool:
        return bool(self.meta_graph.HasField("object_graph_def"))

    @cached_property
    def module(self) -> Module:
        with blaming(self.label):
            return Module(self.data, self.meta_graph.meta_info_def.stripped_op_list.op)

    @property
    def graph(self) -> Graph:
        return self.module.top.graph

    @cached_property
    def graph_def(self) -> Message:
        with blaming(self.label):
            return protos.GraphDef.FromString(bytes(self.data))

    @cached_property
    def inlined(self) -> "Subject":
        """Each node of its top graph keeps its name, and one from a body is named after the call."""
        module = Module(self.data, self.meta_graph.meta_info_def.stripped_op_list.op)
        saver = self.meta_graph.saver_def
        Roles(opaque=[saver.restore_op_name, saver.save_tensor_name]).mark(module)
        plan = Plan(passes_named("function"), n_rounds=1, optimize_functions=False)
        run_plan(plan, Context(module, Settings(erase_noinline=True, one_device=True)))
        return replace(self, data=memoryview(b"".join(module.chunks(len(self.data)))))

    @cached_property
    def variables(self) -> dict[str, int | None]:
        """The dtypes, by name, of those that can be read without running any other node."""
        graph = self.graph
        nodes = (node for node in graph.with_ops(VARIABLES) if not graph.inputs(node) and not graph.controls(node))
        return {graph.name(node): graph.kind(node).attrs.get("dtype") for node in nodes}

    def find(self, name: str) -> int | None:
        return self.graph.find(node_name(name))

    def has(self, name: str) -> bool:
        return self.find(name) is not None

    def op(self, name: str) -> str | None:
        return None if (node := self.find(name)) is None else self.graph.op(node)

    @property
    def main_ops(self) -> list[str]:
        """What the loader of a SavedModel runs once the variables are restored."""
        if signatures.INIT_KEY in self.meta_graph.signature_def:
            return list(signatures.tensors_of(self.meta_graph.signature_def[signatures.INIT_KEY].outputs).values())
        return self._collected(collections.MAIN_OP_KEY) or self._collected("legacy_init_op")

    @property
    def init_ops(self) -> list[str]:
        """What a user runs once the variables are restored."""
        return [*(self.main_ops or self._collected("table_initializer")), *self.extra_init_ops]

    @property
    def default_init_ops(self) -> list[str]:
        """What `tf.saved_model.load` runs for a model with neither objects nor a main op, besides `init_ops`."""
        if self.has_objects or self.main_ops:
            return []
        variables = collections.parsed_entries(self.meta_graph, "local_variables", protos.VariableDef, lenient=True)
        return [variable.initializer_name for variable in variables]

    def _collected(self, key: str) -> list[str]:
        return collections.node_list(self.meta_graph, key)

    def loading_nodes(self) -> list[Message]:
        """Those that may run when it is loaded for a session."""
        main_ops = (name for key in (collections.MAIN_OP_KEY, "legacy_init_op") for name in self._collected(key))
        roots = [self.meta_graph.saver_def.restore_op_name, *main_ops, *self.init_ops]
        return self.nodes(self.needed(roots, self.asset_paths))

    @property
    def restore_ops(self) -> list[str]:
        saver = self.meta_graph.saver_def
        return [saver.restore_op_name] if self.checkpoint is not None and self.has(saver.restore_op_name) else []

    @cached_property
    def asset_paths(self) -> dict[str, str]:
        """By the tensor that a loader feeds each."""
        if self.folder is None:
            return {}
        return {
            tensor_name(asset.tensor_info.name): str(self.folder / "assets" / asset.filename)
            for asset in asset_files(self.meta_graph)
            if self.has(asset.tensor_info.name)
        }

    def needed(self, outputs: Iterable[str], fed: Container[str] = ()) -> list[str]:
        """The nodes that run for these outputs. `fed` are tensors, with their ports."""
        graph = self.graph
        queue = list(dict.fromkeys(node for name in outputs if (node := self.find(name)) is not None))
        seen = set(queue)
        for node in queue:
            unfed = (producer for producer, port in graph.inputs(node) if f"{graph.name(producer)}:{port}" not in fed)
            for producer in (*unfed, *graph.controls(node)):
                if producer not in seen:
                    seen.add(producer)
                    queue.append(producer)
        return [graph.name(node) for node in sorted(queue)]

    def bodies(self, needed: Iterable[str]) -> Iterator[dict[str, Message]]:
        """NodeDefs by name: these of the top graph, then those of each function that they may run."""
        library, names = self.module.library, set(needed)
        yield {node.name: node for node in self.graph_def.node if node.name in names}
        kinds = (self.graph.kind(node) for node in range(self.graph.n_nodes) if self.graph.name(node) in names)
        yield from self.function_bodies(function.name for kind in kinds for function in library.named_by_kind(kind))

    def function_bodies(self, names: Iterable[str]) -> Iterator[dict[str, Message]]:
        """NodeDefs by name, of these functions and of each that they may run."""
        library = self.module.library
        for function in library.reachable(library.find_all(names)):
            yield {node.name: node for node in function.definition().node_def}

    def function_nodes(self, names: Iterable[str]) -> list[Message]:
        return [node for body in self.function_bodies(names) for node in body.values()]

    @property
    def gradient_functions(self) -> list[str]:
        library = self.graph_def.library
        return [entry.gradient_func for entry in (*library.gradient, *library.registered_gradients)]

    def nodes(self, needed: Iterable[str]) -> list[Message]:
        return [node for body in self.bodies(needed) for node in body.values()]

    def has_value(self, name: str) -> bool:
        """Whether the name means a tensor, and not just a node to run."""
        node = self.find(name)
        return node is not None and split_name(name)[1] < len(self.graph.kind(node).output_types)

    def can_make_up(self, name: str) -> bool:
        """Whether this input is sure to be fed, so that what computes it does not run."""
        if (node := self.find(name)) is None or self.graph.op(node) == "PlaceholderWithDefault":
            return False
        return dtypes.to_numpy(self.graph.kind(node).output_type(split_name(name)[1])) is not None
