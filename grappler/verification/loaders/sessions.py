"""The loaders that give a graph to run in a session, from the one that demands most of a model to the least."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import Any

from grappler.formats.model import Container
from grappler.graph.attributes import shape_proto
from grappler.graph.names import node_name, split_name, tensor_name
from grappler.ops.traits import VARIABLES
from grappler.schema import dtypes
from grappler.schema.messages import Message, convert
from grappler.verification import gradients, tables
from grappler.verification.calls import GraphCall
from grappler.verification.comparison import Kind
from grappler.verification.feeds import Given, find_feeds
from grappler.verification.loaders.base import Answer, Loader, RunFailure, Values, running
from grappler.verification.loaders.staging import staged_folder, staged_meta_graph
from grappler.verification.runtime import as_array, import_tensorflow, plain_config
from grappler.verification.subject import Subject
from grappler.verification.variables import Variable, seeded_value

RUN_TIMEOUT_SECONDS = 120


class SessionLoader(Loader[GraphCall]):
    """Imports the graph once, and opens a new session for each `load`."""

    def __init__(
        self, subject: Subject, calls: list[GraphCall], given: Given, files: ExitStack, original: "SessionLoader | None"
    ) -> None:
        """`original` is None for the original's own loader. Temporary files last as long as `files`."""
        self.subject, self.given, self.original = subject, given, original
        self._calls, self._files = calls, files
        self.first_values: Values = {}  # of the variables
        self.filled: set[str] = set()  # the variables that got their values from us, and not from a checkpoint
        self.variables: dict[str, Variable] = {}
        self.idle_variables: dict[str, Variable] = {}  # no call needs them, so they are only read
        self.tables: dict[str, tuple[Any, ...]] = {}  # the tensors of their keys and values
        self.first_entries: dict[str, tables.Entries] = {}
        self.gradients: dict[GraphCall, dict[str, Any] | RunFailure] = {}

    @abstractmethod
    def _import(self, meta_graph: Message) -> None:
        """Into the default graph."""

    @abstractmethod
    def _start(self, session: "Session") -> None:
        """Restore the variables, and run the init ops."""

    def outputs(self, call: GraphCall) -> dict[str, str]:
        return call.outputs if self.original is None else call.optimized_outputs

    @cached_property
    def _needed(self) -> list[str]:
        outputs = (name for call in self._calls for name in self.outputs(call).values())
        return self.subject.needed([*outputs, *self.subject.init_ops])

    @cached_property
    def graph(self) -> Any:
        tf, meta_graph = import_tensorflow(), staged_meta_graph(self.subject)
        shapes = self.given.conflicting_shapes(self.subject) if self.original is None else {}
        for node in meta_graph.graph_def.node:
            if (name := f"{node.name}:0") in shapes:
                node.attr["shape"].shape.CopyFrom(shape_proto(shapes[name]))
        with running(), tf.Graph().as_default() as graph:
            self._import(meta_graph)
            for name in self._needed:
                if self.subject.op(name) in VARIABLES:
                    self.variables[name] = Variable(graph.get_operation_by_name(name))
            self._add_readers(graph)
            for call in self._calls:
                if call.kind is Kind.GRADIENT:
                    self._differentiate(call, graph)
        return graph

    def _add_readers(self, graph: Any) -> None:
        """For the contents that are compared, and for the keys of the original's tables."""
        imported = {operation.name: operation for operation in graph.get_operations()}
        for name in {name for call in self._calls if call.kind is Kind.CONTENT for name in call.variables}:
            if name in imported and name not in self.variables:
                self.idle_variables[name] = Variable(imported[name])
        found = {name: types for call in self._calls for name, types in call.tables.items()}
        if self.original is None:
            found = tables.find_tables(self.subject, self._needed)
        for name, types in found.items():
            if imported[name].outputs and imported[name].outputs[0].dtype.name in ("resource", "string_ref"):
                self.tables[name] = tables.export(imported[name].outputs[0], types)

    def _differentiate(self, call: GraphCall, graph: Any) -> None:
        try:
            with running():
                outputs = [graph.as_graph_element(name) for name in self.outputs(call).values()]
                self.gradients[call] = gradients.of_graph(graph, outputs)
        except RunFailure as failure:
            self.gradients[call] = failure

    @contextmanager
    def load(self) -> Iterator["Session"]:
        tf, config = import_tensorflow(), plain_config()
        config.operation_timeout_in_ms = 1000 * RUN_TIMEOUT_SECONDS
        with tf.compat.v1.Session(graph=self.graph, config=config) as raw:
            session = Session(self, raw)
            with running():
                raw.run(tf.no_op("idle"))  # places the whole graph
                self._start(session)
                self._hand_over_tables(session)
            yield session

    def _hand_over_tables(self, session: "Session") -> None:
        """A file that cannot bring its variables' values cannot bring the entries of a mutable table either."""
        if self.original is None:
            self.first_entries = self.first_entries or session.read_tables(self.tables)
        elif self.subject.container is Container.GRAPH_DEF and not self.subject.is_frozen:
            for name in self.original.first_entries.keys() & self.tables:
                if "Mutable" in (table := self.graph.get_operation_by_name(name)).type:
                    session.raw.run(tables.refill(table.outputs[0], self.original.first_entries[name]))

    def _fill_variables(self, session: "Session", has_saver: bool) -> None:
        """Those that loading left without a value."""
        ready = session.raw.run({name: variable.is_initialized for name, variable in self.variables.items()})
        empty = [name for name in self.variables if not ready[name]]
        values = self._find_values(empty) if self.original is None else self._inherit(empty, self.original, has_saver)
        feed = {self.variables[name].new_value: value for name, value in values.items()}
        session.raw.run([self.variables[name].assign for name in values], feed)
        if self.original is None:
            self.first_values = session.read(self.variables)

    def _find_values(self, names: list[str]) -> Values:
        values, stored = {}, None
        if names and self.subject.checkpoint is not None and not self.subject.restore_ops:
            stored = import_tensorflow().train.load_checkpoint(str(self.subject.checkpoint))
        for name in names:
            if stored is not None and stored.has_tensor(name):
                values[name] = stored.get_tensor(name)
            elif (value := seeded_value(name, self.variables[name].dtype, self.variables[name].shape)) is not None:
                values[name] = value
                self.filled.add(name)
        return values

    def _inherit(self, names: list[str], original: "SessionLoader", has_saver: bool) -> Values:
        """The optimized model gets only values that the original lacks too, or that its format cannot bring."""
        container = self.subject.container
        brings_none = not self.subject.is_frozen and (
            container is Container.GRAPH_DEF
            or (container is Container.META_GRAPH and not has_saver and not original.subject.restore_ops)
        )
        owed = original.first_values.keys() & (names if brings_none else original.filled.intersection(names))
        self.filled |= owed
        return {name: original.first_values[name] for name in owed}


class SavedModelLoader(SessionLoader):
    """As TensorFlow Serving loads a model."""

    name = "tf.compat.v1.saved_model.load"

    def _import(self, meta_graph: Message) -> None:
        # The steps of the public function, apart, so that a large graph is imported only once.
        from tensorflow.python.saved_model import loader_impl

        self._loader = loader_impl.SavedModelLoader(
            str(self._files.enter_context(staged_folder(self.subject, meta_graph)))
        )
        self._tags = (self._saved_original or self.subject).tags
        self._saver, _ = self._loader.load_graph(import_tensorflow().compat.v1.get_default_graph(), self._tags)

    @property
    def _saved_original(self) -> Subject | None:
        subject = (self.original or self).subject
        return subject if subject.container is Container.SAVED_MODEL else None

    def _start(self, session: "Session") -> None:
        self._loader.restore_variables(session.raw, self._saver)
        self._loader.run_init_ops(session.raw, self._tags)
        if (original := self._saved_original) is not None and not original.main_ops and not self.subject.main_ops:
            session.run_ops(self.subject.init_ops)  # this model has always left its tables to its users
        self._fill_variables(session, has_saver=True)


class MetaGraphLoader(SessionLoader):
    name = "tf.compat.v1.train.import_meta_graph"

    def _import(self, meta_graph: Message) -> None:
        v1 = import_tensorflow().compat.v1
        self._saver = v1.train.import_meta_graph(convert(meta_graph, v1.MetaGraphDef))

    def _start(self, session: "Session") -> None:
        if self._saver is not None and self.subject.checkpoint is not None:
            self._saver.restore(session.raw, str(self.subject.checkpoint))
        self._fill_variables(session, has_saver=self._saver is not None)
        session.run_ops(self.subject.init_ops)


class GraphDefLoader(SessionLoader):
    name = "tf.import_graph_def"

    def _import(self, meta_graph: Message) -> None:
        tf = import_tensorflow()
        tf.import_graph_def(convert(meta_graph.graph_def, tf.compat.v1.GraphDef), name="")

    def _start(self, session: "Session") -> None:
        subject = self.subject
        filename = tensor_name(subject.meta_graph.saver_def.filename_tensor_name)
        session.run_ops(subject.restore_ops, {filename: str(subject.checkpoint)})
        self._fill_variables(session, has_saver=bool(subject.restore_ops))
        session.run_ops(subject.init_ops)


class PartialLoader(GraphDefLoader):
    """Only what the outputs need, without recorded shapes and placement: old files have wrong ones, and lost ops."""

    name = "tf.import_graph_def, of a part"

    def _import(self, meta_graph: Message) -> None:
        subject, nodes = self.subject, meta_graph.graph_def.node
        loading = [*subject.restore_ops, subject.meta_graph.saver_def.filename_tensor_name, *subject.asset_paths]
        names = {*self._needed, *subject.needed(loading)}
        kept = [node for node in nodes if node.name in names]
        del nodes[:]
        nodes.extend(kept)
        for node in nodes:
            node.device = ""
            for attr in ("_class", "_output_shapes"):
                node.attr.pop(attr, None)
        super()._import(meta_graph)


LOADERS: tuple[type[SessionLoader], ...] = (SavedModelLoader, MetaGraphLoader, GraphDefLoader, PartialLoader)
_FIRST_LOADER = {Container.SAVED_MODEL: 0, Container.META_GRAPH: 1, Container.GRAPH_DEF: 2}


def loaders_of(subject: Subject) -> tuple[type[SessionLoader], ...]:
    """The loader of its format, then those to fall back on."""
    return LOADERS[_FIRST_LOADER[subject.container] :]


def _label_of(variable: str) -> str:
    return f"variable {variable}"


class Session:
    def __init__(self, loader: SessionLoader, raw: Any) -> None:
        self._loader, self.raw = loader, raw
        # What --state-as-io leaves to the caller, by variable. It starts from the inputs' defaults, or else as seeded.
        original = loader.original
        self._state: Values = (
            {} if original is None else {name: original.first_values[name] for name in original.filled}
        )

    def find_feeds(self, call: GraphCall) -> list[Values]:
        loader = self._loader
        keys = tables.keys_of(loader.first_entries) + tables.keys_of_anonymous_tables(loader.subject)
        feeds = find_feeds(call, loader.given, loader.subject, keys, self._tensor, partial(self._outputs, call))
        return feeds * 2 if call.state else feeds

    def run(self, call: GraphCall, feed: Values) -> Answer:
        if self._loader.original is not None:
            feed = self._renamed(call, feed)
        if call.kind is Kind.GRADIENT:
            if isinstance(tensors := self._loader.gradients[call], RunFailure):
                raise tensors
            with running():
                return gradients.condensed(self.raw.run(tensors, self._feed(feed, call.reads_assets)))
        answer = self._outputs(call, feed) | tables.labelled(self.read_tables(call.tables))
        return answer | {_label_of(name): value for name, value in self.read(call.variables).items()}

    def read(self, names: Iterable[str]) -> Values:
        """Those of these variables that have a value."""
        known = self._loader.variables | self._loader.idle_variables
        variables = {name: known[name] for name in names if name in known}
        with running():
            ready = self.raw.run({name: variable.is_initialized for name, variable in variables.items()})
            values = self.raw.run(
                {
                    name: variable.value
                    for name, variable in variables.items()
                    if ready[name] and dtypes.to_numpy(variable.dtype)
                }
            )
        return {name: as_array(value) for name, value in values.items()}

    def read_tables(self, names: Iterable[str]) -> dict[str, tables.Entries]:
        """Those of these tables that are initialized."""
        entries = {}
        for name in filter(self._loader.tables.__contains__, names):
            with suppress(RunFailure), running():
                entries[name] = tables.in_order(*self.raw.run(self._loader.tables[name]))
        return entries

    def run_ops(self, names: Iterable[str], feed: Mapping[str, Any] | None = None) -> None:
        for name in names:
            self.raw.run(self.raw.graph.get_operation_by_name(node_name(name)), self._feed(feed or {}, True))

    def _renamed(self, call: GraphCall, feed: Values) -> Values:
        subject, bound = self._loader.subject, self._loader.given.bound
        return {
            name: feed[source]
            for name, source in call.optimized_inputs
            if source in feed and not (source in bound and subject.op(name) == "Const")
        }

    def _outputs(self, call: GraphCall, feed: Values) -> Answer:
        pairs = {} if self._loader.original is None else call.state
        state = {pair.input: self._state[name] for name, pair in pairs.items() if name in self._state}
        outputs = self._loader.outputs(call) | {_label_of(name): pair.output for name, pair in pairs.items()}
        with running():
            fetches = {label: self._fetch(name) for label, name in outputs.items()}
            fed = self._feed(feed | state, call.reads_assets)
            first = {label: fetches.pop(label) for label in call.racing if label in fetches}
            values = self.raw.run(first, fed) | self.raw.run(fetches, fed)
        self._state |= {name: as_array(values[_label_of(name)]) for name in pairs}
        return {label: None if values[label] is None else as_array(values[label]) for label in outputs}

    def _fetch(self, name: str) -> Any:
        """A node without outputs is just run, and so is one that gives a handle."""
        node, port = split_name(name)
        operation = self.raw.graph.get_operation_by_name(node)
        if port == 0 and not operation.outputs:
            return operation
        tensor = self.raw.graph.get_tensor_by_name(name)
        return operation if tensor.dtype.base_dtype.as_datatype_enum in (dtypes.RESOURCE, dtypes.VARIANT) else tensor

    def _feed(self, feed: Mapping[str, Any], with_assets: bool) -> dict[Any, Any]:
        """An input that the graph lacks is one that it does not need."""
        named = {**(self._loader.subject.asset_paths if with_assets else {}), **feed}
        return {tensor: value for name, value in named.items() if (tensor := self._tensor(name)) is not None}

    def _tensor(self, name: str) -> Any:
        """None if the graph lacks it."""
        with suppress(KeyError, ValueError):
            return self.raw.graph.get_tensor_by_name(name)
        return None
