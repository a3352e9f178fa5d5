"""A GrapplerItem from a MetaGraphDef, as TensorFlow's item builder makes one."""

import math
import os
import sys
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from grappler import protos
from grappler.api.item import GrapplerItem, fed_names, kept_names
from grappler.errors import InputError
from grappler.formats.folders import check_asset_name
from grappler.formats.reading import blaming, read_model
from grappler.functions.module import Module
from grappler.graph.attributes import shape_of_proto
from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.graph.names import find_tensor, node_name
from grappler.graph.tensors import MAX_EXPANDED_BYTES, MAX_RANK
from grappler.ops.facts import Shape
from grappler.ops.traits import PLACEHOLDERS
from grappler.passes.driver import Plan, run_plan
from grappler.passes.table import passes_named
from grappler.program import collections
from grappler.program.roles import Roles
from grappler.rewrite.context import Context, Settings
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message
from grappler_core.flags import FETCHABLE

TABLE_INIT_SECONDS = 1800

_FAKE_CYCLES: dict[int, list[Any]] = {
    dtypes.FLOAT: [index / 10 for index in range(7)],
    dtypes.INT64: list(range(7)),
    dtypes.STRING: [b""],
}


@dataclass(kw_only=True)
class ItemConfig:
    ignore_user_placement: bool = True
    ignore_colocation: bool = True
    placeholder_unknown_output_shape_dim: int = -1  # if 0 or more, the size of each unknown dimension
    assets_directory_override: str = ""
    feed_nodes: Collection[str] = field(default_factory=set)  # none: every placeholder
    fetch_nodes: Collection[str] = field(default_factory=set)  # none: the collection train_op
    erase_noinline_attributes: bool = False  # only with inline_functions
    prune_graph: bool = False
    apply_optimizations: bool = False
    inline_functions: bool = False


def item_from_meta_graph(id: str, meta_graph: Any, config: ItemConfig | None = None) -> GrapplerItem:
    """The item of a MetaGraphDef, ours or TensorFlow's, which is left as it is. Its graph is of the same kind.

    Raises GrapplerError, with the reason, where TensorFlow would return no item.
    """
    config = config or ItemConfig()
    item = build_item(id, meta_graph, config)
    if not config.assets_directory_override:
        _check_recorded_assets(meta_graph)
    return item


def build_item(id: str, meta_graph: Any, config: ItemConfig) -> GrapplerItem:
    """Likewise, for a graph that will not be run here: its assets need not be where it recorded them."""
    if not id:
        raise InputError("an item's id must not be empty")
    if getattr(getattr(meta_graph, "DESCRIPTOR", None), "name", None) != "MetaGraphDef":
        raise InputError(f"an item is built from a MetaGraphDef, not from {type(meta_graph).__name__}")
    builder = _Builder(meta_graph, config)
    builder.item.id = id
    builder.item.graph = type(meta_graph.graph_def).FromString(builder.graph_bytes())
    if builder.plan.settings.erase_noinline:
        for function in builder.item.graph.library.function:
            function.attr.pop("_noinline", None)
    return builder.item


class _Builder:
    def __init__(self, meta_graph: Message, config: ItemConfig) -> None:
        self._config, self._nodes = config, meta_graph.graph_def.node
        (read,) = read_model(meta_graph).meta_graphs
        self._meta_graph = read.header
        with blaming("the MetaGraph"):
            self._module = Module(read.data, read.header.meta_info_def.stripped_op_list.op)
        self._edit = Edit(self._module.top.graph.marked(everywhere=FETCHABLE))
        self._feed: dict[str, Array | None] = dict.fromkeys(sorted(map(node_name, config.feed_nodes)))
        self.item = GrapplerItem(fetch=sorted(set(map(node_name, config.fetch_nodes))))

        self._add_fetches()
        self._add_init_ops()
        self._add_assets()
        self._add_collections()
        self._add_placeholders()
        self.item.feed = list(self._feed.items())
        for role, names in (("feed", self._feed), ("fetch", self.item.fetch), ("init op", self.item.init_ops)):
            for name in names:
                find_tensor(self._edit.graph, name, role)

    def _nodes_of(self, key: str) -> list[str]:
        return list(map(node_name, collections.node_list(self._meta_graph, key)))

    def _add_fetches(self) -> None:
        self.item.fetch = self.item.fetch or self._nodes_of("train_op")
        outputs: dict[str, None] = {}
        for key, signature in sorted(self._meta_graph.signature_def.items()):
            for _, info in sorted(signature.inputs.items()):
                self._feed |= {name: value for name, value in self._tensors(key, info) if self._feed.get(name) is None}
            for _, info in sorted(signature.outputs.items()):
                outputs |= {name: None for name, _ in self._tensors(key, info, with_values=False)}
        self.item.fetch += outputs
        if not self.item.fetch:
            raise InputError(
                "the MetaGraph has nothing to fetch: no signature, no train_op collection and no fetch_nodes"
            )

    def _tensors(self, signature: str, info: Message, with_values: bool = True) -> list[tuple[str, Array | None]]:
        size = max(1, self._config.placeholder_unknown_output_shape_dim)
        parts: list[tuple[str, int, Shape]] = [(info.name, info.dtype, self._sized(shape_of_proto(info.tensor_shape)))]
        if info.HasField("coo_sparse"):
            parts = [
                (info.coo_sparse.values_tensor_name, info.dtype, (size,)),
                (info.coo_sparse.indices_tensor_name, dtypes.INT64, (size, size)),
                (info.coo_sparse.dense_shape_tensor_name, dtypes.INT64, (size,)),
            ]
        if not all(name for name, _, _ in parts):
            raise InputError(f"the signature {signature!r} has a tensor without a name, such as a composite one")
        return [(node_name(name), _fake_value(dtype, shape) if with_values else None) for name, dtype, shape in parts]

    def _sized(self, shape: Shape) -> Shape:
        size = self._config.placeholder_unknown_output_shape_dim
        return shape if shape is None or size < 0 else tuple([size if dim is None else dim for dim in shape])

    def _add_init_ops(self) -> None:
        for key in collections.VARIABLE_KEYS:
            variables = collections.parsed_entries(self._meta_graph, key, protos.VariableDef)
            self.item.init_ops += [node_name(v.initializer_name) for v in variables if v.initializer_name]
        tables = self._nodes_of("table_initializer")
        self.item.init_ops += tables
        self.item.expected_init_time = TABLE_INIT_SECONDS * len(tables)

    def _add_assets(self) -> None:
        graph, folder = self._edit.graph, self._config.assets_directory_override
        if not folder:
            for name in self._nodes_of("asset_filepaths"):
                find_tensor(graph, name, "asset")
            return
        for asset in collections.parsed_entries(
            self._meta_graph, "saved_model_assets", protos.AssetFileDef, lenient=True
        ):
            check_asset_name(asset.filename, "the MetaGraph")
            _check_asset_exists(path := str(Path(folder, asset.filename)))
            if (node := graph.find(node_name(asset.tensor_info.name))) is not None and graph.op(node) == "Const":
                value = graph.kind(node).value
                if value is None or value.dtype != object or value.size != 1:
                    raise InputError(f"the asset node {graph.name(node)!r} does not hold exactly one string")
                self._edit.rewrite(node, graph.catalog.constant(np.full(value.shape, os.fsencode(path), object)))

    def _add_collections(self) -> None:
        item, meta_graph = self.item, self._meta_graph
        item.queue_runners = collections.parsed_entries(meta_graph, "queue_runners", protos.QueueRunnerDef)
        for runner in item.queue_runners:
            if not runner.cancel_op_name:
                raise InputError(f"the queue runner of {runner.queue_name!r} has no cancel op")
        item.keep_ops = [name for key in sorted(meta_graph.collection_def) for name in self._nodes_of(key)]
        savers = [meta_graph.saver_def]
        if "savers" in meta_graph.collection_def:
            savers = [
                s
                for s in collections.parsed_entries(meta_graph, "savers", protos.SaverDef, lenient=True)
                if s.filename_tensor_name
            ]
        for saver in savers[:1]:
            item.save_op, item.restore_op = saver.save_tensor_name, saver.restore_op_name
            item.save_restore_loc_tensor = saver.filename_tensor_name

    def _add_placeholders(self) -> None:
        graph, feeds_all = self._edit.graph, not self._config.feed_nodes
        for node in graph.with_ops(PLACEHOLDERS):
            name, written = graph.name(node), graph.catalog.attr_protos(graph.kind(node))
            for attr in ("dtype", "shape"):
                if attr not in written:
                    raise InputError(f"the placeholder {name!r} has no {attr} attribute")
            shape = declared = shape_of_proto(written["shape"].shape)
            if self._config.placeholder_unknown_output_shape_dim >= 0:
                shape = self._sized(declared or self._recorded_shape(node) or declared)
            if shape != declared:
                self._edit.rewrite(node, graph.catalog.modified(graph.kind(node), shape=shape))
            if name in self._feed or feeds_all:
                self._feed[name] = _fake_value(written["dtype"].type, shape)

    def _recorded_shape(self, node: int) -> Shape:
        attrs = self._nodes[self._edit.graph.name_id(node)].attr  # a name's id is its position in the input
        shapes = attrs["_output_shapes"].list.shape if "_output_shapes" in attrs else []
        return shape_of_proto(shapes[0]) if shapes else None

    @property
    def plan(self) -> Plan:
        config = self._config
        passes = ["function"] * config.inline_functions
        passes += ["constfold", "common_subgraph_elimination"] * config.apply_optimizations
        passes += ["pruning"] * (config.prune_graph or config.apply_optimizations)
        erase = config.inline_functions and config.erase_noinline_attributes
        return Plan(passes_named(*passes), settings=Settings(erase_noinline=erase))

    def graph_bytes(self) -> bytes:
        module, item, edit, config = self._module, self.item, self._edit, self._config
        kinds = {kind.id: _with_defaults(kind, module) for kind in edit.graph.kinds_lacking(0)}
        edit.drop_side_data(kinds, devices=config.ignore_user_placement, colocation=config.ignore_colocation)
        module.top.graph = module.library.with_call_flags(edit.commit())
        Roles(item.fetch, fed_names(item), kept_names(item), [item.save_op, item.restore_op]).mark(module)
        if self.plan.passes:
            run_plan(self.plan, Context(module, self.plan.settings))
        else:
            module.exported = module.functions_read
        return b"".join(module.chunks(sys.maxsize))


def _with_defaults(kind: Kind, module: Module) -> Kind:
    if kind.signature is None or not kind.signature.defaults:
        return kind
    written = module.catalog.attr_protos(kind)
    defaults = {attr.name: attr.default_value for attr in kind.signature.op_def.attr if attr.HasField("default_value")}
    return kind if defaults.keys() <= set(written) else module.catalog.kind_of_protos(kind.op, defaults | dict(written))


def _check_recorded_assets(meta_graph: Message) -> None:
    if names := set(map(node_name, collections.node_list(meta_graph, "asset_filepaths"))):
        for node in meta_graph.graph_def.node:
            if node.name in names and "value" in node.attr:
                for path in node.attr["value"].tensor.string_val:
                    _check_asset_exists(os.fsdecode(path))


def _check_asset_exists(path: str) -> None:
    if not os.path.lexists(path):
        raise InputError(f"the asset file {path!r} does not exist")


def _fake_value(dtype: int, shape: Shape) -> Array | None:
    """Fit to feed. None for a type that numpy lacks, or an absurd size."""
    numpy_type = dtypes.to_numpy(dtype)
    sizes = [max(1, size) if isinstance(size, int) else 1 for size in shape or ()]
    if numpy_type is None or math.prod(sizes) * numpy_type.itemsize > 4 * MAX_EXPANDED_BYTES or len(sizes) > MAX_RANK:
        return None
    cycle = np.array(_FAKE_CYCLES.get(dtype, [0]), numpy_type)
    return np.tile(cycle, math.prod(sizes) // len(cycle) + 1)[: math.prod(sizes)].reshape(sizes)
