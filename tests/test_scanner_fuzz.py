"""A short run of tools/fuzz/scanner.py, with seeded mutations in place of atheris, and what longer runs found."""

import random
import runpy
from pathlib import Path

import pytest
from google.protobuf import text_format

from grappler import protos
from grappler.graph.tensors import encode_field

HARNESS = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "fuzz" / "scanner.py"))
fuzz_one = HARNESS["fuzz_one"]
N_MUTANTS = 500


@pytest.fixture(autouse=True)
def no_verifier(monkeypatch):
    """It would blame a pass for moving a fault of the input to another node."""
    monkeypatch.delenv("GRAPPLER_VERIFY_PASSES")


@pytest.fixture(scope="module")
def seeds():
    return HARNESS["seed_inputs"]()


def mutate_bytes(data, rng):
    position = rng.randrange(len(data))
    return data[:position] + bytes([rng.randrange(rng.choice([32, 256]))]) + data[position + 1 :]


@pytest.mark.parametrize("mutate", [mutate_bytes, HARNESS["mutate_structure"]])
def test_mutants_are_optimized_or_refused(seeds, mutate):
    rng = random.Random(0)
    assert all(map(fuzz_one, seeds))
    n_graphs = sum(fuzz_one(mutate(rng.choice(seeds), rng)) for _ in range(N_MUTANTS))
    assert 0.1 < n_graphs / N_MUTANTS < 0.95


def node(name, op, *inputs, **attrs):
    """Each attribute is an AttrValue as text."""
    values = {key: text_format.Parse(value, protos.AttrValue()) for key, value in attrs.items()}
    return protos.NodeDef(name=name, op=op, input=inputs, attr=values)


FLOAT, BOOL = "type: DT_FLOAT", "type: DT_BOOL"
TRUE = "tensor { dtype: DT_BOOL bool_val: true }"
X = node("x", "Placeholder", dtype=FLOAT, shape="shape { dim { size: 2 } }")
P = node("p", "Placeholder", dtype=BOOL, shape="shape {}")

FINDINGS = {
    "a Pack of an Unpack that lacks its num": [
        X,
        node("items", "Unpack", "x", T=FLOAT),
        node("out", "Pack", "items", "items:1", T=FLOAT, N="i: 2"),
    ],
    "a Reshape whose target is unsigned": [
        node("target", "Placeholder", dtype="type: DT_UINT64", shape="shape { dim { size: 1 } }"),
        node("rows", "Placeholder", dtype=FLOAT, shape="shape { dim { size: -1 } dim { size: 2 } }"),
        node("flat", "Reshape", "rows", "target", T=FLOAT, Tshape="type: DT_UINT64"),
        node("out", "Neg", "flat", T=FLOAT),
    ],
    "a size of a type that Size does not give": [
        X,
        node("size", "Size", "x", T=FLOAT, out_type="type: DT_COMPLEX64"),
        node("out", "Identity", "size", T="type: DT_COMPLEX64"),
    ],
    "a Const with a data input from a Switch": [
        X,
        P,
        node("switch", "Switch", "x", "p", T=FLOAT),
        node("true", "Const", "switch", dtype=BOOL, value=TRUE),
        node("decided", "Switch", "x", "true", T=FLOAT),
        node("out", "Neg", "decided:1", T=FLOAT),
    ],
}


@pytest.mark.parametrize("finding", FINDINGS)
def test_findings(finding):
    assert fuzz_one(protos.GraphDef(node=FINDINGS[finding]).SerializeToString())


def test_attribute_whose_entry_has_an_unknown_field():
    key = encode_field(1, b"dtype")
    plain, odd = key + encode_field(2, b"\x30\x01"), key + b"\x18\x01" + encode_field(2, b"\x30\x03")
    header = protos.NodeDef(name="x", op="Placeholder").SerializeToString()
    assert fuzz_one(encode_field(1, header + encode_field(5, plain) + encode_field(5, odd)))
