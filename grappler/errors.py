"""The errors we raise. Only their base class is public."""

import os

from grappler.aliases import as_given


class GrapplerError(Exception):
    """Base of every error that grappler raises."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(as_given(each) if isinstance(each, str) else each for each in arguments))


class InputError(GrapplerError, ValueError):
    """A model, an option or a path is at fault, and the message says how."""


class RuleError(InputError):
    """A user's rule is at fault, and the message names it."""


class MismatchError(GrapplerError):
    """Running two models gave different answers."""


class PassError(GrapplerError):
    """A pass failed or left a broken graph: a bug of ours."""


def checks_itself() -> bool:
    """Whether to look for bugs of ours at some cost in time, as the tests do."""
    return bool(os.environ.get("GRAPPLER_VERIFY_PASSES"))
