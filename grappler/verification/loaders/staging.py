"""What TensorFlow's loaders are handed: the model as written, but that its calls ask for no optimization."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grappler import protos
from grappler.formats import prefixes
from grappler.formats.prefixes import VARIABLES_PREFIX
from grappler.schema.messages import Message, serialize
from grappler.verification.runtime import switch_off_optimization
from grappler.verification.subject import Subject


def staged_meta_graph(subject: Subject) -> Message:
    meta_graph = protos.MetaGraphDef()
    meta_graph.CopyFrom(subject.meta_graph)
    meta_graph.graph_def.CopyFrom(subject.graph_def)
    switch_off_optimization(meta_graph.graph_def)
    if subject.is_unplaced:
        graph_def = meta_graph.graph_def
        for nodes in (graph_def.node, *(function.node_def for function in graph_def.library.function)):
            for node in nodes:
                node.device = ""
                node.attr.pop("_class", None)
    return meta_graph


@contextmanager
def staged_folder(subject: Subject, meta_graph: Message) -> Iterator[Path]:
    """A SavedModel of this MetaGraph, with links to the subject's assets and checkpoint."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "saved_model.pb").write_bytes(
            serialize(protos.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph]))
        )
        if subject.folder is not None:
            (folder / "assets").symlink_to((subject.folder / "assets").absolute())
        if (prefix := subject.checkpoint) is not None:
            (folder / VARIABLES_PREFIX).parent.mkdir()
            for file in prefixes.checkpoint_files(prefix):
                link = folder / f"{VARIABLES_PREFIX}{file.name.removeprefix(prefix.name)}"
                link.symlink_to(file.absolute())
        yield folder
