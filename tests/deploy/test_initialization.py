"""Whatever an output needs is initialized by the loader, or nothing is written."""

import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import grappler
from grappler import protos
from grappler.deploy import initializers
from grappler.testing import evaluate_nodes
from support.cli import run_cli
from support.graphs import assert_same, floats, new_graph, noise, v1
from support.saved_models import assert_serves_the_same, call, read_meta_graph, serve

WORDS = ["pear", "other"]
CALLS = [("serving_default", {"x": WORDS})]
PLAIN_OR_FROZEN = pytest.mark.parametrize("options", [(), ("--freeze",)], ids=["plain", "frozen"])


def static_table(words, folder):
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["fig", "pear"], [1, 2]), 0).lookup(words)


def vocabulary_file(words, folder):
    (folder / "words.txt").write_text("fig\nplum\npear\n")
    initializer = tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1)
    return tf.lookup.StaticHashTable(initializer, 0).lookup(words)


def unsaved_mutable_table(words, folder):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0, checkpoint=False)
    v1.add_to_collection("table_initializer", table.insert(["pear"], np.array([2])))
    return table.lookup(words)


def metric(words, folder):
    return tf.cast(v1.metrics.mean(tf.strings.length(words))[1], tf.int32) % 3


def local_reference(words, folder):
    offset = v1.Variable(2, collections=["local_variables"], use_resource=False)
    return (tf.strings.length(words) + offset) % 3


def iterator(words, folder):
    dataset = v1.data.Dataset.from_tensor_slices([2, 1])
    return (tf.strings.length(words) + v1.data.make_initializable_iterator(dataset).get_next()) % 3


def train(folder, indices_of):
    """Writes model.meta with its checkpoint, and graph.pb. Returns the first answer."""
    with new_graph() as graph, v1.Session() as session:
        indices = indices_of(v1.placeholder(tf.string, [None], "x"), folder)
        y = tf.gather(v1.get_variable("embedding", initializer=noise(3, 2)), indices, name="y")
        session.run([v1.global_variables_initializer(), v1.local_variables_initializer(), v1.tables_initializer()])
        session.run(v1.get_collection("iterators") and graph.get_operation_by_name("MakeIterator"))
        v1.train.Saver().save(session, str(folder / "model"))
        (folder / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString())
        return session.run(y, {"x:0": WORDS})


def convert(folder, source, target, *options):
    checkpoint = ("--checkpoint", folder / "model") if "--freeze" in options or "." not in target else ()
    return run_cli("optimize", folder / source, "-o", folder / target, "--fetch", "y", *checkpoint, *options)


def assert_both_loaders_give(expected, folder):
    for loader in (serve, call):
        assert_same([{"y": expected}], loader(folder, CALLS))


@PLAIN_OR_FROZEN
@pytest.mark.parametrize("indices_of", [static_table, vocabulary_file, unsaved_mutable_table, metric, local_reference])
def test_meta_graph_becomes_a_saved_model_with_an_init_op(indices_of, options, tmp_path):
    expected = train(tmp_path, indices_of)
    finished = convert(tmp_path, "model.meta", "out", *options)
    assert finished.status == 0, finished.stderr
    assert_both_loaders_give(expected, tmp_path / "out")
    assert ("is not copied" in finished.stdout + finished.stderr) == (indices_of is vocabulary_file)


@pytest.mark.parametrize("indices_of", [static_table, metric, iterator])
def test_frozen_graph_def_is_initialized_by_its_own_ops(indices_of, tmp_path):
    expected = train(tmp_path, indices_of)
    refusal = convert(tmp_path, "graph.pb", "out.pb", "--freeze")
    assert refusal.status == 2 and "SavedModel" in refusal.stderr and not (tmp_path / "out.pb").exists()
    assert ("--cut-at" in refusal.stderr) == (indices_of is iterator)
    assert convert(tmp_path, "graph.pb", "out", "--freeze").status == 0
    assert_both_loaders_give(expected, tmp_path / "out")


@PLAIN_OR_FROZEN
def test_kept_initializer_goes_into_one_file(options, tmp_path):
    expected = train(tmp_path, static_table)
    assert convert(tmp_path, "graph.pb", "out.pb", *options).status == 2
    setup = ["init_all_tables"] if options else ["init_all_tables", "init"]
    assert convert(tmp_path, "graph.pb", "out.pb", *(f"--keep={name}" for name in setup), *options).status == 0
    with new_graph(), v1.Session() as session:
        tf.import_graph_def(v1.GraphDef.FromString((tmp_path / "out.pb").read_bytes()), name="")
        session.run(setup)
        assert_same(expected, session.run("y:0", {"x:0": WORDS}))


@pytest.mark.parametrize(("indices_of", "initializer"), [(static_table, "init_all_tables"), (iterator, "MakeIterator")])
def test_graph_def_becomes_a_saved_model_once_its_initializer_is_kept(indices_of, initializer, tmp_path):
    expected = train(tmp_path, indices_of)
    assert convert(tmp_path, "graph.pb", "frozen.pb", "--keep", initializer, "--freeze").status == 0
    arguments = ("optimize", tmp_path / "frozen.pb", "-o", tmp_path / "out", "--fetch", "y")
    refusal = run_cli(*arguments)
    assert refusal.status == 2 and "--keep" in refusal.stderr
    assert run_cli(*arguments, "--keep", initializer).status == 0
    assert_both_loaders_give(expected, tmp_path / "out")


def test_initializer_that_no_collection_lists_is_kept(tmp_path):
    def unlisted_table(words, folder):
        indices = static_table(words, folder)
        v1.get_default_session().run(v1.tables_initializer())
        v1.get_default_graph().clear_collection("table_initializer")
        return indices

    expected = train(tmp_path, unlisted_table)
    finished = convert(tmp_path, "model.meta", "out")
    assert finished.status == 0 and "which initializes the table" in finished.stdout + finished.stderr
    assert_both_loaders_give(expected, tmp_path / "out")
    assert "--keep" in convert(tmp_path, "model.meta", "pruned", "--passes", "pruning").stderr


def test_graph_def_whose_variables_no_loader_would_restore_is_refused(tmp_path):
    train(tmp_path, lambda words, _: tf.strings.length(words) % 3)
    refusal = convert(tmp_path, "graph.pb", "out")
    assert refusal.status == 2 and "--freeze" in refusal.stderr and not (tmp_path / "out").exists()


def test_saved_model_without_an_init_op_gets_one_only_when_frozen(tmp_path):
    expected = train(tmp_path, static_table)
    assert convert(tmp_path, "model.meta", "in").status == 0
    meta_graph = read_meta_graph(tmp_path / "in")
    del meta_graph.collection_def["saved_model_main_op"]
    (tmp_path / "in" / "saved_model.pb").write_bytes(protos.SavedModel(meta_graphs=[meta_graph]).SerializeToString())
    assert "no init op" in "".join(run_cli("optimize", tmp_path / "in", "-o", tmp_path / "plain")[1:])
    assert read_meta_graph(tmp_path / "plain").collection_def.keys() == meta_graph.collection_def.keys()
    assert run_cli("optimize", tmp_path / "in", "-o", tmp_path / "out", "--freeze").status == 0
    assert_both_loaders_give(expected, tmp_path / "out")


def test_iterator_that_is_fed_past_needs_no_initializer(tmp_path):
    train(tmp_path, iterator)
    plain = convert(tmp_path, "graph.pb", "plain.pb")
    for finished in (plain, convert(tmp_path, "model.meta", "training")):
        assert finished.status == 0 and "'MakeIterator'" in finished.stdout + finished.stderr
    assert convert(tmp_path, "graph.pb", "out.pb", "--freeze", "--feed", "IteratorGetNext").status == 0
    graph_def = v1.GraphDef.FromString((tmp_path / "out.pb").read_bytes())
    (answer,) = evaluate_nodes(graph_def, ["y"], {"x": WORDS, "IteratorGetNext": 0})
    assert_same(noise(3, 2)[[1, 2]], answer)


def test_table_that_nothing_fills_is_the_inputs_fault(tmp_path):
    with new_graph() as graph:
        words = v1.placeholder(tf.string, [None])
        table = tf.raw_ops.HashTableV2(key_dtype=tf.string, value_dtype=tf.int64, name="empty")
        tf.raw_ops.LookupTableFindV2(table_handle=table, keys=words, default_value=np.int64(0), name="y")
    with pytest.raises(ValueError, match="nothing in the model initializes the table 'empty'"):
        grappler.optimize(graph.as_graph_def(), fetch="y").save(tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_weights_that_the_saver_skips_are_not_made_up(tmp_path):
    with new_graph(), v1.Session() as session:
        saved, skipped = (v1.get_variable(name, [2]) for name in ("saved", "skipped"))
        tf.add(floats([2]) * saved, skipped, "y")
        session.run(saved.initializer)
        v1.train.Saver([saved]).save(session, str(tmp_path / "model"))
    finished = convert(tmp_path, "model.meta", "out", "--freeze")
    assert finished.status == 2 and "'skipped' has no value" in finished.stderr


def export(folder, table, **options):
    module = tf.Module()
    module.table, module.inner = table, tf.Module()
    module.inner.scale, module.inner.shift = tf.Variable(2.0, name="same"), tf.Variable(3.0, name="same")
    look_up = getattr(table, "lookup", table)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string, "x")])
    def predict(x):
        return {"y": tf.cast(look_up(x), tf.float32) * module.inner.scale + module.inner.shift}

    tf.saved_model.save(module, folder / "in", predict, tf.saved_model.SaveOptions(**options))
    return folder / "in"


def filled(table):
    table.insert(["fig", "pear"], np.array([5, 6]))
    return table


TABLES = {
    "static": lambda **how: tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["pear"], [6]), 0, **how),
    "mutable": lambda **how: filled(tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0, **how)),
    "dense": lambda **how: filled(tf.lookup.experimental.DenseHashTable(tf.string, tf.int64, 0, "", "$", 8, **how)),
}


@pytest.mark.parametrize("skip_saver", [False, True])
@pytest.mark.parametrize("anonymous", [False, True])
@pytest.mark.parametrize("kind", TABLES)
def test_tables_of_objects_freeze(kind, anonymous, skip_saver, tmp_path):
    source = export(tmp_path, TABLES[kind](experimental_is_anonymous=anonymous), experimental_skip_saver=skip_saver)
    grappler.optimize(source, freeze=True).save(tmp_path / "out")
    assert_both_loaders_give(np.float32([15, 3]), tmp_path / "out")


def test_anonymous_table_is_refused_where_it_would_be_lost(tmp_path):
    source = export(tmp_path, TABLES["static"](experimental_is_anonymous=True))
    loaded = tf.saved_model.load(source)
    tf.saved_model.save(loaded, tmp_path / "again", loaded.signatures)
    for arguments in ((source, "-o", tmp_path / "out.pb"), (tmp_path / "again", "-o", tmp_path / "out", "--freeze")):
        finished = run_cli("optimize", *arguments)
        assert finished.status == 2 and "anonymous table" in finished.stderr


@pytest.mark.parametrize("layer", ["StringLookup", "TextVectorization"])
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras", "tf_keras"])
def test_keras_vocabularies(library, layer, tmp_path):
    (tmp_path / "words.txt").write_text("fig\npear\n")
    vocabulary = str(tmp_path / "words.txt") if layer == "StringLookup" else ["fig", "pear"]
    table = getattr(library.layers, layer)(vocabulary=vocabulary)
    table(WORDS)
    source = export(tmp_path, table)
    (tmp_path / "words.txt").unlink()
    for freeze in (False, True):
        grappler.optimize(source, freeze=freeze).save(tmp_path / "out")
        assert_serves_the_same(source, tmp_path / "out", CALLS)


def test_initializer_that_we_lose_is_our_fault(tmp_path, monkeypatch):
    source = export(tmp_path, TABLES["static"]())
    monkeypatch.setattr(initializers, "trim_init_ops", lambda meta_graph, *_: meta_graph.ClearField("collection_def"))
    finished = run_cli("optimize", source, "-o", tmp_path / "out", "--freeze")
    assert finished.status == 3 and "was lost" in finished.stderr and not (tmp_path / "out").exists()


def test_variable_without_a_dtype_is_named(tmp_path):
    source = export(tmp_path, tf.strings.length)
    meta_graph = read_meta_graph(source)
    variable = next(node for node in meta_graph.graph_def.node if node.op == "VarHandleOp")
    del variable.attr["dtype"]
    (source / "saved_model.pb").write_bytes(protos.SavedModel(meta_graphs=[meta_graph]).SerializeToString())
    with pytest.raises(ValueError, match=f"{variable.name!r} has no dtype"):
        grappler.optimize(source, freeze=True)


def test_nested_message_classes_with_pure_python_protobuf():
    code = "from grappler import protos; print(protos.OpDef.ArgDef(name='x').name)"
    environment = os.environ | {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": "python"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment, text=True) == "x\n"
