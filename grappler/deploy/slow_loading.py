"""The note of a plain --freeze on weights that TensorFlow will be slow to load."""

from grappler.functions.module import Module
from grappler.wording import format_bytes
from grappler_core.flags import CONST

MIN_SLOW_BYTES = 32 << 20


def note_slow_loading(module: Module, notes: list[str]) -> None:
    kinds = {kind for scope in module.scopes() for kind in scope.graph.kinds_having(CONST)}
    if (n_bytes := sum(map(module.catalog.encoded_size, kinds))) >= MIN_SLOW_BYTES:
        notes.append(
            f"TensorFlow needs much time and memory to load {format_bytes(n_bytes)} of constants; "
            "to run the model there, give --target serving, which keeps the weights in a checkpoint"
        )
