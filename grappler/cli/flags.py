"""The flags that several commands share, made from the declarations in grappler.options."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import click

from grappler.api.options import SPECS

Command = TypeVar("Command", bound=Callable[..., Any])


def option_flags(names: Iterable[str] = SPECS) -> Callable[[Command], Command]:
    """Each arrives as a keyword argument fit for `Options.of`: None if it was not given."""

    def decorate(command: Command) -> Command:
        for name in reversed(list(names)):
            spec, flag = SPECS[name], f"--{name.replace('_', '-')}"
            form: dict[str, Any] = (
                {"metavar": spec.metavar, "multiple": spec.is_repeatable} if spec.metavar else {"is_flag": True}
            )
            command = click.option(flag, help=spec.help, callback=_none_if_absent, **form)(command)
        return command

    return decorate


def _none_if_absent(_context: click.Context, _parameter: click.Parameter, value: Any) -> Any:
    return None if value in ((), False) else value
