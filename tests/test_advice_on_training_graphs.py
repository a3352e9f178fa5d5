"""Where `inspect` cuts a training graph, what it fetches, and when it asks for --inference."""

import shlex
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.testing import evaluate_nodes
from support.cli import run_cli
from support.graphs import flag, floats, new_graph, noise, v1

X = noise(8, 4)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dense(x, name="top", size=3):
    with v1.variable_scope(name, reuse=v1.AUTO_REUSE):
        return x @ v1.get_variable("w", initializer=noise(int(x.shape[-1]), size))


def advice_for(build, control_flow_v2=False):
    """`build` gives the loss. Returns the summary and the command's words."""
    with new_graph(control_flow_v2=control_flow_v2), v1.Session() as session:
        loss = build()
        learning = [variable for variable in v1.trainable_variables() if "teacher" not in variable.name]
        v1.train.GradientDescentOptimizer(0.1).minimize(loss, var_list=learning)
        session.run(v1.global_variables_initializer())
        v1.train.Saver().save(session, "./model")
    summary = grappler.inspect("model.meta")
    return summary, shlex.split(summary["suggestion"]["command"])[1:]


def answer(words, x=X):
    assert run_cli(*words).status == 0
    graph_def = v1.GraphDef.FromString(Path("optimized.pb").read_bytes())
    (only_input,) = (node.name for node in graph_def.node if node.op.startswith("Placeholder"))
    return evaluate_nodes(graph_def, [words[words.index("--fetch") + 1]], {only_input: x})[0]


def loss_of(logits):
    return v1.losses.sparse_softmax_cross_entropy(v1.placeholder(tf.int64, [None]), logits)


def normalized(axis):
    x = dense(floats([None, 4]), "hidden", 4)
    mean, variance = tf.nn.moments(x, [axis], keepdims=axis == 1)
    if axis == 0:
        for name, start, value in ("mean", 0, mean), ("variance", 4, variance):
            moving = v1.get_variable(name, initializer=np.full(4, start, np.float32), trainable=False)
            v1.add_to_collection("update_ops", moving.assign_sub((moving - value) * 0.1))
    return loss_of(dense(tf.nn.batch_normalization(x, mean, variance, None, None, 1e-6)))


def test_a_batch_norm_of_plain_arithmetic_calls_for_inference():
    _, words = advice_for(lambda: normalized(axis=0))
    np.testing.assert_allclose(answer(words), X @ noise(4, 4) / 2 @ noise(4, 3), atol=1e-4)


def test_so_does_a_keep_prob_with_a_default():
    def build():
        return loss_of(dense(v1.nn.dropout(floats([None, 4]), keep_prob=v1.placeholder_with_default(0.8, []))))

    np.testing.assert_allclose(answer(advice_for(build)[1]), X @ noise(4, 3), atol=1e-5)


def test_a_layer_norm_does_not():
    assert "--inference" not in advice_for(lambda: normalized(axis=1))[1]


def test_a_batch_norm_in_a_saved_models_function_calls_for_inference():
    keras = pytest.importorskip("tf_keras")
    model = keras.Sequential([keras.Input([4]), keras.layers.BatchNormalization()])
    serve = tf.function(lambda x: model(x, training=True), input_signature=[tf.TensorSpec([None, 4])])
    root = tf.Module()
    root.held = model.variables
    tf.saved_model.save(root, "saved", signatures=serve)
    assert "--inference" in grappler.inspect("saved")["suggestion"]["command"]


def reader():
    return v1.data.make_one_shot_iterator(tf.data.Dataset.from_tensors(X)).get_next


@pytest.mark.parametrize("control_flow_v2", [False, True])
@pytest.mark.parametrize("reads_in_branches", [False, True])
def test_a_choice_among_iterators_is_cut_after_it(control_flow_v2, reads_in_branches):
    def build():
        sides = [reader(), reader()]
        if not reads_in_branches:
            sides = [lambda batch=batch: batch for batch in (sides[0](), sides[1]())]
        return loss_of(dense(tf.cond(flag("trains"), *sides)))

    _, words = advice_for(build, control_flow_v2)
    np.testing.assert_allclose(answer(words), X @ noise(4, 3), atol=1e-5)


def test_a_cond_on_one_batch_is_no_place_to_cut():
    def build():
        x = reader()()
        return loss_of(dense(tf.cond(flag("negates"), lambda: -x, lambda: x)))

    _, words = advice_for(build)
    assert words[words.index("--cut-at") + 1] == "IteratorGetNext:0"


SPLITS = {
    "split": lambda x: tf.split(x, 2),
    "sizes": lambda x: tf.split(x, [tf.shape(x)[0] // 2, -1]),
    "slices": lambda x: [x[: tf.shape(x)[0] // 2], x[tf.shape(x)[0] // 2 :]],
}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize(
    "source", [lambda: floats([None, 4]), lambda: v1.placeholder_with_default(reader()(), [None, 4])]
)
def test_one_tower_takes_the_whole_batch(split, source):
    summary, words = advice_for(lambda: tf.add_n([loss_of(dense(part)) for part in SPLITS[split](source())]))
    assert [entry["role"] for entry in summary["likely_inputs"]] == ["tower"]
    assert any("one tower's share" in remark for remark in summary["suggestion"]["remarks"])
    np.testing.assert_allclose(answer(words), X @ noise(4, 3), atol=1e-5)


@pytest.mark.parametrize("split", [lambda x: tf.split(x, 2, 1), lambda x: [x[:, :2], x[:, 2:]]])
def test_a_split_of_the_features_is_no_place_to_cut(split):
    _, words = advice_for(lambda: tf.add_n([loss_of(dense(part)) for part in split(floats([None, 4]))]))
    assert "--cut-at" not in words


@pytest.mark.parametrize("distance", [lambda difference: difference**2, tf.square])
def test_a_student_comes_before_its_deeper_teacher(distance):
    def build():
        x = floats([None, 4])
        teacher = dense(dense(x, "teacher_1"), "teacher_2")
        return tf.reduce_mean(distance(tf.identity(dense(x), "student") - tf.stop_gradient(teacher)))

    _, words = advice_for(build)
    assert words.count("--fetch") == 1 and words[words.index("--fetch") + 1] == "student"


@pytest.mark.parametrize(("glob", "hint"), [("logit", "'*logit*' matches 1"), ("Logits", "did you mean 'top/logits'")])
def test_a_glob_that_matches_nothing_gets_a_hint(glob, hint):
    with new_graph() as graph:
        tf.sin(floats([3]), "top/logits")
    (note,) = grappler.inspect(graph.as_graph_def(), match=glob)["notes"]
    assert hint in note
