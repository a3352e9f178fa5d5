"""The one way to change a graph, and the rules that every rewrite must keep."""

from collections.abc import Collection, Container
from typing import Any, TypeAlias

from grappler.graph.facts import Attrs
from grappler.graph.kinds import Kind
from grappler.schema.dtypes import Array
from grappler_core import edit as core
from grappler_core.flags import (
    ALIASES,
    BOUNDARY,
    CONST,
    EFFECT,
    FED,
    FIRST_OUTPUT_ONLY,
    IDENTITY,
    PINNED,
    PRESERVED,
    READS,
    REF_OUTPUT,
    RESULT,
)
from grappler_core.graph import Graph

Tensor: TypeAlias = tuple[int, int]  # node, port

_MAX_ALIASES_FOLLOWED = 32


class Edit(core.Edit):
    """The core's Edit, with what takes knowledge of ops. See grappler_core/edit.pyi for the rest."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        self._anchors: dict[Tensor, int] = {}

    def attrs(self, node: int) -> Attrs:
        return self.kind(node).attrs

    def dtype(self, tensor: Tensor) -> int:
        """INVALID if it is unknown."""
        return self.kind(tensor[0]).output_type(tensor[1])

    def is_rewritable(self, node: int) -> bool:
        """Whether the node is there, well formed, and sure to compute what its op says."""
        is_free = not self.is_dropped(node) and not self.flags(node) & (FED | PINNED)
        return is_free and self.kind(node).n_inputs == self.n_inputs(node)

    def producer(self, tensor: Tensor, ops: Container[str]) -> int | None:
        """The node of `tensor`, if that is the first output of a rewritable one of these ops."""
        node, port = tensor
        return node if port == 0 and self.op(node) in ops and self.is_rewritable(node) else None

    def is_private(self, node: int) -> bool:
        """Whether just one edge leaves the node, so that it goes when that does."""
        return self.n_consumers(node) == 1 and not self.is_needed_as_node(node)

    def has_named_later_outputs(self, node: int) -> bool:
        """Whether a run may fetch an output of the node other than its first."""
        return bool(self.flags(node) & self.root_mask and not self.flags(node) & FIRST_OUTPUT_ONLY)

    def constant(self, tensor: Tensor) -> Array | None:
        """The value of a Const that no feed overrides."""
        node, port = tensor
        return self.kind(node).value if port == 0 and self.flags(node) & (CONST | FED | PINNED) == CONST else None

    def may_change_later(self, tensor: Tensor) -> bool:
        """Whether the tensor may be a reference variable's own buffer, which an assignment overwrites.

        Then it matters when an op reads it: `v * 1` is a snapshot, and `v` is not.
        """
        if not (self.graph.any_flags & REF_OUTPUT and self.graph.any_flags & (EFFECT | RESULT)):
            return False
        nodes = [tensor[0]]
        for n_followed, node in enumerate(nodes):
            if self.flags(node) & REF_OUTPUT or n_followed > _MAX_ALIASES_FOLLOWED:
                return True
            if self.flags(node) & ALIASES and self.history(node) & (READS | EFFECT):
                nodes += [producer for producer, _ in self.inputs(node)]
        return False

    def anchor(self, consumer: int, slot: int) -> int:
        tensor = self.input(consumer, slot)
        anchors = self._anchors
        if anchors.get(tensor, consumer) == consumer or self.is_dropped(anchors[tensor]):
            types = self.kind(consumer).input_types  # too few, if the consumer is unknown or malformed
            identity = self.store.kind("Identity", T=types[slot] if slot < len(types) else self.dtype(tensor))
            found = self._plain_identity_of(tensor, other_than=consumer)
            anchors[tensor] = self.add("/anchor", identity, [tensor], tensor[0]) if found is None else found
        return anchors[tensor]

    def _plain_identity_of(self, tensor: Tensor, other_than: int) -> int | None:
        for node, _, port in self.consumers(tensor[0]):
            is_plain = self.flags(node) & (IDENTITY | FED) == IDENTITY and not self.controls(node)
            if is_plain and port == tensor[1] and node != other_than:
                return node
        return None

    def add_op(self, suffix: str, op: str, inputs: list[Tensor], beside: int, **attrs: Any) -> Tensor:
        """The first output of a new node. If nothing comes to read it, it is dropped again."""
        return self.add(suffix, self.store.kind(op, **attrs), inputs, beside), 0

    def add_constant(self, suffix: str, array: Array, beside: int) -> Tensor:
        """A new Const in the loop frame of the inputs of `beside`, which is no Merge."""
        node = self.add(suffix, self.store.constant(array), [], beside)
        if self.history(beside) & BOUNDARY:
            gates = [self.gate_for(beside, 0)] if self.n_inputs(beside) else self.controls(beside)
            for gate in gates:
                self.add_control(node, gate)
        return node, 0

    def forward(self, node: int, tensor: Tensor, bypassed: Collection[int] = ()) -> None:
        """The node's first output, the only one that is read, equals `tensor`.

        The node becomes an Identity, which stays only while it holds a name, an order or a device.
        """
        self.replace(node, self.store.kind("Identity", T=self.kind(node).output_types[0]), [tensor], bypassed)
        holds_something = self.flags(node) & PRESERVED or self.controls(node) or not self.same_device(node, tensor[0])
        if not holds_something and not self.flags(tensor[0]) & REF_OUTPUT:
            self.redirect(node, {0: tensor})

    def make_constant(self, node: int, kinds: dict[int, Kind]) -> bool:
        """These outputs of a pure node equal these Consts. Returns whether that changes anything."""
        if len(self.kind(node).output_types) == 1:
            self.replace(node, kinds[0], [])
            return True
        read = sorted({port for _, _, port in self.consumers(node)} & kinds.keys())
        constants = {port: (self.add(f"/output_{port}", kinds[port], [], node), 0) for port in read}
        for constant, _ in constants.values() if self.must_wait_for(node) else ():
            self.add_control(constant, node)
        self.redirect(node, constants)
        return bool(constants)
