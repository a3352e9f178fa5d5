"""What a pass is told besides its graph."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from grappler.functions.body import Scope
from grappler.functions.function import Function
from grappler.functions.module import Module
from grappler.graph.core import Edit, Facts, Graph
from grappler.rewrite.trace import Trace

_T = TypeVar("_T")


@dataclass(frozen=True)
class Settings:
    aggressive: frozenset[str] = frozenset()  # the passes that may change rounding
    erase_noinline: bool = False
    copy_seeded_streams: bool = False  # inline, as TensorFlow does, calls that then no longer share their random draws
    layout: str = "NHWC"
    one_device: bool = False  # the model is frozen, so TensorFlow need not pick among implementations
    converter_fuses: Callable[[Function], bool] | None = None  # with a converter's target: the calls that it wants kept


class Context:
    def __init__(self, module: Module, settings: Settings, trace: Trace | None = None) -> None:
        self.module = module
        self.settings = settings
        self.trace = trace or Trace()
        self.scope: Scope = module.top  # the driver sets it for each run
        self._lasting: dict[type, Any] = {}
        self._of_round: dict[Callable[[Context], Any], Any] = {}
        self._analyzed: tuple[Graph, Facts] | None = None

    @property
    def aggressive(self) -> bool:
        return self.trace.pass_name in self.settings.aggressive

    def cache(self, cls: type[_T]) -> _T:
        """The one instance of this class, in which a pass keeps what it learns from one graph to the next."""
        if cls not in self._lasting:
            self._lasting[cls] = cls()
        return self._lasting[cls]

    def round_cache(self, cls: Callable[["Context"], _T]) -> _T:
        """Likewise, for what holds only until the round ends. It is made from the context."""
        if cls not in self._of_round:
            self._of_round[cls] = cls(self)
        return self._of_round[cls]

    def start_round(self) -> None:
        self._of_round.clear()

    def facts(self, graph: Graph) -> Facts:
        """Shapes and small values. They hold during an edit too, of the nodes that `graph` has."""
        if self._analyzed is None or self._analyzed[0] is not graph:
            self._analyzed = graph, self.module.shapes.analyze(graph)
        return self._analyzed[1]

    def edit(self, graph: Graph) -> Edit:
        """One that can be asked for shapes."""
        return Edit(graph, self.facts)
