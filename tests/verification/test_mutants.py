"""Verifying must catch each way of breaking a SavedModel, whichever loader alone would show it."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler import protos
from grappler.api.verifying import verify
from grappler.errors import InputError, MismatchError
from grappler.formats import writing
from support.cli import run_cli
from support.graphs import floats, new_graph, noise, ops, v1

ROWS = tf.TensorSpec([None, 3], name="rows")
WORDS = tf.TensorSpec([None], tf.string, name="words")


def traced(*specs):
    return tf.function(input_signature=specs, autograph=False)


@tf.custom_gradient
def steep(x):
    return tf.identity(x), lambda upstream: tf.sinh(upstream)


class Layer(tf.Module):
    def __init__(self):
        self.n_calls = tf.Variable(0.0, trainable=False)

    @traced(ROWS)
    def train(self, rows):
        self.n_calls.assign_sub(1.0)
        return tf.atan(rows)


class Model(tf.Module):
    def __init__(self, vocabulary):
        self.kernel = tf.Variable(noise(3, 2))
        self.offset = tf.constant(noise(2))
        self.layers = [Layer()]
        self.table = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(vocabulary, tf.string, -2, tf.int64, -1), -1
        )

    @traced(ROWS)
    def project(self, rows):
        hidden = steep(rows @ self.kernel)
        return {"high": tf.exp(hidden) + self.offset, "low": tf.tanh(hidden) + tf.stop_gradient(hidden)}

    @traced(WORDS)
    def look_up(self, words):
        return self.table.lookup(words) + self.table.size()


@pytest.fixture(scope="module")
def tf2_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tf2")
    (folder / "words.txt").write_text("a\n1\n")
    model = Model(str(folder / "words.txt"))
    tf.saved_model.save(model, str(folder / "model"), {"serving_default": model.project, "look_up": model.look_up})
    (folder / "words.txt").unlink()
    return folder / "model"


@pytest.fixture(scope="module")
def tf1_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tf1") / "model"
    with new_graph(), v1.Session() as session:
        rows, kernel = floats([None, 3]), v1.get_variable("kernel", initializer=noise(3, 2), use_resource=True)
        scale = v1.Variable(2.0, name="scale", trainable=False, collections=["local_variables"])
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["k"], [7.0]), 0.0)
        out = tf.identity(rows @ kernel, "hidden") * scale + table.lookup(tf.constant("k"))
        session.run(kernel.initializer)
        builder = v1.saved_model.Builder(str(folder))
        builder.add_meta_graph_and_variables(
            session,
            ["serve"],
            {"serving_default": v1.saved_model.predict_signature_def({"rows": rows}, {"out": out})},
            main_op=tf.group(table.initializer, scale.initializer, name="main"),
        )
        builder.save()
    return folder


def mutate(folder, mutation):
    path = folder / "saved_model.pb"
    saved = protos.SavedModel.FromString(path.read_bytes())
    mutation(saved.meta_graphs[0], folder)
    path.write_bytes(saved.SerializeToString())
    return folder


@pytest.fixture
def mutant(tmp_path):
    return lambda model, mutation: mutate(shutil.copytree(model, tmp_path / "mutant"), mutation)


def nodes(meta_graph, op):
    graph = meta_graph.graph_def
    bodies = [graph.node, *(function.node_def for function in graph.library.function)]
    found = [node for body in bodies for node in body if node.op == op]
    assert found
    return found


def top_node(meta_graph, name):
    return next(node for node in meta_graph.graph_def.node if node.name == name)


def child(meta_graph, *path):
    objects = meta_graph.object_graph_def.nodes
    node = objects[0]
    for name in path:
        node = objects[next(each.node_id for each in node.children if each.local_name == name)]
    return node


def drop_child(node, name):
    node.children.remove(next(each for each in node.children if each.local_name == name))


def replacing(old, new):
    def mutation(meta_graph, folder):
        for node in nodes(meta_graph, old):
            node.op = new

    return mutation


def zero_a_weight(meta_graph, folder):
    prefix = str(folder / "variables" / "variables")
    reader = tf.train.load_checkpoint(prefix)
    values = {name: reader.get_tensor(name) for name in reader.get_variable_to_shape_map()}
    tensors = [np.zeros_like(value) if name.startswith("kernel") else value for name, value in values.items()]
    ops.SaveV2(prefix=prefix, tensor_names=list(values), shape_and_slices=[""] * len(values), tensors=tensors)


def lose_the_weights(meta_graph, folder):
    shutil.rmtree(folder / "variables")


def lose_the_asset(meta_graph, folder):
    (folder / "assets" / "words.txt").unlink()


def lose_the_init_op(meta_graph, folder):
    meta_graph.signature_def.pop("__saved_model_init_op", None)
    meta_graph.collection_def.pop("saved_model_main_op", None)


def lose_the_objects_initializer(meta_graph, folder):
    child(meta_graph, "table", "_initialize").CopyFrom(child(meta_graph, "table", "_destroy_resource"))


def dangle_a_capture(meta_graph, folder):
    next(node for node in meta_graph.object_graph_def.nodes if node.HasField("constant")).constant.operation = "gone"


def swap_outputs(meta_graph, folder):
    outputs = meta_graph.signature_def["serving_default"].outputs
    outputs["high"].name, outputs["low"].name = outputs["low"].name, outputs["high"].name


def rename_an_input(meta_graph, folder):
    inputs = meta_graph.signature_def["serving_default"].inputs
    inputs["other"].CopyFrom(inputs["rows"])
    del inputs["rows"]


def drop_a_signature(meta_graph, folder):
    del meta_graph.signature_def["look_up"]


def drop_all_signatures(meta_graph, folder):
    del meta_graph.signature_def["serving_default"]


def drop_the_objects_signature(meta_graph, folder):
    drop_child(child(meta_graph, "signatures"), "look_up")


def drop_a_function(meta_graph, folder):
    drop_child(child(meta_graph), "project")


def change_the_tags(meta_graph, folder):
    meta_graph.meta_info_def.tags[:] = ["train"]


def dangle_a_collection(meta_graph, folder):
    meta_graph.collection_def["losses"].node_list.value.append("gone:0")


def make_untrainable(meta_graph, folder):
    child(meta_graph, "kernel").variable.trainable = False


def stop_the_gradient(meta_graph, folder):
    top_node(meta_graph, "hidden").op = "StopGradient"


def forget_a_local_variable(meta_graph, folder):
    top_node(meta_graph, "main").input.remove("^scale/Assign")


def restore_nothing(meta_graph, folder):
    meta_graph.saver_def.restore_op_name = meta_graph.graph_def.node.add(name="nothing", op="NoOp").name


def lose_the_objects(meta_graph, folder):
    meta_graph.ClearField("object_graph_def")


def reorder_the_asset(meta_graph, folder):
    (folder / "assets" / "words.txt").write_text("1\na\n")


def declare_another_dtype(meta_graph, folder):
    meta_graph.signature_def["serving_default"].inputs["rows"].dtype = tf.float64.as_datatype_enum


def declare_another_shape(meta_graph, folder):
    meta_graph.signature_def["serving_default"].outputs["out"].tensor_shape.dim[1].size = 5


def declare_another_method(meta_graph, folder):
    meta_graph.signature_def["serving_default"].method_name = "tensorflow/serving/classify"


TF2_MUTANTS = {
    "no objects": (lose_the_objects, "lost its object graph"),
    "a reordered vocabulary": (reorder_the_asset, "look_up/output_0"),
    "a wrong dtype in a signature": (declare_another_dtype, "declares the dtype float64, not float32"),
    "a zeroed weight": (zero_a_weight, "over the tolerance"),
    "no weights": (lose_the_weights, "fails to load"),
    "a missing asset": (lose_the_asset, "words.txt"),
    "a lost init op": (lose_the_init_op, "look_up/output_0"),
    "a lost initializer in the objects": (lose_the_objects_initializer, "with tf.saved_model.load"),
    "a dangling capture": (dangle_a_capture, "with tf.saved_model.load, the optimized model fails to load"),
    "swapped outputs": (swap_outputs, "serving_default/high"),
    "a renamed input": (rename_an_input, "feed a value"),
    "a dropped signature": (drop_a_signature, "lacks it"),
    "a signature dropped from the objects": (drop_the_objects_signature, "with tf.saved_model.load.*look_up"),
    "a dropped function": (drop_a_function, "at 'project'"),
    "a wrong function in the objects": (replacing("Atan", "Tanh"), "layers.0.train"),
    "a wrong update in the objects": (replacing("AssignSubVariableOp", "AssignAddVariableOp"), "n_calls"),
    "a wrong custom gradient": (replacing("Sinh", "Cosh"), "in the gradient"),
    "a gradient that was stopped": (replacing("StopGradient", "Identity"), "in the gradient"),
    "an untrainable variable": (make_untrainable, "variable kernel, there is none"),
    "other tags": (change_the_tags, "fails to load"),
    "a dangling collection": (dangle_a_collection, "gone"),
}
TF1_MUTANTS = {
    "a wrong shape in a signature": (declare_another_shape, r"declares the shape \[., 5\]"),
    "a wrong method": (declare_another_method, "classify"),
    "a zeroed weight": (zero_a_weight, "over the tolerance"),
    "a lost init op": (lose_the_init_op, "the optimized model fails"),
    "an uninitialized local variable": (forget_a_local_variable, "scale"),
    "a saver that restores nothing": (restore_nothing, "kernel"),
    "no signatures": (drop_all_signatures, "lacks it"),
    "a lost gradient": (stop_the_gradient, "variable kernel, there is none"),
}


def test_a_copy_agrees_in_both_loaders(tf1_model, tf2_model):
    for model in (tf1_model, tf2_model):
        found = verify(model, model)
        assert found["loaders"] == ["tf.compat.v1.saved_model.load", "tf.saved_model.load"]
        assert (found["complete"], found["notes"]) == (True, [])
        assert ("serving_default", "agrees") in [(row["name"], row["status"]) for row in found["gradients"]]
    assert {"project/high", "layers.0.train/variable layers.0.n_calls"} <= {row["name"] for row in found["functions"]}


@pytest.mark.parametrize(("mutation", "complaint"), TF2_MUTANTS.values(), ids=TF2_MUTANTS)
def test_catches_a_broken_tf2_model(tf2_model, mutant, mutation, complaint):
    with pytest.raises(MismatchError, match=complaint):
        verify(tf2_model, mutant(tf2_model, mutation))


@pytest.mark.parametrize(("mutation", "complaint"), TF1_MUTANTS.values(), ids=TF1_MUTANTS)
def test_catches_a_broken_tf1_model(tf1_model, mutant, mutation, complaint):
    with pytest.raises(MismatchError, match=complaint):
        verify(tf1_model, mutant(tf1_model, mutation))


@pytest.mark.parametrize("mutation", [lose_the_weights, lose_the_init_op, stop_the_gradient])
def test_optimize_judges_what_is_written(tf1_model, tmp_path, monkeypatch, mutation):
    write_model = writing.write_model

    def write_wrongly(model, target, *args, **kwargs):
        write_model(model, target, *args, **kwargs)
        mutate(target, mutation)

    monkeypatch.setattr(writing, "write_model", write_wrongly)
    assert run_cli("optimize", tf1_model, "-o", tmp_path / "out", "--verify", "--keep", "hidden").status == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("options", [{}, {"freeze": True}, {"signature": "look_up"}, {"format": "saved_model_text"}])
def test_our_own_results_pass(tf2_model, tmp_path, options):
    result = grappler.optimize(tf2_model, **options)
    result.save(tmp_path / "out")
    assert verify(tf2_model, result)["complete"]
    found = verify(tf2_model, tmp_path / "out", **options)
    is_for_serving = "freeze" in options or "signature" in options
    assert found["complete"]
    assert found["summary"].endswith("; saved functions and gradients were not compared") == is_for_serving


@pytest.mark.parametrize("options", [{"signature": "look_up"}, {"inference": True}])
def test_only_freezing_may_drop_the_objects(tf2_model, mutant, options):
    with pytest.raises(MismatchError, match="lost its object graph"):
        verify(tf2_model, mutant(tf2_model, lose_the_objects), **options)


def writing_a_file(function_name, path):
    """Makes the function behind this object write a file."""

    def mutation(meta_graph, folder):
        (name,) = child(meta_graph, *function_name).function.concrete_functions
        function = next(each for each in meta_graph.graph_def.library.function if each.signature.name == name)
        text = function.node_def.add(name="path", op="Const")
        text.attr["dtype"].type = tf.string.as_datatype_enum
        text.attr["value"].tensor.ParseFromString(tf.make_tensor_proto(str(path)).SerializeToString())
        function.node_def.add(name="write", op="WriteFile", input=["path:output:0"] * 2)
        function.signature.control_output.append("write")
        function.control_ret["write"] = "write"
        function.signature.is_stateful = True

    return mutation


@pytest.mark.parametrize(
    "function", [("table", "_create_resource"), ("table", "_destroy_resource"), ("layers", "0", "train")], ids="/".join
)
def test_refuses_side_effects_that_only_the_objects_have(tf2_model, mutant, tmp_path, function):
    affected = mutant(tf2_model, writing_a_file(function, tmp_path / "effect"))
    with pytest.raises(InputError, match="--allow-side-effects"):
        verify(tf2_model, affected)
    assert not (tmp_path / "effect").exists()


def test_an_originals_function_with_side_effects_is_left_out(tf2_model, mutant, tmp_path):
    affected = mutant(tf2_model, writing_a_file(("layers", "0", "train"), tmp_path / "effect"))
    found = verify(affected, affected)
    assert (found["complete"], "agree" in found["summary"], (tmp_path / "effect").exists()) == (False, False, False)
    assert verify(affected, affected, allow_side_effects=True)["complete"]
    assert (tmp_path / "effect").exists()
