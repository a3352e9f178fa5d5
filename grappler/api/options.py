"""The options of `optimize`, declared once for the library, the command line and batch manifests."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from grappler.errors import InputError
from grappler.formats.copies import Copy
from grappler.formats.locating import Located, locate_checkpoint, locate_file
from grappler.formats.model import Container, Format
from grappler.formats.paths import local_path, place_of
from grappler.formats.targets import parse_format
from grappler.graph.names import suggest
from grappler.targets.table import TARGET_NAMES, check_target_name, target_named


def _names(value: Any) -> tuple[str, ...]:
    """Repeated or comma-separated."""
    items = [value] if isinstance(value, str) else list(value)
    if not all(isinstance(item, str) for item in items):
        raise TypeError
    return tuple([name for item in items for part in item.split(",") if (name := part.strip())])


def _assignments(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    pairs = [item.partition("=") for item in ([value] if isinstance(value, str) else value)]
    if not all(name and equals for name, equals, _ in pairs):
        raise TypeError
    return {name.strip(): text.strip() for name, _, text in pairs}


def _switch(value: Any) -> bool:
    if value not in (True, False):
        raise TypeError
    return bool(value)


def _config(value: Any) -> Any:
    return value if hasattr(value, "DESCRIPTOR") else locate_file(place_of(value))


def _rules(value: Any) -> tuple[Any, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    return tuple([local_path(item) if isinstance(item, str | os.PathLike) else item for item in items])


def _inputs(value: Any) -> Any:
    return dict(value) if isinstance(value, Mapping) else locate_file(place_of(value))


def _checkpoint(value: Any) -> Located:
    return locate_checkpoint(place_of(value))


def _tolerance(value: Any) -> float:
    if not 0 <= float(value) < float("inf"):
        raise ValueError
    return float(value)


def _format(value: Any) -> Format:
    return parse_format(str(value))


def _layout(value: Any) -> str:
    if value.upper() not in ("NHWC", "NCHW"):
        raise TypeError
    return str(value.upper())


def _target(value: Any) -> str:
    return check_target_name(value.strip().lower())


def _weights(value: Any) -> str:
    name = value.strip().lower().replace("float", "fp")
    if name not in ("fp16", "int8"):
        raise TypeError
    return str(name)


def _format_for(target: str, given: Format | None) -> Format:
    converter, format = target_named(target).converter, Format.of(target_named(target).container, is_text=False)
    if converter is not None and converter.reads_folders and given is Format.SAVED_MODEL:
        return given
    if given is not None and given.container is not format.container:
        advice = "; name a folder as the output" if format is Format.SAVED_MODEL else ""
        raise InputError(f"the target {target} needs the format {format}, not {given}{advice}")
    if converter is not None and given is not None and given.is_text and not converter.reads_text:
        raise InputError(f"the converter of the target {target} reads no text; name a .pb file as the output")
    return given or format


@dataclass(frozen=True)
class Spec:
    convert: Callable[[Any], Any]
    metavar: str  # empty for a switch
    help: str

    @property
    def is_repeatable(self) -> bool:
        return self.convert in (_names, _assignments, _rules)


def _option(convert: Callable[[Any], Any], metavar: str, help: str, default: Any = ()) -> Any:
    metadata = {"spec": Spec(convert, metavar, help)}
    return (
        field(default_factory=dict, metadata=metadata) if default == {} else field(default=default, metadata=metadata)
    )


@dataclass(frozen=True)
class Options:
    fetch: tuple[str, ...] = _option(_names, "NAME", "Outputs to keep. Default: the signatures' outputs, or train_op.")
    feed: tuple[str, ...] = _option(_names, "NAME", "Tensors that will be fed, besides the placeholders.")
    keep: tuple[str, ...] = _option(_names, "NAME", "Other nodes to keep, such as init ops.")
    tags: tuple[str, ...] | None = _option(_names, "TAG", "Only the MetaGraph with these tags. Default: all.", None)
    signature: tuple[str, ...] = _option(_names, "KEY", "Keep only these signatures, for serving.")
    passes: tuple[str, ...] | None = _option(_names, "PASS", "Run these passes once, in this order.", None)
    skip: tuple[str, ...] = _option(_names, "PASS", "Leave these passes out.")
    config: Any = _option(_config, "FILE", "A RewriterConfig or ConfigProto, as text.", None)
    rules: tuple[Any, ...] = _option(_rules, "FILE.py", "Also run the rule sets that this Python file defines.")
    erase_noinline: bool = _option(_switch, "", "Inline _noinline and _implements functions too.", False)
    aggressive: bool = _option(_switch, "", "Allow rewrites that change rounding, NaNs or signed zeros.", False)
    target: str | None = _option(
        _target, "|".join(TARGET_NAMES), "Make it ready for this runtime: frozen, for inference, on any device.", None
    )
    tune: bool = _option(
        _switch, "", "With --target serving: time rewrites in TensorFlow, and keep the winners.", False
    )
    weights: str | None = _option(_weights, "fp16|int8", "Store large float weights so. Variables are frozen.", None)
    freeze: bool = _option(_switch, "", "Turn variables into constants; drop savers and training nodes.", False)
    inference: bool = _option(
        _switch, "", "Turn training off: no dropout, and batch norms use stored statistics.", False
    )
    ema: bool = _option(_switch, "", "Freeze each variable's moving average in its place.", False)
    state_as_io: bool = _option(_switch, "", "Freeze, and make each written variable an input and an output.", False)
    clear_devices: bool = _option(_switch, "", "Drop placement and colocation.", False)
    strip_defaults: bool = _option(_switch, "", "Drop attributes at their default value, for older runtimes.", False)
    checkpoint: Path | None = _option(
        _checkpoint,
        "PATH",
        "The variables' values, by prefix, file or folder. Default: the model's own.",
        None,
    )
    format: Format | None = _option(
        _format, "FORMAT", "What will be written: graphdef, metagraph or saved_model; add _text for text.", None
    )
    layout: str | None = _option(_layout, "NHWC|NCHW", "Convert convolutions and pools to this data format.", None)
    cut_at: tuple[str, ...] = _option(_names, "TENSOR", "Make an inner tensor an input.")
    bind: dict[str, Any] = _option(_assignments, "NAME=VALUE", "Make a placeholder a constant.", {})
    shape: dict[str, Any] = _option(_assignments, "NAME=1,?,3", "Set a placeholder's shape; ? is unknown.", {})
    rename: dict[str, str] = _option(_assignments, "OLD=NEW", "Rename an input or output, and its signature key.", {})
    verify: bool = _option(_switch, "", "Run both models in TensorFlow, and fail if they differ.", False)
    inputs: Path | Mapping[str, Any] | None = _option(
        _inputs, "FILE.npz", "Run on these inputs, by signature key or tensor name. Default: random ones.", None
    )
    tolerance: float | None = _option(
        _tolerance,
        "NUMBER",
        "The relative error that verifying accepts. Default: 1e-4, more for 16-bit floats and --weights.",
        None,
    )
    allow_side_effects: bool = _option(_switch, "", "Run even a model that writes files or calls out.", False)
    copies: tuple[Copy, ...] = field(default=(), compare=False)  # no option: it keeps the files of those at URLs

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Options":
        """From what a user gave. None stands for the default."""
        converted = {}
        for name, value in values.items():
            if name not in SPECS:
                raise InputError(f"unknown option {name!r}{suggest(name, SPECS)}")
            try:
                if value is not None:
                    converted[name] = SPECS[name].convert(value)
            except InputError:
                raise
            except (TypeError, ValueError, AttributeError):
                raise InputError(
                    f"the option {name} takes {SPECS[name].metavar or 'true or false'}, not {value!r}"
                ) from None
        converted |= {other: True for name, others in _IMPLIED.items() if converted.get(name) for other in others}
        if target := converted.get("target"):
            converted["format"] = _format_for(target, converted.get("format"))
        files = {name: value for name, value in converted.items() if isinstance(value, Located)}
        converted |= {name: file.path for name, file in files.items()}
        return cls(**converted, copies=tuple([file.copy for file in files.values() if file.copy]))

    def updated(self, other: "Options") -> "Options":
        """With all that `other` sets."""
        defaults = Options()
        given = [name for name in SPECS if getattr(other, name) != getattr(defaults, name)]
        return replace(self, **{name: getattr(other, name) for name in given}, copies=self.copies + other.copies)

    @property
    def for_serving(self) -> bool:
        """Whether the result need not be trainable."""
        return bool(self.freeze or self.weights or self.signature or self.inference)

    @property
    def rewrites_weights(self) -> bool:
        return bool(self.target or self.weights)

    @property
    def for_graph_def(self) -> bool:
        """Whether the result will be written without its MetaGraph."""
        return self.format is not None and self.format.container is Container.GRAPH_DEF


SPECS: dict[str, Spec] = {option.name: option.metadata["spec"] for option in fields(Options) if option.metadata}
# The switches that an option turns on.
_IMPLIED = {"target": ("freeze", "inference", "clear_devices"), "ema": ("freeze",), "state_as_io": ("freeze",)}
FILE_OPTIONS = ("config", "checkpoint", "inputs")  # they may be URLs
VERIFY_OPTIONS = ("inputs", "tolerance", "allow_side_effects")  # they mean nothing without `verify` or `tune`
