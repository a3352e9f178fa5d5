"""The core's matcher: what it finds, and what that costs."""

import gc
import random
import sys

import pytest

import grappler
from grappler.rewrite.expressions import AnyOf, Call, Literal, Shared
from grappler.rules import Decline, RuleSet, any_of, constants, op, shared, tensors
from grappler_core import parallel
from support.wiring import FLOAT, graph_def, node

x, y, z = VARIABLES = tensors("x y z")
(p,) = constants("p")
ARITIES = {"Neg": 1, "Exp": 1, "Mul": 2, "Sub": 2, "AddV2": 2, "Add": 2}
COMMUTATIVE = {"Mul", "AddV2", "Add"}
MARKERS = [op.declare(f"Marker{index}", outputs=["y: float"]) for index in range(8)]


def constant(name, value):
    return node(name, "Const", dtype=FLOAT, value={"tensor": {"dtype": 1, "float_val": [value]}})


def random_pattern(draw, depth, made):
    if depth < 3 and made and draw.random() < 0.1:
        return draw.choice(made)
    if depth == 0 or (depth < 3 and draw.random() < 0.4):
        return draw.choice([*VARIABLES, *VARIABLES, p, Literal(1), Literal(2)])
    if depth < 3 and draw.random() < 0.2:
        return any_of(random_pattern(draw, depth, made), random_pattern(draw, depth, made))
    make, arity = draw.choice([(op.Neg, 1), (op.Exp, 1), (op.Mul, 2), (op.Sub, 2), (lambda a, b: a + b, 2)])
    made.append(shared(make(*(random_pattern(draw, depth - 1, made) for _ in range(arity)))))
    return made[-1]


def random_nodes(draw):
    nodes = [node("a", "Placeholder"), constant("one", 1), constant("two", 2)]
    for index in range(150):
        name = draw.choice(sorted(ARITIES))
        inputs = [draw.choice(draw.choice([nodes[:3], nodes[-3:], nodes[-12:]])).name for _ in range(ARITIES[name])]
        nodes.append(node(f"n{index}", name, *inputs))
    return {each.name: each for each in nodes}


def bindings(nodes, pattern, name, bound):
    """Each way in which the node fits the pattern, given what is bound already."""
    if isinstance(pattern, Shared):
        yield from bindings(nodes, pattern.pattern, name, bound)
    elif isinstance(pattern, Literal):
        yield from [bound] * (name == {1: "one", 2: "two"}[pattern.value])
    elif pattern in bound:
        yield from [bound] * (bound[pattern] == name)
    elif isinstance(pattern, AnyOf):
        for choice in pattern.patterns:
            yield from bindings(nodes, choice, name, bound | {pattern: name})
    elif not isinstance(pattern, Call):
        yield from [bound | {pattern: name}] * (nodes[name].op == "Const" or not pattern.is_constant)
    elif nodes[name].op in pattern.op.names:
        inputs = list(nodes[name].input)
        for order in [inputs, inputs[::-1]] if nodes[name].op in COMMUTATIVE else [inputs]:
            ways = [bound | {pattern: name}]
            for part, producer in zip(pattern.inputs, order, strict=True):
                ways = [more for way in ways for more in bindings(nodes, part, producer, way)]
            yield from ways


def test_it_finds_what_a_plain_matcher_does():
    n_matches = 0
    for seed in range(60):
        draw, rules = random.Random(seed), RuleSet("mine")
        nodes, patterns = random_nodes(draw), [random_pattern(draw, 3, []) for _ in range(8)]
        graph = graph_def(*nodes.values())
        for index, pattern in enumerate(patterns):
            rules.add(f"rule_{index}", pattern, MARKERS[index]())
        expected = {}
        for name in nodes:  # producers first, and a node that is rewritten is no longer what it was
            if fitting := [i for i, pattern in enumerate(patterns) if any(bindings(nodes, pattern, name, {}))]:
                nodes[name] = node(name, expected.setdefault(name, str(MARKERS[fitting[0]])))
        found = grappler.optimize(graph, rules=rules, passes=["mine"]).to_graph_def().node
        assert {each.name: each.op for each in found if each.op.startswith("Marker")} == expected, seed
        n_matches += len(expected)
    assert n_matches > 1000


def chain(n_matches):
    nodes, last = [node("a", "Placeholder"), constant("two", 2)], "a"
    for index in range(n_matches):
        nodes += [node(f"neg{index}", "Neg", last), node(last := f"mul{index}", "Mul", f"neg{index}", "two")]
    return graph_def(*nodes).SerializeToString(), last


def count_calls(work):
    n_calls = 0

    def count(_frame, event, _argument):
        nonlocal n_calls
        n_calls += event in ("call", "c_call")

    gc.disable()  # a collection calls whatever other libraries have registered
    sys.setprofile(count)
    try:
        result = work()
    finally:
        sys.setprofile(None)
        gc.enable()
    return result, n_calls


@pytest.mark.parametrize("answer", ["declared", "computed", "shaped", "declined"])
def test_more_matches_make_no_more_python_calls(answer, monkeypatch):
    monkeypatch.delenv("GRAPPLER_VERIFY_PASSES")
    monkeypatch.setattr(parallel, "MAX_PARTS", 1)  # starting threads to read a longer graph takes a few calls
    rules = RuleSet("mine")
    if answer == "declared":
        rules.add("rule", -x * 2, x * -2)
    else:
        functions = {"computed": lambda p: x * -p, "shaped": lambda p, x_shape: x * -p, "declined": lambda: Decline("")}
        rules.rule(-x * p, name="rule")(functions[answer])

    def calls_for(n_matches):
        data, last = chain(n_matches)
        result, n_calls = count_calls(lambda: grappler.optimize(data, fetch=[last], rules=rules, passes=["mine"]))
        assert result.report["passes"][0]["rules"].get("rule", 0) == n_matches * (answer != "declined")
        return n_calls

    calls_for(10)  # imports, and compiles the pattern
    calls_for(10)  # refills the caches of abstract classes, which an import may empty
    assert calls_for(10_000) <= calls_for(1_000)
