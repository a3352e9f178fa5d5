"""The program that takes a frozen file into another runtime."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

from grappler.functions.function import Function

if TYPE_CHECKING:
    from grappler.rewrite.views import Node
    from grappler.targets.loops.anatomy import Loop


class End(NamedTuple):
    """An input or an output."""

    tensor: str  # as in "logits:0"
    shape: tuple[int | None, ...] | None
    key: str = ""  # in the signature, or as the user named it

    @property
    def node(self) -> str:
        return self.tensor.rpartition(":")[0]


class Handover(NamedTuple):
    """A written model, and what a converter has to be told about it."""

    path: str
    inputs: list[End]
    outputs: list[End]
    signature: str | None = None  # its key, if the model is a SavedModel and not a frozen file
    tags: tuple[str, ...] = ()

    def beside(self, suffix: str) -> str:
        """A path for the converted model."""
        path = self.path.rstrip("/")
        keeps_suffix = self.signature or path.endswith(suffix)  # else the converter would overwrite the model
        return (path if keeps_suffix else path.removesuffix(PurePath(path).suffix)) + suffix


class Obstacle(NamedTuple):
    """A node that the converter will not take."""

    node: "Node"
    reason: str
    option: str | None = None  # one that may help, such as "--shape"


@dataclass(frozen=True)
class Converter:
    name: str  # of its target, and of its file in targets/ops/
    command: Callable[[Handover], list[str]]  # as words, not yet quoted
    # For a node whose op is on the list, what else the converter has against it. It is asked about `picky_ops` only.
    objections: Callable[["Node"], Iterable[Obstacle]] = lambda _: ()
    picky_ops: frozenset[str] = frozenset()
    misread_ops: frozenset[str] = frozenset()  # on its list, yet wrong for some inputs, so they are spelled out too
    reads_folders: bool = False  # it also takes a SavedModel, which can hold tables and variables
    reads_text: bool = False  # it also takes a .pbtxt
    fuses: Callable[[Function], bool] = lambda _: False  # whether it makes one op of a call, whatever the body holds
    takes_list: Callable[["Loop", int], bool] = lambda _loop, _variable: True  # as that loop uses it

    @property
    def version(self) -> str:
        """The package that the ops are those of, as in "tf2onnx 1.17.0"."""
        return _listing(self.name)["version"]

    @cached_property
    def ops(self) -> frozenset[str]:
        """Those that it takes. No rule writes another, so none undoes a lowering."""
        return listed_ops(self.name)


@cache
def _listing(name: str) -> Any:
    return json.loads(files("grappler.targets").joinpath(f"ops/{name}.json").read_bytes())


def listed_ops(name: str) -> frozenset[str]:
    return frozenset(_listing(name)["ops"])
