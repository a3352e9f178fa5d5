"""Telling whether a file is what it was."""

import hashlib
from pathlib import Path

from grappler.formats.paths import Place

_PIECE_BYTES = 1 << 18


def digest_content(place: Place) -> str:
    digest = hashlib.sha256()
    if isinstance(place, Path):
        with place.open("rb") as file:
            while piece := file.read(_PIECE_BYTES):
                digest.update(piece)
    else:
        for piece in place.pieces(_PIECE_BYTES):
            digest.update(piece)
    return digest.hexdigest()
