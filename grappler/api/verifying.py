"""From the options of `verify` and of --verify to the experiment that they ask for."""

from dataclasses import fields, replace
from typing import Any

from grappler.api.item import GrapplerItem, fed_names
from grappler.api.options import Options
from grappler.program.program import Program
from grappler.verification.request import Request
from grappler.verification.runtime import import_tensorflow
from grappler.verification.verdict import Verdict, verify_models, verify_programs


def require_tensorflow() -> None:
    import_tensorflow()


def _request_of(options: Options) -> Request:
    return Request(**{field.name: getattr(options, field.name) for field in fields(Request)})


def compare_models(original: Any, optimized: Any, options: Options) -> Verdict:
    return verify_models(original, optimized, _request_of(options))


def verify_result(model: Any, programs: list[Program], options: Options) -> dict[str, Any]:
    """The report's "verification". Raises unless the programs give the answers of the model that they came from."""
    request, init_ops = _request_of(options), tuple[str, ...]()
    if isinstance(model, GrapplerItem):
        request = replace(request, fetch=(*model.fetch, *request.fetch), feed=(*fed_names(model), *request.feed))
        if request.inputs is None:
            feeds = (entry for entry in model.feed if not isinstance(entry, str))
            request = replace(request, inputs={name: value for name, value in feeds if value is not None})
        init_ops = tuple(model.init_ops)
    verdict = verify_programs(programs, request, init_ops)
    verdict.check()
    return verdict.to_json()
