"""What a target can ask for, and which targets there are."""

import importlib
from dataclasses import dataclass

from grappler.errors import InputError
from grappler.formats.model import Container
from grappler.graph.names import suggest
from grappler.passes.table import Runnable

TARGET_NAMES = ("serving",)  # each is also a module here, which defines TARGET


@dataclass(frozen=True)
class Target:
    container: Container  # the one that the runtime loads
    passes: tuple[Runnable, ...] = ()  # they run in each round, after the built-in ones
    restores_weights: bool = False  # large constants go into a checkpoint, once the passes are done


def check_target_name(name: str) -> str:
    if name not in TARGET_NAMES:
        hint = suggest(name, TARGET_NAMES) or f"; choose from {', '.join(TARGET_NAMES)}"
        raise InputError(f"unknown target {name!r}{hint}")
    return name


def target_named(name: str) -> Target:
    return importlib.import_module(f"grappler.targets.{name}").TARGET  # on first use: its rules take time to load
