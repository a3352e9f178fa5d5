"""--target serving: the options that it implies, and weights in a checkpoint."""

import json

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.deploy import storing
from grappler.formats import writing
from support.cli import run_cli
from support.graphs import assert_same, flag, floats, new_graph, noise, v1
from support.saved_models import assert_serves_the_same, call, read_meta_graph, serve

WIDTH = 300  # a square float32 weight of this width is large
CALLS = [("serving_default", {"x": noise(2, WIDTH, seed=seed)}) for seed in range(3)]


def weight(seed=0):
    return noise(WIDTH, WIDTH, seed=seed) / 16


def export(folder, module, predict):
    function = tf.function(predict).get_concrete_function(tf.TensorSpec([2, WIDTH], name="x"))
    tf.saved_model.save(module, folder / "in", function)
    return folder / "in"


def for_serving(source, folder, **options):
    result = grappler.optimize(source, target="serving", **options)
    result.save(folder / "out")
    assert (folder / "out" / "saved_model.pb").stat().st_size < storing.MAX_CONSTANT_BYTES
    return result


def stored_shapes(folder):
    return sorted(shape for _, shape in tf.train.list_variables(str(folder / "variables" / "variables")))


def ops_run_by_a_call(folder):
    meta_graph = read_meta_graph(folder)
    graph = grappler.load(meta_graph.graph_def).graph
    outputs = [info.name for info in meta_graph.signature_def["serving_default"].outputs.values()]
    is_needed = graph.fanin(outputs)
    return {node.op for node in graph.nodes() if is_needed[node.index]}


def test_large_weights_are_restored_and_small_ones_stay_constants(tmp_path):
    module = tf.Module()
    module.kernel, module.bias = tf.Variable(weight()), tf.Variable(noise(WIDTH))
    source = export(tmp_path, module, lambda x: tf.nn.relu(tf.nn.bias_add(x @ module.kernel, module.bias)))
    report = for_serving(source, tmp_path, verify=True).report
    assert stored_shapes(tmp_path / "out") == [[WIDTH, WIDTH]]
    assert_serves_the_same(source, tmp_path / "out", CALLS)
    for side, folder in (("before", source), ("after", tmp_path / "out")):
        on_disk = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
        assert report[f"total_bytes_{side}"] == pytest.approx(on_disk, rel=0.01)
        assert report[f"bytes_{side}"] < on_disk / 10


def test_weights_share_the_saver_with_state_and_tables(tmp_path):
    module, words = tf.Module(), [f"word number {index}" for index in range(20_000)]
    module.kernel, module.count = tf.Variable(weight()), tf.Variable(0.0)
    module.table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, tf.range(20_000.0)), -1)

    def predict(x):
        return x @ module.kernel + module.count.assign_add(1) + module.table.lookup(tf.constant(words[7]))

    source = export(tmp_path, module, predict)
    for_serving(source, tmp_path)
    assert stored_shapes(tmp_path / "out") == [[], [WIDTH, WIDTH], [20_000]]
    assert_serves_the_same(source, tmp_path / "out", CALLS)

    for_serving(grappler.load(source, freeze=True), tmp_path)
    assert_same(serve(source, CALLS), serve(tmp_path / "out", CALLS))

    with new_graph(), v1.Session() as session:  # what the saver writes, it restores
        saver = v1.train.Saver(saver_def=v1.saved_model.load(session, ["serve"], str(tmp_path / "out")).saver_def)
        saver.restore(session, saver.save(session, str(tmp_path / "again"), write_meta_graph=False))


@pytest.mark.parametrize("form", ["loop", "branch", "call", "compiled call"])
def test_weights_leave_the_bodies_of_functions(tmp_path, form):
    def layer(x, seed=0):
        return tf.tanh(x @ tf.constant(weight(seed)))

    def predict(x):
        if form == "loop":
            return tf.while_loop(lambda n, _: n < x[0, 0] + 3, lambda n, y: (n + 1, layer(y)), (0.0, x))[1]
        if form == "branch":
            return tf.cond(x[0, 0] > 0, lambda: layer(x), lambda: layer(x, 1))
        is_compiled = form == "compiled call"
        kept = tf.function(layer, jit_compile=is_compiled, experimental_attributes={"_noinline": True})
        return kept(kept(x))

    source = export(tmp_path, tf.Module(), predict)
    for_serving(source, tmp_path)
    assert len(stored_shapes(tmp_path / "out")) == (2 if form == "branch" else 1)
    for load in (serve, call):
        assert_same(serve(source, CALLS), load(tmp_path / "out", CALLS), 1e-5)


def test_a_graph_def_is_wrapped_and_what_tensorflow_would_fold_is_computed_once(tmp_path):
    with new_graph() as graph:
        halves = tf.constant(np.tile(weight(), 2).astype(np.float16))
        with tf.device("/gpu:0"):
            tf.nn.dropout(floats([2, WIDTH]) @ tf.cast(halves, tf.float32), 0.5, name="y")
        output = tf.identity(graph.get_operations()[-1].outputs[0], "output")
    (tmp_path / "in.pb").write_bytes(graph.as_graph_def().SerializeToString())
    finished = run_cli(
        "optimize", tmp_path / "in.pb", "-o", tmp_path / "out", "--target", "serving", "--fetch", output.name
    )
    assert finished.status == 0, finished.stderr
    assert not {"Cast", "RandomUniform"} & ops_run_by_a_call(tmp_path / "out")
    expected = [{"output": inputs["x"] @ np.tile(weight(), 2).astype(np.float16).astype("f")} for _, inputs in CALLS]
    for load in (serve, call):
        assert_same(expected, load(tmp_path / "out", CALLS), 1e-5)


def test_weights_in_tf1_branches_and_loops(tmp_path):
    with new_graph(control_flow_v2=False) as graph:
        x, outside = floats([2, WIDTH]), tf.constant(weight(1))
        y = tf.cond(flag(), lambda: x @ tf.constant(weight()), lambda: -x)
        y = tf.while_loop(lambda n, _: n < 2, lambda n, z: (n + 1, z @ outside @ tf.constant(weight(2))), (0, y))[1]
        tf.identity(y, "y")
        feeds = [{"x": noise(2, WIDTH), "p": choice} for choice in (True, False)]
        expected = [{"y": v1.Session().run(y, {f"{name}:0": value for name, value in f.items()})} for f in feeds]
    grappler.optimize(graph.as_graph_def(), fetch="y", target="serving").save(tmp_path / "out")
    assert len(stored_shapes(tmp_path / "out")) == 2  # not the one that is made inside the loop
    assert_same(expected, serve(tmp_path / "out", [("serving_default", feed) for feed in feeds]), 1e-5)


def test_meta_graphs_keep_their_own_values_of_one_name(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "in"))
    for seed, tag in enumerate(("serve", "other")):
        with new_graph(), v1.Session() as session:
            x = floats([2, WIDTH])
            signature = v1.saved_model.predict_signature_def({"x": x}, {"y": x @ tf.constant(weight(seed), name="w")})
            arguments = [tag], {"serving_default": signature}
            builder.add_meta_graph(*arguments) if seed else builder.add_meta_graph_and_variables(session, *arguments)
    builder.save()
    for_serving(tmp_path / "in", tmp_path, verify=True)
    assert len(stored_shapes(tmp_path / "out")) == 2
    assert_same(serve(tmp_path / "in", CALLS), serve(tmp_path / "out", CALLS))


def test_many_middling_weights_stay_only_up_to_a_total(tmp_path, monkeypatch):
    monkeypatch.setattr(storing, "MAX_BYTES_IN_GRAPH", 100_000)
    source = export(tmp_path, tf.Module(), lambda x: [x @ noise(WIDTH, 30 + index) for index in range(5)])
    for_serving(source, tmp_path)
    assert stored_shapes(tmp_path / "out") == [[WIDTH, 32], [WIDTH, 33], [WIDTH, 34]]


@pytest.mark.parametrize("weights", [None, "fp16"])
@pytest.mark.parametrize(("hold", "n_stored"), [(tf.constant, 0), (tf.Variable, 1)])
def test_filters_that_came_as_constants_stay_so(tmp_path, hold, n_stored, weights):
    module = tf.Module()
    module.filter = hold(noise(1, 2, WIDTH, WIDTH) / 16)
    source = export(tmp_path, module, lambda x: tf.nn.conv2d(x[None, None], module.filter, 1, "VALID"))
    result = grappler.optimize(source, target="serving", weights=weights, verify=True)
    assert sum(run["rules"].get("store_in_checkpoint", 0) for run in result.report["passes"]) == n_stored


@pytest.fixture
def dense(tmp_path):
    module = tf.Module()
    module.kernel = tf.Variable(weight())
    return export(tmp_path, module, lambda x: x @ module.kernel)


def test_the_limit_of_one_message_does_not_bind_the_weights(dense, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "MAX_MESSAGE_BYTES", 100_000)
    with pytest.raises(grappler.GrapplerError, match="limit of 2 GiB"):
        grappler.optimize(dense, freeze=True).save(tmp_path / "out")
    for_serving(dense, tmp_path)


def test_a_plain_freeze_keeps_its_constants_and_says_when_they_are_slow_to_load(dense, monkeypatch):
    assert not any("--target serving" in note for note in grappler.optimize(dense, freeze=True).report["notes"])
    monkeypatch.setattr("grappler.deploy.slow_loading.MIN_SLOW_BYTES", 100_000)
    report = grappler.optimize(dense, freeze=True).report
    assert any("--target serving" in note for note in report["notes"]) and "VarHandleOp" not in report["ops_after"]


def test_the_other_commands_take_a_target(dense, tmp_path):
    assert run_cli("batch", dense, "--out-dir", tmp_path / "all", "--target", "serving", "--jobs", 1).status == 0
    assert stored_shapes(tmp_path / "all" / "in") == [[WIDTH, WIDTH]]
    assert run_cli("verify", dense, tmp_path / "all" / "in", "--target", "serving").status == 0
    assert "read from the checkpoint" in grappler.explain(dense, "Variable", target="serving")


def test_a_loaded_model_and_an_output_take_a_target_too(dense, tmp_path):
    for_serving(grappler.load(dense, target="serving"), tmp_path)
    grappler.optimize(tmp_path / "out", target="serving").save(tmp_path / "again")
    assert_serves_the_same(dense, tmp_path / "again", CALLS)


def test_one_file_and_unknown_targets_are_refused(dense, tmp_path):
    finished = run_cli("optimize", dense, "-o", tmp_path / "out.pb", "--target", "serving")
    assert finished.status == 2 and "name a folder" in finished.stderr and not (tmp_path / "out.pb").exists()
    assert "'serving'" in run_cli("optimize", dense, "-o", tmp_path / "out", "--target", "servng").stderr
    with pytest.raises(grappler.GrapplerError, match="SavedModel folder"):
        grappler.optimize(dense, target="serving").to_bytes()


def test_the_command_shows_the_size_of_the_whole_model(dense, tmp_path):
    finished = run_cli("optimize", dense, "-o", tmp_path / "out.pb", "--freeze", "--report", tmp_path / "report.json")
    (row,) = [line.split() for line in finished.stdout.splitlines() if line.startswith("bytes")]
    assert 351 < float(row[1]) < 370 and 351 < float(row[3]) < 353 and row[2] == row[4] == "KiB"
    assert json.loads((tmp_path / "report.json").read_text())["bytes_before"] < 20_000
