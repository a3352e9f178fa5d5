"""The size of a whole model: its graphs, what describes them, its variables and its assets."""

from grappler.formats import folders, prefixes
from grappler.ops.traits import VARIABLES
from grappler.program.program import Program


def bytes_beside_graphs(programs: list[Program]) -> tuple[int, int]:
    """Before and after. Variables that are not frozen count on both sides, wherever the output goes."""
    carried = programs[0].file.carried
    assets = sum(
        file.stamp[0] for path, file in carried.items() if file.stamp and path.is_relative_to(folders.ASSETS_FOLDER)
    )
    variables_before = variables_after = _checkpoint_bytes(programs[0])
    if all(program.is_frozen for program in programs):
        tensors = {key: tensor.data for program in programs for key, tensor in program.new_checkpoint.items()}
        variables_after = sum(sum(map(len, data)) if isinstance(data, list) else len(data) for data in tensors.values())
    headers_before = sum(program.source.header.ByteSize() for program in programs)
    # Next to nothing is left of a frozen model's, and one file has none.
    headers_after = sum(program.meta_graph.ByteSize() for program in programs if not program.is_frozen)
    return assets + variables_before + headers_before, assets + variables_after + headers_after


def _checkpoint_bytes(program: Program) -> int:
    file = program.file
    if program.checkpoint is None and file.is_saved_model:  # as they were: the output may have replaced them since
        carried = file.carried.items()
        return sum(f.stamp[0] for path, f in carried if f.stamp and path.is_relative_to(folders.VARIABLES_FOLDER))
    prefix = program.checkpoint or (file.path and prefixes.prefix_of(file.path.absolute()))
    if prefix is None or not program.module.graph_read.with_ops(VARIABLES):
        return 0
    return sum(path.stat().st_size for path in prefixes.checkpoint_files(prefix))
