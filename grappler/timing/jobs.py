"""What a worker loads and calls. TensorFlow has its default settings here, so its own optimizer is on."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from grappler.verification.loaders.base import Values


class Job(Protocol):
    """It is pickled, and its methods run in the worker."""

    @property
    def label(self) -> str: ...

    def import_runtime(self) -> str:
        """Its name and version. This takes no part of the time to the first answer."""

    def load(self) -> Callable[[], object]:
        """Returns a function that computes one answer."""


@dataclass(frozen=True)
class SessionJob:
    """A model in a session, as TensorFlow Serving runs one."""

    label: str
    path: Path  # a SavedModel's folder, or a binary GraphDef
    tags: list[str]
    init_ops: list[str]  # besides those that the loader runs
    fetch: list[str]
    feed: Values
    n_threads: int | None = None  # None: as many as TensorFlow likes
    asset_paths: dict[str, str] = field(default_factory=dict)  # by tensor, for `init_ops`

    def import_runtime(self) -> str:
        import tensorflow as tf

        return f"TensorFlow {tf.__version__}"

    def load(self) -> Callable[[], object]:
        import tensorflow as tf

        v1, n_threads = tf.compat.v1, self.n_threads or 0
        config = v1.ConfigProto(
            allow_soft_placement=True, intra_op_parallelism_threads=n_threads, inter_op_parallelism_threads=n_threads
        )
        with tf.Graph().as_default() as graph:
            session = v1.Session(config=config)
            if self.path.is_dir():
                v1.saved_model.load(session, self.tags, str(self.path))
            else:
                tf.import_graph_def(v1.GraphDef.FromString(self.path.read_bytes()), name="")
        for name in self.init_ops:
            session.run(name, self.asset_paths)
        feed: dict[Any, Any] = {graph.as_graph_element(name): value for name, value in self.feed.items()}
        return partial(session.run, [graph.as_graph_element(name) for name in self.fetch], feed)
