"""The transforms by name. Each is a function of a Draft, whose other parameters are the transform's arguments."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from grappler.errors import InputError
from grappler.graph.names import suggest
from grappler.graph_transforms import atrous, controls, fields, folding, stripping, weights, wiring
from grappler.graph_transforms.draft import Draft
from grappler.graph_transforms.syntax import Arguments

_FUNCTIONS: tuple[Callable[..., None], ...] = (
    fields.add_default_attributes,
    atrous.flatten_atrous_conv,
    folding.fold_batch_norms,
    folding.fold_constants,
    folding.fold_old_batch_norms,
    folding.merge_duplicate_nodes,
    weights.quantize_weights,
    fields.remove_attribute,
    controls.remove_control_dependencies,
    fields.remove_device,
    wiring.remove_nodes,
    fields.rename_attribute,
    wiring.rename_node,
    fields.rename_op,
    weights.round_weights,
    fields.set_device,
    wiring.sort_by_execution_order,
    stripping.strip_unused_nodes,
)
TRANSFORMS = {function.__name__: function for function in _FUNCTIONS}


@dataclass(frozen=True)
class Step:
    name: str
    arguments: Arguments
    ignores_errors: bool

    def run(self, draft: Draft) -> None:
        function = TRANSFORMS[self.name]
        _, *parameters = inspect.signature(function).parameters.values()
        types = {parameter.name: parameter.annotation for parameter in parameters}
        for key in self.arguments:
            if key not in types:
                known = [*types, "ignore_errors"]
                raise InputError(f"unknown argument {key!r}{suggest(key, known) or '; it takes ' + ', '.join(known)}")
        for parameter in parameters:
            if parameter.default is parameter.empty and parameter.name not in self.arguments:
                raise InputError(f"it needs the argument {parameter.name}")
        function(draft, **{key: _convert(key, texts, types[key]) for key, texts in self.arguments.items()})


def bind(name: str, arguments: Arguments) -> Step:
    if name not in TRANSFORMS:
        hint = suggest(name, TRANSFORMS) or "."
        raise InputError(f"unknown transform {name!r}{hint} The transforms are {', '.join(TRANSFORMS)}")
    others = {key: texts for key, texts in arguments.items() if key != "ignore_errors"}
    return Step(name, others, _convert("ignore_errors", arguments.get("ignore_errors", ["false"]), bool))


def _convert(key: str, texts: list[str], wanted: Any) -> Any:
    """To the type of the parameter."""
    if wanted == Sequence[str]:
        return texts
    if len(texts) > 1:
        raise InputError(f"the argument {key} is given {len(texts)} times, and takes one value")
    (text,) = texts
    if wanted is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise InputError(f"{key} is true or false, not {text!r}")
        return text.lower() in ("true", "1")
    if wanted is int:
        if not text.isdecimal():
            raise InputError(f"{key} is a whole number, not {text!r}")
        return int(text)
    return text
