"""Cuts a dead branch off the Merge that ends it.

A run executes all that its fetches lead back to. So a side effect that only feeds the dead branch did happen, and
the Merge has to go on leading back to it.
"""

import numpy as np

from grappler.graph.core import Edit, Tensor
from grappler.ops.traits import ENTERS, EXITS
from grappler.passes.loop.deadness import Deadness, is_back_edge, producers_of
from grappler.schema import dtypes
from grappler_core import ordering
from grappler_core.flags import EFFECT, FETCHABLE, GATES, MERGE, NAMED, REF_OUTPUT

MAX_NODES_SEARCHED = 256  # for a side effect behind the live branch; failing to find it costs one control edge


def pass_on(edit: Edit, node: int, tensor: Tensor) -> None:
    """`ordering.forward`, also for a node that hands on a reference, which its consumers may assign to."""
    if not edit.has(node, REF_OUTPUT):
        ordering.forward(edit, node, tensor)
        return
    ordering.replace(edit, node, edit.catalog.kind("RefIdentity", T=edit.attrs(node)["T"]), [tensor])
    if not edit.controls(node) and not edit.is_named(node):
        edit.redirect(node, {0: tensor})


class MergeCutter:
    def __init__(self, edit: Edit, dead: Deadness, has_identity_n: bool) -> None:
        self._edit, self._graph, self._dead, self._has_identity_n = edit, edit.graph, dead, has_identity_n
        # Those with control flow, or a side effect, at or behind them. The branching that is about to go is left out.
        self._gated: set[int] = set()
        self._after_effect: set[int] = set()
        self._trace_live_nodes()

    def _trace_live_nodes(self) -> None:
        graph, dead = self._graph, self._dead
        if not graph.has_any(EFFECT) and not any(map(graph.controls, graph.having(MERGE))):
            return  # no Merge has anything to wait for
        for node in range(graph.n_nodes):
            if not self._edit.follows(node, GATES | EFFECT):
                continue
            producers, is_live = producers_of(graph, node), node not in dead.nodes
            stays = is_live and node not in dead.taken and not graph.has(node, MERGE)
            may_be_dead = graph.has(node, GATES) or (graph.is_fed(node) and self._edit.follows(node, GATES))
            if (stays and may_be_dead) or not self._gated.isdisjoint(producers):
                self._gated.add(node)
            has_effect = is_live and graph.has(node, EFFECT)
            closes_loop = max(producers, default=-1) >= node and graph.has_any(EFFECT)
            if has_effect or closes_loop or not self._after_effect.isdisjoint(producers):
                self._after_effect.add(node)

    def _sources_behind(self, lost: list[int]) -> set[int] | None:
        """The live nodes that feed the dead ones and have a side effect at or behind them.

        None if a control edge cannot stand for one: it is in another frame, or it must not run when it is fed.
        """
        graph, sources = self._graph, set()
        queue, seen = [(node, 0) for node in lost], set(lost)
        for node, depth in queue:
            if node not in self._after_effect:
                continue
            if node in self._dead.nodes or node in self._dead.taken:
                depth += (graph.op(node) in EXITS) - (graph.op(node) in ENTERS)
                found = set(producers_of(graph, node)) - seen
                seen |= found
                queue += [(producer, depth) for producer in found]
            elif depth or graph.is_fed(node):
                return None
            else:
                sources.add(node)
        return sources

    def _not_behind(self, tensors: list[Tensor], sources: set[int]) -> list[int]:
        """Those of the sources that the tensors are not found to lead back to."""
        if not sources:
            return []
        queue = [node for node, _ in tensors]
        seen, earliest = set(queue), min(sources)
        for node in queue:
            if node > earliest and len(seen) < MAX_NODES_SEARCHED and not self._graph.is_fed(node):
                found = [producer for producer in producers_of(self._graph, node) if producer not in seen]
                seen.update(found)
                queue += found
        return sorted(sources - seen)

    def cut(self, node: int) -> bool:
        """Returns whether the Merge, which is not dead itself, has lost an input."""
        edit, inputs = self._edit, self._graph.inputs(node)
        slots = [slot for slot, tensor in enumerate(inputs) if not self._dead.holds_for(tensor)]
        starts_loop = any(is_back_edge(self._graph, tensor) for tensor in inputs)
        if len(slots) == len(inputs) or starts_loop or not edit.is_rewritable(node):
            return False
        lost = [tensor[0] for tensor in inputs if self._dead.holds_for(tensor)]
        if all(edit.has(producer, FETCHABLE | NAMED) for producer in lost):
            return False  # nothing would go
        if (sources := self._sources_behind(lost)) is None:
            return False
        awaited = self._not_behind([inputs[slot] for slot in slots], sources)

        # Unlike an Identity, a Merge lives on when a control input is dead.
        controls = [*awaited, *self._graph.controls(node)]
        may_be_dead = any(control in self._gated or control in self._dead.nodes for control in controls)
        stays = len(slots) > 1 or may_be_dead
        needs_index = edit.has(node, FETCHABLE | NAMED) or any(port for _, _, port in edit.consumers(node))
        if needs_index and (stays or edit.has(node, REF_OUTPUT) or not self._has_identity_n):
            return False

        live = [edit.input(node, slot) for slot in slots]
        for source in awaited:
            edit.add_control(node, source)
        kind = edit.catalog.modified(edit.kind(node), N=len(live)) if stays else edit.kind(node)  # else only for now
        edit.rewrite(node, kind, live)
        if needs_index:
            index = ordering.add_constant(edit, "/value_index", np.array(slots[0], np.int32), node)
            edit.rewrite(node, edit.catalog.kind("IdentityN", T=(edit.attrs(node)["T"], dtypes.INT32)), [*live, index])
        elif not stays:
            pass_on(edit, node, live[0])
        return True
