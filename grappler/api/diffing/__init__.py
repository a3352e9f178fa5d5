"""`diff`: two models side by side, as plain data. Nothing is run."""

from collections import Counter
from typing import Any

from grappler.api.diffing.ends import compare_ends
from grappler.api.diffing.matching import compare_weights
from grappler.api.diffing.weights import Weight, list_weights, open_checkpoint
from grappler.api.loading import file_of
from grappler.api.options import Options
from grappler.formats.model import ModelFile
from grappler.formats.reading import select_meta_graphs
from grappler.program.program import Program
from grappler.program.roles import Roles
from grappler.program.survey import constant_sizes

FORMAT_VERSION = 1


def diff(a: Any, b: Any, options: Options) -> dict[str, Any]:
    """What `grappler diff --json` prints. `options.checkpoint` is that of A, and of B if it brings none."""
    first = _load(file_of(a), options.tags, ())
    second = _load(file_of(b), options.tags, tuple(first.source.tags))
    weights = (
        list_weights(first, open_checkpoint(first, options.checkpoint, None)),
        list_weights(second, open_checkpoint(second, None, options.checkpoint)),
    )
    ops = first.module.count_ops_read(), second.module.count_ops_read()
    return {
        "version": FORMAT_VERSION,
        "a": _describe(first, weights[0]),
        "b": _describe(second, weights[1]),
        **{side: compare_ends(first, second, side) for side in ("inputs", "outputs")},
        "ops": _compare_ops(*ops),
        "weights": compare_weights(*weights),
        "notes": list(dict.fromkeys(first.file.notes + second.file.notes)),
    }


def _load(file: ModelFile, tags: tuple[str, ...] | None, likely_tags: tuple[str, ...]) -> Program:
    source = file.meta_graphs[0]
    if len(file.meta_graphs) > 1 and tags is None:
        source = next((each for each in file.meta_graphs if set(each.tags) == set(likely_tags)), source)
        file.notes.append(f"of {file.label}, the tags {','.join(source.tags)!r} are shown; --tags chooses others")
    elif tags is not None and source.tags:
        (source,) = select_meta_graphs(file, list(tags))
    program = Program.load(file, source, Roles())
    program.module.library.load(program.module.functions_read)
    program.module.exported = program.module.functions_read
    return program


def _describe(program: Program, weights: list[Weight]) -> dict[str, Any]:
    return {
        "path": program.file.label,
        "format": program.file.format.value,
        "tags": program.source.tags,
        "nodes": program.module.n_nodes_read,
        "functions": len(program.module.functions_read),
        "constant_bytes": sum(n_bytes for n_bytes, _, _ in constant_sizes(program.module)),
        "variable_bytes": sum(weight.n_bytes for weight in weights if weight.is_variable),
    }


def _compare_ops(a: Counter[str], b: Counter[str]) -> list[dict[str, Any]]:
    """The largest change first."""
    ops = sorted({*a, *b}, key=lambda op: (-abs(a[op] - b[op]), op))
    return [{"op": op, "a": a[op], "b": b[op]} for op in ops]
