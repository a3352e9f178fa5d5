"""What an experiment needs of a way to load and run a model."""

import re
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeAlias, TypeVar

from grappler.errors import GrapplerError
from grappler.schema.dtypes import Array
from grappler.verification.comparison import Kind

Values: TypeAlias = dict[str, Array]
Answer: TypeAlias = dict[str, Array | None]  # by label; None for a node that is only run

_MAX_REASON_CHARACTERS = 300


class RunFailure(Exception):
    """A model could not be loaded or run. `is_final` if no other input could help."""

    def __init__(self, reason: str, is_final: bool = False) -> None:
        super().__init__(reason)
        self.is_final = is_final


@dataclass(kw_only=True, eq=False)
class Call:
    """Something to run in both models. Each loader adds how."""

    name: str
    labels: list[str]  # the outputs that are known before it runs, or else its name
    kind: Kind = Kind.OUTPUT
    is_optional: bool = False  # nobody asked for it by name, so it is no error if the original cannot run it
    may_be_random: bool = False
    has_gradient: bool = True  # worth taking, in a trainable model
    fault: str = ""  # why the optimized model cannot make this call at all


C = TypeVar("C", bound=Call)
C_contra = TypeVar("C_contra", bound=Call, contravariant=True)


class Loaded(Protocol[C_contra]):
    """A model in memory, with its state. Both methods raise RunFailure."""

    def find_feeds(self, call: C_contra) -> list[Values]:
        """Inputs on which the call runs. Only asked of the original."""

    def run(self, call: C_contra, feed: Values) -> Answer: ...


class Loader(ABC, Generic[C]):
    name: str  # as users know it

    @abstractmethod
    def load(self) -> AbstractContextManager[Loaded[C]]:
        """The model in its first state, each time. Raises RunFailure."""


@contextmanager
def running() -> Iterator[None]:
    """Around calls into TensorFlow, whose loaders meet a broken model with exceptions of every class."""
    try:
        yield
    except (RunFailure, GrapplerError, MemoryError):
        raise
    except Exception as error:
        *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
        if innermost.f_globals.get("__name__", "").startswith("grappler."):
            raise  # a bug of ours must not pass for a model that does not load
        from tensorflow import errors

        # TensorFlow puts a traceback of our own code first.
        text = getattr(error, "message", f"{type(error).__name__}: {error}").partition("Original stack trace")[0]
        text = re.sub(r"Graph execution error:.*?(?=\nNode: |\Z)", "", text, flags=re.DOTALL) or text
        text = re.sub(r"Detected at node .*\n\n", "", text, flags=re.DOTALL).removeprefix("Graph execution error:")
        final = (errors.DeadlineExceededError, errors.FailedPreconditionError, errors.NotFoundError)
        raise RunFailure(" ".join(text.split())[:_MAX_REASON_CHARACTERS], isinstance(error, final)) from error
