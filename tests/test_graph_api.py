"""`grappler.load`: looking at a graph, and changing it by hand."""

import re

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.rules import op, tensors
from grappler.testing import evaluate_nodes
from support.graphs import assert_same, flag, floats, new_graph, noise, ops, v1
from support.saved_models import call, read_meta_graph, serve

KERNEL, INPUT = noise(3, 4), noise(2, 3)


@pytest.fixture
def program():
    with new_graph() as graph:
        with tf.device("/cpu:0"):
            logits = tf.matmul(floats([None, 3]), tf.constant(KERNEL, name="kernel"), name="logits")
        with tf.control_dependencies([tf.no_op("first")]):
            tf.nn.softmax(logits, name="probs")
        tf.add(*ops.Split(axis=1, value=logits, num_split=2, name="halves"), "sum")
    return grappler.load(graph.as_graph_def(), fetch=["probs", "sum"], feed=["x"])


def value_of(program, name, **feed):
    return evaluate_nodes(grappler.optimize(program).to_graph_def(), [name], feed)[0]


def test_nodes_and_tensors(program):
    graph = program.graph
    (product,) = graph.nodes(op="MatMul")
    assert (product.name, product.op, product.device) == ("logits", "MatMul", "/device:CPU:0")
    assert product == graph["logits"] == graph[product.index] and product in graph and "logits" in graph
    assert (product.attrs["transpose_a"], product.attrs["T"]) == (False, "float32")
    (logits,), (given, kernel) = product.outputs, product.inputs
    assert (logits.node, logits.port, logits.name, logits.shape) == (product, 0, "logits:0", (None, 4))
    assert logits.dtype == np.float32 and logits.dtype == tf.float32 and np.zeros(1, logits.dtype).dtype == np.float32
    assert [node.name for node in logits.consumers] == ["probs", "halves"]
    assert given.value is None and not kernel.value.flags.writeable
    assert_same(KERNEL, kernel.value)
    assert graph["probs"].control_inputs == [graph["first"]] and graph["first"].outputs == []
    assert graph["sum"].inputs == graph["halves"].outputs
    assert [node.name for node in graph.nodes(op=[op.MatMul, "Softmax"])] == ["logits", "probs"]
    assert (program.inputs, program.outputs) == ({"x": "x:0"}, {"probs": "probs:0", "sum": "sum:0"})


def test_the_arrays(program):
    graph = program.graph

    def names(mask):
        return {graph[index].name for index in np.flatnonzero(mask)}

    assert names(graph.fanin(["probs"])) == {"x", "kernel", "logits", "first", "probs"}
    assert names(graph.fanout([graph["halves"]])) == {"halves", "sum"}
    indptr, producers, ports = graph.csr
    assert len(indptr) == len(graph) + 1 and not any(array.flags.writeable for array in graph.csr)
    for node in graph.nodes():
        edges = slice(indptr[node.index], indptr[node.index + 1])
        expected = [(t.node.index, t.port) for t in node.inputs] + [(c.index, -1) for c in node.control_inputs]
        assert list(zip(producers[edges], ports[edges], strict=True)) == expected


@pytest.mark.parametrize(
    ("name", "message"), [("prob", "did you mean 'probs'"), ("halves:1", r"write graph\['halves'\].outputs\[1\]")]
)
def test_an_unknown_name(program, name, message):
    with pytest.raises(grappler.GrapplerError, match=message) as raised:
        program.graph[name]
    assert isinstance(raised.value, KeyError)


def test_replace_keeps_the_name_the_device_and_the_old_graph(program):
    old = program.graph
    with program.edit() as edit:
        edit.replace(old["probs"], op.Softmax(old["probs"].inputs[0] / 2.0))
        edit.replace("logits", old["logits"].outputs[0] + 1)
        assert program.graph is old
    assert (old["logits"].op, program.graph["logits"].op) == ("MatMul", "AddV2")
    assert program.graph["logits"].device == "/device:CPU:0"
    assert_same(tf.nn.softmax((INPUT @ KERNEL + 1) / 2), value_of(program, "probs", x=INPUT), 1e-6)


def test_replace_a_node_with_several_outputs(program):
    logits = program.graph["logits"].outputs[0]
    with program.edit() as edit:
        edit.replace("halves", [logits, logits * 2])
    assert_same(INPUT @ KERNEL * 3, value_of(program, "sum", x=INPUT), 1e-6)


def test_add_rename_and_add_control(program):
    with program.edit() as edit:
        scale = edit.add("scale", op.Placeholder(dtype="float32", shape=[]))
        edit.replace("kernel", scale * KERNEL)
        edit.rename("probs", "scores")
        edit.add_control("sum", "first")
    assert program.outputs["scores"] == "scores:0" and "probs" not in program.graph
    assert [node.name for node in program.graph["sum"].control_inputs] == ["first"]
    assert_same(tf.nn.softmax(INPUT @ KERNEL * 3), value_of(program, "scores", x=INPUT, scale=3), 1e-6)


def output(graph, name, port=0):
    return graph[name].outputs[port]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda edit, graph: edit.replace("logits", output(graph, "probs")), "is on a cycle"),
        (lambda edit, graph: edit.add_control("logits", "probs"), "is on a cycle"),
        (lambda edit, graph: edit.replace("probs", op.Shape(output(graph, "x"))), "is int32, and the Softmax gives"),
        (lambda edit, graph: edit.replace("probs", op.Neg(graph["x"])), "take one of its outputs"),
        (lambda edit, graph: edit.replace("probs", op.Neg(*tensors("x"))), "has no pattern to bind it"),
        (lambda edit, graph: edit.replace("halves", output(graph, "x")), "an expression for each"),
        (lambda edit, graph: edit.replace(output(graph, "halves", 1), 0.0), "is replaced whole"),
        (lambda edit, graph: edit.replace("halves:1", 0.0), "is replaced whole"),
        (lambda edit, graph: edit.add("probs", 1.0), "is taken"),
        (lambda edit, graph: edit.rename("probs", "a b"), "no name that TensorFlow takes"),
    ],
)
def test_a_faulty_edit_changes_nothing(program, change, message):
    graph, before = program.graph, grappler.optimize(program).to_bytes()
    with pytest.raises(grappler.GrapplerError, match=re.escape(message)), program.edit() as edit:
        edit.rename("sum", "total")
        change(edit, graph)
    assert program.graph is graph and grappler.optimize(program).to_bytes() == before


def test_an_edit_refuses_what_is_stale(program):
    old = program.graph["probs"]
    with program.edit() as ended:
        ended.rename("sum", "total")
    with pytest.raises(grappler.GrapplerError, match="has ended"):
        ended.rename("probs", "scores")
    with pytest.raises(grappler.GrapplerError, match="before an edit"), program.edit() as edit:
        edit.replace(old, 0.0)
    with pytest.raises(grappler.GrapplerError, match="under way"), program.edit(), program.edit():
        pass


def test_an_edit_in_a_branch_of_a_loop():
    with new_graph(control_flow_v2=False) as graph:
        taken = flag()

        def body(step, value):
            return step + 1, tf.cond(taken, lambda: tf.abs(value), lambda: value - 1)

        tf.identity(tf.while_loop(lambda step, _: step < 3, body, [0, floats()])[1], "out")
    program = grappler.load(graph.as_graph_def(), fetch="out")
    (node,) = program.graph.nodes(op="Abs")
    with program.edit() as edit:
        edit.replace(node, edit.add("doubled", node.inputs[0] * 2) + 1)
    assert [value_of(program, "out", x=1.0, p=taken) for taken in (True, False)] == [15, -2]


def test_a_saved_model_follows_its_edits(tmp_path):
    model = tf.Module()
    model.weight = tf.Variable(2.0)
    model.run = tf.function(lambda x: {"y": tf.nn.relu(x * model.weight)}, [tf.TensorSpec([2])])
    tf.saved_model.save(model, tmp_path / "in", signatures=model.run)
    program = grappler.load(tmp_path / "in")
    graph = program.graph
    for name, body in dict(program.functions).items():  # an edit of one leaves the views of the others good
        with program.edit(name) as edit:
            for node in body.nodes(op="Relu"):
                edit.replace(node, op.Abs(node.inputs[0]) + 1)
    with program.edit() as edit:
        edit.rename(graph["serving_default_x"], "given")
        edit.rename(program.outputs["y"], "answer")
    assert (program.inputs["x"], program.outputs["y"]) == ("given:0", "answer:0")
    grappler.optimize(program).save(tmp_path / "out")
    for run in (serve, call):
        assert_same([{"y": np.float32([3, 7])}], run(tmp_path / "out", [("serving_default", {"x": [-1.0, 3.0]})]))


def test_a_rename_keeps_a_variable_with_its_checkpoint(tmp_path):
    with new_graph(), v1.Session() as session:
        weight = v1.Variable([1.0, 2.0], name="weight", use_resource=True)
        tf.multiply(floats([2]), weight, "out")
        session.run(weight.initializer)
        v1.train.Saver().save(session, str(tmp_path / "model"))
    program = grappler.load(tmp_path / "model.meta", fetch="out")
    with program.edit() as edit:
        for node in program.graph.nodes():
            edit.rename(node, f"net/{node.name}")
    frozen = grappler.optimize(program, freeze=True).to_graph_def()
    assert evaluate_nodes(frozen, ["net/out"], {"net/x": [3, 3]})[0].tolist() == [3, 6]


def test_the_commands_as_functions_take_a_program(program):
    assert grappler.inspect(program)["nodes"] == len(program.graph)
    assert grappler.explain(program, "first").startswith("first (NoOp) was removed")
    result = grappler.optimize(program)
    grappler.verify(program, result)
    with program.edit() as edit:
        edit.replace("kernel", KERNEL * 2)
    with pytest.raises(grappler.GrapplerError, match=r"probs|sum"):
        grappler.verify(program, result)
    assert grappler.optimize(program, verify=True).report["verification"]


@pytest.mark.parametrize("freeze", [False, True])
def test_an_edit_may_change_a_shape(tmp_path, freeze):
    model = tf.Module()
    model.run = tf.function(lambda x: {"y": -tf.nn.relu(x)}, [tf.TensorSpec([None, 2])])
    tf.saved_model.save(model, tmp_path / "in", signatures=model.run)
    program = grappler.load(tmp_path / "in", freeze=freeze)
    for name, graph in {None: program.graph, **program.functions}.items():
        with program.edit(name) as edit:
            for node in graph.nodes(op="Relu"):
                edit.replace(node, op.Max(node.outputs[0], 1))
    grappler.optimize(program).save(tmp_path / "out")
    for run in (serve, call):
        assert_same([{"y": np.float32([-3])}], run(tmp_path / "out", [("serving_default", {"x": [[1.0, 3.0]]})]))
    shape = read_meta_graph(tmp_path / "out").signature_def["serving_default"].outputs["y"].tensor_shape
    assert [dim.size for dim in shape.dim] == [-1]


def test_an_edit_in_a_loop_reads_only_the_loops_tensors():
    with new_graph() as graph:
        v1.disable_control_flow_v2()
        try:
            _, last = v1.while_loop(lambda i, _: i < 2, lambda i, t: (i + 1, tf.nn.relu(t, "step")), [0, floats([])])
        finally:
            v1.enable_control_flow_v2()
        tf.identity(last, "out")
    program = grappler.load(graph.as_graph_def(), fetch="out")
    (step,) = program.graph["while/step"].outputs
    with pytest.raises(grappler.GrapplerError, match="inside and outside a loop"), program.edit() as edit:
        edit.replace(step, step * program.graph["x"].outputs[0])
    with program.edit() as edit:
        edit.replace(step, step * 2.0)
    assert value_of(program, "out", x=3.0) == 12
