"""`verify --locate`: where two models that differ begin to."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from grappler.api import verifying
from grappler.api.loading import file_of
from grappler.api.options import Options
from grappler.api.result import Result
from grappler.errors import InputError, MismatchError
from grappler.formats.model import Format
from grappler.formats.reading import read_model
from grappler.verification.loaders.base import RunFailure
from grappler.verification.locating import Location, locate_difference


def verify(original: Any, optimized: Any, *, locate: bool = False, **options: Any) -> dict[str, Any]:
    """Run two models in TensorFlow, and return what a report has as its `verification`.

    The models and the options are those of `optimize`. `optimized` may also be a Result, which is judged as `save`
    would write it, and which remembers its options but for `bind` and `shape`. Raises GrapplerError if the models
    differ, or if the original cannot run. With `locate` its message names the first tensor that differs.
    """
    with _locating(original, optimized, Options.of(options)) if locate else nullcontext():
        return verifying.verify(original, optimized, **options)


@contextmanager
def _locating(original: Any, optimized: Any, options: Options) -> Iterator[None]:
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
    request = verifying.request_of(original, options)
    if not isinstance(optimized, Result):
        return locate_difference(file_of(original), file_of(optimized), request)
    request = verifying._completed(request, optimized._programs)
    with tempfile.TemporaryDirectory() as folder:
        optimized.save(path := Path(folder, "optimized"), optimized._format or _holding_all(optimized))
        return locate_difference(file_of(original), read_model(path), request)


def _holding_all(result: Result) -> Format:
    program = result._programs[0]
    return Format.SAVED_MODEL if program.state else program.file.format
