import random

import pytest

import grappler
from support.graphs import check, floats, new_graph, noise, ops

SIZES = dict(zip("abcde", (2, 3, 4, 5, 1), strict=True))
OPTIONS = {"target": "tfjs", "tolerance": 1e-5}


def check_einsum(equation, shapes, declared):
    with new_graph():
        inputs = [floats(shape) for shape in declared]
        feed = {x: noise(*shape, seed=seed) for seed, (x, shape) in enumerate(zip(inputs, shapes, strict=True))}
        return check(ops.Einsum(inputs=inputs, equation=equation), feed, **OPTIONS)


@pytest.mark.parametrize("seed", range(40))
def test_random_equations(seed):
    chance = random.Random(seed)
    terms = ["".join(chance.sample(list(SIZES), chance.randint(0, 4))) for _ in range(chance.choice([1, 2, 2, 2]))]
    letters = sorted(set("".join(terms)))
    result = "".join(chance.sample(letters, chance.randint(0, len(letters))))
    shapes = [[SIZES[letter] for letter in term] for term in terms]
    declared = [[chance.choice([size, size, None]) for size in shape] for shape in shapes]
    assert not check_einsum(f"{','.join(terms)}->{result}", shapes, declared).ops["Einsum"]


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...a,ab->...b", [(2, 3, 4), (4, 5)]),
        ("...ab,...bc->...ac", [(5, 1, 2, 3), (4, 3, 2)]),
        ("a...bd,...bc->c...ad", [(2, 1, 3, 2), (4, 3, 2)]),
        ("abc,cd->abd", [(0, 2, 3), (3, 4)]),
        ("abc,bcd->ad", [(2, 0, 3), (0, 3, 4)]),
    ],
)
def test_ellipses_and_empty_axes(equation, shapes, is_open):
    declared = [[None] * len(shape) for shape in shapes] if is_open else shapes
    assert not check_einsum(equation, shapes, declared).ops["Einsum"]


@pytest.mark.parametrize(
    ("equation", "shape", "reason"),
    [("aa->a", [2, 2], "takes a diagonal"), ("a->aa", [2], "makes a diagonal"), ("ab->ba", None, "rank of an input")],
)
def test_it_declines(equation, shape, reason):
    with new_graph() as graph:
        ops.Einsum(inputs=[floats(shape)], equation=equation, name="y")
    assert reason in grappler.explain(graph.as_graph_def(), "y", fetch="y", target="tfjs")
