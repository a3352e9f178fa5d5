import grappler
from support.docs import run_page


def test_its_examples_run_and_print_what_it_shows(tmp_path):
    run_page("docs/extending.md", tmp_path)
    assert len(grappler.load(tmp_path / "fused.pb").graph.nodes(op="Dense")) == 1
