"""Seeded random programs of conds, loops, calls and variables keep their answers."""

import pytest

import grappler
from support.graphs import assert_same, v1
from support.programs import random_program, run

PIPELINES = [{"passes": ["function", "pruning"]}, {}, {"erase_noinline": True}]


@pytest.mark.parametrize("seed", range(40))
def test_random_program_keeps_its_answers(seed):
    program = random_program(seed)
    names = {"fetch": program.fetch, "feed": list(program.feeds[0]), "keep": program.init_ops}
    expected = run(program.graph_def, program)
    for options in PIPELINES:
        data = grappler.optimize(program.graph_def, **names, **options).to_bytes()
        assert_same(expected, run(v1.GraphDef.FromString(data), program))
        if "passes" not in options:
            assert grappler.optimize(data, **names, **options).to_bytes() == data
