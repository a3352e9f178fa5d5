"""A newer TensorFlow may give an op an attribute that changes its result."""

import pytest
import tensorflow as tf

import grappler
from support.graphs import Optimized, floats, new_graph, noise, ops, v1

# The node named "it" gets the attribute. Without one, no node of its op remains.
GRAPHS = {
    "folded": lambda x: x + tf.multiply(2.0, 3.0, "it"),
    "root_of_a_rule": lambda x: tf.negative(-x, "it"),
    "inside_a_rule": lambda x: -tf.negative(x, "it"),
    "idle": lambda x: tf.reshape(x, [2, 3], "it"),
    "shape": lambda x: ops.Shape(input=tf.tanh(x, "it")),
    "bypassed": lambda x: tf.stop_gradient(x, "it"),
    "batch_norm": lambda x: tf.multiply(x @ noise(3, 2), noise(2), "it") + noise(2),
}


def optimize(build, name="saturate", value=True, default=None):
    """Returns the op of "it", and the result. `default` is what the model's op list declares."""
    with new_graph():
        tf.identity(build(floats([2, 3])), "out")
        meta_graph = v1.train.export_meta_graph()
    (node,) = [node for node in meta_graph.graph_def.node if node.name == "it"]
    node.attr[name].b = value
    if default is not None:
        (op_def,) = [op for op in meta_graph.meta_info_def.stripped_op_list.op if op.name == node.op]
        op_def.attr.add(name=name, type="bool").default_value.b = default
    return node.op, Optimized(grappler.optimize(meta_graph, fetch="out"))


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(("value", "default"), [(True, False), (False, True), (False, None)])
def test_the_node_is_left_alone(name, value, default):
    op, optimized = optimize(GRAPHS[name], value=value, default=default)
    assert optimized.nodes["it"].op == op
    assert optimized.nodes["it"].attr["saturate"] == v1.AttrValue(b=value)


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize("attribute", [{"default": True}, {"name": "_saturate"}])
def test_a_default_or_an_internal_attribute_is_no_obstacle(name, attribute):
    op, optimized = optimize(GRAPHS[name], **attribute)
    assert op not in optimized.ops
    assert not any("saturate" in node.attr for node in optimized.graph_def.node)
