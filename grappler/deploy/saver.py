"""A new, small saver for the state that freezing leaves."""

import numpy as np

from grappler import protos
from grappler.formats.checkpoint import StoredTensor
from grappler.graph.core import Edit, Tensor
from grappler.graph.kinds import Kind
from grappler.ops.traits import REF_VARIABLES, VARIABLES
from grappler.program.resources import find_nodes
from grappler.schema import dtypes
from grappler.schema.messages import Message, serialize
from grappler_core.flags import NAMED

_CHECKPOINT_V2 = 2
_TABLE_EXPORTS = {"LookupTableImportV2": "LookupTableExportV2", "LookupTableImport": "LookupTableExport"}


def can_save(edit: Edit, resource: int, restorer: Kind | None) -> bool:
    return edit.op(resource) in VARIABLES or (restorer is not None and restorer.op in _TABLE_EXPORTS)


def add_saver(
    edit: Edit, meta_graph: Message, saved: dict[int, tuple[Kind | None, list[StoredTensor]]], variables: list[int]
) -> dict[str, StoredTensor]:
    """Or add to the one that an earlier call made. Returns the tensors for its checkpoint.

    `saved` gives each resource's restoring op and tensors; `variables` are all that stay.
    """
    reads = {node: _read(edit, node) for node in variables}
    tensors = {
        f"{edit.name(node)}/{i}": tensor for node, (_, stored) in saved.items() for i, tensor in enumerate(stored)
    }
    initializers: dict[int, int] = {}
    if saved:
        filename, restore_all, save_all = _ends(edit, meta_graph)
        keys, types = [key.encode() for key in tensors], tuple([tensor.dtype for tensor in tensors.values()])
        restorer_kind = edit.catalog.kind("RestoreV2", dtypes=types)
        restore = edit.create("state/RestoreV2", restorer_kind, _header(edit, filename, keys))
        values: list[Tensor] = []
        for node, (restorer, stored) in saved.items():
            restored = [(restore, len(values) + index) for index in range(len(stored))]
            initializers[node] = edit.add("/restore", restorer or _assignment(edit, node), [(node, 0), *restored], node)
            values += [reads[node]] if node in reads else _export(edit, node, edit.kind(initializers[node]))
            edit.add_control(restore_all, initializers[node])
        _save_too(edit, filename, save_all, keys, values)
    for node in variables:
        if edit.op(node) not in REF_VARIABLES:
            # One that is not restored is set by the init op.
            initializer = initializers.get(node) or edit.add("/initializer", edit.catalog.kind("NoOp"), [], node)
            key = "variables" if node in initializers else "local_variables"
            declare_variable(edit, meta_graph, key, node, reads[node][0], initializer)
    return tensors


def _ends(edit: Edit, meta_graph: Message) -> list[int]:
    """The saver's nodes for the file's name, for restoring and for saving."""
    catalog, saver = edit.catalog, meta_graph.saver_def
    if saver.restore_op_name:
        return find_nodes(edit.graph, [saver.filename_tensor_name, saver.restore_op_name, saver.save_tensor_name])
    filename = _strings(edit, "filename", b"model")
    restore_all = edit.create("state/restore_all", catalog.kind("NoOp"), [])
    save_all = edit.create("state/save_all", catalog.kind("Identity", T=dtypes.STRING), [filename])
    for node in (restore_all, save_all):
        edit.set_roles(node, NAMED)
    saver.filename_tensor_name = f"{edit.name(filename[0])}:0"
    saver.save_tensor_name = f"{edit.name(save_all)}:0"
    saver.restore_op_name = edit.name(restore_all)
    saver.version = _CHECKPOINT_V2
    return [filename[0], restore_all, save_all]


def _save_too(edit: Edit, filename: int, save_all: int, keys: list[bytes], values: list[Tensor]) -> None:
    """One op must write all: a second would replace the first one's files."""
    for earlier in [node for node in edit.controls(save_all) if edit.op(node) == "SaveV2"]:
        earlier_keys = edit.constant(edit.input(earlier, 1))
        assert earlier_keys is not None
        keys, values = [*earlier_keys, *keys], [*edit.inputs(earlier)[3:], *values]
        edit.remove_controls(save_all, {earlier})
    kind = edit.catalog.kind("SaveV2", dtypes=tuple([edit.dtype(value) % dtypes.REF_OFFSET for value in values]))
    edit.add_control(save_all, edit.create("state/SaveV2", kind, _header(edit, filename, keys) + values))


def _header(edit: Edit, filename: int, keys: list[bytes]) -> list[Tensor]:
    return [(filename, 0), _strings(edit, "keys", keys), _strings(edit, "slices", [b""] * len(keys))]


def _strings(edit: Edit, name: str, values: list[bytes] | bytes) -> Tensor:
    return edit.create(f"state/{name}", edit.catalog.constant(np.array(values, object)), []), 0


def _read(edit: Edit, variable: int) -> Tensor:
    if edit.op(variable) in REF_VARIABLES:
        return variable, 0
    return edit.add_op("/read", "ReadVariableOp", [(variable, 0)], variable, dtype=edit.attrs(variable)["dtype"])


def _assignment(edit: Edit, variable: int) -> Kind:
    dtype = edit.attrs(variable)["dtype"]
    if edit.op(variable) in REF_VARIABLES:
        return edit.catalog.kind("Assign", T=dtype)
    return edit.catalog.kind("AssignVariableOp", dtype=dtype)


def _export(edit: Edit, table: int, restorer: Kind) -> list[Tensor]:
    types = {"Tkeys": restorer.attrs["Tin"], "Tvalues": restorer.attrs["Tout"]}
    node, _ = edit.add_op("/export", _TABLE_EXPORTS[restorer.op], [(table, 0)], table, **types)
    return [(node, 0), (node, 1)]


def declare_variable(edit: Edit, meta_graph: Message, key: str, variable: int, read: int, initializer: int) -> None:
    """tf.saved_model.load gives each loaded copy its own variable only if a collection lists it."""
    for node in (read, initializer):
        edit.set_roles(node, NAMED)
    entry = protos.VariableDef(
        variable_name=f"{edit.name(variable)}:0",
        snapshot_name=f"{edit.name(read)}:0",
        initializer_name=edit.name(initializer),
        is_resource=True,
    )
    meta_graph.collection_def[key].bytes_list.value.append(serialize(entry))
