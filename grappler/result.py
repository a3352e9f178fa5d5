"""An optimized model."""

import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from grappler import protos
from grappler.formats import writing
from grappler.formats.model import Chunk
from grappler.functions.body import SPLICE_BYTES
from grappler.job import Job
from grappler.packaging import check_stateless, package, sole_job


class Result:
    """What `optimize` returns. It refers to the input's bytes, so the input file must not change meanwhile."""

    def __init__(self, jobs: list[Job], seconds: float, verification: dict[str, Any] | None = None) -> None:
        self._jobs = jobs
        self._seconds = seconds
        self._verification = verification

    def _check_inputs(self) -> None:
        for file in self._jobs[0].model.mapped:
            file.check()

    @cached_property
    def _graphs(self) -> list[list[Chunk]]:
        return [job.module.chunks(SPLICE_BYTES) for job in self._jobs]

    @cached_property
    def report(self) -> dict[str, Any]:
        """What was done, as `--report` writes it in JSON."""
        from grappler.report import make_report

        self._check_inputs()
        n_bytes = sum(len(chunk) for chunks in self._graphs for chunk in chunks)
        return make_report(self._jobs, n_bytes, self._seconds) | {"verification": self._verification}

    def _repr_html_(self) -> str:
        from grappler.pages import render_summary

        return render_summary(self.report)

    def to_bytes(self) -> bytes:
        """The serialized GraphDef."""
        self._check_inputs()
        job = sole_job(self._jobs)
        check_stateless(job)
        data = b"".join(job.module.chunks(sys.maxsize))
        writing.check_size(len(data))
        return data

    def to_graph_def(self, message_class: Any = protos.GraphDef) -> Any:
        """The GraphDef, in our class or in the one given, such as `tf.compat.v1.GraphDef`."""
        return message_class.FromString(self.to_bytes())

    def save(self, path: str | os.PathLike[str], format: str | None = None, force: bool = True) -> None:
        """Write the model, whole or not at all, in the format that `format` names or the suffix implies.

        With `force` it replaces a file or a SavedModel, but never another folder.
        """
        target, source = Path(path), self._jobs[0].model
        chosen = writing.output_format(target, format, source.format)
        writing.check_target(target, chosen, force)
        self._check_inputs()
        model = package(self._jobs, self._graphs, chosen)
        writing.write_model(model, target)
        source.notes += [note for note in model.notes if note not in source.notes]
