"""The files that go into a SavedModel's folder beside its graph: weights, assets and whatever else was there."""

from pathlib import Path

from grappler.formats import folders
from grappler.formats.model import CarriedFile
from grappler.ops.traits import VARIABLES
from grappler.program.program import Program


def has_variables(program: Program) -> bool:
    return bool(program.module.top.graph.with_ops(VARIABLES))


def carried_files(program: Program, notes: list[str]) -> dict[Path, CarriedFile]:
    carried = dict(program.file.carried)
    if program.is_for_serving:
        carried.pop(folders.KERAS_FILE, None)  # it describes layers whose functions are gone
    if program.is_frozen or program.checkpoint:
        carried = {path: file for path, file in carried.items() if path.parts[0] != folders.VARIABLES_PREFIX.parts[0]}
    if program.is_frozen or not has_variables(program) or folders.VARIABLES_PREFIX.with_suffix(".index") in carried:
        return carried
    prefix = program.checkpoint or folders.default_checkpoint(program.file)
    if prefix is None or not Path(f"{prefix}.index").is_file():
        if not program.file.is_saved_model:
            notes.append("the model has variables but no checkpoint, so they have no values; see --checkpoint")
        return carried
    for file in folders.checkpoint_files(prefix):
        carried[Path(f"{folders.VARIABLES_PREFIX}{file.name.removeprefix(prefix.name)}")] = CarriedFile.at(file)
    return carried
