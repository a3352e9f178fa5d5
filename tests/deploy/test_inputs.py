import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.deploy.values import parse_shape, parse_value
from grappler.schema import dtypes
from grappler.testing import evaluate_nodes
from support.graphs import Optimized, assert_same, flag, floats, new_graph, noise, v1
from support.saved_models import call, read_meta_graph


@pytest.fixture(scope="module")
def graph_def():
    with new_graph(control_flow_v2=False) as graph:
        x, training = floats([None, 4]), flag("is_training")
        left, right = tf.split(tf.tanh(x, "hidden"), 2, 1)
        y = tf.cond(training, lambda: tf.nn.dropout(left, 0.5), lambda: left * right)
        tf.while_loop(lambda z: z < 1.0, lambda z: [tf.exp(z, "inside")], [0.0])
        tf.add(tf.function(lambda y: tf.sin(tf.cos(y)))(y), tf.cast(tf.size(x), tf.float32), "out")
    return graph.as_graph_def(add_shapes=True)


def optimized(graph_def, **options):
    return Optimized(grappler.optimize(graph_def, fetch="out", **{"bind": "is_training=false"} | options))


def out(graph_def, feed):
    return evaluate_nodes(graph_def, ["out"], feed)


def test_bind_removes_the_dead_branch(graph_def):
    result = optimized(graph_def)
    assert not {"Switch", "Merge", "RandomUniform"} & result.ops.keys() and result.ops["Placeholder"] == 1
    assert_same(out(graph_def, {"x": noise(3, 4), "is_training": False}), out(result.graph_def, {"x": noise(3, 4)}))


@pytest.mark.parametrize(("shape", "fed", "n_sizes"), [("x=3,4", (3, 4), 0), ({"x": [None, None]}, (2, 6), 1)])
def test_shape_fixes_or_frees_dimensions(graph_def, shape, fed, n_sizes):
    result = optimized(graph_def, shape=shape)
    assert result.ops["Size"] == n_sizes
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(result.graph_def, name="")  # would refuse stale _output_shapes
        assert session.run("out:0", {"x:0": noise(*fed)}).shape == (fed[0], fed[1] // 2)


@pytest.mark.parametrize(
    ("tensor", "placeholder", "width"),
    [("hidden", "hidden:0", 4), ("split:1", "split_1:0", 2), ("split:0", "split:0", 2)],
)
def test_cut_makes_an_input_of_the_inferred_type_and_shape(graph_def, tensor, placeholder, width):
    result, value = optimized(graph_def, cut_at=tensor), noise(3, width, seed=1)
    assert result.result.report["inputs"] == {tensor: placeholder}
    assert [dim.size for dim in result.nodes[placeholder[:-2]].attr["shape"].shape.dim] == [-1, width]
    expected = out(graph_def, {"x": noise(3, 4), "is_training": False, tensor: value})
    assert_same(expected, out(result.graph_def, {"x": noise(3, 4), placeholder: value}))


def test_cut_inside_a_call_with_a_shape(graph_def):
    result = optimized(graph_def, cut_at="PartitionedCall/Cos", shape="PartitionedCall/Cos=1,2")
    assert not {"Cos", "Tanh"} & result.ops.keys()
    assert [dim.size for dim in result.nodes["PartitionedCall/Cos"].attr["shape"].shape.dim] == [1, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bind": "hidden=1"}, "is a Tanh"),
        ({"bind": "is_training=maybe"}, "no bool value"),
        ({"bind": "x=1,2,3"}, "does not fit the shape"),
        ({"bind": "is_training"}, "NAME=VALUE"),
        ({"feed": "is_training"}, "both fed and bound"),
        ({"shape": "x=1,two"}, "no shape"),
        ({"cut_at": "while/inside"}, "inside a while loop"),
        ({"cut_at": "hiden"}, "did you mean 'hidden'"),
    ],
)
def test_bad_requests(graph_def, options, cause):
    with pytest.raises(grappler.GrapplerError, match=cause):
        optimized(graph_def, **options)


def test_signature_follows_and_lends_its_keys(tmp_path):
    specs = [tf.TensorSpec([None], name="x"), tf.TensorSpec([], name="gain")]
    tf.saved_model.save(
        tf.Module(), tmp_path / "in", tf.function(lambda x, gain: x * gain).get_concrete_function(*specs)
    )
    grappler.optimize(tmp_path / "in", freeze=True, bind={"gain": 2}, shape="x=3").save(tmp_path / "out")
    signature = read_meta_graph(tmp_path / "out").signature_def["serving_default"]
    assert list(signature.inputs) == ["x"] and signature.outputs["output_0"].tensor_shape.dim[0].size == 3
    assert_same(call(tmp_path / "out", [("serving_default", {"x": noise(3)})]), [noise(3) * 2])


def test_values_and_shapes_as_people_write_them():
    assert [parse_shape(text) for text in ("1,?,3", "[1, -1, 3]", "1xNonex3", "", "?")] == [
        *[(1, None, 3)] * 3,
        (),
        None,
    ]
    assert [parse_value(text, dtypes.BOOL) for text in ("True", "false", "1")] == [True, False, True]
    assert np.array_equal(parse_value("[[1,2],[3,4]]", dtypes.INT8), [[1, 2], [3, 4]])
    assert parse_value("a,b", dtypes.STRING) == b"a,b"
    for text in ("1.5", "300"):
        with pytest.raises(ValueError, match="no int8 value"):
            parse_value(text, dtypes.INT8)


@pytest.mark.parametrize("cuts", [["cond/a"], ["cond/a", "cond/cond/b"], ["cond/cond/b", "cond/cond/c", "cond/a"]])
def test_a_cond_still_chooses_after_a_cut_in_its_branches(cuts):
    with new_graph(control_flow_v2=False) as graph:
        x, p, q = floats([3]), flag("p"), flag("q")
        y = tf.cond(p, lambda: tf.sin(x, "a"), lambda: tf.cond(q, lambda: -tf.cos(x, "b"), lambda: tf.exp(x, "c")))
        tf.identity(y, "out")
    result = grappler.optimize(graph.as_graph_def(), fetch="out", cut_at=cuts).to_graph_def()
    x, present = noise(3), {node.name for node in result.node if node.op == "Placeholder"}
    values = {"cond/a": np.sin(x), "cond/cond/b": np.cos(x), "cond/cond/c": np.exp(x)}
    values |= {name: noise(3, seed=seed) for seed, name in enumerate(cuts, 1)}
    chosen = {(True, True): values["cond/a"], (True, False): values["cond/a"]}
    chosen |= {(False, True): -values["cond/cond/b"], (False, False): values["cond/cond/c"]}
    for (p, q), expected in chosen.items():
        feed = {name: value for name, value in (values | {"x": x, "p": p, "q": q}).items() if name in present}
        np.testing.assert_allclose(out(result, feed)[0], expected, rtol=1e-5)
