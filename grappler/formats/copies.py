"""Temporary folders that hold what was unpacked or downloaded, so that all else reads plain files."""

import shutil
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from grappler.aliases import ALIASES
from grappler.errors import InputError
from grappler.formats.paths import Place


class Copy:
    """Its files are removed when nothing refers to it, or when the `sharing` block that it was made in ends."""

    def __init__(self, origin: Place | str) -> None:
        """`root` stands for this place, or for what has this label."""
        import tempfile

        self.root = Path(tempfile.mkdtemp(prefix="grappler-"), "copy")  # its maker makes it a file or a folder
        self.origin = origin
        self.permissions = 0o666  # at most these go to what is made of it
        self.left_out: dict[Path, str] = {}  # why each of these paths was not copied
        ALIASES[str(self.root)] = str(origin)
        self.remove = weakref.finalize(self, _remove, self.root)
        if (scope := _SCOPE.get()) is not None:
            scope.made.add(self)

    @contextmanager
    def filling(self) -> Iterator[None]:
        """A copy that could not be finished goes at once, though a traceback may refer to it for long."""
        try:
            yield
        except BaseException:
            self.remove()
            raise


class _Scope:
    def __init__(self) -> None:
        self.made: weakref.WeakSet[Copy] = weakref.WeakSet()
        self.shared: dict[Hashable, Copy | InputError] = {}


_SCOPE: ContextVar[_Scope | None] = ContextVar("scope", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """Around work that may read an input several times, and whose result refers to no file."""
    token = _SCOPE.set(scope := _Scope())
    try:
        yield
    finally:
        _SCOPE.reset(token)
        for copy in scope.made:
            copy.remove()


def shared(key: Hashable, make: Callable[[], Copy]) -> Copy:
    """Within `sharing`, a copy is made once, or fails once."""
    if (scope := _SCOPE.get()) is None:
        return make()
    if key not in scope.shared:
        try:
            scope.shared[key] = make()
        except InputError as error:
            scope.shared[key] = error
    if isinstance(outcome := scope.shared[key], InputError):
        raise outcome
    return outcome


def _remove(root: Path) -> None:
    shutil.rmtree(root.parent, ignore_errors=True)
    del ALIASES[str(root)]
