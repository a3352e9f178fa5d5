"""What a target can ask for, and which targets there are."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from grappler.errors import InputError
from grappler.formats.model import Container
from grappler.graph.names import suggest
from grappler.passes.table import Runnable
from grappler.program.program import Program
from grappler.rewrite.context import Context
from grappler.targets.converter import Converter

TARGET_NAMES = (  # each is also a module here, which defines TARGET
    "serving",
    "tflite",
    "onnx",
    "openvino",
    "opencv",
    "tfjs",
)

Step: TypeAlias = Callable[[Program, Context], None]


@dataclass(frozen=True)
class Target:
    container: Container  # the one that the runtime loads
    passes: tuple[Runnable, ...] = ()  # they run in each round, after the built-in ones
    fallbacks: tuple[Runnable, ...] = ()  # they join the rounds once the others find nothing more to do
    last_passes: tuple[Runnable, ...] = ()  # they run after those rounds, with no other pass but pruning
    last_steps: tuple[Step, ...] = ()  # they run after every pass, so nothing undoes them
    restores_weights: bool = False  # large constants go into a checkpoint, once the passes are done
    converter: Converter | None = None  # None if TensorFlow itself runs the model


def check_target_name(name: str) -> str:
    if name not in TARGET_NAMES:
        hint = suggest(name, TARGET_NAMES) or f"; choose from {', '.join(TARGET_NAMES)}"
        raise InputError(f"unknown target {name!r}{hint}")
    return name


def target_named(name: str) -> Target:
    return importlib.import_module(f"grappler.targets.{name}").TARGET  # on first use: its rules take time to load
