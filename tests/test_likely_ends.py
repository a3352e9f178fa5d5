import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.functions.module import Module
from grappler_core import queries
from support import trainers
from support.wiring import graph_def, node

v1 = tf.compat.v1


@pytest.fixture(params=[False, True], ids=["switches", "functional"])
def control_flow(request):
    was_enabled = v1.control_flow_v2_enabled()
    (v1.enable_control_flow_v2 if request.param else v1.disable_control_flow_v2)()
    yield
    (v1.enable_control_flow_v2 if was_enabled else v1.disable_control_flow_v2)()


def inspect(build):
    with tf.Graph().as_default() as graph:
        outputs = build()
        v1.train.Saver()
    return grappler.inspect(graph.as_graph_def()), [tensor.op.name for tensor in outputs]


@pytest.mark.parametrize("build", [trainers.keras_in_graph_mode, trainers.seq2seq])
def test_the_first_guess_is_the_prediction_with_either_control_flow(build, control_flow):
    summary, (true_output,) = inspect(build)
    assert summary["likely_outputs"][0] == true_output


@pytest.mark.parametrize("build", trainers.STYLES)
def test_the_first_guess_is_the_prediction(build):
    summary, true_outputs = inspect(build)
    assert summary["likely_outputs"][0] in true_outputs
    assert set(true_outputs) <= set(summary["likely_outputs"][:5])


@pytest.mark.parametrize(
    ("build", "name"),
    [(trainers.estimator_like, "IteratorGetNext:0"), (trainers.slim_like, "fifo_queue_DequeueMany:0")],
)
def test_the_likely_input_is_the_pipelines_images_without_the_labels(build, name):
    assert [(entry["name"], entry["role"]) for entry in inspect(build)[0]["likely_inputs"]] == [(name, "pipeline")]


def test_a_learning_phase_is_shown_as_one(control_flow):
    def build():
        x, flag = v1.placeholder(tf.float32, [None, 4], "x"), v1.placeholder(tf.bool, [], "mode")
        hidden = trainers.dense(x, 4, "hidden")
        logits = trainers.dense(tf.cond(flag, lambda: tf.nn.dropout(hidden, 0.5), lambda: hidden), 2, "top")
        trainers.minimize(v1.losses.softmax_cross_entropy(trainers.placeholder(2), logits))
        return (logits,)

    assert inspect(build)[0]["likely_inputs"] == [
        {"name": "x", "role": "data", "dtype": "float32", "shape": [None, 4]},
        {"name": "mode", "role": "learning phase", "dtype": "bool", "shape": []},
    ]


def test_the_logits_are_found_inside_a_training_step():
    weights = tf.Variable(tf.ones([4, 3]))

    @tf.function
    def step(x, labels):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(labels, tf.matmul(x, weights, name="scores")))
        weights.assign_sub(tape.gradient(loss, weights))
        return loss

    specs = tf.TensorSpec([None, 4]), tf.TensorSpec([None, 3])
    graph = tf.function(lambda x, labels: step(x, labels)).get_concrete_function(*specs).graph.as_graph_def()
    first = grappler.inspect(graph)["likely_outputs"][0]
    assert first.endswith("/scores")
    assert "SoftmaxCrossEntropyWithLogits" not in grappler.optimize(graph, fetch=first).report["ops_after"]


def test_a_call_gives_all_its_results_and_a_saver_none():
    with tf.Graph().as_default() as graph:
        heads = tf.function(lambda x: (x @ tf.ones([4, 2]), x @ tf.ones([4, 3])))(trainers.placeholder(4))
        save = tf.function(
            lambda name: (
                tf.raw_ops.SaveV2(prefix=name, tensor_names=["a"], shape_and_slices=[""], tensors=[1.0]),
                name,
            )[1]
        )
        save(v1.placeholder(tf.string, []))
    assert grappler.inspect(graph.as_graph_def())["likely_outputs"] == [head.name.removesuffix(":0") for head in heads]


def test_scopes_are_matched_by_their_whole_ending():
    names = ["a_grad/x", "b/a_grad_12/x", "a_grad", "a_grade/x", "_1/x", "d/x", "a_grad1/x"]
    graph = Module(memoryview(graph_def(*(node(name, "NoOp") for name in names)).SerializeToString())).top.graph
    assert [graph.name(n) for n in np.flatnonzero(queries.in_scope_ending(graph, [b"_grad"]))] == names[:2]


@pytest.mark.parametrize("seed", range(2))
def test_paths_equal_a_plain_search_around_loops(seed):
    v1_loops = v1.control_flow_v2_enabled()
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as built:
        trainers.seq2seq()
    (v1.enable_control_flow_v2 if v1_loops else v1.disable_control_flow_v2)()
    graph, random = Module(memoryview(built.as_graph_def().SerializeToString())).top.graph, np.random.default_rng(seed)
    producers, consumers = np.asarray(graph.producers), np.repeat(np.arange(graph.n_nodes), np.diff(graph.indptr))
    chosen, (starts, barred) = random.random(len(producers)) < 0.95, random.random((2, graph.n_nodes)) < 0.02
    paths = queries.Paths(graph, chosen)

    def search(tails, heads, reached, barred):
        while (step := chosen & reached[tails] & ~reached[heads] & ~barred[heads]).any():
            reached[heads[step]] = True
        return reached

    assert (paths.after(starts, barred) == search(producers, consumers, starts.copy(), barred)).all()
    assert (paths.before(starts, barred) == search(consumers, producers, starts.copy(), barred)).all()
    ends = random.choice(graph.n_nodes, 64, replace=False).tolist()
    words = paths.before_each(ends)
    for bit in (0, 31, 63):
        expected = search(consumers, producers, np.arange(graph.n_nodes) == ends[bit], np.zeros_like(barred))
        assert (words >> np.uint64(bit) & np.uint64(1) == expected).all()
