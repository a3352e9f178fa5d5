"""Constants as OpenCV reads them. It never repeats a listed value, and finds an axis only in `int_val`."""

import numpy as np

from grappler.graph.catalog import Catalog
from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.program.program import Program
from grappler.rewrite.context import Context
from grappler.schema.dtypes import FLOAT, INT32

MAX_CHECKED_BYTES = 1024  # a larger constant is whole if it takes as many bytes as its values


def encode_constants(program: Program, _: Context) -> None:
    graph, edit = program.module.top.graph, Edit(program.module.top.graph)
    kinds = {kind: _encoded(graph.catalog, kind) for kind in graph.kinds_with_ops({"Const"})}
    for node in graph.with_ops({"Const"}):
        if (kind := kinds[graph.kind(node)]) is not graph.kind(node):
            edit.rewrite(node, kind)
    program.module.top.graph = edit.commit()


def _encoded(catalog: Catalog, kind: Kind) -> Kind:
    if kind.attrs.get("dtype") not in (FLOAT, INT32) or (value := kind.value) is None:
        return kind
    if value.size == 1 and value.dtype == np.int32:
        attrs = catalog.attr_protos(kind)
        attrs["value"].tensor.tensor_content, attrs["value"].tensor.int_val[:] = b"", [value.item()]
        return catalog.kind_of_protos("Const", attrs)
    return kind if catalog.encoded_size(kind) > value.nbytes > MAX_CHECKED_BYTES else catalog.constant(value)
