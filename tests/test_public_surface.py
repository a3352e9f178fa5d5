"""A public name is kept for good. Additions pass; a removal or a changed argument fails.

`python tests/test_public_surface.py` adds what is new to public_surface.txt, and takes nothing out of it.
"""

import dataclasses
import inspect
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import click

import grappler
from grappler import cli
from grappler.api.options import SPECS
from grappler.passes.table import PASSES

PINNED = Path(__file__).with_name("public_surface.txt")
_SPECIAL_METHODS = {"__contains__", "__getitem__", "__iter__", "__len__"}
_MADE_BY_US = {"Edit", "Graph", "Node", "Program", "Result", "Tensor"}  # so their constructors are private


def parameters(path, function) -> Iterator[str]:
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = f"{position}: " * (parameter.kind < parameter.KEYWORD_ONLY)
        default = getattr(getattr(parameter.default, "DESCRIPTOR", None), "name", parameter.default)
        yield f"{path}({place}{parameter.replace(annotation=parameter.empty, default=default)})"
    required = [p for p in inspect.signature(function).parameters.values() if p.default is p.empty]
    yield f"{path} requires {sum(p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in required)}"


def facts_of(path, value) -> Iterator[str]:
    if isinstance(value, ModuleType):
        for name in value.__all__:
            yield from facts_of(f"{path}.{name}", getattr(value, name))
    elif inspect.isfunction(value):
        yield from parameters(path, value)
    else:
        yield path
    if inspect.isclass(value) and str(value.__module__).startswith("grappler.") and not issubclass(value, Exception):
        if value.__name__ not in _MADE_BY_US:
            yield from parameters(path, value)
        if dataclasses.is_dataclass(value):
            yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
        for name, member in vars(value).items():
            if not name.startswith("_") or name in _SPECIAL_METHODS:
                yield from facts_of(f"{path}.{name}", member)


def flags() -> Iterator[str]:
    context = click.Context(cli.grappler)
    for name in cli.grappler.list_commands(context):
        for position, parameter in enumerate(cli.grappler.get_command(context, name).params):
            if isinstance(parameter, click.Argument):
                yield f"grappler {name}: argument {position} is {parameter.name}"
            else:
                value = " VALUE" * (not parameter.is_flag) + "..." * parameter.multiple
                yield from (f"grappler {name} {spelling}{value}" for spelling in parameter.opts)


def surface() -> set[str]:
    report = grappler.optimize(Path(__file__).parents[1] / "examples/classifier.pbtxt").report
    return {
        *facts_of("grappler", grappler),
        *facts_of("grappler.rules.op.declare", type(grappler.rules.op).declare),
        *flags(),
        *(f"option {name}" for name in SPECS),
        *(f"pass {entry.name}" for entry in PASSES),
        *(f"report.{name}" for name in report),
        *(f"report.{name}[].{key}" for name in ("passes", "largest_constants") for key in report[name][0]),
    }


def test_nothing_public_is_gone_or_changed():
    pinned = set(PINNED.read_text().splitlines())
    assert pinned and sorted(pinned - surface()) == []


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in sorted({*PINNED.read_text().splitlines(), *surface()})))
