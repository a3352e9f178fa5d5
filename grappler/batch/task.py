"""One model's share of a batch. It goes to another process, so it holds paths and options, never a graph."""

import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from grappler._version import __version__
from grappler.api.options import Options
from grappler.errors import InputError
from grappler.formats.archives import archive_at
from grappler.formats.fetching import list_files
from grappler.formats.paths import Place
from grappler.formats.prefixes import checkpoint_files, prefix_of
from grappler.formats.search import files_of_model
from grappler.formats.urls import Entry
from grappler.schema.messages import message_class, serialize

SUMMARY_VERSION = 1
REPORTS_FOLDER = Path("_reports")
COUNTS = ("nodes_before", "nodes_after", "bytes_before", "bytes_after", "total_bytes_before", "total_bytes_after")

Record: TypeAlias = dict[str, Any]  # a line of the summary


class PackedMessage(NamedTuple):
    """Our message classes cannot be pickled, and TensorFlow's would make each worker import it."""

    name: str
    data: bytes


class PackedRules(NamedTuple):
    """A RuleSet, whose functions may be defined where no worker can import them."""

    data: bytes


def paths_in(options: Options) -> list[Path]:
    return [value for value in (*vars(options).values(), *options.rules) if isinstance(value, Path)]


def portable(options: Options) -> Options:
    """Such that another process, in another working directory, can use them."""
    changes: dict[str, Any] = {name: path.absolute() for name, path in vars(options).items() if isinstance(path, Path)}
    if hasattr(config := options.config, "DESCRIPTOR"):
        changes["config"] = PackedMessage(config.DESCRIPTOR.name, serialize(config))
    rules = [given.absolute() if isinstance(given, Path) else _packed(given) for given in options.rules]
    return replace(options, **changes, rules=tuple(rules))


def _packed(rule_set: Any) -> PackedRules:
    import cloudpickle

    from grappler.rewrite.rule_set import rules_of

    functions = [getattr(rule.answer, "func", rule.answer) for rule in rules_of(rule_set) if callable(rule.answer)]
    homes = {
        module for module in map(inspect.getmodule, functions) if module and module.__name__ != rules_of.__module__
    }
    with ExitStack() as stack:
        for module in homes - {sys.modules.get(name) for name in cloudpickle.list_registry_pickle_by_value()}:
            cloudpickle.register_pickle_by_value(module)
            stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            return PackedRules(cloudpickle.dumps(rule_set))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(
                f"cannot send {rule_set.name} to the workers ({error}); give the path of its file"
            ) from None


def unpacked(options: Options) -> Options:
    rules = [pickle.loads(given.data) if isinstance(given, PackedRules) else given for given in options.rules]
    if isinstance(config := options.config, PackedMessage):
        config = message_class(config.name).FromString(config.data)
    return replace(options, config=config, rules=tuple(rules))


def entries_of(files: list[Path]) -> dict[Place, Entry]:
    return {file: Entry(file.stat().st_size, tag=None) for file in files}


def _files_of(place: Place) -> dict[Place, Entry]:
    place = archive_at(place) or place
    return entries_of(files_of_model(place)) if isinstance(place, Path) else dict(list_files(place).items())


@dataclass(frozen=True, slots=True)
class Task:
    label: str  # the model's path as the user would write it
    source: Place  # absolute, like `out_dir`
    out_dir: Place
    output: Path  # within `out_dir`
    options: Options  # portable
    force: bool
    deferred: Mapping[str, Place]  # options whose files the worker downloads or unpacks

    @property
    def target(self) -> Place:
        return self.out_dir / self.output

    @property
    def page(self) -> Path:
        """Within `out_dir`. Its name is short and plain whatever the model's is."""
        plain = re.sub(r"[^A-Za-z0-9]+", "-", str(self.output))[-60:].lstrip("-")
        return REPORTS_FOLDER / f"{plain}-{hashlib.sha256(bytes(self.output)).hexdigest()[:12]}.html"

    @property
    def receipt(self) -> Place:
        return self.out_dir / self.page.with_suffix(".receipt")

    @property
    def written(self) -> tuple[Place, ...]:
        return self.target, self.receipt, self.out_dir / self.page

    def input_files(self) -> dict[Place, Entry]:
        """All on which the output may depend."""
        prefix = self.options.checkpoint or (prefix_of(self.source) if isinstance(self.source, Path) else None)
        files = _files_of(self.source) | entries_of(checkpoint_files(prefix) if prefix else [])
        files |= entries_of([path for path in paths_in(self.options) if path.is_file()])
        for place in self.deferred.values():
            files |= _files_of(place)
        return files

    def record(self, status: str, seconds: float, **known: Any) -> Record:
        has_output = status != "failed"
        return {
            "version": SUMMARY_VERSION,
            "grappler_version": __version__,
            "input": self.label,
            "status": status,
            "output": str(self.output) if has_output else None,
            "page": str(self.page) if has_output else None,
            **dict.fromkeys(COUNTS),
            "seconds": round(seconds, 4),
            "error": None,
            "obstacles": None,
            "notes": [],
            **known,
        }
