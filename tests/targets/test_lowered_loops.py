"""Loops, conds and lists in the forms that converters take: the same answers in TensorFlow."""

import keras
import pytest
import tensorflow as tf
import tf_keras

import grappler
from grappler.targets.lowerings import unrolling
from grappler.targets.lowerings.fused_lstm import NOTE
from support.converter_models import GRAPHS, dynamic_rnn
from support.converters import assert_converts, builtin_ops, deliver, fault_in, lower, saved_model
from support.graphs import assert_same, flag, floats, new_graph, noise, ops, v1
from support.saved_models import serve

V1_OPS = {"Enter", "Exit", "Switch", "Merge", "NextIteration", "LoopCond", "TensorArrayV3"}


def integer(name="n"):
    return v1.placeholder(tf.int32, (), name)


def n_whiles(lowered):
    return lowered.ops["While"] + lowered.ops["StatelessWhile"]


def has_lists(lowered):
    return any(op.startswith("TensorList") for op in lowered.ops)


def obstacles(lowered):
    return [(each["op"], each["option"]) for each in lowered.result.report["conversion"]["obstacles"]]


def item_shapes(lowered):
    """Of the lists that a loop fills. None for one that is computed."""
    sizes = [lowered.nodes[node.input[0]] for node in lowered.graph_def.node if node.op == "TensorListReserve"]
    return [tf.make_ndarray(node.attr["value"].tensor).tolist() if node.op == "Const" else None for node in sizes]


@pytest.mark.parametrize("target", ["tflite", "onnx"])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_graphs_of_the_matrix(name, target):
    make, control_flow_v2 = GRAPHS[name]
    with new_graph(control_flow_v2):
        lowered = lower(*make(), target, tolerance=1e-5)
    assert V1_OPS.isdisjoint(lowered.ops) != (target == "onnx" and name in ("v1_branch_in_loop", "v1_conds"))


# TensorFlow 1's loops and arrays.


def test_loops_in_a_row_and_in_a_branch():
    with new_graph(False):
        x, n, p = floats((2,)), integer(), flag()
        _, y = tf.while_loop(lambda i, _: i < n, lambda i, y: (i + 1, y * x), (0, x))
        z = tf.cond(p, lambda: tf.while_loop(lambda z: z[0] < 5, lambda z: [z + 1], [y])[0], lambda: y)
        feeds = [{x: noise(2), n: count, p: side} for count in (0, 3) for side in (False, True)]
        lowered = lower(z, feeds, "tflite")
    assert (n_whiles(lowered), lowered.ops["StatelessIf"]) == (2, 1)
    assert V1_OPS.isdisjoint(lowered.ops)


def test_a_loop_that_touches_state_keeps_its_arrays_too():
    with new_graph(False):
        x = floats((None, 2))
        lowered = lower(tf.map_fn(lambda row: row + tf.floor(tf.random.uniform([2])), x), {x: noise(3, 2)}, "tflite")
    assert (lowered.ops["LoopCond"], lowered.ops["TensorArrayV3"]) == (1, 2)
    assert obstacles(lowered)


def test_a_loop_with_a_node_to_keep_stays():
    with new_graph(False):
        x = floats()
        y = tf.while_loop(lambda y: y < 5, lambda y: [tf.add(y, 1, "inner")], [x])
        assert lower(y, {x: 0.5}, "tflite", keep=["while/inner"]).ops["LoopCond"] == 1


def test_each_op_on_an_array():
    with new_graph(False):
        x = floats((3, 2))
        array = tf.TensorArray(tf.float32, 2, dynamic_size=True, clear_after_read=False)
        array = array.scatter([2, 0, 3], x).write(1, x[0] * 2)
        outputs = array.read(1), array.gather([3, 1]), array.stack(), array.concat(), array.size()
        lowered = lower(outputs, {x: noise(3, 2)}, "onnx")
    assert not has_lists(lowered) and not lowered.ops["TensorArrayV3"]


def test_an_array_that_is_longer_than_what_is_unstacked_into_it():
    with new_graph(False):
        x = floats((None, 2))
        array = tf.TensorArray(tf.float32, 4, element_shape=(2,)).unstack(x)
        assert not lower([array.stack(), array.size()], {x: noise(3, 2)}, "tflite").ops["TensorListFromTensor"]


def read_after_a_write(x, array):
    with tf.control_dependencies([array.write(0, x).flow]):
        return array.read(0)


def flow_as_a_number(x, array):
    array = array.write(0, x)
    return array.read(0) + tf.cast(tf.size(tf.unique([array.flow])[0]), tf.float32)


def split(x, array):
    return array.split(x, [2]).read(0)


@pytest.mark.parametrize("use", [read_after_a_write, flow_as_a_number, split])
def test_an_array_that_is_no_value_stays(use):
    with new_graph(False):
        x = floats((2,))
        assert lower(use(x, tf.TensorArray(tf.float32, 1)), {x: noise(2)}, "tflite").ops["TensorArrayV3"] == 1


# TensorFlow 1's conds.


def test_nested_conds_and_conds_in_a_row_on_one_predicate():
    with new_graph(False):
        x, p, q = floats((2,)), flag(), flag("q")
        y, z = tf.cond(p, lambda: (tf.cond(q, lambda: x * 2, lambda: x - 1), x), lambda: (tf.ones(2), -x))
        last = tf.cond(p, lambda: y + z, lambda: y * z)
        lowered = lower(last, [{x: noise(2), p: a, q: b} for a in (False, True) for b in (False, True)], "tflite")
    assert lowered.ops["StatelessIf"] == 3 and V1_OPS.isdisjoint(lowered.ops)


def test_small_constants_are_copied_into_a_branch():
    with new_graph(False):
        lowered = lower(*GRAPHS["v1_conds"][0](), "tflite", tolerance=1e-6)
    joins = [node for f in lowered.graph_def.library.function for node in f.node_def if node.op == "ConcatV2"]
    assert [node.input[2].startswith("argument") for node in joins] == [False, False]


@pytest.mark.parametrize(("is_fed", "source"), [(False, "Const"), (True, "Switch")])
def test_onnx_gets_an_axis_as_a_constant_in_its_branch(is_fed, source):
    with new_graph(False):
        x, p, axis = floats((2, 2)), flag(), tf.constant(1)
        y = tf.cond(p, lambda: tf.concat([x, -x], axis, "join"), lambda: x)
        feeds = [{x: noise(2, 2), p: side} | ({axis: 0} if is_fed else {}) for side in (False, True)]
        lowered = lower(y, feeds, "onnx")
    assert lowered.nodes[lowered.nodes["cond/join"].input[2].partition(":")[0]].op == source


def random_branch(x, p):
    return tf.cond(p, lambda: x + tf.floor(tf.random.uniform([])), lambda: -x)


def index_of_merge(x, p):
    if_false, if_true = ops.Switch(data=x, pred=p)
    return ops.Merge(inputs=[if_false * 2, if_true * 3])


def two_predicates(x, p):
    return ops.Merge(inputs=[ops.Switch(data=x, pred=p)[1], ops.Switch(data=-x, pred=tf.reduce_all([p, p]))[0]])[0]


@pytest.mark.parametrize("make", [random_branch, index_of_merge, two_predicates])
def test_other_merges_stay(make):
    with new_graph(False):
        x, p = floats(), flag()
        assert lower(make(x, p), [{x: 2, p: False}, {x: 2, p: True}], "tflite").ops["Merge"] == 1


# The shapes of items.


@pytest.mark.parametrize(
    ("target", "shape", "expected"), [("tflite", {"x": "2,6,4"}, [2, 5]), ("tflite", {}, None), ("onnx", {}, [-1, 5])]
)
def test_a_list_is_told_the_shape_of_its_items(target, shape, expected):
    with new_graph():
        x = floats((None, 6, 4))
        lowered = lower(dynamic_rnn(x)[0], {x: noise(2, 6, 4)}, target, shape=shape, tolerance=1e-6)
    assert item_shapes(lowered) == [expected] and not obstacles(lowered)


def fill(n, item, length=None):
    start = 0, ops.TensorListReserve(element_shape=[-1], num_elements=length or n, element_dtype=tf.float32)
    _, items = tf.while_loop(lambda i, _: i < n, lambda i, items: (i + 1, put(items, i, item(i))), start)
    return items


def put(items, index, item):
    return ops.TensorListSetItem(input_handle=items, index=index, item=item)


def get(items, index):
    return ops.TensorListGetItem(input_handle=items, index=index, element_shape=-1, element_dtype=tf.float32)


def test_items_of_several_shapes_stay_open():
    with new_graph():
        x, n = floats((4,)), integer()
        lowered = lower(get(fill(n, lambda i: x[:i]), n - 1), {x: noise(4), n: 3}, "tflite")
    assert item_shapes(lowered) == [[-1]]
    assert obstacles(lowered) == [("StatelessWhile", "--fetch or --cut-at")]


def test_a_list_that_is_written_after_its_loop_stays_open():
    with new_graph():
        x, n = floats((4,)), integer()
        items = put(fill(n, lambda _: x), 0, x[:2])
        assert item_shapes(lower([get(items, n - 3), get(items, n - 1)], {x: noise(4), n: 3}, "tflite")) == [[-1]]


# Lists of the last item, unrolling, and lists as rows.


@pytest.mark.parametrize(("starts_at_zero", "keeps_list"), [(True, False), (False, True)])
def test_the_last_item_is_a_variable_unless_the_loop_may_not_run(starts_at_zero, keeps_list):
    with new_graph():
        x, n = floats((2,)), integer()

        def step(i, state, last):
            return i + 1, (new := tf.tanh(state + x)), last.write(0, new)

        start = 0, tf.zeros(2) if starts_at_zero else x, tf.TensorArray(tf.float32, 1, element_shape=(2,))
        last = tf.while_loop(lambda i, *_: i < n, step, start)[2].stack()
        assert has_lists(lower(last, [{x: noise(2), n: count} for count in (0, 3)], "tflite")) == keeps_list


def backward_scan(n_steps):
    x = floats((n_steps, 2))
    return tf.scan(lambda total, row: total * 0.5 + row, x, reverse=True), {x: noise(5, 2)}


def test_only_a_loop_that_the_converter_lacks_is_unrolled():
    with new_graph():
        lowered = lower(*backward_scan(5), "onnx")
    assert not n_whiles(lowered) and not has_lists(lowered)
    with new_graph():
        assert n_whiles(lower(*backward_scan(5), "tflite")) == 1


@pytest.mark.parametrize("n_steps", [None, 5])
def test_a_long_or_open_loop_keeps_its_list_as_rows(n_steps, monkeypatch):
    monkeypatch.setattr(unrolling, "MAX_UNROLLED_NODES", 20)
    with new_graph():
        lowered = lower(*backward_scan(n_steps), "onnx")
    assert (n_whiles(lowered), lowered.ops["TensorScatterUpdate"], lowered.ops["TensorListReserve"]) == (1, 2, 0)
    assert not obstacles(lowered)


def test_more_lists_become_rows_than_there_are_rounds():
    with new_graph():
        x = floats([None, 2])
        scans = [tf.scan(tf.add, x * factor, tf.zeros(2), reverse=True) for factor in range(1, 25)]
        assert lower(scans, {x: noise(3, 2)}, "onnx").ops["TensorListSetItem"] == 0


def test_items_that_were_never_set_read_as_zeros():
    with new_graph():
        x = floats((2,))
        items = fill(2, lambda i: x + tf.cast(i, tf.float32), length=4)
        stack = ops.TensorListStack(input_handle=items, element_shape=[-1], element_dtype=tf.float32)
        assert not has_lists(lower(stack, {x: noise(2)}, "onnx"))


@pytest.mark.parametrize("end", ["stack", "concat"])
def test_appending_rows(end):
    with new_graph():
        x, n = floats((4, 2)), integer()
        shape = (4, 2) if end == "stack" else (None, 2)
        start = 0, tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False, element_shape=shape)
        _, array = tf.while_loop(
            lambda i, _: i < n, lambda i, a: (i + 1, a.write(i, x if end == "stack" else x[:i])), start
        )
        lowered = lower(getattr(array, end)(), [{x: noise(4, 2), n: count} for count in (0, 1, 3)], "tflite")
    assert n_whiles(lowered) == 1 and not has_lists(lowered)


@pytest.mark.parametrize(("stride", "keeps_list"), [(1, False), (2, True)])
def test_a_decoder_that_autograph_wrote(stride, keeps_list):
    """With a stride, the items between those that it writes read as zeros."""

    @tf.function
    def decode(x):
        rows = tf.TensorArray(tf.float32, 0, dynamic_size=True)
        for step in tf.range(0, 6, stride):
            x = x * 2
            rows = rows.write(step, x)
            if x[0] > 5:
                break
        return rows.stack()

    with new_graph():
        x = floats((2,))
        lowered = lower(decode(x), [{x: [start, 1]} for start in (-1, 1, 9)], "tflite")
    assert has_lists(lowered) == bool(obstacles(lowered)) == keeps_list


@pytest.mark.parametrize("n_branches", [2, 3, 5])
def test_a_case_becomes_ifs(n_branches):
    with new_graph():
        x, n = floats((2,)), integer()
        outputs = tf.switch_case(n, [lambda k=k: (x + k, tf.size(x) * k) for k in range(n_branches)])
        lowered = lower(outputs, [{x: noise(2), n: index} for index in range(-2, n_branches + 2)], "tflite")
    assert lowered.ops["StatelessIf"] == n_branches - 1 and not obstacles(lowered)


def test_a_case_that_touches_state_stays():
    with new_graph():
        x, n = floats((2,)), integer()
        output = tf.switch_case(n, [lambda: x, lambda: -x, lambda: x + tf.floor(tf.random.uniform([2]))])
        ((op, option),) = obstacles(lower(output, {x: noise(2), n: 2}, "tflite"))
    assert op.endswith("Case") and option == "--bind"


def test_each_loop_has_functions_of_its_own():
    with new_graph():
        outputs, feed = GRAPHS["shared_loop"][0]()
        lowered = lower(outputs, feed, "onnx", tolerance=1e-6)
    assert len({node.attr["body"].func.name for node in lowered.graph_def.node if "While" in node.op}) == 2


# TF Lite's fused LSTM.


def lstm_model(version, make, folder):
    """Saved as one function, since Keras takes many seconds to trace each layer."""
    x = version.Input((6, 4))
    model, holder = version.Model(x, make(version.layers, x)), tf.Module()
    holder.weights = [getattr(weight, "_value", weight) for weight in model.weights]
    serve = tf.function(lambda x: {"y": model(x)}, input_signature=[tf.TensorSpec((None, 6, 4), name="x")])
    tf.saved_model.save(holder, folder, serve)
    return saved_model(folder, {"x": noise(2, 6, 4)})


def test_tflite_keeps_its_fused_lstm(tmp_path):
    def make(L, x):
        return L.LSTM(5, go_backwards=True)(L.LSTM(3, return_sequences=True)(x))

    model = lstm_model(tf_keras, make, tmp_path / "in")
    result = assert_converts(model, "tflite", tmp_path, shape=model.shapes)
    assert NOTE in result.report["notes"]
    converted = builtin_ops(model, tmp_path, shape=model.shapes)
    assert (converted["UNIDIRECTIONAL_SEQUENCE_LSTM"], converted["WHILE"]) == (2, 0)

    grappler.optimize(model.path, target="tflite", shape=model.shapes, format="saved_model").save(tmp_path / "folder")
    assert_same([model.answers], serve(tmp_path / "folder", [("serving_default", model.feed)]), 1e-5)
    for options in ({}, {"shape": model.shapes, "skip": ["keep_fused_lstm"]}):
        assert NOTE not in deliver(model, tmp_path, target="tflite", **options)[0].report["notes"]


def test_a_fused_lstm_does_not_write_into_the_zeros_of_another_layer(tmp_path):
    def make(L, x):
        return L.SimpleRNN(3)(L.LSTM(3, return_sequences=True)(x))

    model = lstm_model(tf_keras, make, tmp_path / "in")
    assert NOTE in assert_converts(model, "tflite", tmp_path, shape=model.shapes).report["notes"]


def with_states(L, x):
    """The fused op does not give the first one's, and does not take the second one's."""
    outputs, h, c = L.LSTM(3, return_sequences=True, return_state=True)(x)
    return L.LSTM(3)(outputs, initial_state=[h, c])


@pytest.mark.parametrize(
    ("version", "make"),
    [(tf_keras, with_states), (tf_keras, lambda L, x: L.LSTM(3)(L.Masking()(x))), (keras, lambda L, x: L.LSTM(3)(x))],
    ids=["states", "mask", "no mark"],
)
def test_other_lstms_stay_loops(version, make, tmp_path):
    model = lstm_model(version, make, tmp_path / "in")
    result, _ = deliver(model, tmp_path, target="tflite", shape=model.shapes)
    assert "BlockLSTMV2" not in result.report["ops_after"] and not result.report["conversion"]["obstacles"]


@pytest.mark.parametrize("version", [keras, tf_keras])
def test_a_frozen_model_with_a_fixed_shape_needs_no_target(version, tmp_path):
    model = lstm_model(version, lambda L, x: L.GRU(3)(x), tmp_path / "in")
    assert fault_in("tflite", deliver(model, tmp_path, freeze=True, shape=model.shapes)[1], model) is None
