"""A new, small saver for the state that freezing leaves."""

import numpy as np

from grappler import protos
from grappler.formats.checkpoint import StoredTensor
from grappler.graph.core import Edit, Tensor
from grappler.graph.kinds import Kind
from grappler.ops.traits import REF_VARIABLES, VARIABLES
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
    """Returns its checkpoint. `saved` gives each resource's restoring op and tensors; `variables` are all that stay."""
    catalog = edit.catalog

    def strings(name: str, values: list[bytes] | bytes) -> Tensor:
        return edit.create(f"state/{name}", catalog.constant(np.array(values, object)), []), 0

    reads = {node: _read(edit, node) for node in variables}
    tensors = {
        f"{edit.name(node)}/{i}": tensor for node, (_, stored) in saved.items() for i, tensor in enumerate(stored)
    }
    initializers: dict[int, int] = {}
    if saved:
        filename, types = strings("filename", b"model"), tuple([tensor.dtype for tensor in tensors.values()])
        header = [filename, strings("keys", [key.encode() for key in tensors]), strings("slices", [b""] * len(tensors))]
        restore = edit.create("state/RestoreV2", catalog.kind("RestoreV2", dtypes=types), header)
        values: list[Tensor] = []
        for node, (restorer, stored) in saved.items():
            restored = [(restore, len(values) + index) for index in range(len(stored))]
            initializers[node] = edit.add("/restore", restorer or _assignment(edit, node), [(node, 0), *restored], node)
            values += [reads[node]] if node in reads else _export(edit, node, edit.kind(initializers[node]))
        restore_all = edit.create("state/restore_all", catalog.kind("NoOp"), [])
        for node in initializers.values():
            edit.add_control(restore_all, node)
        save_all = edit.create("state/save_all", catalog.kind("Identity", T=dtypes.STRING), [filename])
        edit.add_control(save_all, edit.create("state/SaveV2", catalog.kind("SaveV2", dtypes=types), header + values))
        for node in (restore_all, save_all):
            edit.set_roles(node, NAMED)
        meta_graph.saver_def.CopyFrom(
            protos.SaverDef(
                filename_tensor_name=f"{edit.name(filename[0])}:0",
                save_tensor_name=f"{edit.name(save_all)}:0",
                restore_op_name=edit.name(restore_all),
                version=_CHECKPOINT_V2,
            )
        )
    for node in variables:
        if edit.op(node) not in REF_VARIABLES:
            _declare(edit, meta_graph, node, reads[node][0], initializers.get(node))
    return tensors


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


def _declare(edit: Edit, meta_graph: Message, variable: int, read: int, initializer: int | None) -> None:
    """tf.saved_model.load gives each loaded copy its own variable only if a collection lists it."""
    key = "local_variables" if initializer is None else "variables"
    if initializer is None:  # the init op sets it
        initializer = edit.add("/initializer", edit.catalog.kind("NoOp"), [], variable)
    for node in (read, initializer):
        edit.set_roles(node, NAMED)
    entry = protos.VariableDef(
        variable_name=f"{edit.name(variable)}:0",
        snapshot_name=f"{edit.name(read)}:0",
        initializer_name=edit.name(initializer),
        is_resource=True,
    )
    meta_graph.collection_def[key].bytes_list.value.append(serialize(entry))
