from dataclasses import astuple

import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow.core.framework.function_pb2 import FunctionDef

from grappler import function_utils as utils
from grappler import protos
from grappler.function_utils import FunctionDefTensorDesc

FUNCTION = """
signature {
  name: "f"
  input_arg { name: "x" type: DT_FLOAT } input_arg { name: "scale" type: DT_FLOAT }
  output_arg { name: "y" type: DT_FLOAT } output_arg { name: "y/_2" type: DT_FLOAT }
}
node_def { name: "Neg" op: "Neg" input: "x" }
node_def { name: "square" op: "Mul" input: ["Neg:y:0", "Neg:y:0", "^Neg"] }
node_def { name: "scaled" op: "Mul" input: ["square:z:0", "scale"] }
ret { key: "y" value: "scaled:z:0" }
ret { key: "y/_2" value: "Neg:y:0" }
control_ret { key: "done" value: "Neg" }
"""


@pytest.fixture(params=[protos.FunctionDef, FunctionDef], ids=["ours", "tensorflow"])
def function(request):
    return text_format.Parse(FUNCTION, request.param())


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("Cast:y:0", ("Cast", "y", 0)),
        ("_a.b/c-d:out_2:12", ("_a.b/c-d", "out_2", 12)),
        ("split:output", ("split", "output", -1)),
        ("arg", ("arg", "", -1)),
        ("arg:3", ("arg", "", 3)),
        ("a:y:1 and more", ("a", "y", 1)),
        ("a:_y:1", ("a", "", -1)),
        ("^a", ("", "", -1)),
        ("", ("", "", -1)),
    ],
)
def test_parses_a_reference(text, parts):
    assert astuple(FunctionDefTensorDesc(text)) == (text, *parts)


def test_builds_a_reference_from_all_its_parts():
    assert FunctionDefTensorDesc("Cast", "y", 0) == FunctionDefTensorDesc("Cast:y:0")
    with pytest.raises(TypeError, match="all of"):
        FunctionDefTensorDesc("Cast", "y")


def test_replaces_inputs_and_results(function):
    utils.replace_references("Neg:y:0", "x", function)
    assert function == text_format.Parse(FUNCTION.replace("Neg:y:0", "x"), type(function)())


def test_replaces_only_whole_data_references(function):
    utils.replace_references("Neg", "x", function)
    assert function == text_format.Parse(FUNCTION, type(function)())


@pytest.mark.parametrize(("prefix", "name"), [("z", "z"), ("y", "y/_3")])
@pytest.mark.parametrize("dtype", [tf.int64, tf.int64.as_datatype_enum], ids=["DType", "number"])
def test_adds_an_output(function, prefix, name, dtype):
    utils.add_function_output_with_unique_name(prefix, "square:z:0", function, dtype)
    added = function.signature.output_arg[2]
    assert (added.name, added.type, function.ret[name]) == (name, tf.int64.as_datatype_enum, "square:z:0")


@pytest.mark.parametrize("container", [dict, list])
def test_adds_a_node_with_attributes_from_either_pool(function, container):
    attributes = container([("N", protos.AttrValue(i=2)), ("T", tf.compat.v1.AttrValue(type="DT_FLOAT"))])
    node = utils.add_node("sum", "AddN", ["x", "scale"], attributes, function)
    node.device = "/cpu:0"
    assert function.node_def[3] == type(node)(
        name="sum", op="AddN", input=["x", "scale"], device="/cpu:0", attr={"N": {"i": 2}, "T": {"type": "DT_FLOAT"}}
    )


@pytest.mark.parametrize(
    ("name", "op", "given"), [("", "Abs", "Abs"), ("", "Neg", "Neg/_4"), ("square", "Abs", "square")]
)
def test_names_an_added_node_only_if_it_has_no_name(function, name, op, given):
    assert utils.add_node(name, op, [], {}, function).name == given


@pytest.mark.parametrize(("prefix", "name"), [("free", "free"), ("square", "square/_3")])
def test_sets_a_unique_name(function, prefix, name):
    node = protos.NodeDef()
    utils.set_unique_function_node_name(prefix, function, node)
    assert node.name == name


@pytest.mark.parametrize(
    ("find", "present", "absent"),
    [
        (utils.find_function_input_with_name, "scale", "y"),
        (utils.find_function_output_with_name, "y/_2", "x"),
        (utils.find_function_node_with_name, "square", "Mul"),
        (utils.find_function_node_with_op, "Mul", "square"),
    ],
)
def test_finds_the_first_index(function, find, present, absent):
    assert (find(present, function), find(absent, function)) == (1, -1)


@pytest.mark.parametrize(
    ("contains", "present", "absent"),
    [
        (utils.contains_function_output_with_name, "y", "x"),
        (utils.contains_function_node_with_name, "Neg", "Mul"),
        (utils.contains_function_node_with_op, "Neg", "square"),
    ],
)
def test_contains(function, contains, present, absent):
    assert (contains(present, function), contains(absent, function)) == (True, False)
