import json
import os
import resource
import subprocess
import sys

import numpy as np
import pytest

import grappler
from grappler import protos
from grappler.formats import input_file, writing
from support.cli import run_cli
from support.wiring import graph_def, node, wiring

WEIGHTS = {
    "tensor": {
        "dtype": 1,
        "tensor_shape": {"dim": [{"size": 50_000}]},
        "tensor_content": np.ones(50_000, "f").tobytes(),
    }
}
GRAPH = graph_def(
    node("x", "Placeholder"),
    node("w", "Const", value=WEIGHTS),
    node("i", "Identity", "x"),
    node("out", "Sub", "i", "w"),
)
PRUNED = {"x": [], "w": [], "out": ["x", "w"]}


@pytest.fixture
def model(tmp_path):
    (path := tmp_path / "model.pb").write_bytes(GRAPH.SerializeToString())
    return path


def format_of(path):
    return json.loads(run_cli("inspect", path, "--json").stdout)["format"]


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("a.pb", [], "graphdef"),
        ("a.PBTXT", [], "graphdef_text"),
        ("a.meta", [], "metagraph"),
        ("new/a", [], "saved_model"),
        ("a.bin", ["--format", "metagraph-text"], "metagraph_text"),
        ("a.v2", ["--format", "saved_model_text"], "saved_model_text"),
    ],
)
def test_every_format_reads_back(model, name, flags, expected):
    assert run_cli("optimize", model, "-o", model.parent / name, "--fetch", "out", *flags).status == 0
    assert format_of(model.parent / name) == expected
    assert wiring(grappler.optimize(model.parent / name, passes=[]).to_graph_def()) == PRUNED


def test_a_converters_suffix_names_its_target(model):
    with pytest.raises(grappler.GrapplerError, match="--target onnx writes"):
        grappler.optimize(model).save(model.with_name("out.onnx"))


def test_unknown_suffix_asks_for_a_format(model):
    assert "--format" in run_cli("optimize", model, "-o", model.parent / "a.onnx").stderr


def test_force_replaces_a_model_but_never_another_folder(model, tmp_path):
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").write_text("")
    assert "never replaced" in run_cli("optimize", model, "-o", tmp_path / "photos", "--force").stderr
    assert run_cli("optimize", model, "-o", tmp_path / "saved").status == 0
    for path in (model, tmp_path / "saved"):
        assert "--force" in run_cli("optimize", path, "-o", path, "--fetch", "out").stderr
        assert run_cli("optimize", path, "-o", path, "--fetch", "out", "--force").status == 0
        assert wiring(grappler.optimize(path, passes=[]).to_graph_def()) == PRUNED
    assert sorted(os.listdir(tmp_path)) == ["model.pb", "photos", "saved"]


def test_mapped_input_that_changed_after_loading_is_an_error(model, monkeypatch):
    monkeypatch.setattr(input_file, "MIN_MAPPED_BYTES", 1)
    result = grappler.optimize(model, fetch="out")
    model.write_bytes(b"")
    for use in (result.to_bytes, lambda: result.save(model.parent / "out.pb"), lambda: result.report):
        with pytest.raises(grappler.GrapplerError, match="changed after it was loaded"):
            use()


def test_output_over_the_limit_is_refused_before_writing(model, monkeypatch):
    monkeypatch.setattr(writing, "MAX_MESSAGE_BYTES", 1000)
    assert "2 GiB" in run_cli("optimize", model, "-o", model.parent / "out.pb").stderr
    assert os.listdir(model.parent) == ["model.pb"]


@pytest.mark.parametrize("name", ["old.pb", "old"])
def test_full_disk_leaves_the_old_output_whole(model, name):
    grappler.optimize(graph_def(node("old", "NoOp"))).save(target := model.parent / name)
    done = subprocess.run(
        [sys.executable, "-m", "grappler", "optimize", model, "-o", target, "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2 and "cannot write" in done.stderr
    assert wiring(grappler.optimize(target).to_graph_def()) == {"old": []}
    assert sorted(os.listdir(model.parent)) == ["model.pb", name]


def test_every_meta_graph_is_kept_unless_tags_choose(tmp_path):
    meta_graphs = [{"meta_info_def": {"tags": tags}, "graph_def": GRAPH} for tags in (["serve"], ["serve", "gpu"])]
    (source := tmp_path / "in").mkdir()
    (source / "saved_model.pb").write_bytes(protos.SavedModel(meta_graphs=meta_graphs).SerializeToString())
    (source / "fingerprint.pb").write_text("stale")

    def tags_written(**options):
        grappler.optimize(source, **options).save(tmp_path / "out")
        assert os.listdir(tmp_path / "out") == ["saved_model.pb"]
        written = protos.SavedModel.FromString((tmp_path / "out/saved_model.pb").read_bytes())
        return [list(meta_graph.meta_info_def.tags) for meta_graph in written.meta_graphs]

    assert tags_written() == [["serve"], ["serve", "gpu"]]
    assert tags_written(tags="gpu,serve") == [["serve", "gpu"]]
    assert "'serve' and 'serve,gpu'" in run_cli("optimize", source, "-o", tmp_path / "a", "--tags", "train").stderr
    assert "--tags" in run_cli("optimize", source, "-o", tmp_path / "a.pb").stderr


def test_debug_info_and_op_list_follow_the_graph(tmp_path):
    meta_graph = protos.MetaGraphDef(graph_def=GRAPH)
    meta_graph.graph_def.debug_info.name_to_trace_id.update({"i": 1, "out": 1, "out@gone": 1})
    meta_graph.meta_info_def.stripped_op_list.op.extend(protos.OpDef(name=op) for op in ("Const", "Identity", "Sub"))
    grappler.optimize(meta_graph, fetch="out").save(tmp_path / "out.meta")
    written = protos.MetaGraphDef.FromString((tmp_path / "out.meta").read_bytes())
    assert list(written.graph_def.debug_info.name_to_trace_id) == ["out"]
    assert [op.name for op in written.meta_info_def.stripped_op_list.op] == ["Const", "Placeholder", "Sub"]


def test_weights_come_through_whole_where_the_mapping_is_fenced(model, monkeypatch):
    monkeypatch.setattr(input_file, "MIN_MAPPED_BYTES", 1)
    monkeypatch.setattr(input_file, "_MIN_FENCED_GRAPH_BYTES", 0)
    model.write_bytes(protos.MetaGraphDef(graph_def=GRAPH).SerializeToString())
    assert grappler.optimize(model, passes=[]).to_graph_def() == GRAPH
