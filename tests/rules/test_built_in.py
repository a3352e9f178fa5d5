"""Each declared built-in rule, tested from its own pattern."""

from functools import cache

import numpy as np
import pytest

from grappler.passes import arithmetic, debug_stripper, shape
from grappler.passes.constfold import idle_ops
from grappler.rewrite.rule_set import rules_of
from grappler.rules import RuleSet, tensors
from grappler.schema import dtypes
from grappler.testing import evaluate_nodes
from grappler.verification.runtime import unoptimized_session
from support.graphs import assert_same
from support.patterns import Builder, every_way, feed_for, graph_of, rewritten

RULE_SETS = [arithmetic.RULES, idle_ops.RULES, shape.RULES, debug_stripper.RULES]
each_set = pytest.mark.parametrize("rule_set", RULE_SETS, ids=lambda rule_set: rule_set.name)


@cache
def matches(rule_set):
    """For each case of each rule: (rule, case, [(before, after, choices) wherever it fired])."""
    found = []
    for rule in rules_of(rule_set):
        for case in () if rule.is_visitor else rule.cases:
            specimens, choices = zip(*every_way(case, f"{rule.name}_{len(found)}"), strict=True)
            triples = zip(specimens, rewritten(rule, case, specimens), choices, strict=True)
            found.append((rule, case, [triple for triple in triples if triple[0] is not triple[1]]))
    return found


def examples(rule_set, **how):
    """One new specimen of each case, made as one that the rule rewrites."""
    for rule, case, ((specimen, _, choices), *_) in matches(rule_set):
        yield rule, case, Builder(case, specimen.prefix, choices, **how).build()


def inner_registers(case):
    return [index for index, place in enumerate(case.registers) if index and place.call]


@each_set
def test_each_case_matches_its_own_pattern(rule_set):
    assert not [(rule.name, case.outline()) for rule, case, fired in matches(rule_set) if not fired]


def wrong_answers(rule_set):
    """An exact rule has to keep every bit, also of zeros of both signs, infinities and NaNs."""
    rules, before, after = zip(
        *((rule, old, new) for rule, _, fired in matches(rule_set) for old, new, _ in fired), strict=True
    )
    fetch, wrong = [f"{specimen.output}:0" for specimen in before], set()
    with unoptimized_session(graph_of(before)) as old, unoptimized_session(graph_of(after)) as new:
        for are_special in [False] if rule_set is debug_stripper.RULES else [False, True]:  # a check would fail
            feed = {f"{name}:0": value for name, value in feed_for(before, are_special).items()}
            for rule, specimen, want, got in zip(
                rules, before, old.run(fetch, feed), new.run(fetch, feed), strict=True
            ):
                try:
                    if rule.is_exact:
                        assert_same(want, got)
                    elif not are_special:
                        assert_close(want, got)
                except AssertionError as error:
                    wrong.add(f"{specimen.prefix} on {sorted(specimen.inputs)}: {str(error)[:100]}")
    return sorted(wrong)


@each_set
def test_each_rule_keeps_the_answer(rule_set):
    assert wrong_answers(rule_set) == []


def test_a_rule_that_is_not_exact_is_found_out():
    (x,), rules = tensors("x"), RuleSet("careless")
    rules.add("loses_a_sign", x + 0.0, x)
    rules.add("loses_a_nan", x - x, 0)
    rules.add("is_right", x - 0.0, x)
    assert {line.split("_")[2] for line in wrong_answers(rules)} == {"sign", "nan"}


def assert_close(want, got):
    assert (want.dtype, want.shape) == (got.dtype, got.shape)
    tolerance = 0.05 if want.dtype.itemsize == 2 else 1e-5
    np.testing.assert_allclose(got.astype(complex), want.astype(complex), tolerance, tolerance)


@each_set
def test_no_rule_sees_through_a_fed_node(rule_set):
    for rule, case, specimen in examples(rule_set):
        for name in specimen.names.values():
            assert rewritten(rule, case, [specimen], feed=[name]) == [specimen], name


@each_set
def test_no_rule_takes_in_a_node_that_is_fetched_or_on_another_device(rule_set):
    for rule, case, specimen in examples(rule_set):
        for name in map(specimen.names.get, inner_registers(case)):
            assert rewritten(rule, case, [specimen], fetch=[name]) == [specimen], name
            specimen.nodes[name].device = "/device:CPU:1"
            assert rewritten(rule, case, [specimen]) == [specimen], name
            specimen.nodes[name].device = ""


@each_set
def test_no_rule_computes_a_shared_node_twice(rule_set):
    for rule, case, specimen in examples(rule_set):
        for index in inner_registers(case):
            reader = specimen.add("reader", "Unknown", [name := specimen.names[index]])
            (after,) = rewritten(rule, case, [specimen], fetch=[reader])
            is_forwarded = specimen.root not in after.nodes
            assert after.nodes[name] == specimen.nodes[name]
            assert (after is not specimen) == (case.registers[index].is_shared or is_forwarded), name


def behind_a_switch(specimen, variable, name, dtype):
    specimen.inputs[predicate := f"takes_{variable}"] = variable, dtypes.BOOL, ()
    return specimen.add(f"switch_{variable}", "Switch", [name, predicate], T={"type": dtype}) + ":1"


def add_probe(specimen):
    """A node whose value says whether the specimen's output is alive."""
    alive = specimen.constant("alive", 1, dtypes.INT32, [f"^{specimen.output}"])
    trigger = specimen.add("trigger", "ControlTrigger", [f"^{alive}"])
    dead = specimen.constant("dead", 0, dtypes.INT32, [f"^{trigger}"])
    return specimen.add("probe", "Merge", [alive, dead], T={"type": dtypes.INT32}, N={"i": 2})


@each_set
def test_each_rule_stays_in_the_branch_of_each_input(rule_set):
    specimens, probes = [], []
    for rule, case, specimen in examples(rule_set, before_input=behind_a_switch):
        probes.append(add_probe(specimen))
        specimens += rewritten(rule, case, [specimen], fetch=probes[-1:])
        assert specimens[-1] is not specimen, specimen.prefix
    graph, feed = graph_of(specimens), feed_for(specimens, are_special=False)
    predicates = [name for name in feed if name.startswith("takes_")]
    for untaken in (None, *predicates):
        alive = evaluate_nodes(graph, probes, feed | {name: name != untaken for name in predicates})
        assert [s.prefix for s, flag in zip(specimens, alive, strict=True) if flag == (untaken in s.inputs)] == []
