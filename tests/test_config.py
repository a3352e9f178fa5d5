import pytest
from google.protobuf import text_format

import grappler
from grappler import protos
from grappler.passes.table import PASSES
from support.graphs import floats, new_graph, v1
from support.wiring import graph_def, node

GRAPH = graph_def(node("x", "Placeholder"), node("a", "Identity", "x"), node("b", "Neg", "a"), node("out", "Tanh", "b"))
DEFAULT = {entry.name for entry in PASSES} - {"debug_stripper", "layout", "remap"}


def report_with(text):
    return grappler.optimize(GRAPH, fetch="out", config=text_format.Parse(text, protos.RewriterConfig())).report


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("", DEFAULT),
        ("disable_meta_optimizer: true", set()),
        ("min_graph_nodes: 5", set()),
        ("disable_model_pruning: true loop_optimization: OFF", DEFAULT - {"pruning", "loop"}),
        ("arithmetic_optimization: OFF", DEFAULT - {"arithmetic", "common_subgraph_elimination"}),
        ("debug_stripper: ON layout_optimizer: ON remapping: ON", {entry.name for entry in PASSES}),
        ("optimizers: 'constfold' constant_folding: OFF", {"constfold"}),
    ],
)
def test_toggles_choose_the_passes(text, passes):
    text = text if "min_graph_nodes" in text else f"{text} min_graph_nodes: -1"
    assert {run["name"] for run in report_with(text)["passes"]} == passes


@pytest.mark.parametrize(("iterations", "n_rounds"), [("ONE", 1), ("TWO", 2)])
def test_iterations(iterations, n_rounds):
    report = report_with(f"optimizers: 'pruning' min_graph_nodes: -1 meta_optimizer_iterations: {iterations}")
    assert len(report["passes"]) == n_rounds


def test_custom_optimizer_with_a_built_in_name_runs_last():
    report = report_with("min_graph_nodes: -1 custom_optimizers { name: 'constfold' } optimizers: 'pruning'")
    assert [run["name"] for run in report["passes"]][:2] == ["pruning", "constfold"]
    assert not report["notes"]


def test_pass_that_we_lack_is_a_note_and_an_unknown_one_an_error():
    assert "'memory'" in report_with("optimizers: 'memory' optimizers: 'pruning'")["notes"][0]
    with pytest.raises(grappler.GrapplerError, match="unknown pass 'constfolding'"):
        report_with("optimizers: 'constfolding'")


@pytest.mark.parametrize(
    "text", ["optimizers: 'loop'", "# mine\r\ngraph_options { rewrite_options { optimizers: 'loop' } }"]
)
def test_config_file_of_either_message(text, tmp_path):
    (tmp_path / "config").write_text(text, "utf-8-sig")
    assert [run["name"] for run in grappler.optimize(GRAPH, config=tmp_path / "config").report["passes"]] == ["loop"]


def test_passes_run_once_in_order_and_skip_leaves_some_out():
    report = grappler.optimize(GRAPH, fetch="out", passes="shape,pruning,loop", skip=["loop"]).report
    assert [run["name"] for run in report["passes"]] == ["shape", "pruning"]


def test_unknown_option():
    with pytest.raises(grappler.GrapplerError, match="did you mean 'fetch'"):
        grappler.optimize(GRAPH, fetches=["out"])


@pytest.mark.parametrize(("toggle", "n_additions"), [("ON", 1), ("AGGRESSIVE", 0)])
def test_optimize_graph_answers_in_tensorflows_class(toggle, n_additions):
    with new_graph():
        floats(name="unused")
        v1.add_to_collection("train_op", -(floats() + 0.0))
        meta_graph = v1.train.export_meta_graph()
    config = text_format.Parse(
        f"graph_options {{ rewrite_options {{ arithmetic_optimization: {toggle} }} }}", v1.ConfigProto()
    )
    result = grappler.tf_optimizer.OptimizeGraph(config, meta_graph, verbose=False)
    assert isinstance(result, v1.GraphDef)
    assert [grappler.testing.count_op_nodes(result, op) for op in ("AddV2", "Placeholder")] == [n_additions, 2]
