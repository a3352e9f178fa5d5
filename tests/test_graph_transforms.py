from collections import Counter

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.graph_transforms import TransformGraph
from grappler.graph_transforms.syntax import parse
from grappler.graph_transforms.table import TRANSFORMS
from grappler.verification.runtime import unoptimized_session
from support import programs
from support.graphs import assert_same, flag, floats, new_graph, noise, ops, v1


def run(graph_def, feed, fetch="out:0", init=()):
    with unoptimized_session(graph_def) as session:
        session.run(list(init))
        return [session.run(fetch, feed) for _ in range(2)]  # the second shows what the first did to state


def transform(output, transforms, feeds, inputs=("x",), tolerance=0, init=()):
    """The transformed graph's nodes by name, once it has given the original's answers."""
    with output.graph.as_default() as graph:
        tf.identity(output, "out")
    original = graph.as_graph_def()
    result = TransformGraph(original, inputs, ["out"], transforms)
    assert type(result) is v1.GraphDef and original == graph.as_graph_def()
    for feed in feeds:
        assert_same(run(original, feed, init=init), run(result, feed, init=init), tolerance)
    return {node.name: node for node in result.node}


def count_ops(nodes):
    return Counter(node.op for node in nodes.values())


X = [{"x:0": noise(3)}]
BOTH_BRANCHES = [{"x:0": noise(3), "p:0": p} for p in (False, True)]


@pytest.fixture
def small():
    with new_graph() as graph:
        tf.identity(tf.nn.relu(floats([3]), "relu"), "out")
    return graph.as_graph_def()


def test_syntax():
    text = 'a\n b(op=X,op=Y, shape="1,2 )", device=/device:CPU:0 )c() d(empty="")  '
    assert parse(text) == [
        ("a", {}),
        ("b", {"op": ["X", "Y"], "shape": ["1,2 )"], "device": ["/device:CPU:0"]}),
        ("c", {}),
        ("d", {"empty": [""]}),
    ]


@pytest.mark.parametrize(
    ("transforms", "message"),
    [
        ("fold_constant", "did you mean 'fold_constants'"),
        ("obfuscate_names(ignore_errors=true)", ", ".join(TRANSFORMS)),
        ("strip_unused_nodes(shape=1,2)", "double quotes"),
        ("remove_nodes(op=Identity", "found the end"),
        ("remove_nodes", "needs the argument op"),
        ("remove_nodes(ops=Identity)", "did you mean 'op'"),
        ("remove_nodes(op=Identity, max_inputs=many)", "whole number"),
        ("set_device(device=a, device=b)", "takes one value"),
        ("fold_constants(ignore_errors=yes)", "true or false"),
        ("rename_node(old_node_name=rellu, new_node_name=y)", "did you mean 'relu'"),
        ("rename_node(old_node_name=RELLU, new_node_name=y)", "did you mean 'relu'"),
        ("rename_node(old_node_name=relu, new_node_name=x)", "is taken"),
        ("rename_node(old_node_name=relu, new_node_name=y:0)", "no name that TensorFlow takes"),
        ("strip_unused_nodes(type=flaot)", "did you mean 'float'"),
        ("strip_unused_nodes(type=int32)", "is read as float32"),
        ("strip_unused_nodes(name=rellu, type_for_name=float)", "did you mean 'relu'"),
        ("strip_unused_nodes(name=relu, type_for_name=float, type_for_name=float)", "for each name"),
    ],
)
def test_mistakes(small, transforms, message):
    with pytest.raises(grappler.GrapplerError, match=message):
        TransformGraph(small, ["relu"], ["out"], [transforms])


def test_ignore_errors_skips_only_the_transform_that_fails(small, caplog):
    with pytest.raises(grappler.GrapplerError, match="unknown output 'ou'; did you mean 'out'"):
        TransformGraph(small, ["x"], ["ou"], ["fold_constants"])
    result = TransformGraph(small, ["x"], ["ou"], ["fold_constants(ignore_errors=true)", "set_device(device=/cpu:0)"])
    assert [node.device for node in result.node] == ["/cpu:0"] * 3
    assert "fold_constants is skipped" in caplog.text


def test_it_answers_in_our_class_too(small):
    ours = grappler.protos.GraphDef.FromString(small.SerializeToString())
    assert TransformGraph(ours, [], [], "remove_device") == ours


def test_attributes():
    with new_graph() as graph:
        tf.identity(tf.matmul(floats([2, 2]), noise(2, 2), transpose_a=True, name="m"), "out")
    original, feed = graph.as_graph_def(), {"x:0": noise(2, 2)}

    def attrs(transforms):
        result = TransformGraph(original, [], [], transforms)
        return result, {node.name: set(node.attr) for node in result.node}

    _, names = attrs("remove_attribute(attribute_name=T, op_name=MatMul)")
    assert "T" not in names["m"] and "T" in names["out"]
    _, names = attrs("rename_attribute(old_attribute_name=T, new_attribute_name=U)")
    assert names["out"] == {"U"} and "U" in names["m"]
    result, names = attrs(["remove_attribute(attribute_name=transpose_b)", "add_default_attributes"])
    assert "transpose_b" in names["m"]
    assert_same(run(original, feed), run(result, feed))


def test_devices_and_ops_change_in_functions_too():
    @tf.function
    def body(x):
        with tf.device("/device:GPU:3"):
            return tf.nn.relu(tf.nn.relu(x))

    with new_graph() as graph:
        tf.identity(body(floats([3])), "out")

    def devices(transforms):
        result = TransformGraph(graph.as_graph_def(), [], [], transforms)
        return {node.device for node in (*result.node, *result.library.function[0].node_def)}

    assert devices("remove_device") == {""}
    assert devices('set_device(device="/device:CPU:0")') == {"/device:CPU:0"}
    assert devices('set_device(device="/device:CPU:0", if_default=true)') == {"/device:CPU:0", "/device:GPU:3"}
    result = TransformGraph(graph.as_graph_def(), [], [], "rename_op(old_op_name=Relu, new_op_name=Square)")
    assert_same(run(result, X[0])[0], noise(3) ** 4, 1e-6)


@pytest.mark.parametrize("output", ["relu:0", "y:0"])
def test_rename_node_takes_an_output_by_either_name(output):
    with new_graph() as graph:
        relu = tf.nn.relu(floats([3]), "relu")
        with tf.control_dependencies([relu]), v1.colocate_with(relu):
            tf.negative(relu, "out")
    steps = ["fold_constants", "rename_node(old_node_name=relu, new_node_name=y)", "strip_unused_nodes"]
    result = TransformGraph(graph.as_graph_def(), ["x"], [output, "out"], steps)
    assert_same(run(graph.as_graph_def(), X[0], ["relu:0", "out:0"]), run(result, X[0], ["y:0", "out:0"]))


def test_sort_by_execution_order():
    with new_graph(control_flow_v2=False) as graph:
        tf.identity(tf.while_loop(lambda i, x: i < 3, lambda i, x: (i + 1, x * 2), (0, floats([3])))[1], "out")
    original = graph.as_graph_def()
    original.node.reverse()
    result = TransformGraph(original, [], [], "sort_by_execution_order")
    places = {node.name: place for place, node in enumerate(result.node)}
    for node in result.node:
        earlier = [name.lstrip("^").split(":")[0] for name in node.input if "NextIteration" not in name]
        assert all(places[name] < places[node.name] for name in earlier)
    assert_same(run(original, X[0]), run(result, X[0]))


def test_remove_nodes():
    with new_graph():
        second = tf.identity(tf.split(floats([4]), 2)[1], "second")
        with v1.colocate_with(second):
            checked = -tf.identity(tf.debugging.check_numerics(second, ""))
        printed = ops.Print(input=checked, data=[second], first_n=0)
        nodes = transform(
            tf.cast(printed, tf.float64),
            ["remove_nodes(op=Identity, op=CheckNumerics, op=Cast, op=Print)"],
            [{"x:0": noise(4)}],
        )
    assert count_ops(nodes) == Counter(Placeholder=1, Const=1, Split=1, Neg=1, Print=1, Cast=1, Identity=1)
    graph_def = v1.GraphDef(node=nodes.values())
    assert "Print" not in str(TransformGraph(graph_def, [], ["out"], "remove_nodes(op=Print, max_inputs=2)"))


def control_flow():
    x = tf.identity(floats([3]))
    y = tf.cond(flag(), lambda: tf.identity(tf.constant(noise(3, seed=1))), lambda: tf.identity(x) + 1)
    return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.identity(y) * tf.identity(x)), (0, y))[1]


def test_remove_nodes_keeps_branches_and_loops():
    with new_graph(control_flow_v2=False):
        nodes = transform(control_flow(), ["remove_nodes(op=Identity, op=Switch, op=Enter)"], BOTH_BRANCHES)
    identities = {name for name, node in nodes.items() if node.op == "Identity"}
    assert identities >= {"cond/switch_t", "while/Identity"} and not identities & {"Identity", "cond/pred_id"}


def counter(use_resource):
    variable = v1.get_variable("v", initializer=1.0, use_resource=use_resource)
    with tf.control_dependencies([variable.assign_add(1.0)]):
        x = tf.identity(floats([3]), "waits")
    return x, variable


@pytest.mark.parametrize("transforms", ["remove_nodes(op=Identity)", "remove_control_dependencies"])
@pytest.mark.parametrize("use_resource", [False, True])
def test_writes_stay_in_order(transforms, use_resource):
    with new_graph():
        x, variable = counter(use_resource)
        with tf.control_dependencies([x]):
            y = x * variable.read_value()
        transform(y, [transforms], X, init=[variable.initializer.name])


@pytest.mark.parametrize("control_flow_v2", [False, True])
def test_remove_control_dependencies_frees_assertions_and_keeps_branches(control_flow_v2):
    with new_graph(control_flow_v2):
        y = control_flow()
        with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(y < 99), [y])]):
            y = -y
        nodes = transform(y, ["remove_control_dependencies strip_unused_nodes"], BOTH_BRANCHES)
    assert not any(name.startswith("Assert") for name in nodes)


def test_strip_unused_nodes_makes_placeholders():
    with new_graph() as graph:
        image = tf.cast(tf.io.decode_jpeg(v1.placeholder(tf.string, ()), 3), tf.float32, name="image")
        count = tf.size(image, name="count")
        tf.identity(tf.reduce_sum(image) * tf.cast(count, tf.float32), "out")
        tf.square(image, "unused")

    def placeholders(arguments):
        result = TransformGraph(graph.as_graph_def(), ["image:0", "count"], ["out"], [f"strip_unused_nodes{arguments}"])
        assert not {"unused", "DecodeJpeg"} & {node.name for node in result.node}
        assert run(result, {"image:0": np.ones((2, 2, 3)), "count:0": 2})[0] == 24
        attrs = {node.name: node.attr for node in result.node if node.op == "Placeholder"}
        return {name: (attr["dtype"].type, tf.TensorShape(attr["shape"].shape)) for name, attr in attrs.items()}

    assert placeholders("") == {"image": (tf.float32, [None, None, 3]), "count": (tf.int32, [])}
    given = '(type=float, shape="-1,2,3", name=count, type_for_name=int32, shape_for_name="")'
    assert placeholders(given) == {"image": (tf.float32, [None, 2, 3]), "count": (tf.int32, [])}


@pytest.mark.parametrize(
    ("inputs", "outputs", "feed"),
    [
        (["split"], ["out"], {"split:0": [5], "split_1:0": [3]}),
        (["split:1"], ["out"], {"x:0": [5, 0], "split_1:0": [3]}),
        (["split:0"], ["out"], {"x:0": [0, 3], "split_0:0": [5]}),
        (["split:0"], ["first"], {"split:0": [-2]}),
    ],
)
def test_strip_unused_nodes_at_a_node_with_several_outputs(inputs, outputs, feed):
    with new_graph() as graph:
        a, b = tf.split(floats([2]), 2)
        tf.subtract(a, b, "out"), tf.negative(a, "first")
    result = TransformGraph(graph.as_graph_def(), inputs, outputs, ["strip_unused_nodes"])
    assert run(result, feed, f"{outputs[0]}:0")[0] == 2


def test_fold_constants():
    def folded(transforms, inputs=("x",), feeds=X):
        with new_graph():
            x = floats([3])
            tf.square(x, "unused")
            scale = tf.identity(tf.identity(tf.constant(noise(3)), "read") + 2, "scale")
            return count_ops(transform(x * tf.abs(scale), [transforms], feeds, inputs))

    assert folded("fold_constants") == Counter(Placeholder=1, Const=1, Mul=1, Identity=1)
    assert folded("fold_constants(exclude_op=Abs)")["Abs"] == 1
    assert folded("fold_constants", ["x", "scale"], [X[0] | {"scale:0": noise(3, seed=2)}])["Abs"] == 1


@pytest.mark.parametrize("clears", [False, True])
def test_fold_constants_clears_recorded_shapes(clears):
    with new_graph() as graph:
        tf.negative(floats([3]), "out")
    steps = [f"fold_constants(clear_output_shapes={clears})"]
    result = TransformGraph(graph.as_graph_def(add_shapes=True), ["x"], ["out"], steps)
    assert ("_output_shapes" in result.node[-1].attr) != clears


def test_the_recipe_for_deployment_folds_both_kinds_of_batch_norm():
    def read(*shape, seed=0):
        return tf.identity(tf.constant(noise(*shape, seed=seed) + 1.5))

    with new_graph():
        y = tf.nn.conv2d(floats([1, 6, 6, 3]), read(3, 3, 3, 4), 1, "SAME")
        y = v1.nn.fused_batch_norm(y, *(read(4, seed=seed) for seed in range(4)), is_training=False)[0]
        y = tf.nn.conv2d(tf.debugging.check_numerics(tf.nn.relu(y), ""), read(1, 1, 4, 2), 1, "SAME") * read(2)
        recipe = """strip_unused_nodes(type=float, shape="1,299,299,3") remove_nodes(op=Identity, op=CheckNumerics)
            fold_constants(ignore_errors=true) fold_batch_norms fold_old_batch_norms"""
        nodes = transform(y, [recipe], [{"x:0": noise(1, 6, 6, 3)}], tolerance=1e-5)
    assert count_ops(nodes) == Counter(Placeholder=1, Const=3, Conv2D=2, BiasAdd=1, Relu=1, Identity=1)


def test_fold_old_batch_norms_leaves_other_nodes():
    with new_graph():
        x = floats([1, 6, 6, 3])
        tf.square(tf.identity(x, "copy"), "unused")
        y = tf.nn.conv2d(x, tf.identity(tf.constant(noise(3, 3, 3, 4)), "read"), 1, "SAME")
        y = v1.nn.fused_batch_norm(y, *(noise(4, seed=seed) + 2 for seed in range(4)), is_training=False)[0]
        nodes = transform(y, ["fold_old_batch_norms"], [{"x:0": noise(1, 6, 6, 3)}], tolerance=1e-5)
    assert {"copy", "unused"} <= nodes.keys() and "FusedBatchNormV3" not in count_ops(nodes)


def test_merge_duplicate_nodes_merges_no_placeholders():
    with new_graph():
        x, other = floats([3]), floats([3], "other")
        y = (x + tf.constant(2.0)) * (x + tf.constant(2.0)) - other
        nodes = transform(y, ["merge_duplicate_nodes"], [X[0] | {"other:0": noise(3, seed=1)}], inputs=[])
    assert count_ops(nodes) == Counter(Placeholder=2, Const=1, AddV2=1, Mul=1, Sub=1, Identity=1)


@pytest.mark.parametrize("convolution", [ops.Conv2D, ops.DepthwiseConv2dNative])
@pytest.mark.parametrize("size", [9, None])
@pytest.mark.parametrize("padding", ["SAME", "VALID", [[0, 0], [1, 3], [0, 2], [0, 0]]])
def test_flatten_atrous_conv(convolution, size, padding):
    with new_graph():
        weights = tf.identity(tf.constant(noise(3, 2, 2, 2)))
        y = tf.nn.with_space_to_batch(
            floats([1, size, size, 2]),
            [2, 3],
            padding,
            lambda x, _, __: convolution(input=x, filter=weights, strides=[1] * 4, padding="VALID"),
            filter_shape=[3, 2, 2, 2],
        )
        nodes = transform(y, ["flatten_atrous_conv"], [{"x:0": noise(1, 9, 9, 2)}], tolerance=1e-5)
    found = count_ops(nodes)
    assert not found.keys() & {"SpaceToBatchND", "BatchToSpaceND"}
    assert ("Pad" in found) == (size is None or isinstance(padding, list))


@pytest.mark.parametrize(
    ("stride", "padding", "block"), [(2, "VALID", [2, 2]), (1, "SAME", [2, 2]), (1, "VALID", [1, 4])]
)
def test_flatten_atrous_conv_leaves_what_is_no_atrous_convolution(stride, padding, block):
    with new_graph():
        y = tf.space_to_batch(floats([1, 8, 8, 2]), [2, 2], [[0, 0], [0, 0]])
        y = tf.batch_to_space(tf.nn.conv2d(y, noise(2, 2, 2, 2), stride, padding), block, [[0, 0], [0, 0]])
        assert "BatchToSpaceND" in count_ops(transform(y, ["flatten_atrous_conv"], [{"x:0": noise(1, 8, 8, 2)}]))


@pytest.mark.parametrize(
    "seed", [*range(10), *(pytest.param(seed, marks=pytest.mark.sweep) for seed in range(10, 150))]
)
def test_a_random_program_keeps_its_answers(seed):
    program = programs.random_program(seed)
    expected = programs.run(program.graph_def, program)
    for transforms in (
        "remove_nodes(op=Identity) sort_by_execution_order",
        "remove_control_dependencies strip_unused_nodes",
        "fold_constants merge_duplicate_nodes remove_nodes(op=Identity) remove_control_dependencies",
    ):
        result = TransformGraph(program.graph_def, program.feeds[0], [*program.fetch, *program.init_ops], transforms)
        assert_same(expected, programs.run(result, program))
