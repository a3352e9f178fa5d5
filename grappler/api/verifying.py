"""`verify`: from two models and their options to the experiment that they ask for."""

import tempfile
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from grappler.api.conversion import describe_conversion
from grappler.api.item import GrapplerItem, fed_names
from grappler.api.loading import Loaded, file_of
from grappler.api.options import Options
from grappler.api.result import Result
from grappler.errors import MismatchError
from grappler.formats.model import Container, Format, ModelFile
from grappler.formats.reading import read_model
from grappler.program import signatures
from grappler.program.program import Program
from grappler.reports.conversion import obstacles_in_a_sentence
from grappler.targets.converter import Converter
from grappler.targets.handover import hand_over
from grappler.verification.models import verify_models
from grappler.verification.pair import Trial
from grappler.verification.request import Request
from grappler.verification.runtime import import_tensorflow
from grappler.verification.runtimes.checking import check_in_runtime
from grappler.verification.verdict import Verdict


def verify(original: Any, optimized: Any, *, locate: bool = False, **options: Any) -> dict[str, Any]:
    """Run two models in TensorFlow, and return what a report has as its `verification`.

    The models and the options are those of `optimize`. `optimized` may also be a Result, which is judged as `save`
    would write it, and which remembers its options but for `bind` and `shape`. Raises GrapplerError if the models
    differ, or if the original cannot run. With `locate` its message names the first tensor that differs.
    """
    verdict = compare_models(original, optimized, Options.of(options), locate)
    if verdict.location:
        raise MismatchError(f"{verdict.mismatch}; {verdict.location}")
    verdict.check()
    return verdict.to_json()


def require_tensorflow() -> None:
    import_tensorflow()


def compare_models(original: Any, optimized: Any, options: Options, locate: bool = False) -> Verdict:
    require_tensorflow()
    request = replace(request_of(original, options), locate=locate)
    if isinstance(optimized, Result):
        request = _completed(request, optimized._programs)
        return _compare_with_result(file_of(original), optimized, request, options.format)
    return verify_models(file_of(original), file_of(optimized), request)


def verify_result(model: Any, result: Result, options: Options) -> dict[str, Any]:
    """The report's "verification". Raises unless the result gives the answers of the model that it came from."""
    if isinstance(model, Loaded) and model._is_edited:  # it need no longer give the answers of its file
        verdict = compare_models(model, result, options)
    else:
        verdict = _compare_with_result(result._programs[0].file, result, request_of(model, options), options.format)
    verdict.check()
    return verdict.to_json()


def _compare_with_result(original: ModelFile, result: Result, request: Request, format: Format | None) -> Verdict:
    programs = result._programs
    source = programs[0].file
    if (format := format or result._format) is None:  # only a folder can hold the state that freezing left
        format = Format.SAVED_MODEL if programs[0].state and not source.is_saved_model else source.format
    with tempfile.TemporaryDirectory() as folder:
        notes = list(source.notes)
        suffix = "" if format.container is Container.SAVED_MODEL else ".pbtxt" if format.is_text else ".pb"
        result.save(path := Path(folder, f"optimized{suffix}"), format)  # converters go by the suffix
        source.notes[:] = notes  # those of this trial are not the user's concern
        verdict = verify_models(original, read_model(path), request, programs)
        if result._converter is not None and not verdict.mismatch:
            verdict.runtime = _try_runtime(programs[0], result._converter, path, verdict.trials, request.tolerance)
        return verdict


def _try_runtime(
    program: Program, converter: Converter, path: Path, trials: list[Trial], tolerance: float | None
) -> dict[str, Any]:
    """A failure ends the command before it lists the obstacles, and a converter's own words seldom name them."""
    model = hand_over(program, str(path), path.is_dir())
    try:
        return check_in_runtime(converter.name, program, model, trials, tolerance)
    except MismatchError as error:
        if not (conversion := describe_conversion(program, converter, None, path.is_dir()))["obstacles"]:
            raise
        raise MismatchError(f"{obstacles_in_a_sentence(conversion)}; {error}") from None


def request_of(model: Any, options: Options) -> Request:
    request = Request(**{field.name: getattr(options, field.name) for field in fields(Request) if not field.kw_only})
    if not isinstance(model, GrapplerItem):
        return request
    feeds = (entry for entry in model.feed if not isinstance(entry, str))
    values = {name: value for name, value in feeds if value is not None}
    return replace(
        request,
        fetch=(*model.fetch, *request.fetch),
        feed=(*fed_names(model), *request.feed),
        inputs=values if request.inputs is None else request.inputs,
        init_ops=tuple(model.init_ops),
    )


def _completed(request: Request, programs: list[Program]) -> Request:
    """With the choices that the programs were made under, where the caller repeats none."""
    first = programs[0]
    roles = first.first_roles or first.roles
    kept = signatures.serving_keys(first.meta_graph)
    is_trimmed = first.is_for_serving and set(kept) < set(signatures.serving_keys(first.source.header))
    is_one_of_many = len(programs) < len(first.file.meta_graphs)
    return replace(
        request,
        fetch=request.fetch or tuple(roles.fetch),
        feed=request.feed or tuple(roles.feed),
        tags=request.tags or (tuple(first.source.tags) if is_one_of_many else None),
        signature=request.signature or (tuple(kept) if is_trimmed else ()),
        checkpoint=request.checkpoint or first.checkpoint,
        cut_at=request.cut_at or tuple(first.cuts),
        rename=request.rename or first.new_names,
        freeze=first.is_frozen,
        inference=request.inference or first.inference is not None,
        ema=request.ema or bool(first.averages),
        state_as_io=request.state_as_io or first.has_state_as_io,
        clear_devices=request.clear_devices or first.is_unplaced,
    )
