"""--state-as-io: one file, with its state fed back, goes through the same steps as the stateful original."""

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_nodes
from grappler.verification.runtime import plain_config
from support.graphs import assert_same, flag, floats, new_graph, noise, v1
from support.saved_models import call, serve

FEEDS = [{"x": noise(3, seed=step), "p": step % 3 > 0} for step in range(5)]
SPECS = [tf.TensorSpec([3], name="x"), tf.TensorSpec([], tf.bool, name="p")]


def run_with_state(result, feeds, output="y"):
    """The first step starts from the inputs' defaults."""
    inputs, outputs = result.report["inputs"], result.report["outputs"]
    states = [key.removesuffix("_out") for key in outputs if key.endswith("_out")]
    graph_def, answers, state = result.to_graph_def(), [], {}
    assert states and not any("Variable" in op or op == "VarHandleOp" for op in result.report["ops_after"])
    present = {node.name for node in graph_def.node}
    for feed in feeds:
        fetches = [outputs[output], *(outputs[f"{name}_out"] for name in states)]
        answer, *values = evaluate_nodes(graph_def, fetches, {k: v for k, v in feed.items() if k in present} | state)
        state = {inputs[f"{name}_in"]: value for name, value in zip(states, values, strict=True)}
        answers.append(answer)
    return answers


def in_a_loop(v, x, p):
    for _ in tf.range(3):
        if p:
            v.assign(v * 0.5 + x)
        x = x + v
    return x


def in_a_case(v, x, p):
    tf.switch_case(tf.cast(p, tf.int32), [lambda: v.assign_sub(x) + 0, lambda: x])
    return v * x


def in_calls(v, x, p):
    step = tf.function(lambda y: v.assign_add(y) * y, experimental_attributes={"_noinline": True})
    return v + step(step(x)) * v


def in_parts(v, x, p):
    v.scatter_add(tf.IndexedSlices(x[:2], [2, 2]))
    v.scatter_nd_sub([[0]], x[:1])
    v[1:2].assign(tf.gather(v, [0]) * x[2])
    return v * x


@pytest.mark.parametrize("body", [in_a_loop, in_a_case, in_calls, in_parts])
def test_state_goes_through_functions(tmp_path, body):
    model = tf.Module()
    model.v, model.scale = tf.Variable(noise(3), name="v"), tf.Variable(2.0)
    model.step = tf.function(lambda x, p: {"y": body(model.v, x, p) * model.scale}, input_signature=SPECS)
    tf.saved_model.save(model, str(tmp_path), model.step)
    expected = [answer["y"] for answer in serve(tmp_path, [("serving_default", feed) for feed in FEEDS])]
    result = grappler.optimize(tmp_path, state_as_io=True)
    assert_same(expected, run_with_state(result, FEEDS), 1e-5)
    assert sorted(result.report["inputs"]) == ["p", "v_in", "x"]


def after(write, value):
    with tf.control_dependencies([write]):
        return value()


def carried_over(v, x, p):
    new = tf.tanh(v + x)
    return after(v1.assign(v, new), lambda: new * 2)


def read_after_a_write(v, x, p):
    return after(v1.assign_add(v, x), lambda: v * x)


def written_in_a_branch(v, x, p):
    first, second = tf.cond(p, lambda: after(v1.assign_add(v, x), lambda: (x * 2, x * 3)), lambda: (x + 1, x + 2))
    return after(first, lambda: v * second)


def written_in_both_branches(v, x, p):
    return tf.cond(p, lambda: v1.assign(v, x) * 2, lambda: v1.assign_sub(v, x) * 3)


def written_before_a_cond(v, x, p):
    new = v1.assign_add(v, x) * 2
    return tf.cond(p, lambda: new + 1, lambda: x + 1)


def read_in_a_loop(v, x, p):
    # A read of a resource waits for the loop's counter, not for y. So the whole loop must wait for the write.
    start = v1.assign_add(v, x) * 2
    return after(start, lambda: tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * v), (0, start))[1])


def read_in_a_loop_that_does_not_wait(v, x, p):
    return repeated(lambda y: y * v, v1.assign_add(v, x) * 2)


def repeated(step, x):
    return tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, step(y)), (0, x), parallel_iterations=1)[1]


def written_in_a_loop(v, x, p):
    return after(y := repeated(lambda y: tf.tanh(v1.assign_add(v, y)), x), lambda: v * y)


def written_in_nested_loops_and_conds(v, x, p):
    def inner(y):
        return tf.cond(y[0] > 0, lambda: tf.sin(v1.assign_sub(v, y)), lambda: y * v)

    return tf.cond(p, lambda: repeated(lambda y: repeated(inner, tf.cos(v1.assign_add(v, y))), x), lambda: x * 2)


def save_session(folder, body, use_resource, collections=None):
    """Returns the answers of the restored model."""
    with new_graph(control_flow_v2=False), v1.Session(config=plain_config()) as session:
        v = v1.get_variable("rnn/v", initializer=noise(3), use_resource=use_resource, collections=collections)
        scale = v1.get_variable("scale", initializer=2.0)
        y = tf.multiply(body(v, floats([3]), flag()), scale, "y")
        session.run([v.initializer, scale.initializer])
        if collections is None:
            session.run(v1.assign(v, noise(3, seed=9)))
        v1.train.Saver().save(session, str(folder / "model"))
        return [session.run(y, {f"{name}:0": value for name, value in feed.items()}) for feed in FEEDS]


@pytest.mark.parametrize("use_resource", [False, True])
@pytest.mark.parametrize(
    "body",
    [
        carried_over,
        read_after_a_write,
        written_in_a_branch,
        written_in_both_branches,
        written_before_a_cond,
        read_in_a_loop,
        written_in_a_loop,
        written_in_nested_loops_and_conds,
    ],
)
def test_state_of_a_session(tmp_path, body, use_resource):
    expected = save_session(tmp_path, body, use_resource)
    result = grappler.optimize(tmp_path / "model.meta", fetch="y", state_as_io=True)
    assert_same(expected, run_with_state(result, FEEDS), 1e-5)
    assert any("rnn_v_out -> rnn_v_in" in note for note in result.report["notes"])


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_read_in_no_fixed_order_with_a_write(tmp_path, use_resource):
    """TensorFlow gives a resource's old or new value by chance, so it is no oracle. A reference is read by the Mul."""
    save_session(tmp_path, read_in_a_loop_that_does_not_wait, use_resource)
    old, expected = noise(3, seed=9), []
    for feed in FEEDS:
        new = old + feed["x"]
        expected.append(4 * new * (old if use_resource else new) ** 2)
        old = new
    result = grappler.optimize(tmp_path / "model.meta", fetch="y", state_as_io=True)
    assert_same(expected, run_with_state(result, FEEDS), 1e-5)


def test_a_local_variable_starts_from_its_initializer(tmp_path):
    expected = save_session(tmp_path, carried_over, True, ["local_variables"])
    result = grappler.optimize(tmp_path / "model.meta", fetch="y", state_as_io=True)
    assert_same(expected, run_with_state(result, FEEDS), 1e-5)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda v, x, p: v1.assign(v, x) + v1.assign(v, -x), "in no fixed order"),
        (lambda v, x, p: v1.scatter_mul(v, [0], x[:1]), "needs the variable itself"),
    ],
)
def test_what_cannot_be_threaded_is_refused(tmp_path, body, reason):
    save_session(tmp_path, body, False)
    with pytest.raises(grappler.GrapplerError, match=reason):
        grappler.optimize(tmp_path / "model.meta", fetch="y", state_as_io=True)


def test_a_model_without_state_gets_a_note(tmp_path):
    save_session(tmp_path, lambda v, x, p: v * x, True)
    report = grappler.optimize(tmp_path / "model.meta", fetch="y", state_as_io=True).report
    assert list(report["outputs"]) == ["y"] and "write no variable" in " ".join(report["notes"])


def test_a_write_that_binding_turns_off_is_no_state(tmp_path):
    save_session(tmp_path, written_in_a_branch, True)
    with pytest.raises(grappler.GrapplerError, match="--state-as-io"):
        grappler.optimize(tmp_path / "model.meta", fetch="y", freeze=True).to_bytes()
    report = grappler.optimize(tmp_path / "model.meta", fetch="y", state_as_io=True, bind="p=false").report
    assert list(report["outputs"]) == ["y"]


def test_inference_mode_keeps_the_state(tmp_path):
    expected = save_session(tmp_path, carried_over, True)
    result = grappler.optimize(tmp_path / "model.meta", fetch="y", state_as_io=True, inference=True)
    assert_same(expected, run_with_state(result, FEEDS), 1e-5)


def test_each_signature_has_its_own_pair(tmp_path):
    model = tf.Module()
    model.total = tf.Variable(5.0, name="total")
    add = tf.function(lambda x: {"y": model.total.assign_add(x)}, input_signature=[tf.TensorSpec([], name="x")])
    peek = tf.function(lambda: {"y": model.total * 2}, input_signature=[])
    tf.saved_model.save(model, str(tmp_path / "in"), {"serving_default": add, "peek": peek})
    grappler.optimize(tmp_path / "in", state_as_io=True).save(tmp_path / "out")
    seven = np.float32(7)
    calls = [("serving_default", {"x": np.float32(1), "total_in": seven}), ("peek", {"total_in": seven})]
    for load in (serve, call):
        answers = [{key: float(value) for key, value in each.items()} for each in load(tmp_path / "out", calls)]
        assert answers == [{"y": 8, "total_out": 8}, {"y": 14, "total_out": 7}]


def test_a_keras_3_state_starts_from_the_copy_that_was_saved(tmp_path):
    keras = pytest.importorskip("keras", minversion="3")
    x, root = noise(2, 4, 3), tf.Module()
    root.model = keras.Sequential([keras.Input(batch_shape=x.shape), keras.layers.GRU(3, stateful=True)])
    root.model(x)
    root.held = [variable.value for variable in root.model.weights]
    step = tf.function(lambda x: {"y": root.model(x)}, input_signature=[tf.TensorSpec(x.shape, name="x")])
    tf.saved_model.save(root, str(tmp_path), signatures=step)
    expected = [np.array(root.model(x)) for _ in range(3)]
    answers = run_with_state(grappler.optimize(tmp_path, state_as_io=True), [{"x": x}] * 3)
    np.testing.assert_allclose(answers, expected, atol=1e-5)
