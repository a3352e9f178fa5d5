"""Constant tables as gathers."""

import numpy as np
import pytest
import tensorflow as tf

from support.converters import assert_converts, deliver, frozen_file
from support.graphs import assert_same, new_graph, v1

LARGEST = np.iinfo(np.int64).max
TABLES = {
    "dense": ([5, 3, 4, 9], [1, 2, 3, 4], -1),
    "one_key": ([7], [0.5], 2.0),
    "sparse": ([10**12, -(10**9), 3, 5, 8], [1, 2, 3, 4, 5], 0),
    "at_the_limits": ([LARGEST, LARGEST - 1], [1, 2], 0),
    "texts": ([1, 2, 4], ["a", "b", "c"], "none"),
}


def table_of(keys, values, default):
    keys, values = (np.int64(each) if isinstance(each[0], int) else np.array(each) for each in (keys, values))
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(keys, values), default)


def look_up(name):
    keys = TABLES[name][0]
    near = {min(key + step, LARGEST) for key in keys for step in (-1, 0, 1)}
    x, table = v1.placeholder(tf.int64, (None, 1), name), table_of(*TABLES[name])
    return [table.lookup(x), table.size()], {x: np.int64([*near, 0, LARGEST, -LARGEST - 1])[:, None]}


@pytest.mark.parametrize("name", TABLES)
def test_same_answers_from_one_file(name, tmp_path):
    with new_graph():
        model = frozen_file(*look_up(name), tmp_path / "in.pb")
    result, handover = deliver(model, tmp_path, target="onnx")
    assert handover.signature is None
    assert not any("Table" in op for op in result.report["ops_after"])
    assert ("LessEqual" in result.report["ops_after"]) == (name in ("sparse", "at_the_limits"))
    with new_graph(), v1.Session() as session:
        tf.import_graph_def(result.to_graph_def(v1.GraphDef), name="")
        assert_same(
            model.answers, session.run({key: f"{key}:0" for key in model.answers}, {f"{name}:0": model.feed[name]})
        )


@pytest.mark.parametrize("target", ["tflite", "onnx"])
def test_in_the_runtime(target, tmp_path):
    with new_graph():
        made = [look_up(name) for name in ("dense", "sparse", "texts")]
        feed = {tensor: value for _, feed in made for tensor, value in feed.items()}
        model = frozen_file([outputs[0] for outputs, _ in made], feed, tmp_path / "in.pb")
    assert_converts(model, target, tmp_path)


def text_keys(x):
    return table_of(["1", "b"], [1, 2], 0).lookup(tf.as_string(x))


def changing(x):
    table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0)
    with tf.control_dependencies([table.insert(x, x + 1)]):
        return table.lookup(x)


def given_default(x):
    table = table_of([1, 2], [3, 4], 0)
    return tf.raw_ops.LookupTableFindV2(table_handle=table.resource_handle, keys=x, default_value=x[0])


def random_values(x):
    values = tf.random.uniform([2], 0, 9, tf.int64)
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(np.int64([1, 2]), values), 0).lookup(x)


def repeated_key(x):
    return table_of([1, 1, 2], [3, 3, 4], 0).lookup(x)


@pytest.mark.parametrize("make", [text_keys, changing, given_default, random_values, repeated_key])
def test_other_tables_stay_beside_a_constant_one(make, tmp_path):
    with new_graph():
        x = v1.placeholder(tf.int64, (2,), "x")
        outputs = make(x), table_of([1], [2], 0).lookup(x)
        model = frozen_file(outputs, {x: np.int64([1, 5])}, tmp_path / "in.pb")
    result, _ = deliver(model, tmp_path, target="onnx")
    ops = result.report["ops_after"]
    assert (ops["LookupTableFindV2"], ops["GatherV2"]) == (1, 1)
    assert ops.get("HashTableV2", 0) == (make is not changing)
