"""Verifying knows the options that change a model on purpose: it passes their result, and catches a wrong one."""

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.errors import MismatchError
from support.cli import run_cli
from support.graphs import flag, floats, new_graph, noise, v1


def save_session(folder, build):
    with new_graph(control_flow_v2=False), v1.Session() as session:
        kernel = v1.get_variable("kernel", initializer=noise(3, 3))
        update = build(floats([2, 3]) @ kernel, kernel)
        session.run(v1.global_variables_initializer())
        session.run(v1.assign_add(kernel, tf.ones_like(kernel)))
        session.run(update if isinstance(update, tf.Operation) else [])
        v1.train.Saver().save(session, str(folder / "model"))
    return folder / "model.meta"


def check(model, tmp_path, said, mutants, **options):
    """In each of the three ways to verify. Each of `mutants` spoils the GraphDef in place."""
    result = grappler.optimize(model, verify=True, format="graphdef", **options)
    result.save(tmp_path / "out.pb")
    for verdict in (
        result.report["verification"],
        grappler.verify(model, result),
        grappler.verify(model, tmp_path / "out.pb", **options),
    ):
        assert verdict["complete"] and said in " ".join(verdict["notes"])
    for mutate in mutants:
        graph_def = result.to_graph_def(v1.GraphDef)
        mutate(graph_def)
        with pytest.raises(MismatchError):
            grappler.verify(model, graph_def, **options)


def node(graph_def, name):
    return next(each for each in graph_def.node if each.name == name)


def made_by(model, **options):
    return lambda graph_def: graph_def.CopyFrom(grappler.optimize(model, **options).to_graph_def(v1.GraphDef))


def test_moving_averages(tmp_path):
    def build(hidden, kernel):
        tf.tanh(hidden, "y")
        return tf.train.ExponentialMovingAverage(0.9).apply([kernel])

    model = save_session(tmp_path, build)
    check(model, tmp_path, "with its moving averages", [made_by(model, fetch="y", freeze=True)], fetch="y", ema=True)


def test_devices(tmp_path):
    with new_graph() as graph, tf.device("/job:worker/device:GPU:0"):
        tf.tanh(floats([3]), "y")
    model = graph.as_graph_def()
    check(model, tmp_path, "devices cleared", [made_by(model, fetch="y")], fetch="y", clear_devices=True)


def test_learning_phase(tmp_path):
    def build(hidden, _):
        tf.identity(tf.cond(flag("training"), lambda: tf.nn.dropout(hidden, 0.5), lambda: hidden), "y")

    model = save_session(tmp_path, build)
    training = made_by(model, fetch="y", freeze=True, bind="training=true")
    check(model, tmp_path, "training=False", [training], fetch="y", freeze=True, inference=True)


def test_a_graph_fixed_in_training_mode(tmp_path):
    model = save_session(tmp_path, lambda hidden, _: tf.tanh(tf.nn.dropout(hidden, 0.5), "y"))
    options = {"fetch": "y", "freeze": True}
    check(
        model, tmp_path, "after the step of --inference alone", [made_by(model, **options)], **options, inference=True
    )


@pytest.fixture(scope="module")
def pair_model(tmp_path_factory):
    module, folder = tf.Module(), tmp_path_factory.mktemp("pair")
    module.scale = tf.Variable(2.0)
    module.f = tf.function(
        lambda a, b: {"high": tf.exp(a - b, name="features") * module.scale, "low": tf.tanh(b)},
        input_signature=[tf.TensorSpec([3], name="a"), tf.TensorSpec([3], name="b")],
    )
    tf.saved_model.save(module, str(folder), module.f)
    return folder


NAMES = {"a": "first", "serving_default_b": "second", "high": "low", "low": "high"}


@pytest.mark.parametrize("freeze", [False, True])
def test_new_keys(pair_model, tmp_path, freeze):
    result = grappler.optimize(pair_model, freeze=freeze, rename=NAMES, verify=True)
    assert "tf.saved_model.load" in result.report["verification"]["loaders"]
    grappler.optimize(pair_model, freeze=freeze, rename=NAMES | {"high": "high", "low": "low"}).save(tmp_path / "out")
    with pytest.raises(MismatchError):
        grappler.verify(pair_model, tmp_path / "out", rename=NAMES)


def test_new_nodes(pair_model, tmp_path):
    crossed = made_by(pair_model, freeze=True, rename=NAMES | {"a": "second", "serving_default_b": "first"})
    check(pair_model, tmp_path, "'a' with 'first'", [crossed], freeze=True, rename=NAMES)
    options = {"freeze": True, "fetch": "low", "rename": {"low": "y", "b": "x"}}
    check(pair_model, tmp_path, "'low' with 'y'", [lambda graph: setattr(node(graph, "y"), "op", "Neg")], **options)


def test_tensors_inside_a_call(pair_model, tmp_path):
    name = next(
        each.name for each in grappler.optimize(pair_model, freeze=True).to_graph_def().node if each.op == "Exp"
    )
    check(
        pair_model,
        tmp_path,
        "inlined",
        [lambda graph: setattr(node(graph, name), "op", "Sin")],
        fetch=name,
        freeze=True,
    )
    assert grappler.optimize(pair_model, freeze=True, cut_at=name, verify=True).report["verification"]["complete"]


def test_state_is_fed_back(tmp_path):
    module = tf.Module()
    module.h = tf.Variable(noise(3), name="h")
    step = tf.function(
        lambda x: {"y": module.h.assign(tf.tanh(module.h + x)) * 2}, input_signature=[tf.TensorSpec([3])]
    )
    tf.saved_model.save(module, str(model := tmp_path / "in"), step)

    def never_moves(graph_def):
        node(graph_def, "h_out").CopyFrom(
            v1.NodeDef(name="h_out", op="Identity", input=["h_in"], attr={"T": {"type": 1}})
        )

    def starts_at_zero(graph_def):
        node(graph_def, "h_start").attr["value"].tensor.CopyFrom(tf.make_tensor_proto(np.zeros(3, np.float32)))

    def ignores_its_input(graph_def):
        reader = next(each for each in graph_def.node if "h_in" in each.input)
        reader.input[list(reader.input).index("h_in")] = "h_start"

    check(model, tmp_path, "fed back", [never_moves, starts_at_zero, ignores_its_input], state_as_io=True)
    check(model, tmp_path, "fed back", [], state_as_io=True, rename={"h_in": "before", "h_out": "after"})
    assert grappler.optimize(model, state_as_io=True, verify=True).report["verification"]["complete"]


def test_a_metric_is_read_before_its_update(tmp_path):
    with new_graph(), v1.Session() as session:
        x = floats([3])
        value, update = v1.metrics.mean(x)
        signature = v1.saved_model.predict_signature_def({"x": x}, {"value": value, "update": update})
        builder = v1.saved_model.Builder(str(tmp_path / "in"))
        builder.add_meta_graph_and_variables(
            session, ["serve"], {"eval": signature}, main_op=v1.local_variables_initializer()
        )
        builder.save()
    verdict = grappler.optimize(tmp_path / "in", verify=True).report["verification"]
    assert verdict["complete"] and "'value' read variables that others write" in " ".join(verdict["notes"])


def test_options_that_cannot_matter_change_nothing(pair_model):
    finished = run_cli("verify", pair_model, pair_model, "--passes", "pruning", "--aggressive", "--strip-defaults")
    assert finished.status == 0, finished.stderr
