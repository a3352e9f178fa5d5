"""Where passes report: how often each rule fired, and what became of the node that `explain` asks about."""

import enum
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from grappler.errors import PassError, checks_itself
from grappler.graph.core import Edit, Graph
from grappler_core import edit as core

Progress: TypeAlias = Callable[[str], None]


@dataclass
class PassRun:
    name: str
    round: int
    nodes_before: int
    nodes_after: int
    seconds: float
    rules: dict[str, int]


class Fate(enum.Enum):
    STAYS = enum.auto()
    CHANGED = enum.auto()


class Event(NamedTuple):
    pass_name: str
    fate: Fate
    text: str  # for people alone; it continues "the node ..."
    heir: str | None = None  # the node that took its place


class Subject(NamedTuple):
    function: str  # empty for the top graph
    node: str


@dataclass
class Trace:
    """Passes report on any node. Only what concerns the subject is kept."""

    subject: Subject | None = None
    progress: Progress = lambda _: None
    runs: list[PassRun] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # for the user
    # Of the pass that is running, in the graph that it is given.
    pass_name: str = ""
    hits: Counter[str] = field(default_factory=Counter)  # by rule
    _name: str | None = None  # the subject's, if this is its graph
    _has_changed: bool = False

    def start(self, pass_name: str, function: str) -> None:
        self.pass_name, self._has_changed = pass_name, False
        self._name = self.subject.node if self.subject is not None and self.subject.function == function else None
        self.hits.clear()

    def subjects(self, nodes: Graph | Edit) -> list[int]:
        """The one node to report on, or none: for a pass whose kernel judges all nodes at once."""
        if self._name is None:
            return []
        node = (nodes.graph if isinstance(nodes, core.Edit) else nodes).find(self._name)
        return [] if node is None else [node]

    def stays(self, nodes: Graph | Edit, node: int, reason: str, despite: str = "") -> None:
        """`despite` is the rewrite that was not made."""
        if self._name is not None and node in self.subjects(nodes):
            self._record(Fate.STAYS, f"stays despite {despite}: {reason}" if despite else f"stays: {reason}")

    def changed(self, nodes: Graph | Edit, node: int, how: str, heir: int | None = None) -> None:
        """An Edit knows the heir itself if it gave the node's consumers to another."""
        if self._name is not None and node in self.subjects(nodes):
            if heir is None and isinstance(nodes, core.Edit):
                heir = nodes.stand_in(node)
            self._record(Fate.CHANGED, how, None if heir is None or heir == node else nodes.name(heir))

    def lost(self, before: Graph, after: Graph, how: str) -> None:
        """What happened to the nodes that are gone, unless the pass has said more."""
        if self.subjects(before) and not self.subjects(after) and not self._has_changed:
            self._record(Fate.CHANGED, how)

    def give_up(self, note: str) -> None:
        """Rewriting does not come to an end. The graph is sound all the same, so only tests take that for an error."""
        if checks_itself():
            raise PassError(note)
        self.notes.append(note)

    def _record(self, fate: Fate, text: str, heir: str | None = None) -> None:
        self._has_changed |= fate is Fate.CHANGED
        if (event := Event(self.pass_name, fate, text, heir)) not in self.events:
            self.events.append(event)
