"""The files that go into a SavedModel's folder beside its graph: weights, assets and whatever else was there."""

from collections.abc import Iterator
from pathlib import Path

from grappler.errors import InputError
from grappler.formats import detection, folders, prefixes
from grappler.formats.model import CarriedFile
from grappler.formats.reading import asset_files
from grappler.functions.calls import USES_FUNCTION
from grappler.graph.core import Graph
from grappler.graph.names import node_name
from grappler.ops.traits import VARIABLES
from grappler.program.object_graph import CHECKPOINT_KEY
from grappler.program.program import Program
from grappler_core.prune import close_fanin

_RESTORE_OPS = frozenset({"RestoreV2", "RestoreSlice", "Restore"})  # the second input of each holds its keys


def has_variables(program: Program) -> bool:
    return bool(program.module.top.graph.with_ops(VARIABLES))


def check_sources(program: Program) -> None:
    """Refuse what is wrong whatever the output: a checkpoint that was named and is not there, a link that strays."""
    folders.check_complete(program.file, folders.ASSETS_FOLDER)
    if program.checkpoint is not None:
        from grappler.formats.checkpoint import open_index

        prefixes.check_links(program.checkpoint, open_index(program.checkpoint).path)


def carried_files(program: Program, notes: list[str]) -> dict[Path, CarriedFile]:
    """By path within the folder. Raises unless the weights and assets that a loader will read are there and whole."""
    carried = dict(program.file.carried)
    if program.is_for_serving:
        carried.pop(folders.KERAS_FILE, None)  # it describes layers whose functions are gone
    if program.is_frozen or program.checkpoint:
        carried = {path: file for path, file in carried.items() if not path.is_relative_to(folders.VARIABLES_FOLDER)}
    if not program.is_frozen:
        carried = _weights(program, notes) | carried
    _check_assets(program, carried)
    return carried


def _weights(program: Program, notes: list[str]) -> dict[Path, CarriedFile]:
    keys = list(_restored_keys(program))
    if program.meta_graph.HasField("object_graph_def") and has_variables(program) and CHECKPOINT_KEY not in keys:
        keys.append(CHECKPOINT_KEY)  # tf.saved_model.load needs no saver, and starts from this
    if not (keys or has_variables(program) or program.file.is_saved_model):
        return {}
    prefix = program.checkpoint or folders.default_checkpoint(program.file)
    if prefix is None or not prefixes.has_index(prefix):
        if keys:
            where = "" if prefix is None else f": {prefixes.index_path(prefix)} does not exist"
            raise InputError(f"the weights of {program.file.label} are missing{where}; name them with --checkpoint")
        if not program.file.is_saved_model:
            notes.append("the model has variables but no checkpoint, so they have no values; see --checkpoint")
        return {}
    from grappler.formats.checkpoint import Checkpoint

    checkpoint = Checkpoint(prefix)
    checkpoint.check_shards()
    if missing := [key for key in keys if key not in checkpoint]:
        raise InputError(
            f"the checkpoint {prefix} lacks {len(missing):,} of the {len(keys):,} tensors that the model restores, "
            f"such as {missing[0]!r}"
        )
    return {
        Path(f"{prefixes.VARIABLES_PREFIX}.{file.name.rpartition('.')[2]}"): CarriedFile.at(file)
        for file in checkpoint.paths
    }


def _restored_keys(program: Program) -> Iterator[str]:
    """Those that the saver's restore op reads, itself or in the functions that it calls."""
    graph, library = program.module.top.graph, program.module.library
    if (restore_op := graph.find(node_name(program.meta_graph.saver_def.restore_op_name))) is None:
        return
    needed = close_fanin(graph, roots=[restore_op])
    yield from (key for node in graph.with_ops(_RESTORE_OPS) if needed[node] for key in _keys_read(graph, node))
    calls = [node for node in graph.having(USES_FUNCTION) if needed[node]]
    for function in library.reachable(called for node in calls for called in library.named_by_kind(graph.kind(node))):
        if (body := function.body) is not None:
            yield from (key for node in body.graph.with_ops(_RESTORE_OPS) for key in _keys_read(body.graph, node))


def _keys_read(graph: Graph, restore: int) -> list[str]:
    """Empty if they are computed."""
    value = graph.kind(inputs[1][0]).value if len(inputs := graph.inputs(restore)) > 1 else None
    if value is None or value.dtype != object:
        return []
    return [key.decode(errors="surrogateescape") for key in value.flat]


def _check_assets(program: Program, carried: dict[Path, CarriedFile]) -> None:
    for asset in asset_files(program.meta_graph):
        if (relative := folders.ASSETS_FOLDER / asset.filename) not in carried:
            raise InputError(f"{program.file.label} needs the file {relative}, which is missing")
    for relative, file in carried.items():
        if relative.is_relative_to(folders.ASSETS_FOLDER):
            detection.refuse_pointer(file.path)
