"""--locate: the first tensor at which two models differ.

Both get their calls inlined, and run once with every tensor fetched that has a namesake in the other. A difference
counts only if it reaches an output: one that is made up for further on, as after folding a batch norm, is none.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace

import numpy as np

from grappler.errors import InputError
from grappler.graph.names import split_name
from grappler.ops.traits import EXITS, WHILES, op_set
from grappler.rewrite.gates import Branch, Gates
from grappler.rewrite.views import Graph, Node, Tensor
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.verification.calls import GraphCall
from grappler.verification.comparison import Status, compare
from grappler.verification.loaders.base import RunFailure, Values
from grappler.verification.loaders.sessions import SessionLoader, loaders_of
from grappler.verification.pair import Pair
from grappler.verification.request import Request
from grappler.verification.subject import Subject

_CALL_SCOPES = re.compile(r"(?<![^/])(Stateful)?PartitionedCall(_\d+)?/")
_COPIES = op_set("Identity ReadVariableOp")
_LOOP_RESULTS = EXITS | WHILES | op_set("TensorArrayGatherV3 TensorListStack")
_VIEWS = op_set("Identity Squeeze BatchToSpaceND")


@dataclass(frozen=True)
class Location:
    original: Tensor
    optimized: Tensor
    detail: str
    causes: list[str]

    def __str__(self) -> str:
        node = self.original.node
        alias = "" if self.optimized.name == self.original.name else f", now {self.optimized.name!r}"
        place = f"the first tensor that differs is {self.original.name!r} ({node.op}{alias})"
        return "; ".join([f"{place}: {self.detail}", *self.causes])


def locate_difference(original: Subject, optimized: Subject, request: Request, cuts: Mapping[str, str]) -> str:
    """A sentence that names the place, or says why none is known. It takes the arguments of `Pair`."""
    try:
        with ExitStack() as files:
            location = _Locator(original.inlined, optimized.inlined, request, cuts).locate(files)
    except (RunFailure, InputError) as failure:
        return f"the difference cannot be located: {failure}"
    return str(location or "the difference cannot be located: no output differs in a session's first run")


class _Locator(Pair):
    def locate(self, files: ExitStack) -> Location | None:
        before, feeds = self._load_original(files)
        after = self._loader_of_optimized(before)(self.optimized, self._calls, self._given, files, before)
        sides = _Side(before), _Side(after)
        trials = (_Trial(*sides, call, feed, self.request.tolerance) for call, feed in feeds)
        return next(filter(None, (trial.locate() for trial in trials)), None)

    def _load_original(self, files: ExitStack) -> tuple[SessionLoader, list[tuple[GraphCall, Values]]]:
        failure = RunFailure("the original cannot run")
        for loader_class in loaders_of(self.original):
            loader, feeds = loader_class(self.original, self._calls, self._given, files, None), []
            try:
                with loader.load() as session:
                    for call in self._calls:
                        with suppress(RunFailure):  # the verdict has told of it
                            feeds += [(call, feed) for feed in session.find_feeds(call)]
                return loader, feeds
            except RunFailure as error:
                failure = error
        raise failure


class _Side:
    """One of the two models."""

    def __init__(self, loader: SessionLoader) -> None:
        self.loader = loader
        self.graph = Graph(loader.subject.graph, loader.subject.module.shapes.analyze)
        self.gates = Gates(self.graph)

    def tensor(self, name: str) -> Tensor | None:
        node, port = split_name(name)
        outputs = self.graph[node].outputs if node in self.graph else []
        return outputs[port] if port < len(outputs) else None


class _Run:
    """One model on one feed."""

    def __init__(self, side: _Side, call: GraphCall, feed: Values) -> None:
        self.side, self._call, self._feed = side, call, feed
        is_original = side.loader.original is None
        self.fed = set(feed) if is_original else {name for name, source in call.optimized_inputs if source in feed}
        self.outputs = {label: side.tensor(name) for label, name in side.loader.outputs(call).items()}
        needed = side.loader.subject.needed(side.loader.outputs(call).values(), self.fed)
        self.nodes = [side.graph[name] for name in needed]
        self._taken: set[Branch] | None = None

    def fetch(self, tensors: Iterable[Tensor]) -> dict[Tensor, Array]:
        """From the model in its first state."""
        by_name = {tensor.name: tensor for tensor in tensors}
        names = {name: name for name in by_name}
        with self.side.loader.load() as session:
            answer = session.run(replace(self._call, outputs=names, optimized_outputs=names, variables=[]), self._feed)
        return {tensor: value for name, tensor in by_name.items() if (value := answer[name]) is not None}

    def can_fetch(self, tensor: Tensor) -> bool:
        """Not in a loop, nor in a branch that this run does not take."""
        is_plain = tensor.dtype is not None and dtypes.to_numpy(int(tensor.dtype)) is not None
        return is_plain and self.side.gates.of_tensor(tensor) <= self.taken_branches

    def is_dead(self, tensor: Tensor) -> bool:
        branches = (gate for gate in self.side.gates.of_tensor(tensor) if isinstance(gate, Branch))
        return any(branch._replace(port=1 - branch.port) in self.taken_branches for branch in branches)

    @property
    def taken_branches(self) -> set[Branch]:
        """Found from the outside in, since a predicate may lie in a branch itself."""
        if self._taken is None:
            self._taken = set()
            gates = {gate for node in self.nodes for gate in self.side.gates.of_node(node)}
            pending = {gate.predicate for gate in gates if isinstance(gate, Branch)}
            while ready := set(filter(self.can_fetch, pending)):
                self._taken |= {Branch(predicate, int(value)) for predicate, value in self.fetch(ready).items()}
                pending -= ready
        return self._taken


class _Trial:
    """Both models on one feed."""

    def __init__(self, before: _Side, after: _Side, call: GraphCall, feed: Values, tolerance: float | None) -> None:
        self._before, self._after = _Run(before, call, feed), _Run(after, call, feed)
        self._may_be_random, self._tolerance = call.may_be_random, tolerance
        ends = ((tensor, self._after.outputs.get(label)) for label, tensor in self._before.outputs.items())
        self._outputs = {ours: theirs for ours, theirs in ends if ours is not None and theirs is not None}

    def locate(self) -> Location | None:
        if not any(self._compare(self._outputs).values()):
            return None
        pairs = dict(self._namesakes()) | self._outputs
        verdicts = self._compare(pairs)
        if not (suspects := list(self._reaching_outputs(verdicts))):
            return None
        first = min(suspects, key=lambda tensor: (tensor.node.index, tensor.port))
        return Location(first, pairs[first], verdicts[first], list(self._causes(first.node, pairs[first].node)))

    def _namesakes(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Of what follows from the inputs. A weight that differs is named as the cause at the node that reads it."""
        graph = self._before.side.graph
        from_inputs = graph.fanout(self._before.fed)
        ours, theirs = _by_plain_name(self._before.nodes), _by_plain_name(self._after.nodes)
        by_name = {node.name: node for node in self._after.nodes}
        pairs = {node: theirs[name] for name, node in ours.items() if name in theirs}
        pairs |= {node: by_name[node.name] for node in self._before.nodes if node.name in by_name}
        for node, other in pairs.items():
            if from_inputs[node.index]:  # a port that nothing reads may hold scratch values
                ports = zip(node.outputs, other.outputs, strict=False)
                yield from (pair for pair in ports if all(tensor.consumers for tensor in pair))

    def _compare(self, pairs: Mapping[Tensor, Tensor]) -> dict[Tensor, str]:
        """How each differs, or "" if it agrees or is random. Those that tell nothing are left out."""
        pairs = {a: b for a, b in pairs.items() if self._before.can_fetch(a) and self._after.can_fetch(b)}
        wanted, got = self._before.fetch(pairs), self._after.fetch(pairs.values())
        again = self._before.fetch(pairs) if self._may_be_random else wanted
        verdicts = {}
        for tensor, other in pairs.items():
            detail = self._difference(wanted[tensor], got[other])
            if detail and self._difference(wanted[tensor], again[tensor]):
                detail = ""
            if not detail or tensor in self._outputs or not self._is_rescaled(tensor, other, wanted, got):
                verdicts[tensor] = detail
        return verdicts

    def _difference(self, want: Array, got: Array) -> str:
        comparison = compare("", [want], [got], self._tolerance)
        return comparison.detail if comparison.status is Status.DIFFERS else ""

    def _is_rescaled(
        self, tensor: Tensor, other: Tensor, wanted: Mapping[Tensor, Array], got: Mapping[Tensor, Array]
    ) -> bool:
        """Whether a scale for each channel has moved into it, out of the nodes that read it."""
        want, have = wanted[tensor], got[other]
        if tensor.dtype not in dtypes.FLOATS or want.shape != have.shape or want.ndim < 2:
            return False
        if not set(_readers(tensor)).isdisjoint(_readers(other)):
            return False
        wide = want.astype(np.float64)
        for channel_axis in {1, want.ndim - 1}:
            axes = tuple(axis for axis in range(want.ndim) if axis != channel_axis)
            with np.errstate(all="ignore"):
                scale = np.nan_to_num((wide * have).sum(axes, keepdims=True) / (wide * wide).sum(axes, keepdims=True))
                if not self._difference((wide * scale).astype(have.dtype), have):
                    return True
        return False

    def _reaching_outputs(self, verdicts: Mapping[Tensor, str]) -> Iterator[Tensor]:
        """The differing tensors from which a path without an agreeing one leads to an output."""
        pending = [tensor for tensor in self._outputs if verdicts.get(tensor)]
        seen = set(pending)
        for tensor in pending:
            if verdicts.get(tensor):
                yield tensor
            for source in () if tensor.name in self._before.fed else tensor.node.inputs:
                if source not in seen and verdicts.get(source) != "" and not self._before.is_dead(source):
                    seen.add(source)
                    pending.append(source)

    def _causes(self, node: Node, other: Node) -> Iterator[str]:
        if node.op in _LOOP_RESULTS:
            yield "it leaves a loop, whose inner tensors cannot be compared"
        elif node.op != other.op:
            yield f"in the optimized model its op is {other.op}"
        elif len(node.inputs) == len(other.inputs):
            names = (name for name in node.attrs if not name.startswith("_"))
            if changed := [name for name in names if repr(node.attrs[name]) != repr(other.attrs.get(name))]:
                yield f"its attributes differ in {', '.join(changed)}"
            inputs = dict(zip(node.inputs, other.inputs, strict=True))
            for tensor in (tensor for tensor, detail in self._compare(inputs).items() if detail):
                ours, theirs = _origin(tensor), _origin(inputs[tensor])
                yield f"its input {ours!r} differs" + ("" if ours == theirs else f" from {theirs!r}")


def _plain_name(node: Node) -> str:
    """Tools that inline a call disagree on whether its name goes in front."""
    return _CALL_SCOPES.sub("", node.name)


def _by_plain_name(nodes: list[Node]) -> dict[str, Node]:
    counts = Counter(map(_plain_name, nodes))
    return {name: node for node in nodes if counts[name := _plain_name(node)] == 1}


def _readers(tensor: Tensor) -> Iterator[tuple[str, str]]:
    """The name and op of each node that computes something from it."""
    pending = tensor.consumers
    for node in pending:
        if node.op in _VIEWS:
            pending += node.outputs[0].consumers
        else:
            yield _plain_name(node), node.op


def _origin(tensor: Tensor) -> str:
    while tensor.node.op in _COPIES:
        tensor = tensor.node.inputs[0]
    return tensor.name.removesuffix(":0")
