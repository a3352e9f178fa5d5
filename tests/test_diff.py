import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
import tensorflow as tf

import grappler
from grappler.api.diffing import diff, weights
from grappler.api.options import Options
from support.cli import run_cli
from support.graphs import floats, new_graph, noise, v1


def diff_json(*arguments):
    finished = run_cli("diff", *arguments, "--json")
    assert finished.status == 0, finished.stderr
    return json.loads(finished.stdout, parse_constant=pytest.fail)


def pairs(found):
    return {(row["a"] and row["a"]["name"], row["b"] and row["b"]["name"]): row["status"] for row in found["weights"]}


def constants(**values):
    with new_graph() as graph:
        for name, value in values.items():
            tf.constant(value, name=name)
    return graph.as_graph_def()


def diff_constants(a, b):
    return diff(constants(**a), constants(**b), Options())


def checkpoint(folder, kernel):
    with new_graph() as graph, v1.Session(graph=graph) as session:
        bias = v1.get_variable("bias", initializer=np.zeros(3, np.float32))
        variable = v1.get_variable("kernel", initializer=noise(4, 3))
        tf.add(floats([None, 4]) @ variable, bias, "y")
        session.run(v1.global_variables_initializer())
        variable.load(kernel, session)
        return v1.train.Saver().save(session, str(folder / "model")) + ".meta"


def test_a_saved_model_against_its_frozen_file(tmp_path):
    module = tf.Module()
    module.kernel, module.scale = tf.Variable(noise(4, 3), name="kernel"), tf.Variable(2.0, name="scale")
    module.spare = tf.Variable(noise(5), name="spare")
    serve = tf.function(lambda image: {"scores": image @ module.kernel * module.scale})
    tf.saved_model.save(module, tmp_path / "a", serve.get_concrete_function(tf.TensorSpec([None, 4], name="image")))
    grappler.optimize(tmp_path / "a", freeze=True, shape={"image": [1, 4]}).save(tmp_path / "b.pb")

    found = diff_json(tmp_path / "a", tmp_path / "b.pb")
    assert pairs(found) == {("kernel", "kernel"): "same", ("scale", "scale"): "same", ("spare", None): "only_in_a"}
    assert {(row["a"]["kind"], row["b"]["kind"]) for row in found["weights"] if row["b"]} == {("variable", "constant")}
    ends = {row["name"]: (row["a"]["shape"], row["b"]["shape"], row["status"]) for row in found["inputs"]}
    assert ends == {"image": ([None, 4], [1, 4], "changed")}
    assert [(row["name"], row["b"]["tensor"]) for row in found["outputs"]] == [("scores", "scores:0")]
    assert {"op": "VarHandleOp", "a": 3, "b": 0} in found["ops"]
    assert "weights: 1 only in A, 2 same" in run_cli("diff", tmp_path / "a", tmp_path / "b.pb").stdout

    script = f"import sys; from grappler.cli import _run; _run({['diff', f'{tmp_path}/a', f'{tmp_path}/b.pb']})"
    subprocess.run([sys.executable, "-c", f"{script}; assert 'tensorflow' not in sys.modules"], check=True)


def test_two_checkpoints_of_one_graph(tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "PIECE_ELEMENTS", 5)
    before, change = noise(4, 3, seed=1), noise(4, 3, seed=2) / 10
    a, b = checkpoint(tmp_path / "a", before), checkpoint(tmp_path / "b", before + change)
    found = diff_json(a, b)
    assert pairs(found) == {("kernel", "kernel"): "changed", ("bias", "bias"): "same"}
    (row,) = (row for row in found["weights"] if row["a"]["name"] == "kernel")
    assert row["max_change"] == pytest.approx(np.abs(change).max(), 1e-5)
    assert row["relative_change"] == pytest.approx(np.linalg.norm(change) / np.linalg.norm(before), 1e-5)
    assert pairs(diff_json(a, b, "--checkpoint", tmp_path / "b"))["kernel", "kernel"] == "same"


def test_variables_without_values(tmp_path):
    a, b = checkpoint(tmp_path / "a", noise(4, 3)), checkpoint(tmp_path / "b", noise(4, 3))
    (tmp_path / "b" / "model.index").unlink()
    found = diff_json(a, b)
    assert pairs(found)["kernel", "kernel"] == "unknown" and "no checkpoint" in found["notes"][0]


W, V = noise(8, 8), noise(8, 8, seed=1)
ZEROS, ONES = np.zeros(8, np.float32), np.ones(8, np.float32)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ({"w": W}, {"v": W}, {("w", "v"): "same"}),
        ({"w": W}, {"v": V}, {("w", None): "only_in_a", (None, "v"): "only_in_b"}),
        ({"w": W}, {"v": W.astype(np.float16)}, {("w", "v"): "changed"}),
        ({"w": W}, {"v": W[None]}, {("w", "v"): "reshaped"}),
        ({"w": W}, {"w": W[:2]}, {("w", "w"): "changed"}),
        ({"w": W}, {"w/scaled": W * V[0]}, {("w", "w/scaled"): "changed"}),
        ({"w": W, "v": W}, {"w": W}, {("w", "w"): "same", ("v", "w"): "same"}),
        ({"w": W, "v": V}, {"w": V, "v": W}, {("w", "w"): "changed", ("v", "v"): "changed"}),
        ({"d0": W, "d1": V}, {"d1": W, "d2": V}, {("d0", "d1"): "same", ("d1", "d2"): "same"}),
        ({"w": ONES}, {"w": W[0], "v": ONES}, {("w", "w"): "changed", ("w", "v"): "same"}),
        ({"axis": 1, "eps": 0.1, "z": ZEROS}, {"axis": 1, "eps": 0.2, "n": 3}, {("eps", "eps"): "changed"}),
        ({"w": [b"a", b"bc"] * 16}, {"w": [b"ab", b"c"] * 16}, {("w", "w"): "changed"}),
    ],
)
def test_matching(a, b, expected):
    assert pairs(diff_constants(a, b)) == expected


def test_what_is_not_finite():
    odd = np.float32([np.nan, np.inf, 2])
    (row,) = diff_constants({"w": odd}, {"w": odd * 2})["weights"]
    assert (row["max_change"], row["relative_change"]) == (2, 1)
    (row,) = diff_constants({"w": odd}, {"w": ONES[:3]})["weights"]
    assert (row["status"], row["max_change"], row["relative_change"]) == ("changed", None, None)


def test_memory_does_not_grow_with_a_weight(tmp_path, monkeypatch):
    monkeypatch.setattr("grappler.formats.input_file.MIN_MAPPED_BYTES", 0)
    monkeypatch.setattr(weights, "PIECE_ELEMENTS", 1 << 12)
    for seed in range(2):
        (tmp_path / f"{seed}.pb").write_bytes(constants(w=noise(1 << 22, seed=seed)).SerializeToString())
    diff_json(tmp_path / "0.pb", tmp_path / "0.pb")  # for the imports
    tracemalloc.start()
    try:
        assert pairs(diff_json(tmp_path / "0.pb", tmp_path / "1.pb")) == {("w", "w"): "changed"}
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


def test_a_name_stays_text(tmp_path):
    graph_def = constants(w=W)
    graph_def.node[0].name = "\x1b[2J[bold]w"
    (tmp_path / "a.pb").write_bytes(graph_def.SerializeToString())
    stdout = run_cli("diff", tmp_path / "a.pb", tmp_path / "a.pb").stdout
    assert "\x1b" not in stdout and r"\x1b[2J[bold]w" in stdout
