"""A plain FunctionDef as a Graph, and back."""

from dataclasses import dataclass, field

from grappler import protos
from grappler.graph.catalog import ARGUMENT_OP, CONTROL_RESULT_OP, RESULT_OP, Catalog
from grappler.graph.core import Graph
from grappler.graph.tensors import encode_field
from grappler.schema.dtypes import INVALID
from grappler.schema.messages import Message, serialize
from grappler_core.emit import emit, output_suffix
from grappler_core.errors import StructureError
from grappler_core.flags import ARGUMENT, PARAMETRIZED
from grappler_core.prototype import Prototype
from grappler_core.scan import NodeIndex, scan_body

Chunk = bytes | memoryview

SPLICE_BYTES = 1 << 16  # when writing, spans this long are passed by reference


@dataclass(eq=False)
class Scope:
    """A graph under optimization: the top one, whose name is empty, or a function's body."""

    name: str
    graph: Graph
    settled: dict[str, Graph] = field(default_factory=dict, kw_only=True)  # by pass: where it found nothing to do


@dataclass(eq=False)
class Body(Scope):
    """The nodes of the signature are given by name id, which outlives commits."""

    argument_ids: list[int]
    result_ids: list[int]
    control_result_id: int

    @property
    def arguments(self) -> list[int]:
        return self.graph.with_name_ids(self.argument_ids)

    @property
    def results(self) -> list[int]:
        return self.graph.with_name_ids(self.result_ids)

    @property
    def control_result(self) -> int:
        """The node whose control inputs are the function's control results."""
        return self.graph.with_name_ids([self.control_result_id])[0]


def read_body(name: str, data: Chunk, prototype: Prototype, catalog: Catalog) -> Body:
    """StructureError if the FunctionDef in `data` is not plain."""
    argument_types, result_types = prototype.types
    if INVALID in argument_types or INVALID in result_types:
        raise StructureError("an argument has no fixed type")
    ends = prototype.nodes(
        {dtype: catalog.kind(ARGUMENT_OP, T=dtype) for dtype in set(argument_types)},
        {dtype: catalog.kind(RESULT_OP, T=dtype) for dtype in set(result_types)},
        catalog.kind(CONTROL_RESULT_OP),
    )
    graph = scan_body(catalog, NodeIndex(data, in_function=True), ends)
    if graph.has_any(PARAMETRIZED):
        raise StructureError("an attribute has no value")
    n_arguments, n_ends = len(argument_types), len(argument_types) + len(result_types)
    return Body(name, graph, list(range(n_arguments)), list(range(n_arguments, n_ends)), n_ends)


def write_body(body: Body, function_header: Message) -> list[Chunk]:
    """The serialized FunctionDef, with the signature and attributes of `function_header`."""
    graph, function = body.graph, protos.FunctionDef()
    function.CopyFrom(function_header)
    function.ClearField("ret")
    for result, node in zip(function.signature.output_arg, body.results, strict=True):
        ((producer, port),) = graph.inputs(node)
        function.ret[result.name] = graph.name(producer) + output_suffix(graph, producer, port)
    awaited = [graph.name(node) for node in graph.controls(body.control_result) if not graph.has(node, ARGUMENT)]
    if set(awaited) != set(function.control_ret.values()):
        function.ClearField("control_ret")
        function.control_ret.update({name: name for name in awaited})
        function.signature.control_output[:] = awaited
    signature = encode_field(1, serialize(function.signature))
    function.ClearField("signature")
    return [signature, *emit(graph, [serialize(function)], SPLICE_BYTES, in_function=True)]
