"""HTML as a tree. Every string in it is text, escaped when the tree is rendered: there is no way to add raw markup."""

from dataclasses import dataclass
from html import escape
from typing import TypeAlias

from grappler.wording import printable

_VOID_TAGS = frozenset({"meta"})


@dataclass(frozen=True)
class Element:
    name: str
    children: "tuple[Content, ...]"
    attributes: dict[str, str | float | None]


Content: TypeAlias = Element | str | None


def tag(name: str, /, *children: Content, **attributes: str | float | None) -> Element:
    """`class_` stands for class and `aria_label` for aria-label. Whatever is None is left out."""
    return Element(name, children, {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items()})


def render(content: Content) -> str:
    if not isinstance(content, Element):
        return escape(printable(content or ""), quote=False)
    attributes = "".join(
        f' {key}="{escape(printable(value)) if isinstance(value, str) else round(value, 1)}"'
        for key, value in content.attributes.items()
        if value is not None
    )
    end = "" if content.name in _VOID_TAGS else f"</{content.name}>"
    return f"<{content.name}{attributes}>{''.join(map(render, content.children))}{end}"
