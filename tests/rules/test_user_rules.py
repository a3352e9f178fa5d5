"""Rules as a user writes them, gives them and gets them wrong."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.rules import RESULT, Decline, RuleSet, about, any_of, constants, dtype, op, rank, same_shape, tensors
from support.cli import run_cli
from support.graphs import Optimized, check, floats, new_graph, noise, ops, v1
from support.saved_models import read_meta_graph
from support.wiring import graph_def, node

x, y, keeps = tensors("x y keeps")
p, q = constants("p q")
FastGelu = op.declare("FastGelu", inputs=["x: T"], outputs=["y: T"], attrs=["T: type"])
RELU = graph_def(node("x", "Placeholder"), node("relu", "Relu", "x"))

RULES_FILE = """
from grappler.rules import RuleSet, op, tensors

(x,) = tensors("x")
RULES = RuleSet("mine")
RULES.add("spell_out", op.Relu(x), op.{}(x, 0))
"""


def one_rule(pattern, answer, **how):
    rules = RuleSet("mine")
    rules.rule(pattern, name="rule", **how)(answer) if callable(answer) else rules.add("rule", pattern, answer, **how)
    return rules


def gelu_rules():
    cdf = 1 + op.Tanh(about(0.7978846) * (x + about(0.044715) * x**3))
    return one_rule(any_of(x * (0.5 * cdf), (0.5 * x) * cdf), FastGelu(x), exact=False)


def gelu(value):
    return tf.nn.gelu(value, approximate=True)


@pytest.mark.parametrize(
    ("pattern", "how", "fits", "misfits"),
    [
        (x - x, {}, lambda a, b: a - a, lambda a, b: a - b),
        (-x + y, {}, lambda a, b: ops.Add(x=b, y=-a), lambda a, b: b - -a),
        (x / y, {}, lambda a, b: ops.Div(x=a, y=b), lambda a, b: a // b),
        (x * 1, {}, lambda a, b: ops.OnesLike(x=a) * a, lambda a, b: a * tf.ones([5, 2, 3])),
        (x * 2, {}, lambda a, b: a * tf.fill(tf.shape(a), 2.0), lambda a, b: a * [2.0, 2.0, 3.0]),
        (x + -0.0, {}, lambda a, b: a + -0.0, lambda a, b: a + 0.0),
        (op.LeakyRelu(x, alpha=0.0), {}, lambda a, b: tf.nn.leaky_relu(a, 0.0), lambda a, b: tf.nn.leaky_relu(a, -0.0)),
        (x + [0, 1, 2], {}, lambda a, b: a + [0.0, 1, 2], lambda a, b: a + [-0.0, 1, 2]),  # noqa: RUF005
        (x * about(0.1), {"exact": False}, lambda a, b: a * 0.1, lambda a, b: a * 0.10001),
        (x * p, {}, lambda a, b: a * 3, lambda a, b: a * b),
        (op.Mean(x, p, keep_dims=True), {}, lambda a, b: tf.reduce_mean(a, 0, True), lambda a, b: tf.reduce_mean(a, 0)),
        (-op.Split(y, x)[1], {}, lambda a, b: -tf.split(a, 2)[1], lambda a, b: -tf.split(a, 2)[0]),
        (x - y, {"where": same_shape(x, RESULT)}, lambda a, b: a - b[0], lambda a, b: a[0] - b),
        (-x, {"where": rank(x, 1) & dtype(x, np.float32)}, lambda a, b: -a[0], lambda a, b: -a),
        (-x, {"where": dtype(x) == "float32"}, lambda a, b: -a, lambda a, b: -tf.cast(a, tf.half)),
    ],
)
def test_what_a_pattern_means(pattern, how, fits, misfits):
    with new_graph() as graph:
        inputs = floats([2, 3]), floats([2, 3], "y")
        names = [build(*inputs).op.name for build in (fits, misfits)]
    options = {"fetch": names, "passes": ["mine"], "aggressive": True}
    result = grappler.optimize(graph.as_graph_def(), rules=one_rule(pattern, FastGelu(x), **how), **options)
    assert [Optimized(result).nodes[name].op == "FastGelu" for name in names] == [True, False]


def test_strings_do_not_commute():
    with new_graph():
        text = v1.placeholder(tf.string, [])
        outputs = [ops.Add(x=text, y="!"), ops.Add(x="!", y=text)]
    rules = one_rule(x + "!", op.StringJoin([x, "!"]))
    assert check(outputs, {text: b"a"}, rules=rules, passes=["mine"]).ops["StringJoin"] == 1


def test_a_function_is_asked_once_and_gets_what_it_names():
    asked = []

    def answer(p, keeps, x_shape, x_dtype, result_shape):
        asked.append((p.tolist(), keeps, x_shape, x_dtype, result_shape))
        return op.Sum(x, p, keep_dims=keeps) / x_shape[p]

    with new_graph():
        given = floats([None, 4])
        means = [tf.reduce_mean(given * factor, 1) for factor in (1.0, 2.0, 3.0)]
    rules = one_rule(op.Mean(x, p, keep_dims=keeps), answer)
    assert check(means, {given: noise(2, 4)}, rules=rules, passes=["mine"], tolerance=1e-6).rules["rule"] == 3
    assert asked == [(1, False, (None, 4), "float32", (None,))]


def test_a_function_is_asked_once_for_matches_that_differ_in_nothing_that_it_takes():
    asked = []
    with new_graph() as graph:
        for dtype_ in (tf.float32, tf.float64):
            for swaps in (False, True):
                size = tf.constant([2, 3])
                given = v1.placeholder(dtype_)
                tf.reshape(given, size) if swaps else tf.broadcast_to(given, size)
    rules = one_rule(any_of(op.Reshape(x, p), op.BroadcastTo(x, p)), lambda p: asked.append(p.tolist()))
    grappler.optimize(graph.as_graph_def(), rules=rules, passes=["mine"])
    assert asked == [[2, 3]]


def test_a_bare_number_takes_the_shape_of_the_match():
    with new_graph():
        known, unknown = floats([2, 3]), floats([None], "y")
        outputs = [known - known, unknown - unknown]
    feed = {known: noise(2, 3), unknown: noise(4)}
    assert check(outputs, feed, rules=one_rule(x - x, 0), passes=["mine"]).ops["Sub"] == 1


def test_an_attribute_that_the_pattern_leaves_out_carries_over():
    with new_graph():
        given = floats([2, 2])
        product = tf.matmul(-given, given, transpose_a=True)
    rules = one_rule(op.MatMul(-x, y), -op.MatMul(x, y))
    assert check(product, {given: noise(2, 2)}, rules=rules, passes=["mine"]).rules["rule"] == 1


def test_the_higher_priority_goes_first():
    rules = one_rule(op.Relu(x), op.Abs(x))
    assert Optimized(grappler.optimize(RELU, rules=rules)).nodes["relu"].op == "Abs"
    rules.add("later", op.Relu(x), op.Exp(x), priority=1)
    assert Optimized(grappler.optimize(RELU, rules=rules)).nodes["relu"].op == "Exp"


@pytest.mark.parametrize(
    ("pattern", "answer", "how", "message"),
    [
        (x, x, {}, "starts with an op"),
        (op.Rellu(x), x, {}, "unknown op 'Rellu'; did you mean 'Relu'"),
        (op.Relu(features=x), x, {}, r"takes 1 input by position \(features\)"),
        (op.Relu(x, alpha=1), x, {}, "no attribute 'alpha'"),
        (op.Relu(x)[1], x, {}, "no output 1"),
        (op.Switch(x, y), x, {}, "control flow"),
        (op.Relu(x + about(1)), x, {}, "needs exact=False"),
        (any_of(op.Relu(x), op.Neg(y)), x, {}, "it uses 'x'"),
        (op.Relu(x), op.Neg(y), {}, "it uses 'y'"),
        (op.Relu(x), any_of(x), {}, "no place in a replacement"),
        (op.Relu(x), x, {"where": True}, "where= takes"),
        (op.Relu(x), x, {"where": dtype(x, "flaot")}, "'flaot' is no dtype"),
        (op.Relu(x), op.Equal(x, x), {}, "the replacement is bool, and the Relu gives float32"),
        (op.Relu(x), op.LogicalNot(x), {}, "must be bool, and is float32"),
        (op.Relu(x), op.LeakyRelu(x, alpha="a"), {}, "'a' is no float"),
        (op.Relu(x), op.Pad(x, [[0.5, 0]]), {}, "is no int32"),
        (op.Relu(x), lambda shape: x, {}, "takes 'shape'"),
        (op.Relu(x), lambda: 1 / 0, {}, r"raised ZeroDivisionError.*at line \d+ of test_user_rules.py"),
        (op.Relu(x), lambda x_dtype: x_dtype == "half" and x, {}, "returned False; return None"),
        (op.Relu(x), list, {}, r"returned \[\]; return None"),
        (op.Conv2D(x, y, padding="same"), x, {}, "one of SAME, VALID"),
        (op.LeakyRelu(x, alpha=keeps), x * keeps, {}, "the attribute 'keeps' as a tensor"),
        (op.LeakyRelu(x, alpha=keeps), op.LeakyRelu(x, alpha=keeps * 2), {}, "a plain value or one variable"),
        (op.Relu(x), lambda: "text", {}, "'text' is no float32"),
    ],
)
def test_a_mistake_is_an_error_that_names_the_rule(pattern, answer, how, message):
    program = grappler.load(RELU)
    with pytest.raises(grappler.GrapplerError, match=f"the rule 'rule' of mine: .*{message}"):
        grappler.optimize(program, rules=one_rule(pattern, answer, **how))
    assert program.graph["relu"].op == "Relu"


@pytest.mark.parametrize(
    "declare", [RuleSet("mine").rule, RuleSet("mine").visit, partial(RuleSet("mine").add, "gelu", op.Relu(x))]
)
def test_a_function_in_the_wrong_place_is_an_error(declare):
    with pytest.raises(grappler.GrapplerError, match=r"the rule 'gelu' of mine: .*@RULES\."):
        declare(gelu)


@pytest.mark.parametrize(
    ("write", "hint"),
    [
        (lambda: x @ y, "op.MatMul"),
        (lambda: np.eye(2) @ x, "op.MatMul"),
        (lambda: rank(x, 1) | rank(x, 2), "two rules"),
        (lambda: rank(x, 1) & rank(y, 1) | rank(x, 2), "two rules"),
    ],
)
def test_an_operator_that_the_language_lacks_says_what_to_write(write, hint):
    with pytest.raises(grappler.GrapplerError, match=hint):
        write()


def declared_twice(inputs=("x: T",), outputs=("y: T",), attrs=("T: type",)):
    """The second rule meets the FastGelu that the first wrote."""
    rules = one_rule(op.Relu(x), FastGelu(x))
    rules.add("second", op.Exp(x), op.declare("FastGelu", inputs, outputs, attrs)(*[x] * len(inputs)))
    graph = graph_def(*RELU.node, node("exp", "Exp", "relu"))
    return grappler.optimize(graph, fetch="exp", rules=rules)


@pytest.mark.parametrize(
    "other",
    [
        {"inputs": ["x: T", "z: T"]},
        {"outputs": ["y: T", "z: T"]},
        {"inputs": ["x: float"], "outputs": ["y: float"], "attrs": []},
        {"attrs": ["T: type", "alpha: float = 0.2"]},
    ],
)
def test_declarations_that_disagree_are_an_error(other):
    with pytest.raises(grappler.GrapplerError, match=r"the rule 'second' of mine: .*gives FastGelu other inputs"):
        declared_twice(**other)


def test_declarations_may_name_their_arguments_differently():
    assert declared_twice(["features: T"], ["activations: T"]).report["ops_after"]["FastGelu"] == 2


def test_a_replacement_may_be_deep_in_what_it_shares_but_not_without_end():
    value = x
    for _ in range(50):
        value = value + value
    assert Optimized(grappler.optimize(RELU, rules=one_rule(op.Relu(x), value), passes=["mine"])).ops["AddV2"] == 50
    for _ in range(5000):
        value = -value
    with pytest.raises(grappler.GrapplerError, match=r"the rule 'rule' of mine: .*too deeply"):
        grappler.optimize(RELU, rules=one_rule(op.Relu(x), value))


@pytest.mark.parametrize("n_nodes", [1, 300])
@pytest.mark.parametrize("back", [op.Relu(x), op.Relu(op.Relu(x))], ids=["as it was", "ever larger"])
def test_rules_that_undo_each_other_end_with_a_note(back, n_nodes, monkeypatch):
    monkeypatch.delenv("GRAPPLER_VERIFY_PASSES")
    nodes = [node(f"n{index + 1}", "Relu", f"n{index}") for index in range(n_nodes)]
    rules = RuleSet("mine")
    rules.add("there", op.Relu(x), op.Maximum(x, 0))
    rules.add("back", op.Maximum(x, 0), back)
    graph = graph_def(node("n0", "Placeholder"), *nodes)
    (note,) = grappler.optimize(graph, fetch=nodes[-1].name, rules=rules).report["notes"]
    assert "there" in note and "back" in note


def test_explain_says_how_far_a_rule_got():
    with new_graph() as graph:
        tf.exp(tf.multiply(floats(), 0.1, "product"), "root")

    def why(pattern, answer=x, **how):
        return grappler.explain(graph.as_graph_def(), "root", fetch=["root"], rules=one_rule(pattern, answer, **how))

    assert "wanted a Pow at product, found a Mul" in why(op.Exp(x**2))
    assert "(see about)" in why(op.Exp(x * 0.1))
    assert "stays despite rule: not today" in why(op.Exp(x), lambda: Decline("not today"))
    assert "--aggressive" in why(op.Exp(x), exact=False)
    assert "is rewritten by rule" in why(op.Exp(x))


def test_a_declared_op_is_written_in_a_body_and_can_be_matched_again(tmp_path):
    model = tf.Module()
    model.run = tf.function(lambda given: tf.exp(gelu(given)), [tf.TensorSpec([2])])
    tf.saved_model.save(model, tmp_path / "in", signatures=model.run)
    grappler.optimize(tmp_path / "in", rules=gelu_rules(), aggressive=True).save(tmp_path / "fused")
    meta_graph = read_meta_graph(tmp_path / "fused")
    assert "FastGelu" in {op_def.name for op_def in meta_graph.meta_info_def.stripped_op_list.op}
    nodes = [each for function in meta_graph.graph_def.library.function for each in function.node_def]
    assert {each.input[0].split(":", 1)[1] for each in nodes if each.op == "Exp"} == {"y:0"}

    spelled_out = 0.5 * x * (1 + op.Tanh(0.7978846 * (x + 0.044715 * x**3)))
    for model in (tmp_path / "fused", meta_graph.graph_def):
        result = grappler.optimize(model, rules=one_rule(FastGelu(x), spelled_out))
        assert "FastGelu" not in result.report["ops_after"]
    restored = grappler.optimize(tmp_path / "fused", rules=one_rule(FastGelu(x), spelled_out))
    grappler.verify(tmp_path / "in", restored)


def test_one_set_serves_several_threads(tmp_path):
    with new_graph() as graph:
        tf.nn.relu(gelu(gelu(floats([2]))), "out")
    (tmp_path / "rules.py").write_text(RULES_FILE.format("Maximum").replace('"mine"', '"other"'))
    data, options = graph.as_graph_def(), {"rules": [gelu_rules(), tmp_path / "rules.py"], "aggressive": True}
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: grappler.optimize(data, fetch="out", **options), range(16)))
    assert len({result.to_bytes() for result in results}) == 1
    assert results[0].report["ops_after"] == {"Placeholder": 1, "FastGelu": 2, "Const": 1, "Maximum": 1}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.pb").write_bytes(RELU.SerializeToString())
    (tmp_path / "rules.py").write_text(RULES_FILE.format("Maximum"), "utf-8-sig", newline="\r\n")
    return tmp_path


def op_of_relu(path):
    return grappler.load(path).graph["relu"].op


def test_the_commands_take_a_file_of_rules(files):
    assert run_cli("optimize", "model.pb", "-o", "out.pb", "--rules", "rules.py").status == 0
    assert op_of_relu("out.pb") == "Maximum"
    assert "mine: it is rewritten by spell_out" in run_cli("explain", "model.pb", "relu", "--rules", "rules.py").stdout
    assert run_cli("optimize", "model.pb", "-o", "same.pb", "--rules", "rules.py", "--skip", "mine").status == 0
    assert op_of_relu("same.pb") == "Relu"


def test_a_file_of_rules_may_import_one_beside_it(files):
    (files / "folder").mkdir()
    (files / "rules.py").rename(files / "folder/rules_beside_it.py")
    (files / "folder/all.py").write_text("from rules_beside_it import RULES")
    grappler.optimize("model.pb", rules=["folder/all.py"]).save("out.pb")
    assert op_of_relu("out.pb") == "Maximum"


def test_a_declaration_takes_families_of_types_and_a_shape_as_a_default():
    attrs = ["T: {numbertype, bool}", "U: realnumbertype = float32", "shape: shape = { dim { size: 2 } }"]
    custom = op.declare("Custom", inputs=["x: T"], outputs=["y: T"], attrs=attrs)
    written = grappler.optimize(RELU, rules=one_rule(op.Relu(x), custom(x))).to_graph_def().node[-1]
    assert [dim.size for dim in written.attr["shape"].shape.dim] == [2] and written.attr["U"].type == 1


@pytest.mark.parametrize(("text", "matches"), [("z\0", True), ("z", False)])
def test_a_string_in_a_pattern_keeps_its_last_zero_byte(text, matches):
    with new_graph() as graph:
        tf.add(v1.placeholder(tf.string, name="x"), text, "out")
    result = grappler.optimize(graph.as_graph_def(), fetch="out", rules=one_rule(x + "z\0", op.StringLower(x)))
    assert ("StringLower" in result.report["ops_after"]) == matches


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "defines no RuleSet"),
        ("def f(:", "SyntaxError"),
        ("\nraise SystemExit(0)", "line 2: SystemExit"),
        (RULES_FILE.format("Maximun"), "line 6: the rule 'spell_out' of mine: unknown op"),
        (RULES_FILE.format("Maximum").replace("mine", "loop"), "two passes are named 'loop'"),
    ],
)
def test_a_faulty_file_of_rules_is_bad_input(files, text, message):
    (files / "rules.py").write_text(text)
    finished = run_cli("optimize", "model.pb", "-o", "out.pb", "--rules", "rules.py")
    assert finished.status == 2 and message in " ".join(finished.stderr.split())
    assert not (files / "out.pb").exists()


def test_a_batch_runs_again_once_its_file_of_rules_has_changed(files):
    (files / "zoo.jsonl").write_text(json.dumps({"input": "model.pb", "rules": "rules.py"}))
    run = partial(grappler.optimize_batch, "zoo.jsonl", "out", jobs=1)
    first, second = run(), run()
    assert (first[0]["status"], second[0]["status"], op_of_relu("out/model.pb")) == ("ok", "skipped", "Maximum")
    (files / "rules.py").write_text(RULES_FILE.format("Minimum"))
    assert run_cli("batch", "model.pb", "--out-dir", "out", "--rules", "rules.py", "--jobs", 1).status == 0
    assert op_of_relu("out/model.pb") == "Minimum"


def spell_out(name):
    return getattr(op, name)(x, 0)


def test_a_batch_takes_a_set_whose_functions_no_worker_can_import(files):
    for name in ("Maximum", "Minimum"):
        rules = one_rule(op.Relu(x), partial(spell_out, name))
        rules.add("nothing_left", x - x, 0)
        assert [record["error"] for record in grappler.optimize_batch("model.pb", "out", rules=rules, jobs=1)] == [None]
        assert op_of_relu("out/model.pb") == name
