"""One function of a library. Nothing of it is read until someone asks."""

from collections import Counter

from grappler import protos
from grappler.functions.body import Body, Chunk, read_body, write_body
from grappler.functions.instantiation import NotInstantiable, instantiate
from grappler.graph.catalog import SIGNATURE_OPS, Catalog
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.schema.messages import Message, serialize
from grappler_core.caching import cached_property
from grappler_core.errors import StructureError
from grappler_core.flags import ARGUMENT, EFFECT, PURE, RESULT
from grappler_core.prototype import Prototype, attr_names, ops_of_nodes
from grappler_core.scan import NodeIndex


class Function:
    def __init__(self, name: str, data: Chunk, n_nodes: int) -> None:
        self.name = name
        self.data = data
        self.n_nodes_in_data = n_nodes
        self.is_loaded = False
        # The rest is known once the library has loaded it.
        self.body: Body | None = None  # None: parametrized, or its references cannot be resolved
        self.graph_in_data: Graph | None = None
        self.state = EFFECT  # the EFFECT and READS flags of all that it runs
        self.is_recursive = False

    @cached_property
    def header(self) -> Message:
        """The FunctionDef without its nodes."""
        return protos.FunctionDef.FromString(b"".join(NodeIndex(self.data, in_function=True).others))

    @property
    def signature(self) -> Message:
        return self.header.signature

    @cached_property
    def prototype(self) -> Prototype:
        """What most passes need of the header, at a fraction of its cost."""
        return Prototype(self.data)

    @cached_property
    def attr_names(self) -> set[str]:
        return attr_names(self.data)

    @property
    def types(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Of the arguments and of the results, if the function is not parametrized."""
        return self.prototype.types

    def has_flag(self, attr: str) -> bool:
        return attr in self.attr_names and self.header.attr[attr].b

    @cached_property
    def interface(self) -> bytes:
        """Functions with the same one implement it for different devices, and TensorFlow picks among them."""
        return self.header.attr["api_implements"].s if "api_implements" in self.attr_names else b""

    @property
    def stands_for_an_op(self) -> bool:
        """As `tf.function(experimental_implements=...)` says."""
        return "_implements" in self.attr_names

    @property
    def is_for_training(self) -> bool:
        return "forward_function_name" in self.attr_names or "backward_function_name" in self.attr_names

    @property
    def _stateful_kinds(self) -> list[Kind]:
        return self.body.graph.kinds_lacking(PURE | ARGUMENT | RESULT) if self.body else []

    # All runs of a function share its kernels, and with them these two kinds of state. Copies of it would not.

    @property
    def has_nameless_resource(self) -> bool:
        return any([kind.attrs.get("shared_name") == b"" for kind in self._stateful_kinds])

    @property
    def has_seeded_stream(self) -> bool:
        # A deterministic fractional pool without a seed picks one for good.
        nodes = [kind.attrs for kind in self._stateful_kinds]
        return any([attrs.get("seed") or attrs.get("seed2") or attrs.get("deterministic") is True for attrs in nodes])

    @property
    def n_nodes(self) -> int:
        if self.body is None:
            return self.n_nodes_in_data
        return self.body.graph.n_nodes - len(self.body.argument_ids) - len(self.body.result_ids) - 1

    def count_ops(self) -> dict[str, int]:
        if self.body is None:
            return Counter(ops_of_nodes(self.data))
        return {op: count for op, count in self.body.graph.count_ops().items() if op not in SIGNATURE_OPS}

    def definition(self) -> Message:
        """The FunctionDef as it was read."""
        return protos.FunctionDef.FromString(bytes(self.data))

    def read(self, catalog: Catalog) -> None:
        if self.prototype.is_parametrized:
            return
        try:
            self.body = read_body(self.name, self.data, self.prototype, catalog)
        except StructureError:
            try:  # it may refer to whole lists of outputs
                plain = serialize(instantiate(self.definition(), {}, catalog))
                self.body = read_body(self.name, plain, self.prototype, catalog)
            except (StructureError, NotInstantiable):
                return

    @property
    def is_edited(self) -> bool:
        return self.body is not None and self.body.graph is not self.graph_in_data

    def remark(self, graph: Graph) -> None:
        """Take `graph`, which differs from the body's in its flags alone."""
        assert self.body is not None
        if not self.is_edited:
            self.graph_in_data = graph
        self.body.graph = graph

    def chunks(self) -> list[Chunk]:
        """The serialized FunctionDef: as it was read, unless a pass changed it."""
        if self.body is None or not self.is_edited:
            return [self.data]
        return write_body(self.body, self.header)
