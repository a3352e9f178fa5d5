"""Mistakes in a family of ops come to light."""

import subprocess
import sys

import numpy as np
import pytest

from grappler.ops.facts import Fact, NotModelled
from grappler.ops.families import EVALUATORS, SHAPE_RULES, evaluate, infer
from grappler.ops.table import evaluator, shape_rule


@pytest.mark.parametrize("register", [shape_rule, evaluator])
@pytest.mark.parametrize(("op", "message"), [("Reshpae", "has no op"), ("Reshape", "twice")])
def test_an_unknown_or_repeated_op_is_refused(register, op, message):
    with pytest.raises(ValueError, match=message):
        register(op)(lambda attrs, x: x)


@pytest.mark.parametrize(("table", "ask", "x"), [(SHAPE_RULES, infer, Fact()), (EVALUATORS, evaluate, np.ones(2))])
def test_a_mistyped_attribute_is_a_bug_and_declining_is_none(monkeypatch, table, ask, x):
    def decline(attrs, x):
        raise NotModelled

    monkeypatch.setitem(table, "Neg", decline)
    assert not ask("Neg", {}, [x])
    monkeypatch.setitem(table, "Neg", lambda attrs, x: attrs["axsi"])
    with pytest.raises(KeyError):
        ask("Neg", {"axis": 0}, [x])
    monkeypatch.delenv("GRAPPLER_VERIFY_PASSES")
    assert not ask("Neg", {"axis": 0}, [x])


def test_traits_and_groups_load_no_family():
    code = "import sys, grappler.ops.traits, grappler.ops.groups; sys.exit('grappler.ops.table' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
