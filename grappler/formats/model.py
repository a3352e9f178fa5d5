"""A model in memory, whatever file it came from or goes to."""

import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from grappler import protos
from grappler.aliases import as_given
from grappler.formats.copies import Copy
from grappler.formats.input_file import InputFile
from grappler.formats.paths import Place, relative_to
from grappler.schema.messages import Message
from grappler.wording import TextEnum

if TYPE_CHECKING:
    from grappler.formats.checkpoint import StoredTensor
    from grappler.graph.spill import Spill

Chunk: TypeAlias = bytes | memoryview

GRAPH_DEF_FIELD = 2  # of MetaGraphDef
META_GRAPHS_FIELD = 2  # of SavedModel


class Container(enum.Enum):
    """By the name of its message."""

    GRAPH_DEF = "GraphDef"
    META_GRAPH = "MetaGraphDef"
    SAVED_MODEL = "SavedModel"


class Format(TextEnum):
    GRAPHDEF = "graphdef"
    GRAPHDEF_TEXT = "graphdef_text"
    METAGRAPH = "metagraph"
    METAGRAPH_TEXT = "metagraph_text"
    SAVED_MODEL = "saved_model"
    SAVED_MODEL_TEXT = "saved_model_text"

    @property
    def is_text(self) -> bool:
        return self.endswith("_text")

    @property
    def container(self) -> Container:
        return _CONTAINERS[self.removesuffix("_text")]

    @classmethod
    def of(cls, container: Container, is_text: bool) -> "Format":
        return next(format for format in cls if (format.container, format.is_text) == (container, is_text))


_CONTAINERS = {"graphdef": Container.GRAPH_DEF, "metagraph": Container.META_GRAPH, "saved_model": Container.SAVED_MODEL}


@dataclass
class MetaGraph:
    header: Message  # the MetaGraphDef without its graph; empty around a bare GraphDef
    chunks: list[Chunk]  # the serialized GraphDef

    @property
    def tags(self) -> list[str]:
        return list(self.header.meta_info_def.tags)

    @property
    def data(self) -> memoryview:
        return memoryview(self.chunks[0] if len(self.chunks) == 1 else b"".join(self.chunks))


@dataclass
class ModelFile:
    format: Format
    meta_graphs: list[MetaGraph]
    path: Path | None = None  # the file, or a SavedModel's folder
    header: Message = field(default_factory=protos.SavedModel)  # without its MetaGraphs
    mapped: list[InputFile] = field(default_factory=list)  # the files that chunks point into
    spills: list["Spill"] = field(default_factory=list)  # likewise, of temporary files
    copies: list[Copy] = field(default_factory=list)  # of archives and URLs, which its paths may lead into
    spares_memory: bool = False  # weights stay in files, the rewritten ones too
    carried: dict[Path, "CarriedFile"] = field(default_factory=dict)  # by path within a SavedModel's folder
    left_out: dict[Path, str] = field(default_factory=dict)  # why each other path there cannot be carried
    new_checkpoint: dict[str, "StoredTensor"] = field(default_factory=dict)
    n_bytes: int = 0  # of the graph's file
    notes: list[str] = field(default_factory=list)  # what a user should hear of how it was read

    @property
    def is_saved_model(self) -> bool:
        return self.format.container is Container.SAVED_MODEL

    @property
    def label(self) -> str:
        return as_given(str(self.path or "the model"))

    def origin_of(self, path: Path) -> Place:
        """Where one of its files is to the user: perhaps in an archive, or at a URL."""
        for copy in self.copies:
            if path.is_relative_to(copy.root) and not isinstance(copy.origin, str):
                return copy.origin / relative_to(path, copy.root)
        return path

    def check_unchanged(self) -> None:
        """Before the chunks are read."""
        for file in self.mapped:
            file.check()

    def release(self) -> None:
        """Hand back the pages of the weights that were read."""
        for file in self.mapped:
            file.release()
        for spill in self.spills:
            spill.release()


@dataclass(frozen=True)
class CarriedFile:
    """A file or folder beside the graph, which is copied as it is."""

    path: Path
    stamp: tuple[int, int] | None  # size and modification time when the model was loaded; None for a folder

    @classmethod
    def at(cls, path: Path) -> "CarriedFile":
        status = path.stat()
        return cls(path, None if path.is_dir() else (status.st_size, status.st_mtime_ns))
