"""The built-in passes, in the order in which they run."""

import importlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Protocol, TypeAlias

from grappler.errors import InputError
from grappler.graph.core import Graph
from grappler.graph.names import suggest
from grappler.rewrite.context import Context

Run: TypeAlias = Callable[[Graph, Context], Graph]


class Runnable(Protocol):
    """A built-in pass, or a set of rules."""

    @property
    def name(self) -> str: ...
    @property
    def run(self) -> Run: ...


@dataclass(frozen=True)
class Pass:
    name: str  # also that of its module
    toggle: str | None  # its field in a RewriterConfig
    by_default: bool = True

    @cached_property
    def _module(self) -> ModuleType:
        return importlib.import_module(f"grappler.passes.{self.name}")  # on first use: pruning needs no other

    @property
    def run(self) -> Run:
        return self._module.run


PASSES = (
    Pass("pruning", toggle=None),
    Pass("function", toggle="function_optimization"),
    Pass("debug_stripper", toggle="debug_stripper", by_default=False),
    Pass("loop", toggle="loop_optimization"),
    Pass("dependency", toggle="dependency_optimization"),
    Pass("constfold", toggle="constant_folding"),
    Pass("shape", toggle="shape_optimization"),
    Pass("common_subgraph_elimination", toggle="common_subgraph_elimination"),
    Pass("arithmetic", toggle="arithmetic_optimization"),
    Pass("fold_batch_norms", toggle="constant_folding"),
    Pass("layout", toggle="layout_optimizer", by_default=False),
    Pass("remap", toggle="remapping", by_default=False),
)


def passes_named(*names: str, among: Iterable[Runnable] = ()) -> tuple[Runnable, ...]:
    """Built-in ones, or some of these others. InputError if one is unknown."""
    by_name = {entry.name: entry for entry in (*PASSES, *among)}
    for name in names:
        if name not in by_name:
            hint = suggest(name, by_name) or f"; choose from {', '.join(by_name)}"
            raise InputError(f"unknown pass {name!r}{hint}")
    return tuple([by_name[name] for name in names])
