import os

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_nodes
from support.cli import run_cli
from support.graphs import Optimized, assert_same, flag, floats, new_graph, noise, v1
from support.saved_models import assert_serves_the_same, call, serve

STATE = {"VarHandleOp", "VariableV2", "ReadVariableOp", "ResourceGather", "RestoreV2", "SaveV2", "Assign"}


def export(folder, module, **signatures):
    functions = {
        key: tf.function(body).get_concrete_function(tf.TensorSpec([2], name="x")) for key, body in signatures.items()
    }
    tf.saved_model.save(module, folder / "in", functions)
    return folder / "in"


def test_variables_freeze_through_calls_loops_branches_and_gathers(tmp_path):
    module = tf.Module()
    module.table, module.scale, module.words = tf.Variable(noise(600, 2)), tf.Variable(1.5), tf.Variable(["a", "bc"])
    kept = tf.function(lambda x: x * module.scale, experimental_attributes={"_noinline": True})

    def predict(x):
        for row in tf.range(3):
            x = kept(x) if x[0] > 0 else tf.gather(module.table, row) + module.table.gather_nd([row, 0])
        branches = [
            lambda: x + module.scale,
            lambda: x * tf.cast(tf.raw_ops.VariableShape(input=module.table.handle), "float"),
        ]
        return {
            "my scores": tf.switch_case(tf.cast(x[1] > 0, tf.int32), branches),
            "x": tf.strings.length(module.words),
        }

    source = export(tmp_path, module, serving_default=predict)
    result = Optimized(grappler.optimize(source, freeze=True))
    report, calls = result.result.report, [("serving_default", {"x": noise(2, seed=seed)}) for seed in range(4)]
    assert not STATE & result.ops.keys() and result.ops["Placeholder"] == 1
    assert (report["inputs"], report["outputs"]) == ({"x": "x:0"}, {"my scores": "my_scores:0", "x": "x_2:0"})
    for (_, inputs), expected in zip(calls, serve(source, calls), strict=True):
        assert_same(expected, evaluate_nodes(result.graph_def, list(report["outputs"].values()), inputs))
    result.result.save(tmp_path / "out")
    assert_serves_the_same(source, tmp_path / "out", calls)
    assert not (tmp_path / "out" / "variables").exists()

    assert run_cli("optimize", source, "-o", tmp_path / "out.pb", "--freeze", "--verify").status == 0
    assert b"_lower_using" in result.result.to_bytes() and b"_lower_using" not in (tmp_path / "out.pb").read_bytes()


def test_variables_that_a_branch_chooses_between_stay(tmp_path):
    module = tf.Module()
    module.a, module.b = tf.Variable(1.0), tf.Variable(2.0)

    def predict(x):
        handle = tf.cond(x[0] > 0, lambda: module.a.handle, lambda: module.b.handle)
        return x * tf.raw_ops.ReadVariableOp(resource=handle, dtype=tf.float32)

    source = export(tmp_path, module, serving_default=predict)
    grappler.optimize(source, freeze=True).save(tmp_path / "out")
    assert_serves_the_same(source, tmp_path / "out", [("serving_default", {"x": [sign, 1.0]}) for sign in (1.0, -1.0)])


@pytest.fixture(scope="module")
def stateful(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stateful")
    (folder / "words.txt").write_text("no\n1\n")
    module = tf.Module()
    module.weight, module.count = tf.Variable(3.0, name="weight"), tf.Variable(10.0, name="count")
    module.words = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(str(folder / "words.txt"), tf.string, -2, tf.int64, -1), -1
    )
    module.cache = tf.lookup.experimental.MutableHashTable(tf.int64, tf.float32, 0.0)
    module.cache.insert(tf.constant(1, tf.int64), 7.0)
    return export(
        folder,
        module,
        serving_default=lambda x: x * module.weight + module.count,
        bump=lambda x: module.count.assign_add(x[0] * module.weight),
        look_up=lambda x: module.cache.lookup(module.words.lookup(tf.strings.as_string(tf.cast(x, tf.int32)))),
    )


def test_state_stays_in_a_saved_model(stateful, tmp_path):
    result = grappler.optimize(stateful, freeze=True)
    result.save(tmp_path / "out")
    calls = [(key, {"x": [1.0, 2.0]}) for key in ("serving_default", "bump", "serving_default", "look_up")]
    assert_serves_the_same(stateful, tmp_path / "out", calls)
    assert_same(call(stateful, calls), call(tmp_path / "out", calls))  # a second copy starts afresh
    assert len(tf.train.list_variables(str(tmp_path / "out/variables/variables"))) == 3  # count, keys and values

    grappler.optimize(tmp_path / "out", freeze=True).save(tmp_path / "again")
    assert_serves_the_same(stateful, tmp_path / "again", calls)


@pytest.mark.parametrize(("signature", "state"), [("bump", "variable 'count'"), ("look_up", "table")])
def test_one_file_refuses_state_by_name(stateful, tmp_path, signature, state):
    status, _, stderr = run_cli("optimize", stateful, "-o", tmp_path / "out.pb", "--freeze", "--signature", signature)
    assert status == 2 and state in stderr and not os.listdir(tmp_path)


def test_state_that_the_kept_signature_only_reads_freezes(stateful):
    graph_def = grappler.optimize(stateful, freeze=True, signature="serving_default").to_graph_def()
    assert_same(evaluate_nodes(graph_def, ["output_0"], {"x": [1.0, 2.0]}), [np.float32([13, 16])])


def test_equal_signatures_share_their_nodes(tmp_path):
    module = tf.Module()
    module.weight = tf.Variable(2.0)
    source = export(
        tmp_path, module, **{key: lambda x: tf.tanh(x * module.weight) for key in ("serve", "serving_default")}
    )
    result = grappler.optimize(source, freeze=True)
    result.save(tmp_path / "out")
    assert [result.report["ops_after"][op] for op in ("Placeholder", "Tanh")] == [1, 1]
    assert_serves_the_same(source, tmp_path / "out", [("serve", {"x": noise(2)})])


def train(prefix, use_resource=False, size=4):
    """Returns `y` for FEED."""
    with new_graph(control_flow_v2=False), v1.Session() as session:
        x, p = floats([size]), flag()
        options = {"use_resource": use_resource, "initializer": v1.random_normal_initializer(seed=1)}
        weight = v1.get_variable("weight", [size], **options)
        parts = v1.get_variable("parts", [size], partitioner=v1.fixed_size_partitioner(2), **options)
        _, y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y * weight), [0, x])
        y = tf.identity(tf.cond(p, lambda: y + weight, lambda: -y) + parts, "y")
        v1.train.AdamOptimizer().minimize(tf.reduce_sum(y))
        session.run(v1.global_variables_initializer())
        v1.train.Saver({"renamed": weight, "parts": parts}, sharded=True).save(session, str(prefix))
        return session.run(y, {x: np.ones(size), p: True})


@pytest.mark.parametrize("use_resource", [False, True])
def test_training_checkpoint(tmp_path, use_resource):
    expected = train(tmp_path / "model.ckpt", use_resource)
    result = Optimized(grappler.optimize(tmp_path / "model.ckpt.meta", freeze=True, fetch="y"))
    assert not any(op in STATE or "Adam" in op or op.startswith("Ref") for op in result.ops)
    assert_same(evaluate_nodes(result.graph_def, ["y"], {"x": np.ones(4), "p": True}), [expected])


def test_what_keeps_a_checkpoint_from_freezing(tmp_path):
    train(tmp_path / "model")
    train(tmp_path / "wider", size=6)

    def complaint(*flags):
        status, _, stderr = run_cli("optimize", tmp_path / "model.meta", "-o", tmp_path / "out.pb", "--freeze", *flags)
        assert status == 2
        return stderr

    assert "needs --fetch" in complaint()
    assert "shape mismatch: the variable 'weight' is [4], but the checkpoint holds [6]" in complaint(
        "--fetch", "weight/read", "--checkpoint", tmp_path / "wider"
    )
    assert "absent" in complaint("--fetch", "y", "--checkpoint", tmp_path / "absent")
    assert "'weight/Adam' (not in the checkpoint)" in complaint("--fetch", "weight/Adam/read")
    (tmp_path / "model.data-00000-of-00001").unlink()
    assert "model.data-00000-of-00001" in complaint("--fetch", "y")
