"""Writes out the attributes that have their default value, for importers that know no op's signature."""

from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.program.program import Program
from grappler.rewrite.context import Context


def write_defaults(program: Program, _: Context) -> None:
    catalog = program.module.catalog

    def completed(kind: Kind) -> Kind:
        if kind.signature is None or kind.signature.defaults.keys() <= catalog.attr_entries(kind).keys():
            return kind
        defaults = {a.name: a.default_value for a in kind.signature.op_def.attr if a.HasField("default_value")}
        return catalog.kind_of_protos(kind.op, defaults | dict(catalog.attr_protos(kind)))

    for scope in program.module.scopes():
        graph, edit = scope.graph, Edit(scope.graph)
        ops = graph.count_ops().keys() - {"Const"}
        kinds = {kind: completed(kind) for kind in graph.kinds_with_ops(ops)}
        for node in graph.with_ops(ops):
            if (kind := kinds[graph.kind(node)]) is not graph.kind(node):
                edit.rewrite(node, program.module.library.settle(kind))
        scope.graph = edit.commit()
