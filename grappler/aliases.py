"""Users know a temporary copy by the name of the archive or URL that it was made from."""

ALIASES: dict[str, str] = {}  # by the path of each copy that exists


def as_given(text: str) -> str:
    """With the name of each copy in the place of its path."""
    for path, name in ALIASES.copy().items():  # other threads make copies too
        text = text.replace(path, name)
    return text
