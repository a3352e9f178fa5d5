"""An optimized model."""

import sys
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any

from grappler import protos
from grappler.deploy.importers import without_lowering
from grappler.errors import InputError
from grappler.formats import atomic, prefixes, writing
from grappler.formats.model import Chunk, Container, Format, ModelFile
from grappler.formats.paths import GivenPath, Place, is_taken
from grappler.formats.targets import Target, refuse_file_suffix
from grappler.functions.body import SPLICE_BYTES
from grappler.program.packaging import check_stateless, package, sole_program
from grappler.program.program import Program
from grappler.program.side_files import carried_files, check_sources
from grappler.rewrite.context import Context
from grappler.targets.converter import Converter


class Result:
    """What `optimize` returns. It refers to input files of 128 MiB or more, so those must not change meanwhile."""

    def __init__(self, programs: list[Program], contexts: list[Context], format: Format | None, seconds: float) -> None:
        check_sources(programs[0])
        self._programs, self._contexts = programs, contexts
        self._source = programs[0].file
        self._format = format  # the one that it was optimized for
        self._seconds = seconds
        self._converter: Converter | None = None  # its target's
        self._destination: str | None = None  # where the command is going to write it
        # These parts of the report come from running the result, so they are set later, if at all.
        self._verification: dict[str, Any] | None = None
        self._tuning: dict[str, Any] | None = None

    @cached_property
    def _graphs(self) -> list[list[Chunk]]:
        return [program.module.chunks(SPLICE_BYTES) for program in self._programs]

    @cached_property
    def report(self) -> dict[str, Any]:
        """What was done, as `--report` writes it in JSON."""
        from grappler.reports.data import report_costs

        return self._brief_report | {"costs": report_costs(self._programs[0], self._contexts[0])}

    @cached_property
    def _brief_report(self) -> dict[str, Any]:
        from grappler.reports.data import make_report

        self._source.check_unchanged()
        n_bytes = sum(len(chunk) for chunks in self._graphs for chunk in chunks)
        return make_report(self._programs, self._contexts, n_bytes, self._seconds) | {
            "conversion": self._conversion(),
            "verification": self._verification,
            "tuning": self._tuning,
        }

    def _conversion(self) -> dict[str, Any] | None:
        if self._converter is None:
            return None
        from grappler.api.conversion import describe_conversion

        return describe_conversion(self._programs[0], self._converter, self._destination, self._is_folder)

    @property
    def _is_folder(self) -> bool:
        return self._format is not None and self._format.container is Container.SAVED_MODEL

    def _repr_html_(self) -> str:
        from grappler.reports.page import render_summary

        return render_summary(self.report)

    def to_bytes(self) -> bytes:
        """The serialized GraphDef."""
        self._source.check_unchanged()
        program = sole_program(self._programs)
        check_stateless(program)
        data = b"".join(program.module.chunks(sys.maxsize))
        self._source.check_unchanged()
        writing.check_size(len(data))
        return data

    def to_graph_def(self, message_class: Any = protos.GraphDef) -> Any:
        """The GraphDef, in our class or in the one given, such as `tf.compat.v1.GraphDef`."""
        return message_class.FromString(self.to_bytes())

    def save(self, path: GivenPath, format: str | None = None, force: bool = True) -> None:
        """Write the model, whole or not at all, in the format that `format`, the option or else the suffix names.

        With `force` it replaces a file or a SavedModel, but never another folder; whatever else is in the SavedModel's
        folder stays. "-" is standard output.
        """
        if format is None and self._is_folder:
            refuse_file_suffix(path)
        save_as(self, path, format or self._format, force)

    def _write(self, target: Target, disposable: Collection[Path] = ()) -> list[Path]:
        source, model = self._source, self._package(target.format)
        prefix = self._programs[0].checkpoint or (source.path and prefixes.prefix_of(source.path.absolute()))
        target.check_spares(source, prefixes.checkpoint_files(prefix) if prefix else [])
        kept = []
        if target.path is None or target.is_stream:
            writing.stream_model(model, target)
        else:
            if isinstance(target.path, Path):
                kept = writing.write_model(model, target.path, disposable)
            else:
                from grappler.formats.uploading import upload_model

                kept = upload_model(model, target.path, disposable)
            if model.is_saved_model:
                lacking = [path for path in source.left_out if not is_taken(target.path / path)]
                model.notes += [f"left out: {source.left_out[path]}" for path in lacking]
        source.notes += [note for note in model.notes if note not in source.notes]
        return kept

    def _package(self, format: Format) -> ModelFile:
        is_bare = format.container is Container.GRAPH_DEF
        if self._format is not None and self._format.container is Container.GRAPH_DEF and not is_bare:
            raise InputError(f"the model was optimized for the format {self._format}, and lacks what {format} needs")
        self._source.check_unchanged()
        if is_bare and (program := sole_program(self._programs)).is_frozen:
            with without_lowering(program.module):  # for converters, even if `optimize` was not told of the format
                graphs = [program.module.chunks(SPLICE_BYTES)]
        else:
            graphs = self._graphs
        model = package(self._programs, graphs, format)
        for program in self._programs if model.is_saved_model else ():
            if program is not self._programs[0]:
                carried_files(program, notes=[])  # each must find what it needs among the files of the first
            if program.checkpoint is not None and not program.is_frozen:
                from grappler.deploy.fitting import check_fit

                check_fit(program, program.checkpoint)
        return model


def brief_report(result: Result) -> dict[str, Any]:
    """The report without the costs, which take a shape analysis."""
    return result._brief_report


def set_destination(result: Result, path: Place | None) -> None:
    """For the converter's command in the report."""
    result._destination = str(path) if isinstance(path, Path) else None  # converters read no URLs


def rehearse_saving(result: Result, format: Format) -> None:
    """Raises whatever saving would find wrong with the model, and writes nothing."""
    result._package(format)


def save_as(result: Result, path: GivenPath, format: str | None, force: bool) -> None:
    """Without a format the suffix decides, and a SavedModel that was text stays text."""
    target = Target.of(path, format, result._source.format)
    target.check(force)
    if target.path is not None and not target.is_stream:
        atomic.discard_leftovers(target.path)
    result._write(target)


def save_in_own_format(result: Result, path: Place, disposable: Collection[Path]) -> list[Path]:
    """In the format that it was optimized for, or else in its input's. See `write_model` for the rest."""
    target = Target(path, result._format or result._source.format)
    target.check(force=True)
    return result._write(target, disposable)
