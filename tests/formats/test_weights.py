"""Checkpoints as users name them, and weights and assets that are not there or not whole."""

import shutil

import pytest
import tensorflow as tf

import grappler
from support.batches import statuses
from support.cli import run_cli
from support.weighted import POINTER, SHARD, assert_triples, contents, frozen_value, train


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    train(folder / "model.ckpt", steps=(5, 9, 20))
    return folder


@pytest.fixture
def run(trained, tmp_path):
    """A copy, so its list of checkpoints has the absolute paths of another place."""
    return shutil.copytree(trained, tmp_path / "run")


NAMES = {
    "": 20,
    "checkpoint": 20,
    "model.ckpt-9": 9,
    "model.ckpt-9.index": 9,
    "model.ckpt-9.meta": 9,
    "model.ckpt-9.data-00000-of-00001": 9,
}


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_by_any_name(run, name):
    assert frozen_value(run / name) == NAMES[name]
    assert frozen_value(run / "model.ckpt-5.meta", checkpoint=run / name) == NAMES[name]


@pytest.mark.parametrize(
    "recorded",
    [
        "model.ckpt-9",
        "/gone/model.ckpt-9",
        r"C:\\runs\\a\\model.ckpt-9",
        "gs://b/model.ckpt-9",
        r"../\303\251/model.ckpt-9",
    ],
)
def test_the_list_of_checkpoints_names_one_in_its_own_folder(run, recorded):
    (run / "checkpoint").write_text(f'model_checkpoint_path: "{recorded}"\r\n', encoding="utf-16")
    assert frozen_value(run) == 9


def test_the_list_of_checkpoints_never_leads_elsewhere(run, trained):
    for file in run.glob("model.ckpt-20.*"):
        file.unlink()
    assert str(trained) in (run / "checkpoint").read_text()
    with pytest.raises(grappler.GrapplerError, match=r"no checkpoint .*model.ckpt-20; did you mean .*model.ckpt-9\?"):
        frozen_value(run / "model.ckpt-5.meta", checkpoint=run)


def test_a_folder_of_several_checkpoints_is_not_guessed_at(run):
    (run / "checkpoint").unlink()
    with pytest.raises(grappler.GrapplerError, match=r"did you mean .*ckpt-5 or .*ckpt-9 or .*ckpt-20\?"):
        frozen_value(run / "model.ckpt-5.meta", checkpoint=run)


def test_a_checkpoint_without_a_name(tmp_path):
    (folder := tmp_path / "run").mkdir()
    train(f"{folder}/")
    assert frozen_value(folder) == frozen_value(folder / ".meta", checkpoint=f"{folder}/", verify=True) == 7
    grappler.optimize(folder, fetch="y").save(tmp_path / "out")
    assert tf.train.load_variable(str(tmp_path / "out/variables/variables"), "w") == 7
    assert statuses(grappler.optimize_batch(folder, tmp_path / "all", freeze=True, fetch="y", checkpoint=folder)) == [
        "ok"
    ]


def test_a_batch_follows_the_latest_checkpoint(run, tmp_path):
    def batch():
        options = {"checkpoint": run, "freeze": True, "fetch": "y", "format": "graphdef"}
        (record,) = grappler.optimize_batch(run / "model.ckpt-5.index", tmp_path / "out", **options)
        return record["status"], frozen_value(tmp_path / "out/model.ckpt-5.pb")

    assert [batch(), batch()] == [("ok", 20), ("skipped", 20)]
    (run / "checkpoint").write_text('model_checkpoint_path: "model.ckpt-9"')
    assert batch() == ("ok", 9)


@pytest.mark.parametrize("name", ["", "variables", "variables/variables.index"])
def test_a_saved_model_is_its_own_checkpoint_in_place(saved, name):
    assert run_cli("optimize", saved, "-o", saved, "--force", "--checkpoint", saved / name).status == 0
    assert_triples(saved)


@pytest.mark.parametrize("output", ["model", "out.pb"])
def test_a_mistyped_checkpoint_changes_nothing(saved, tmp_path, output):
    before = contents(tmp_path)
    finished = run_cli("optimize", saved, "-o", tmp_path / output, "--force", "--checkpoint", saved / "variables/typo")
    assert finished.status == 2 and f"did you mean {saved}/variables/variables?" in finished.stderr
    assert contents(tmp_path) == before


def test_a_checkpoint_of_another_model_is_refused(saved, run, tmp_path):
    train(tmp_path / "other", name="v")
    for model in (saved, run):
        finished = run_cli("optimize", model, "-o", tmp_path / "out", "--checkpoint", tmp_path / "other")
        assert finished.status == 2 and "tensors that the model restores" in finished.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", [[], ["--signature", "serving_default"], ["--freeze"]])
@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (SHARD, POINTER, "Git LFS"),
        (SHARD, "", "too short"),
        (SHARD, None, "a shard is missing"),
        ("variables/variables.index", POINTER, "Git LFS"),
        ("variables/variables.index", "", "cut short"),
        ("variables/variables.index", None, "variables/variables"),
    ],
)
def test_weights_that_are_not_whole(saved, tmp_path, flags, name, text, cause):
    (saved / name).unlink() if text is None else (saved / name).write_text(text)
    finished = run_cli("optimize", saved, "-o", tmp_path / "out", *flags)
    assert finished.status == 2 and cause in finished.stderr
    assert list(tmp_path.iterdir()) == [saved]


@pytest.mark.parametrize(("text", "cause"), [(POINTER, "Git LFS"), (None, "assets/words.txt, which is missing")])
def test_assets_that_are_not_there(saved, tmp_path, text, cause):
    (saved / "assets/words.txt").unlink() if text is None else (saved / "assets/words.txt").write_text(text)
    finished = run_cli("optimize", saved, "-o", tmp_path / "out")
    assert finished.status == 2 and cause in finished.stderr
    assert list(tmp_path.iterdir()) == [saved]


def test_a_graph_without_its_checkpoint_makes_no_saved_model(run, tmp_path):
    (run / "model.ckpt-5.index").unlink()
    assert "weights of" in run_cli("optimize", run / "model.ckpt-5.meta", "-o", tmp_path / "out").stderr
    assert run_cli("optimize", run / "model.ckpt-5.meta", "-o", tmp_path / "out.meta").status == 0
    assert not (tmp_path / "out").exists()


def test_weights_that_change_before_saving(saved, tmp_path):
    result = grappler.optimize(saved)
    (saved / SHARD).write_bytes((saved / SHARD).read_bytes() + b"more")
    with pytest.raises(grappler.GrapplerError, match="changed after"):
        result.save(tmp_path / "out")


@pytest.mark.parametrize(("value", "holds"), [([1.0, 2.0], "float32 [2]"), (1, "int32 []")])
def test_a_checkpoint_of_other_shapes_or_types_is_refused(saved, tmp_path, value, holds):
    prefix = tf.train.Checkpoint(w=tf.Variable(value)).write(str(tmp_path / "other"))
    finished = run_cli("optimize", saved, "-o", saved, "--force", "--checkpoint", prefix)
    assert finished.status == 2 and f"holds {holds}" in finished.stderr
    assert_triples(saved)
