"""What one run costs: parameters, FLOPs and memory, through calls. Python runs once per distinct kind and shapes."""

import heapq
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from grappler.functions.calls import USES_FUNCTION, first_argument
from grappler.functions.function import Function
from grappler.functions.module import Module
from grappler.graph.catalog import SIGNATURE_OPS
from grappler.graph.core import Graph
from grappler.graph.kinds import Kind
from grappler.graph.shapes import Given
from grappler.ops.costs import COUNTED, UNCOUNTED, count_flops
from grappler.ops.dims import is_known, numbers
from grappler.ops.facts import Fact, Shape
from grappler.ops.traits import INPUTS, VARIABLES, WHILES
from grappler.program.anatomy import BATCH_READERS
from grappler.program.columns import Columns
from grappler.program.survey import json_shape
from grappler.schema import dtypes
from grappler_core import queries
from grappler_core.caching import cached_property
from grappler_core.flags import ARGUMENT, CONST, NEXT_ITERATION

N_HEAVIEST = 10
MAX_CALL_DEPTH = 16  # deeper calls have an unknown cost
_N_OPERANDS = 3  # no op's FLOPs depend on a later input's shape


def summarize_costs(module: Module, outputs: list[int]) -> dict[str, Any]:
    """Of what these nodes of the top graph need, or else of all of it. An unknown batch size counts as 1."""
    graph = module.top.graph
    given = _batches_of_one(module)
    sheet = Sheet(module, graph, given, outputs)
    bodies = {callee.graph: callee for callee in sheet.descendants()}
    return {
        "parameters": sheet.n_parameters + sum(body.n_parameters for body in bodies.values()),
        "flops": sheet.total.flops,
        "peak_activation_bytes": sheet.peak_bytes,
        "nodes_of_unknown_cost": sheet.total.n_unknown,
        "assumes_batch_of_one": any(sheet.needed[node] for node in given),
        "has_loops": any(part.has_loop for part in (sheet, *bodies.values())),
        "heaviest": sheet.heaviest,
    }


def list_nodes(module: Module) -> Iterator[dict[str, Any]]:
    """A call is followed by its function's nodes, under the names that inlining gives them."""
    return Sheet(module, module.top.graph, {}).rows("")


class _Total(NamedTuple):
    flops: int
    n_unknown: int


class Sheet:
    """The costs of one graph, for given shapes of its inputs. A loop's body counts once."""

    def __init__(
        self,
        module: Module,
        graph: Graph,
        given: Given,
        outputs: list[int] | None = None,
        caller: "Sheet | None" = None,
    ) -> None:
        self.graph, self._module, self._nodes = graph, module, Columns(graph)
        self._facts = module.shapes.analyze(graph, given)
        self._depth: int = caller._depth + 1 if caller else 0
        self._sheets: dict[tuple[Function, tuple[Fact, ...]], Sheet] = caller._sheets if caller else {}
        self._data_paths = queries.Paths(graph, self._nodes.ports >= 0)
        self.needed = self._data_paths.before(self._nodes.mask(outputs)) if outputs else ~self._nodes.mask()

    def _shape(self, node: int) -> Shape:
        return self._facts.of((node, 0)).shape

    def _flops_of(self, node: int) -> int | None:
        """Without those of the functions that it runs."""
        kind = self.graph.kind(node)
        if self.graph.has(node, USES_FUNCTION) and kind.n_inputs is not None:
            return 0 if self._callees.get(node) or kind.op.endswith("Dataset") else None
        if kind.signature is None and kind.op not in COUNTED:
            return None
        inputs = [self._facts.of(tensor).shape for tensor in self.graph.inputs(node)]
        return count_flops(kind.op, kind.attrs, inputs, self._shape(node))

    @cached_property
    def _counted(self) -> tuple[NDArray[Any], NDArray[Any], list[int | None]]:
        """The nodes that may compute, calls aside; the group of each; and the FLOPs of a node of each group."""
        catalog, columns = self.graph.catalog, self._nodes
        among = columns.with_ops(COUNTED | UNCOUNTED) | columns.where_op(lambda op: catalog.signature(op) is None)
        nodes = np.flatnonzero(among & ~columns.having(USES_FUNCTION) & self.needed).astype(np.int32)
        firsts, groups = self._facts.group(self.graph, nodes, np.zeros_like(nodes), _N_OPERANDS)
        return nodes, groups, [self._flops_of(node) for node, _ in firsts]

    @cached_property
    def _callees(self) -> dict[int, list["Sheet"]]:
        """For each node that names a function, those that it runs. None if we cannot follow it."""
        calls = np.flatnonzero(self._nodes.having(USES_FUNCTION) & self.needed).tolist()
        return {call: self._follow(call) if self._depth < MAX_CALL_DEPTH else [] for call in calls}

    def _follow(self, call: int) -> list["Sheet"]:
        kind, inputs = self.graph.kind(call), self.graph.inputs(call)
        functions = self._module.library.instances(kind) if kind.n_inputs == len(inputs) else []
        if any(function.is_recursive for function in functions):
            return []
        if kind.op in WHILES:  # what holds of its results holds in every iteration
            inputs = [(call, port) for port in range(len(inputs))]
        arguments = tuple(map(self._facts.of, inputs[first_argument(kind) :]))
        for function in functions:
            if (function, arguments) not in self._sheets:
                assert function.body is not None
                given: Given = {node: [fact] for node, fact in zip(function.body.arguments, arguments, strict=True)}
                self._sheets[function, arguments] = Sheet(self._module, function.body.graph, given, caller=self)
        return [self._sheets[function, arguments] for function in functions]

    def _dearest_callees(self, call: int) -> list["Sheet"]:
        """Of an If or a Case, only one branch runs."""
        callees = self._callees[call]
        if callees and first_argument(self.graph.kind(call)):
            return [max(callees, key=lambda callee: callee.total)]
        return callees

    def descendants(self) -> list["Sheet"]:
        _ = self.total  # it follows every call
        return list(self._sheets.values())

    @cached_property
    def total(self) -> _Total:
        _, groups, flops = self._counted
        sizes = np.bincount(groups, minlength=len(flops)).tolist()
        parts = [
            _Total(0, size) if each is None else _Total(each * size, 0) for each, size in zip(flops, sizes, strict=True)
        ]
        for call in self._callees:
            parts += [_Total(0, self._flops_of(call) is None), *(part.total for part in self._dearest_callees(call))]
        return _Total(sum(part.flops for part in parts), sum(part.n_unknown for part in parts))

    @property
    def has_loop(self) -> bool:
        return bool(((self._nodes.having(NEXT_ITERATION) | self._nodes.with_ops(WHILES)) & self.needed).any())

    @cached_property
    def n_parameters(self) -> int:
        holders = (self._nodes.having(CONST) | self._nodes.with_ops(VARIABLES)) & self.needed
        return int(self._nodes.by_kind(holders, _count_parameters, float).sum())

    @cached_property
    def heaviest(self) -> list[dict[str, Any]]:
        nodes, groups, flops = self._counted
        weights = np.array([each or 0 for each in flops], float)[groups]
        order = np.argsort(-weights, kind="stable")[:N_HEAVIEST]
        rows = [self._row(node, "") for node in nodes[order[weights[order] > 0]].tolist()]
        for call in self._callees:
            for callee in self._dearest_callees(call):
                rows += [row | {"name": self._prefix(call, callee) + row["name"]} for row in callee.heaviest]
        return heapq.nlargest(N_HEAVIEST, rows, key=lambda row: row["flops"])

    @cached_property
    def peak_bytes(self) -> int:
        """If nodes run one by one in the graph's order, and each result is held until its last reader has run."""
        columns, n_nodes = self._nodes, self.graph.n_nodes
        sources = columns.with_ops(INPUTS | BATCH_READERS) | columns.having(ARGUMENT)
        active = self._data_paths.after(sources, columns.with_ops({"ReadVariableOp"})) & self.needed
        active &= ~columns.having(ARGUMENT)  # the caller holds those
        edges = (columns.ports >= 0) & active[columns.producers] & self.needed[columns.consumers]
        # Each node's first result, then each result as often as it is read.
        firsts = np.flatnonzero(active)
        tensors = np.concatenate([firsts << 32, columns.producers[edges].astype(np.int64) << 32 | columns.ports[edges]])
        tensors, which = np.unique(tensors, return_inverse=True)
        nodes, ports = (tensors >> 32).astype(np.int32), tensors.astype(np.int32)
        last_readers = nodes.astype(np.int64)
        np.maximum.at(last_readers, which[len(firsts) :], columns.consumers[edges])
        n_bytes = self._bytes_of(nodes, ports)
        changes = np.bincount(nodes, n_bytes, n_nodes + 1) - np.bincount(last_readers + 1, n_bytes, n_nodes + 1)
        held = np.cumsum(changes, dtype=float)
        for call, callees in self._callees.items():  # a function's peak may hold its results already
            results = n_bytes[slice(*np.searchsorted(nodes, [call, call + 1]))].sum()
            held[call] += max([0, *(callee.peak_bytes - results for callee in callees)])
        return int(held.max())

    def _bytes_of(self, nodes: NDArray[np.int32], ports: NDArray[np.int32]) -> NDArray[Any]:
        firsts, groups = self._facts.group(self.graph, nodes, ports, n_operands=0)
        sizes = [_count_elements(self._facts.of(each).shape) * _item_bytes(self.graph.dtype(each)) for each in firsts]
        return np.array(sizes, float)[groups]

    def _prefix(self, call: int, callee: "Sheet") -> str:
        callees = self._callees[call]
        branch = self._module.library.instances(self.graph.kind(call))[callees.index(callee)].name
        return f"{self.graph.name(call)}/{branch}/" if len(callees) > 1 else f"{self.graph.name(call)}/"

    def _row(self, node: int, prefix: str) -> dict[str, Any]:
        kind = self.graph.kind(node)
        is_handle = kind.op == "VarHandleOp" and kind.n_inputs == 0
        dtype = kind.attrs["dtype"] if is_handle else kind.output_type(0)
        return {
            "name": prefix + self.graph.name(node),
            "op": kind.op,
            "dtype": dtypes.name_of(dtype) if dtype else None,
            "shape": json_shape(kind.attrs["shape"] if is_handle else self._shape(node)),
            "parameters": _count_parameters(kind),
            "flops": self._flops_of(node),
        }

    def rows(self, prefix: str) -> Iterator[dict[str, Any]]:
        for node in range(self.graph.n_nodes):
            if self.graph.op(node) not in SIGNATURE_OPS:
                yield self._row(node, prefix)
            for callee in dict.fromkeys(self._callees.get(node, ())):
                yield from callee.rows(prefix + self._prefix(node, callee))


def _batches_of_one(module: Module) -> Given:
    """The inputs whose first size is unknown, with 1 in its place."""
    graph = module.top.graph
    given: Given = {}
    for node in graph.with_ops(INPUTS | BATCH_READERS):
        if (kind := graph.kind(node)).n_inputs is not None:
            shapes = [module.shapes.declared_shape(kind)] if kind.op in INPUTS else kind.attrs.get("output_shapes", ())
            if any(shape and shape[0] is None for shape in shapes):
                given[node] = [Fact((1, *shape[1:]) if shape and shape[0] is None else shape) for shape in shapes]
    return given


def _count_elements(shape: Shape) -> int:
    """0 if it is unknown, or more than any tensor can hold."""
    count = math.prod(numbers(shape)) if is_known(shape) else 0
    return count if count < 1 << 63 else 0


def _item_bytes(dtype: int) -> int:
    numpy_type = dtypes.to_numpy(dtype)
    return 0 if numpy_type is None or dtype == dtypes.STRING else numpy_type.itemsize


def _count_parameters(kind: Kind) -> int:
    """The numbers in a variable or a constant of floats. A scalar constant is no weight."""
    if kind.n_inputs != 0 or kind.attrs.get("dtype") not in dtypes.FLOATS:
        return 0
    if kind.op == "Const":
        return _count_elements(kind.attrs["value"].shape or None)
    return _count_elements(kind.attrs["shape"]) if kind.op in VARIABLES else 0
