"""Whatever a model names is still there after optimizing, or nothing is written."""

import pytest
import tensorflow as tf
from tensorflow.core.framework import variable_pb2
from tensorflow.core.protobuf import control_flow_pb2, queue_runner_pb2, saved_model_pb2

import grappler
from grappler import protos
from grappler.errors import InputError, PassError
from grappler.program import program as program_module
from grappler.program.references import COLLECTED_MESSAGES
from grappler.program.roles import Roles
from grappler.schema.fields import FIELDS, Use, uses_of
from grappler.schema.messages import message_class
from support.cli import run_cli
from support.graphs import floats, new_graph, noise, v1
from support.saved_models import assert_serves_the_same, read_meta_graph

CALLS = [("serving_default", {"x": noise(2)})]
OUR_ROOTS = [message_class(name) for name in ("SavedModel", *COLLECTED_MESSAGES.values())]
THEIR_ROOTS = [
    saved_model_pb2.SavedModel,
    variable_pb2.VariableDef,
    queue_runner_pb2.QueueRunnerDef,
    control_flow_pb2.CondContextDef,
]


def messages_below(descriptors):
    found, pending = {}, list(descriptors)
    while pending:
        if (descriptor := pending.pop()).full_name not in found:
            found[descriptor.full_name] = descriptor
            pending += [field.message_type for field in descriptor.fields if field.message_type]
    return [descriptor for descriptor in found.values() if not descriptor.GetOptions().map_entry]


@pytest.mark.parametrize("roots", [OUR_ROOTS, THEIR_ROOTS], ids=["our schema", "TensorFlow's"])
def test_the_table_classifies_every_field(roots):
    in_schema = {
        (message.full_name.removeprefix("tensorflow."), field.name)
        for message in messages_below(root.DESCRIPTOR for root in roots)
        for field in message.fields
    }
    assert {(message, field.removesuffix(".key")) for message in FIELDS for field in uses_of(message)} == in_schema


def test_no_name_lies_below_a_field_that_is_not_searched():
    unsearched = {Use.DATA, Use.WIRING, Use.OPS, Use.INDEX}
    hidden = [
        field.message_type
        for message in messages_below(root.DESCRIPTOR for root in OUR_ROOTS)
        for field in message.fields
        if field.message_type and field.name != "graph_def" and uses_of(message.full_name)[field.name] in unsearched
    ]
    assert {use for message in messages_below(hidden) for use in uses_of(message.full_name).values()} <= unsearched


@pytest.fixture(scope="module")
def tf2(tmp_path_factory):
    """Each swish captures a constant of its own, and the two are equal."""
    module, folder = tf.Module(), tmp_path_factory.mktemp("tf2")
    module.weight, module.offset = tf.Variable([1.5, -2.0]), tf.constant(noise(200))
    inner = tf.function(lambda x: x * module.weight + module.offset[:2])
    module.f = tf.function(lambda x: tf.nn.silu(tf.nn.silu(inner(x))), input_signature=[tf.TensorSpec([2], name="x")])
    tf.saved_model.save(module, folder, module.f, tf.saved_model.SaveOptions(function_aliases={"core": inner}))
    return folder


@pytest.fixture(scope="module")
def tf1(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tf1") / "model"
    with new_graph(control_flow_v2=False), v1.Session() as session:
        x, weight = floats([2]), v1.Variable([1.5, -2.0])
        v1.add_to_collection("mine", tf.identity(x, "collected"))
        y = tf.cond(x[0] > 0, lambda: x * weight, lambda: x + weight)
        session.run(weight.initializer)
        v1.saved_model.simple_save(session, str(folder), {"x": x}, {"y": y})
    return folder


def damaged(folder, copy, damage):
    grappler.optimize(folder, passes=[]).save(copy)
    model = protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    damage(model.meta_graphs[0])
    (copy / "saved_model.pb").write_bytes(model.SerializeToString())
    return copy


def first_object(meta_graph, kind):
    return next(getattr(node, kind) for node in meta_graph.object_graph_def.nodes if node.HasField(kind))


def lose_capture(meta_graph):
    first_object(meta_graph, "captured_tensor").name = "gone:0"


def lose_callee(meta_graph):
    nodes = (node for function in meta_graph.graph_def.library.function for node in function.node_def)
    next(node for node in nodes if "f" in node.attr).attr["f"].func.name = "gone"


def lose_initializer(meta_graph):
    entries = meta_graph.collection_def["variables"].bytes_list.value
    entries[0] += protos.VariableDef(initializer_name="gone").SerializeToString()


@pytest.mark.parametrize("options", [{}, {"signature": "serving_default"}, {"freeze": True}], ids=str)
def test_captured_tensors_never_dangle(tf2, tmp_path, options):
    grappler.optimize(tf2, **options).save(tmp_path / "out")
    assert_serves_the_same(tf2, tmp_path / "out", CALLS)


def test_alias_keeps_its_function_and_the_calls_of_it(tf2, tmp_path):
    result = grappler.optimize(tf2, erase_noinline=True)
    result.save(tmp_path / "out")
    options = tf.saved_model.LoadOptions(experimental_load_function_aliases=True)
    assert list(tf.saved_model.load(tmp_path / "out", options=options).function_aliases) == ["core"]
    (name,) = read_meta_graph(tf2).meta_info_def.function_aliases
    assert name in {call["function"] for call in result.report["calls_not_inlined"]}


@pytest.mark.parametrize("options", [{"signature": "serving_default"}, {"freeze": True}], ids=str)
def test_alias_goes_with_its_function_in_a_model_that_only_serves(tf2, tmp_path, options):
    grappler.optimize(tf2, **options).save(tmp_path / "out")
    assert not read_meta_graph(tmp_path / "out").meta_info_def.function_aliases


@pytest.mark.parametrize(
    ("model", "damage", "cause"),
    [
        ("tf2", lose_capture, "the object graph names the tensor 'gone:0' of the function"),
        ("tf2", lose_callee, "calls the function 'gone'"),
        ("tf2", lambda m: setattr(first_object(m, "constant"), "operation", "gone"), "the object graph names 'gone'"),
        ("tf2", lambda m: first_object(m, "function").concrete_functions.append("gone"), "names the function 'gone'"),
        ("tf1", lose_initializer, "the collection 'variables' names 'gone'"),
        ("tf1", lambda m: m.collection_def["mine"].node_list.value.append("gone"), "the collection 'mine' names"),
        ("tf1", lambda m: setattr(m.saver_def, "restore_op_name", "gone"), "the saver names 'gone'"),
        ("tf1", lambda m: setattr(m.signature_def["serving_default"].outputs["y"], "name", "x:1"), "names 'x:1'"),
    ],
)
def test_input_that_tensorflow_cannot_load_is_refused(request, tmp_path, model, damage, cause):
    folder = damaged(request.getfixturevalue(model), tmp_path / "in", damage)
    with pytest.raises((KeyError, ValueError)):
        tf.saved_model.load(folder)
    with pytest.raises(InputError, match=cause):
        grappler.optimize(folder)
    assert run_cli("optimize", folder, "-o", tmp_path / "out").status == 2
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("model", "damage", "options"),
    [
        ("tf2", lambda m: m.meta_info_def.function_aliases.update({"gone": "old"}), {}),
        ("tf2", lambda m: setattr(m.saver_def, "save_tensor_name", "gone:0"), {}),
        ("tf2", lose_capture, {"freeze": True}),
        ("tf1", lambda m: m.collection_def["mine"].node_list.value.append("gone"), {"signature": "serving_default"}),
    ],
)
def test_dangling_name_that_no_loader_will_see_is_no_error(request, tmp_path, model, damage, options):
    original = request.getfixturevalue(model)
    grappler.optimize(damaged(original, tmp_path / "in", damage), **options).save(tmp_path / "out")
    assert_serves_the_same(original, tmp_path / "out", CALLS)


def test_capture_that_we_lose_is_our_fault(tf2, tmp_path, monkeypatch):
    monkeypatch.setattr("grappler.functions.library.Library.keep_nodes", lambda *_: None)
    with pytest.raises(PassError, match="the object graph names the tensor"):
        grappler.optimize(tf2)
    assert run_cli("optimize", tf2, "-o", tmp_path / "out").status == 3
    assert not (tmp_path / "out").exists()


def test_collected_node_that_we_lose_is_our_fault(tf1, monkeypatch):
    of_references = Roles.of_references
    monkeypatch.setattr(
        program_module.Roles, "of_references", lambda found: of_references([r for r in found if "mine" not in r.path])
    )
    with pytest.raises(PassError, match="the collection 'mine' names 'collected:0'"):
        grappler.optimize(tf1)
