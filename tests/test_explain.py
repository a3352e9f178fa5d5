from pathlib import Path

import pytest

import grappler
from grappler import protos
from support.cli import run_cli
from support.wiring import graph_def, node

EXAMPLE = Path(__file__).parents[1] / "examples" / "classifier.pbtxt"


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        ("loss", ["was removed", "pruning: it is dropped"]),
        ("kernel/read", ["was removed", "pruning: it is bypassed", "In its place stands kernel."]),
        ("PartitionedCall", ["was removed", "function: it is inlined", "In its place stands PartitionedCall/sub."]),
        ("Shape", ["was removed", "constfold"]),
        ("image", ["is kept", "needed by probs, which is fetched", "-> flatten (Reshape)"]),
        ("probs", ["is kept", "It is fetched"]),
        ("PartitionedCall/mul", ["was added"]),
        ("truediv", ["goes with its function"]),
    ],
)
def test_example(name, phrases):
    status, stdout, _ = run_cli("explain", EXAMPLE, name, "--fetch", "probs")
    assert status == 0 and all(phrase in stdout for phrase in phrases), stdout


X = node("x", "Placeholder")
GUARDS = {
    "different device": [node("n", "Identity", "x", device="/gpu:0"), node("out", "Neg", "n", device="/gpu:1")],
    "control dependency": [node("c", "Timestamp"), node("n", "Identity", "x", "^c"), node("out", "Merge", "n", "x")],
    "unknown shape": [node("n", "Shape", "x"), node("out", "Neg", "n", T={"type": 3})],
    "_noinline": [node("n", "f", "x"), node("out", "Neg", "n")],
    "merged": [node("m", "Tanh", "x"), node("n", "Tanh", "x"), node("out", "Sub", "m", "n")],
    "rewritten by": [node("m", "Neg", "x"), node("n", "Neg", "m"), node("out", "Tanh", "n")],
}


@pytest.mark.parametrize("phrase", GUARDS)
def test_names_the_guard_or_the_rule(phrase, tmp_path):
    graph = graph_def(X, *GUARDS[phrase])
    signature = {"name": "f", "input_arg": [{"name": "a", "type": 1}], "output_arg": [{"name": "b", "type": 1}]}
    graph.library.function.add(signature=signature, ret={"b": "a"}, attr={"_noinline": protos.AttrValue(b=True)})
    (tmp_path / "model.pb").write_bytes(graph.SerializeToString())
    assert phrase in run_cli("explain", tmp_path / "model.pb", "n", "--fetch", "out").stdout


def test_unknown_node_suggests_near_names():
    status, _, stderr = run_cli("explain", EXAMPLE, "logit")
    assert status == 2 and "did you mean 'logits'" in stderr


def test_unknown_function_suggests_near_names():
    (function,) = grappler.load(EXAMPLE).functions
    status, _, stderr = run_cli("explain", EXAMPLE, f"sub@{function[:-1]}")
    assert status == 2 and f"did you mean {function!r}" in stderr
