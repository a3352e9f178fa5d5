"""Mutants that small random inputs do not show: faults in tables, embeddings, state and assets."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler import protos, verify
from grappler.errors import MismatchError
from grappler.verification.comparison import Status, compare
from support.graphs import new_graph, noise, v1

ROWS = tf.TensorSpec([None, 3], name="rows")
WORDS = tf.TensorSpec([None], tf.string, name="words")
IDS = tf.TensorSpec([None], tf.int64, name="ids")


def save(folder, function, *specs, **parts):
    model = tf.Module()
    for name, part in parts.items():
        setattr(model, name, part)
    model.run = tf.function(lambda *inputs: function(model, *inputs), input_signature=specs, autograph=False)
    tf.saved_model.save(model, str(folder), model.run)
    return folder


def save_tf1(folder, build):
    with new_graph(), v1.Session() as session:
        signature = v1.saved_model.predict_signature_def(*build())
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": signature},
            assets_collection=v1.get_collection("asset_filepaths"),
            main_op=v1.tables_initializer(),
        )
        builder.save()
    return folder


def look_up(model, keys):
    return model.table.lookup(keys)


def mutable_table(entries, **options):
    table = tf.lookup.experimental.MutableHashTable(tf.string, tf.float32, 0.0, **options)
    for key, value in entries.items():
        table.insert(key, value)
    return table


@pytest.mark.parametrize(("spec", "keys"), [(WORDS, ["oslo", "lima"]), (IDS, [70_001, 90_002])], ids=["words", "ids"])
def test_inputs_hit_the_keys_of_a_table(tmp_path, spec, keys):
    """The tables are equal, so only an output can show the fault."""

    def saved(name, factor):
        entries = tf.lookup.KeyValueTensorInitializer(tf.constant(keys, spec.dtype), [1.0, 2.0])
        table = tf.lookup.StaticHashTable(entries, 0.0)
        return save(tmp_path / name, lambda model, keys: look_up(model, keys) * factor, spec, table=table)

    with pytest.raises(MismatchError, match="at 'output_0'"):
        verify(saved("a", 1.0), saved("b", 2.0))


def test_two_swapped_words_of_a_large_vocabulary(tmp_path):
    def saved(name, order):
        (path := tmp_path / "words.txt").write_text("".join(f"word{index}\n" for index in order))
        table = tf.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1), -1)
        return save(tmp_path / name, look_up, WORDS, table=table)

    with pytest.raises(MismatchError, match=r"values of table.*2 of 5,000 elements"):
        verify(saved("a", range(5000)), saved("b", [1, 0, *range(2, 5000)]))


@pytest.mark.parametrize("is_anonymous", [False, True])
def test_a_mutable_table(tmp_path, is_anonymous):
    full, empty = (
        save(tmp_path / name, look_up, WORDS, table=mutable_table(entries, experimental_is_anonymous=is_anonymous))
        for name, entries in {"full": {"oslo": 1.0}, "empty": {}}.items()
    )
    notes = verify(full, grappler.optimize(full, freeze=True))["notes"]
    assert any("differently in its two loaders" in note for note in notes) == is_anonymous
    for wrong in (empty, grappler.optimize(empty, freeze=True)):
        with pytest.raises(MismatchError, match="at 'output_0'"):
            verify(full, wrong)


def test_a_graph_def_starts_from_the_originals_mutable_table(tmp_path):
    model = save(tmp_path / "model", look_up, WORDS, table=mutable_table({"oslo": 1.0}))
    (meta_graph,) = protos.SavedModel.FromString((model / "saved_model.pb").read_bytes()).meta_graphs
    assert verify(model, meta_graph.graph_def)["complete"]


@pytest.mark.parametrize(("rows", "freeze"), [(slice(500, None), True), (slice(501, 502), False)], ids=["half", "one"])
def test_zeroed_rows_of_an_embedding(tmp_path, rows, freeze):
    def embed(model, ids, kinds):
        return tf.gather(model.words, ids) + tf.gather(model.kinds, kinds)

    def saved(name, words):
        specs = IDS, tf.TensorSpec([None], tf.int32, name="kinds")
        return save(tmp_path / name, embed, *specs, words=tf.Variable(words), kinds=tf.Variable(noise(2, 3)))

    zeroed = noise(1000, 3)
    zeroed[rows] = 0
    with pytest.raises(MismatchError, match="at 'output_0'" if freeze else "at 'variable"):
        verify(saved("a", noise(1000, 3)), grappler.optimize(saved("b", zeroed), freeze=freeze))


@pytest.mark.parametrize("huge", [1e3, 1e6, 1e12])
def test_small_columns_count_beside_huge_ones(huge):
    want = noise(6, 9) * np.float32([huge] * 6 + [0.05] * 3)
    assert compare("out", [want], [want * np.float32([1] * 6 + [0] * 3)], None).status is Status.DIFFERS


def test_a_column_in_which_large_terms_cancel_may_err_as_the_others_do():
    want = noise(6, 9) * np.float32([1e3] * 8 + [1e-3])
    assert compare("out", [want], [want + 1e-3 * noise(6, 9, seed=1)], None).status is Status.AGREES


def test_an_update_that_no_output_shows(tmp_path):
    def count(model, rows):
        model.n_calls.assign_add(1)
        return -rows

    original = save(tmp_path / "a", count, ROWS, n_calls=tf.Variable(0))
    lazy = save(tmp_path / "b", lambda _, rows: -rows, ROWS, n_calls=tf.Variable(0))
    with pytest.raises(MismatchError, match="at 'variable"):
        verify(original, lazy, signature="serving_default")
    grappler.optimize(original, freeze=True).save(tmp_path / "frozen")  # it has as many variables as before
    assert [row["status"] for row in verify(original, tmp_path / "frozen")["contents"]] == ["agrees"]


def test_an_asset_that_is_read_from_where_it_was_exported(tmp_path):
    def build():
        words = v1.placeholder(tf.string, [None])
        table = v1.lookup.StaticHashTable(tf.lookup.TextFileInitializer(str(path), tf.string, -2, tf.int64, -1), -1)
        return {"words": words}, {"ids": table.lookup(words)}

    (path := tmp_path / "words.txt").write_text("oslo\n")
    original = save_tf1(tmp_path / "a", build)
    assert verify(original, grappler.optimize(original, freeze=True))["complete"]
    file = shutil.copytree(original, tmp_path / "b") / "saved_model.pb"
    saved = protos.SavedModel.FromString(file.read_bytes())
    saved.meta_graphs[0].ClearField("asset_file_def")
    saved.meta_graphs[0].collection_def.pop("saved_model_assets", None)
    file.write_bytes(saved.SerializeToString())
    with pytest.raises(MismatchError, match="not an asset of its own"):
        verify(original, file.parent)


@pytest.mark.parametrize("shape", [[None, 4], [3, 4]], ids=str)
@pytest.mark.parametrize("name", ["x", None])
@pytest.mark.parametrize("has_signature", [False, True])
def test_the_parts_of_a_sparse_input_fit(tmp_path, shape, name, has_signature):
    def build():
        x = v1.sparse_placeholder(tf.float32, shape, name)
        return {"x": x}, {"y": tf.sparse.sparse_dense_matmul(x, noise(4, 2))}

    with new_graph() as graph:
        build()
    model = save_tf1(tmp_path / "model", build) if has_signature else graph.as_graph_def()
    (output,) = verify(model, model)["outputs"]
    assert (output["status"], output["detail"], output["n_runs"]) == ("agrees", "", 3)


def test_a_sparse_argument_of_a_signature(tmp_path):
    model = save(tmp_path, lambda _, x: tf.sparse.to_dense(x), tf.SparseTensorSpec([None, 4]))
    (output,) = verify(model, model)["outputs"]
    assert (output["status"], output["detail"], output["n_runs"]) == ("agrees", "", 3)
