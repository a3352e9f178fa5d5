"""Models made of symbolic links are read, and no link pulls a private file into an output."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest

import grappler
from support.batches import statuses, write, write_model
from support.cli import run_cli
from support.weighted import SHARD, assert_triples, contents, frozen_value, train

STORES = {
    "hugging face": lambda name, digest: f"blobs/{digest}",
    "dvc": lambda name, digest: f".dvc/cache/files/md5/{digest[:2]}/{digest[2:]}",
    "git-annex": lambda name, digest: f"model/.git/annex/objects/{digest[:2]}/x9/MD5E-s1--{digest}/MD5E-s1--{digest}",
    "bazel": lambda name, digest: f"execroot/model/{name}",
}


def move_to_store(folder, store):
    for file in [path for path in folder.rglob("*") if path.is_file()]:
        stored = folder.parent / STORES[store](file.relative_to(folder), hashlib.md5(file.read_bytes()).hexdigest())
        stored.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(os.path.relpath(file.rename(stored), file.parent))


def link(path, to):
    path.unlink(missing_ok=True)
    path.symlink_to(to)


@pytest.mark.parametrize("store", STORES)
def test_a_model_of_links_into_a_store(saved, tmp_path, store):
    move_to_store(saved, store)
    assert run_cli("optimize", saved, "-o", tmp_path / "out").status == 0
    assert not any(path.is_symlink() or path.name == ".git" for path in (tmp_path / "out").rglob("*"))
    assert_triples(tmp_path / "out")


def test_a_linked_folder_counts_in_a_batch(saved, tmp_path):
    move_to_store(saved, "bazel")
    shutil.rmtree(saved / "assets")
    link(saved / "assets", tmp_path / "execroot/model/assets")
    for words in ("c d", "e f"):
        (saved / "assets/words.txt").write_text(words)
        assert statuses(grappler.optimize_batch(saved, tmp_path / "out")) == ["ok"]
        assert (tmp_path / "out/model/assets/words.txt").read_text() == words


def test_writing_over_links_leaves_the_cache_as_it_was(saved, tmp_path):
    write_model(saved / "graph.pb")
    move_to_store(saved, "hugging face")
    before = contents(tmp_path / "blobs")
    assert run_cli("optimize", saved / "graph.pb", "-o", saved / "graph.pb", "--force", "--fetch", "out").status == 0
    assert run_cli("optimize", saved, "-o", saved, "--force").status == 0
    assert contents(tmp_path / "blobs") == before
    assert len(grappler.optimize(saved / "graph.pb").to_graph_def().node) == 2
    assert_triples(saved)


@pytest.mark.parametrize("name", [SHARD, "assets/words.txt"])
@pytest.mark.parametrize("secret", ["secret", "blobs/.token", "model/.git/config"])
def test_a_needed_file_that_links_elsewhere_is_refused_by_name(saved, tmp_path, name, secret):
    move_to_store(saved, "hugging face")
    link(saved / name, write(tmp_path / secret, b"private" * 1000))
    finished = run_cli("optimize", saved, "-o", tmp_path / "out")
    assert finished.status == 2 and f"{saved / name} is a link to outside" in finished.stderr
    assert not (tmp_path / "out").exists() and run_cli("inspect", saved).status == 0


def test_a_folder_around_the_model_is_no_store(saved, tmp_path):
    link(saved / "saved_model.pb", (saved / "saved_model.pb").rename(tmp_path / "graph.pb"))
    link(saved / "assets/words.txt", write(tmp_path / "secret", b"private"))
    assert "is a link to outside" in run_cli("optimize", saved, "-o", tmp_path / "out").stderr


def test_other_links_are_left_out_by_name(saved, tmp_path):
    links = {
        "README": write(tmp_path / "secret", b"private"),
        "home": tmp_path,
        "loop": Path(),
        "gone": Path("nowhere"),
    }
    for name, to in links.items():
        link(saved / name, to)
    finished = run_cli("optimize", saved, "-o", tmp_path / "out")
    assert all(f"left out: {saved / name} is a link" in finished.stderr for name in links)
    assert sorted(os.listdir(tmp_path / "out")) == ["assets", "saved_model.pb", "variables"]


def test_the_checkpoint_beside_a_graph_obeys_the_same_rule(tmp_path):
    train(tmp_path / "run/m")
    move_to_store(tmp_path / "run", "dvc")
    assert frozen_value(tmp_path / "run") == 7
    link(tmp_path / "run/m.data-00000-of-00001", write(tmp_path / "secret", b"private"))
    for flags in ([], ["--checkpoint", tmp_path / "run/m"]):
        assert "is a link to outside" in run_cli("optimize", tmp_path / "run", "-o", tmp_path / "out", *flags).stderr
