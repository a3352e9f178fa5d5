"""The optimization of one MetaGraph, from its bytes to a module that is ready to be written."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from grappler import protos
from grappler.boundary import Boundary, export_functions, name_tensors
from grappler.errors import InputError
from grappler.formats.model import MetaGraph, Model
from grappler.formats.reading import blaming
from grappler.functions.module import Module
from grappler.metagraph import collections, object_graph, signatures
from grappler.options import Options
from grappler.passes.base.context import Context, Journal
from grappler.pipeline import PassRun, Plan, Progress, run_plan
from grappler.schema.messages import Message

if TYPE_CHECKING:
    from grappler.formats.checkpoint import StoredTensor


@dataclass
class Job:
    model: Model
    options: Options
    plan: Plan
    shell: Message  # the MetaGraphDef to be written, without its graph
    module: Module
    context: Context
    n_bytes_read: int
    for_graph_def: bool  # it will be written without its MetaGraph
    extra: Boundary = field(default_factory=Boundary)  # what is kept besides what the shell and the options name
    runs: list[PassRun] = field(default_factory=list)
    new_inputs: dict[str, str] = field(default_factory=dict)  # the placeholder for each tensor of --cut-at
    state: list[str] = field(default_factory=list)  # what --freeze could not make constant, for messages
    new_checkpoint: dict[str, "StoredTensor"] = field(default_factory=dict)
    has_fetches: bool = True

    @classmethod
    def load(
        cls,
        model: Model,
        meta_graph: MetaGraph,
        options: Options,
        plan: Plan,
        journal: Journal | None = None,
        differentiable: bool = False,
        for_graph_def: bool = False,
    ) -> "Job":
        shell = protos.MetaGraphDef()
        shell.CopyFrom(meta_graph.shell)
        if for_graph_def:
            _forget_training(shell, options)
        elif not options.for_serving:  # tf.saved_model.load gives a model that can be fine-tuned
            has_trainables = "trainable_variables" in shell.collection_def
            differentiable |= shell.HasField("object_graph_def") or (has_trainables and model.is_saved_model)
        data = meta_graph.data
        with blaming(model.label):
            module = Module(data, meta_graph.shell.meta_info_def.stripped_op_list.op, differentiable)
        if not module.top.graph.n_nodes and model.path is not None and not module.library.functions:
            raise InputError(f"{model.label} holds no nodes: it is truncated, or no TensorFlow model")
        return cls(
            model, options, plan, shell, module, Context(module, plan.settings, journal), len(data), for_graph_def
        )

    def mark_boundary(self) -> None:
        """Tell the module what must survive, as things stand."""
        extra, graph = self.extra, self.module.top.graph
        boundary = Boundary([*extra.fetch], [*extra.feed, *self.new_inputs.values()], [*extra.keep], [*extra.pinned])
        boundary.add_options(self.options, graph)
        boundary.add_meta_graph(self.shell, graph)
        boundary.mark(self.module)
        export_functions(self.shell, self.module)
        self.has_fetches = bool(boundary.fetch)

    def run(self, progress: Progress | None = None) -> None:
        options = self.options
        if options.signature:
            self._keep_signatures()
        if options.cut_at or options.bind or options.shape:
            from grappler.deploy.inputs import change_inputs

            change_inputs(self)
        if options.freeze:
            from grappler.deploy.freezing import freeze

            freeze(self, progress)
        self.mark_boundary()
        self.runs += run_plan(self.plan, self.context, progress)
        if options.freeze and self.for_graph_def:
            from grappler.deploy.importers import forbid_lowering

            forbid_lowering(self.module)
        collections.drop_stale_contexts(self.shell, self.module.graph_read, self.module.top.graph)

    def _keep_signatures(self) -> None:
        signatures.keep_signatures(self.shell, self.options.signature)
        object_graph.keep_serving_functions(self.shell, self.options.signature)
        collections.keep_only(self.shell, collections.LOADING_KEYS)

    @property
    def inputs(self) -> dict[str, str]:
        return name_tensors(self.shell, "inputs", self.options.feed) | self.new_inputs

    @property
    def outputs(self) -> dict[str, str]:
        return name_tensors(self.shell, "outputs", self.options.fetch)


def _forget_training(meta_graph: Message, options: Options) -> None:
    """A GraphDef has no objects or collections to dangle. Besides its outputs it needs only what sets it up."""
    meta_graph.ClearField("object_graph_def")
    if options.fetch or signatures.serving_keys(meta_graph):
        collections.keep_only(meta_graph, collections.LOADING_KEYS)
    if options.fetch and not options.for_serving:
        signatures.keep_signatures(meta_graph, ())
