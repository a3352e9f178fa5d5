"""Values as people read them, in a terminal or on a page."""

import enum
from collections.abc import Sequence


class TextEnum(str, enum.Enum):
    """A member reads as its value. It is Python 3.11's StrEnum."""

    def __str__(self) -> str:
        return self.value


def printable(text: str) -> str:
    """With escapes for whatever a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_bytes(n_bytes: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if n_bytes < 1024:
            return f"{n_bytes:.0f} B" if unit == "B" else f"{n_bytes:.1f} {unit}"
        n_bytes /= 1024
    return f"{n_bytes:.2f} GiB"


def format_shape(shape: Sequence[int | None] | None) -> str:
    return "?" if shape is None else f"[{', '.join('?' if size is None else str(size) for size in shape)}]"
