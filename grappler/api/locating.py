"""`verify --locate`: where two models that differ begin to."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from grappler.api import verifying
from grappler.api.loading import file_of
from grappler.api.options import Options
from grappler.api.result import Result
from grappler.errors import InputError, MismatchError
from grappler.formats.model import Container, Format, ModelFile
from grappler.formats.reading import read_model, select_meta_graphs
from grappler.verification.calls import find_cuts
from grappler.verification.loaders.base import RunFailure
from grappler.verification.locating import Location, Locator
from grappler.verification.request import Request
from grappler.verification.runtime import quiet_tensorflow
from grappler.verification.subject import Subject


def verify(original: Any, optimized: Any, *, locate: bool = False, **options: Any) -> dict[str, Any]:
    """Run two models in TensorFlow, and return what a report has as its `verification`.

    The models and the options are those of `optimize`, and `optimized` may also be a Result. Raises GrapplerError if
    the models differ, or if the original cannot run. With `locate` its message names the first tensor that differs.
    """
    with locating(original, optimized, Options.of(options)) if locate else nullcontext():
        return verifying.verify(original, optimized, **options)


@contextmanager
def locating(original: Any, optimized: Any, options: Options) -> Iterator[None]:
    """Adds the place to the message of a MismatchError."""
    try:
        yield
    except MismatchError as error:
        raise MismatchError(f"{error}; {describe_location(original, optimized, options)}") from None


def describe_location(original: Any, optimized: Any, options: Options) -> str:
    try:
        location = _locate(original, optimized, options)
    except (RunFailure, InputError) as failure:
        return f"the difference cannot be located: {failure}"
    return str(location or "the difference cannot be located: no output differs in a session's first run")


def _locate(original: Any, optimized: Any, options: Options) -> Location | None:
    request = verifying._request_of(original, options)
    if not isinstance(optimized, Result):
        return _locate_in_files(file_of(original), file_of(optimized), request)
    request = verifying._completed(request, optimized._programs)
    with tempfile.TemporaryDirectory() as folder:
        optimized.save(path := Path(folder, "optimized"), optimized._format or _holding_all(optimized))
        return _locate_in_files(file_of(original), read_model(path), request)


def _holding_all(result: Result) -> Format:
    program = result._programs[0]
    return Format.SAVED_MODEL if program.state else program.file.format


def _locate_in_files(original: ModelFile, optimized: ModelFile, request: Request) -> Location | None:
    asked = select_meta_graphs(original, None if request.tags is None else list(request.tags))
    for ours in asked:
        for theirs in optimized.meta_graphs:
            if len(asked) == len(optimized.meta_graphs) == 1 or set(ours.tags) == set(theirs.tags):
                before = replace(Subject.of(original, ours, request.checkpoint), extra_init_ops=request.init_ops)
                after = replace(Subject.of(optimized, theirs), extra_init_ops=request.init_ops)
                if after.container is Container.META_GRAPH and after.checkpoint is None:
                    after.checkpoint = before.checkpoint
                with quiet_tensorflow():
                    if location := Locator(before, after, request, find_cuts(after, request.cut_at)).locate():
                        return location
    return None
