import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler import ItemConfig, item_from_meta_graph, protos
from grappler.testing import count_op_nodes, evaluate_fetch_nodes
from support.graphs import assert_same, floats, new_graph, v1
from support.wiring import graph_def, node, wiring


def meta_graph_of(*nodes, fetch="out", **fields):
    return protos.MetaGraphDef(graph_def=graph_def(*nodes), **{"collection_def": {"train_op": names(fetch)}} | fields)


def names(*values):
    return {"node_list": {"value": values}}


def shape(*sizes):
    return {"dim": [{"size": size} for size in sizes]}


X, OUT = node("x", "Placeholder", shape={"shape": shape(-1, 0, 3)}), node("out", "Neg", "x")


@pytest.fixture(scope="module")
def trained():
    noinline = tf.function(tf.tanh, experimental_attributes={"_noinline": True})
    with new_graph(), tf.device("/cpu:0"):
        x, weight = floats([None, 2]), v1.Variable([1.0, 2.0], name="w")
        tf.sin(x, "dead")
        v1.add_to_collection("train_op", tf.identity(noinline(tf.function(tf.exp)(x * weight)) + tf.square(3.0), "out"))
        v1.add_to_collection("table_initializer", tf.no_op("tables"))
        return v1.train.export_meta_graph(saver_def=v1.train.Saver().as_saver_def())


def test_fields_and_defaults(trained):
    before = trained.SerializeToString(deterministic=True)
    item = item_from_meta_graph("id", trained, ItemConfig(inline_functions=False))
    assert (item.id, item.fetch, item.expected_init_time) == ("id", ["out"], 1800)
    assert (item.init_ops, item.keep_ops) == (["w/Assign", "w/Assign", "tables"], ["tables", "out"])
    assert (item.save_op, item.restore_op) == ("save/control_dependency:0", "save/restore_all")
    assert item.nodes_to_preserve() == {
        "x",
        "out",
        "w/Assign",
        "tables",
        "save/Const",
        "save/control_dependency",
        "save/restore_all",
    }
    assert isinstance(item.graph, v1.GraphDef) and len(item.graph.node) == len(trained.graph_def.node)
    assert not any(n.device or {"_class", "_output_shapes"} & set(n.attr) for n in item.graph.node)
    assert trained.SerializeToString(deterministic=True) == before


def test_placement_can_be_kept(trained):
    item = item_from_meta_graph("id", trained, ItemConfig(ignore_user_placement=False, ignore_colocation=False))
    assert any(n.device for n in item.graph.node) and any("_class" in n.attr for n in item.graph.node)


@pytest.mark.parametrize(
    ("flags", "op", "count"),
    [
        ({"erase_noinline_attributes": True}, "PartitionedCall", 2),
        ({"inline_functions": True}, "PartitionedCall", 1),
        ({"inline_functions": True, "erase_noinline_attributes": True}, "PartitionedCall", 0),
        ({"prune_graph": True}, "Sin", 0),
        ({"prune_graph": True}, "Square", 1),
        ({"apply_optimizations": True}, "Square", 0),
        ({"apply_optimizations": True}, "Sin", 0),
    ],
)
def test_optimizing_flags(trained, flags, op, count):
    item = item_from_meta_graph("id", trained, ItemConfig(**flags))
    assert count_op_nodes(item.graph, op) == count
    assert_same(evaluate_fetch_nodes(item_from_meta_graph("id", trained)), evaluate_fetch_nodes(item))


def test_equal_fetches_both_survive_optimization():
    config = ItemConfig(fetch_nodes={"out:0", "twin"}, apply_optimizations=True)
    item = item_from_meta_graph("id", meta_graph_of(X, OUT, node("twin", "Neg", "x")), config)
    assert item.fetch == ["out", "twin"] and wiring(item.graph).keys() == {"x", "out", "twin"}


@pytest.mark.parametrize(("size", "declared", "fed"), [(-1, [-1, 0, 3], (1, 1, 3)), (4, [4, 0, 3], (4, 1, 3))])
def test_placeholders_get_fake_values(size, declared, fed):
    item = item_from_meta_graph("id", meta_graph_of(X, OUT), ItemConfig(placeholder_unknown_output_shape_dim=size))
    ((name, value),) = item.feed
    assert [dim.size for dim in item.graph.node[0].attr["shape"].shape.dim] == declared
    assert name == "x" and np.array_equal(value, (np.arange(value.size) % 7 / 10).astype("f").reshape(fed))


def test_shapeless_placeholder_takes_its_recorded_shape():
    recorded = node("x", "Placeholder", _output_shapes={"list": {"shape": [shape(-1, 5)]}})
    item = item_from_meta_graph("id", meta_graph_of(recorded, OUT), ItemConfig(placeholder_unknown_output_shape_dim=2))
    assert item.feed[0][1].shape == (2, 5)


def test_feed_nodes_replace_the_placeholders():
    item = item_from_meta_graph("id", meta_graph_of(X, node("y", "Placeholder"), OUT), ItemConfig(feed_nodes={"x:0"}))
    assert [name for name, _ in item.feed] == ["x"]


def test_signatures_add_feeds_and_fetches():
    sparse = {
        "dtype": 1,
        "coo_sparse": {"values_tensor_name": "v:0", "indices_tensor_name": "i:0", "dense_shape_tensor_name": "d:0"},
    }
    signature = {"inputs": {"s": sparse}, "outputs": {"a": {"name": "out:0"}, "b": {"name": "out:0"}}}
    meta_graph = meta_graph_of(X, OUT, *(node(name, "Const") for name in "vid"), signature_def={"one": signature})
    item = item_from_meta_graph("id", meta_graph, ItemConfig(placeholder_unknown_output_shape_dim=2))
    assert item.fetch == ["out", "out"]
    assert {name: value.shape for name, value in item.feed} == {"v": (2,), "i": (2, 2), "d": (2,), "x": (2, 1, 3)}


def test_default_attributes_are_added():
    item = item_from_meta_graph("id", meta_graph_of(X, node("out", "MatMul", "x", "x")))
    assert "transpose_a" in item.graph.node[1].attr


def test_assets(tmp_path):
    path = node("path", "Const", dtype={"type": 7}, value={"tensor": {"dtype": 7, "string_val": [b"/nowhere/words"]}})
    asset = protos.AssetFileDef(filename="words", tensor_info={"name": "path:0"}).SerializeToString()
    collections = {
        "train_op": names("path"),
        "asset_filepaths": names("path:0"),
        "saved_model_assets": {"any_list": {"value": [{"value": asset}]}},
    }
    meta_graph, config = (
        meta_graph_of(path, collection_def=collections),
        ItemConfig(assets_directory_override=str(tmp_path)),
    )
    for failing in (ItemConfig(), config):
        with pytest.raises(grappler.GrapplerError, match="words' does not exist"):
            item_from_meta_graph("id", meta_graph, failing)
    (tmp_path / "words").touch()
    assert item_from_meta_graph("id", meta_graph, config).graph.node[0].attr["value"].tensor.string_val == [
        bytes(tmp_path / "words")
    ]


def runners(**fields):
    entry = protos.QueueRunnerDef(**fields).SerializeToString()
    return {"train_op": names("out"), "queue_runners": {"bytes_list": {"value": [entry]}}}


def test_queue_runners_are_preserved():
    collections = runners(enqueue_op_name=["put"], close_op_name="close", cancel_op_name="cancel")
    assert item_from_meta_graph("id", meta_graph_of(X, OUT, collection_def=collections)).nodes_to_preserve() >= {
        "put",
        "close",
        "cancel",
    }


REJECTED = {
    "nothing to fetch": meta_graph_of(X, OUT, collection_def={}),
    "unknown fetch 'gone'": meta_graph_of(X, OUT, fetch="gone"),
    "no shape attribute": meta_graph_of(protos.NodeDef(name="x", op="Placeholder", attr={"dtype": {"type": 1}}), OUT),
    "no cancel op": meta_graph_of(X, OUT, collection_def=runners(queue_name="q")),
    "without a name": meta_graph_of(X, OUT, signature_def={"s": {"inputs": {"x": {"composite_tensor": {}}}}}),
    "unknown init op": meta_graph_of(
        X, OUT, collection_def={"train_op": names("out"), "table_initializer": names("gone")}
    ),
}


@pytest.mark.parametrize("reason", REJECTED)
def test_rejections_give_the_reason(reason):
    with pytest.raises(grappler.GrapplerError, match=reason):
        item_from_meta_graph("id", REJECTED[reason])
    with pytest.raises(ValueError, match=reason):
        grappler.tf_optimizer.OptimizeGraph(protos.ConfigProto(), REJECTED[reason])


def test_empty_id_is_rejected():
    with pytest.raises(grappler.GrapplerError, match="id"):
        item_from_meta_graph("", meta_graph_of(X, OUT))


def test_edits_to_an_item_count():
    item = grappler.GrapplerItem(graph=graph_def(X, OUT, node("clock", "Timestamp")), fetch=["out"])
    item.graph.node.append(node("more", "Tanh", "x"))
    item.keep_ops.append("more")
    assert wiring(grappler.optimize(item).to_graph_def()).keys() == {"x", "out", "more"}
    item.allow_pruning_stateful_and_dataset_ops = False
    assert "clock" in wiring(grappler.optimize(item).to_graph_def())
