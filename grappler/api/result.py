"""An optimized model."""

import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from grappler import protos
from grappler.deploy.importers import without_lowering
from grappler.errors import InputError
from grappler.formats import writing
from grappler.formats.model import Chunk, Container, Format
from grappler.functions.body import SPLICE_BYTES
from grappler.program.packaging import check_stateless, package, sole_program
from grappler.program.program import Program
from grappler.rewrite.context import Context


class Result:
    """What `optimize` returns. It refers to the input's bytes, so the input file must not change meanwhile."""

    def __init__(
        self,
        programs: list[Program],
        contexts: list[Context],
        format: Format | None,
        seconds: float,
        verification: dict[str, Any] | None = None,
    ) -> None:
        self._programs, self._contexts = programs, contexts
        self._format = format  # the one that it was optimized for
        self._seconds = seconds
        self._verification = verification

    def _check_inputs(self) -> None:
        for file in self._programs[0].file.mapped:
            file.check()

    @cached_property
    def _graphs(self) -> list[list[Chunk]]:
        return [program.module.chunks(SPLICE_BYTES) for program in self._programs]

    @cached_property
    def report(self) -> dict[str, Any]:
        """What was done, as `--report` writes it in JSON."""
        from grappler.reports.data import make_report

        self._check_inputs()
        n_bytes = sum(len(chunk) for chunks in self._graphs for chunk in chunks)
        return make_report(self._programs, self._contexts, n_bytes, self._seconds) | {
            "verification": self._verification
        }

    def _repr_html_(self) -> str:
        from grappler.reports.page import render_summary

        return render_summary(self.report)

    def to_bytes(self) -> bytes:
        """The serialized GraphDef."""
        self._check_inputs()
        program = sole_program(self._programs)
        check_stateless(program)
        data = b"".join(program.module.chunks(sys.maxsize))
        writing.check_size(len(data))
        return data

    def to_graph_def(self, message_class: Any = protos.GraphDef) -> Any:
        """The GraphDef, in our class or in the one given, such as `tf.compat.v1.GraphDef`."""
        return message_class.FromString(self.to_bytes())

    def save(self, path: str | os.PathLike[str], format: str | None = None, force: bool = True) -> None:
        """Write the model, whole or not at all, in the format that `format`, the option or else the suffix names.

        With `force` it replaces a file or a SavedModel, but never another folder.
        """
        target, source = Path(path), self._programs[0].file
        chosen = writing.output_format(target, format or self._format, source.format)
        is_bare = chosen.container is Container.GRAPH_DEF
        if self._format is not None and self._format.container is Container.GRAPH_DEF and not is_bare:
            raise InputError(f"the model was optimized for the format {self._format}, and lacks what {chosen} needs")
        writing.check_target(target, chosen, force)
        self._check_inputs()
        graphs = self._graphs
        if is_bare and (program := sole_program(self._programs)).is_frozen:
            with without_lowering(program.module):  # for converters, even if `optimize` was not told of the format
                graphs = [program.module.chunks(SPLICE_BYTES)]
        model = package(self._programs, graphs, chosen)
        writing.write_model(model, target)
        source.notes += [note for note in model.notes if note not in source.notes]
