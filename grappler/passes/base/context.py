"""What a pass is told besides its graph, and where it reports."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from grappler.functions.body import Scope
from grappler.functions.module import Module
from grappler.graph.core import Edit, Facts, Graph


@dataclass(frozen=True)
class Settings:
    aggressive: frozenset[str] = frozenset()  # the passes that may change rounding
    erase_noinline: bool = False
    layout: str = "NHWC"
    one_device: bool = False  # the model is frozen, so TensorFlow need not pick among implementations


class Note(NamedTuple):
    pass_name: str
    text: str
    stand_in: str | None  # the node that took the place of the watched one


@dataclass
class Journal:
    """What the passes did to one node, or why they left it."""

    scope_name: str
    node_name: str
    notes: list[Note] = field(default_factory=list)


class Context:
    def __init__(self, module: Module, settings: Settings, journal: Journal | None = None) -> None:
        self.module = module
        self.settings = settings
        self.journal = journal
        self.memory: dict[Any, Any] = {}  # what a pass keeps from one graph to the next, under a key of its own
        self.round_memory: dict[Any, Any] = {}  # likewise, until the round ends
        # Set by the driver for each run.
        self.pass_name = ""
        self.scope: Scope = module.top
        self.hits: Counter[str] = Counter()  # by rule
        self._analyzed: tuple[Graph, Facts] | None = None

    @property
    def aggressive(self) -> bool:
        return self.pass_name in self.settings.aggressive

    def facts(self, graph: Graph) -> Facts:
        """Shapes and small values. They hold during an edit too, of the nodes that `graph` has."""
        if self._analyzed is None or self._analyzed[0] is not graph:
            self._analyzed = graph, self.module.shapes.analyze(graph)
        return self._analyzed[1]

    def watched(self, graph: Graph) -> int | None:
        """The node that `explain` asks about, if it is in this graph."""
        if self.journal is None or self.journal.scope_name != self.scope.name:
            return None
        return graph.find(self.journal.node_name)

    def note(self, text: str, stand_in: str | None = None) -> None:
        """Say what became of the watched node, as a predicate: "stays: ...", "is replaced ..."."""
        if self.journal is not None and Note(self.pass_name, text, stand_in) not in self.journal.notes:
            self.journal.notes.append(Note(self.pass_name, text, stand_in))

    def note_edited(self, text: str, edit: Edit, node: int) -> None:
        stand_in = edit.stand_in(node)
        self.note(text, None if stand_in is None else edit.name(stand_in))
