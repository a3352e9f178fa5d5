"""A wrong name gets the nearest right ones."""

import pytest
import tensorflow as tf

import grappler
from grappler.formats.checkpoint import Checkpoint
from support.cli import run_cli
from support.graphs import floats, new_graph, v1


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("suggestions")
    with new_graph() as graph, v1.Session(graph=graph) as session:
        image = floats([2], "image")
        scores = tf.multiply(image, v1.get_variable("weight", initializer=2.0), "scores")
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(folder / "model"), {"pixels": image}, {"scores": scores})
    return folder


@pytest.mark.parametrize(
    ("command", "meant"),
    [
        ("optimise model", "optimize"),
        ("dif model model", "diff"),
        ("inspect model --jsno", "--json"),
        ("inspect modle", "model"),
        ("inspect modle/saved_model.pb", "model"),
        ("inspect model --tags serv", "serve"),
        ("diff model model --tags serv", "serve"),
        ("optimize model -o out --format saved_modle", "saved_model"),
        ("optimize model -o out --signature serving_defualt", "serving_default"),
        ("optimize model -o out --skip constfodl", "constfold"),
        ("optimize model -o out --fetch socres", "scores"),
        ("optimize model -o out --bind imgae=1", "image"),
        ("explain model socres", "scores"),
    ],
)
def test_on_the_command_line(folder, monkeypatch, command, meant):
    monkeypatch.chdir(folder)
    finished = run_cli(*command.split())
    assert finished.status == 2 and f"'{meant}'" in finished.stderr.lower().partition("did you mean")[2]


def test_in_python(folder):
    with pytest.raises(grappler.GrapplerError, match="did you mean 'pixels'"):
        grappler.verify(folder / "model", folder / "model", inputs={"pixel": [1, 2]})
    with pytest.raises(grappler.GrapplerError, match="did you mean 'weight'"):
        Checkpoint(folder / "model" / "variables").read("wieght")
