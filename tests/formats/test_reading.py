"""Input as people have it, and input that is broken."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import random
import zipfile

import pytest
from google.protobuf import text_format

import grappler
from grappler import protos
from grappler.graph.tensors import encode_field
from support.cli import run_cli
from support.wiring import graph_def, node, wiring

GRAPH = graph_def(node("x", "Placeholder"), node("i", "Identity", "x"), node("probs", "Neg", "i"))
TEXT, BINARY = text_format.MessageToString(GRAPH), GRAPH.SerializeToString()
META = protos.MetaGraphDef(meta_info_def={"tags": ["serve"]}, graph_def=GRAPH)
SAVED = protos.SavedModel(saved_model_schema_version=1, meta_graphs=[META])
PRUNED = {"x": [], "probs": ["x"]}

READABLE = {
    "binary": BINARY,
    "text": TEXT.encode(),
    "leading blank line": b"\n" + TEXT.encode(),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "cr with a comment": f"# model\n{TEXT}".replace("\n", "\r").encode(),
    "bom": codecs.BOM_UTF8 + TEXT.encode(),
    "utf-16": TEXT.encode("utf-16"),
    "utf-16 big-endian, no bom": TEXT.encode("utf-16-be"),
    "latin-1 comment": b"# mod\xe8le\n" + TEXT.encode(),
    "versions first": encode_field(4, b"\x08\x01") + BINARY,
    "metagraph": META.SerializeToString(),
    "metagraph without info": protos.MetaGraphDef(graph_def=GRAPH).SerializeToString(),
    "metagraph text": text_format.MessageToString(META).encode(),
    "saved model": SAVED.SerializeToString(),
    "saved model without version": protos.SavedModel(meta_graphs=[META]).SerializeToString(),
    "saved model text": text_format.MessageToString(SAVED).encode(),
}


@pytest.mark.parametrize("form", READABLE)
def test_format_is_detected_by_content(form, tmp_path):
    (path := tmp_path / "MODEL.PB").write_bytes(READABLE[form])
    assert wiring(grappler.optimize(path, fetch="probs").to_graph_def()) == PRUNED


@pytest.mark.parametrize("length", [9, 10, 13, 32, 35, 60, 123])
def test_binary_whose_second_byte_looks_like_text(length):
    graph = protos.GraphDef(node=[{"name": "n" * (length - 8), "op": "NoOp"}])
    assert grappler.optimize(graph.SerializeToString()).to_graph_def() == graph


def save(folder, message=SAVED, name="saved_model.pb"):
    (folder / "assets").mkdir(parents=True)
    (folder / "assets" / "words.txt").write_text("a b")
    (folder / name).write_bytes(message.SerializeToString())
    return folder


def test_saved_model_by_its_file_in_any_case_or_by_its_parent(tmp_path):
    save(tmp_path / "m" / "9", protos.SavedModel())
    save(tmp_path / "m" / "10", name="Saved_Model.PB")
    assert "version 10" in run_cli("optimize", tmp_path / "m", "-o", tmp_path / "a", "--fetch", "probs").stderr
    assert run_cli("optimize", tmp_path / "m/10/Saved_Model.PB", "-o", tmp_path / "b", "--fetch", "probs").status == 0
    assert (tmp_path / "a/assets/words.txt").read_text() == (tmp_path / "b/assets/words.txt").read_text() == "a b"


def archive(*names):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        for name in names:
            file.writestr(name, "{}")
    return data.getvalue()


def binary(*nodes):
    return graph_def(*nodes).SerializeToString()


BROKEN = {
    "empty": b"",
    "empty but for": b"\n# nothing\n",
    "truncated": BINARY[:-12],
    "truncated: it ends": TEXT[: TEXT.index("type")].encode(),
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
    "HTML": b"\n<!DOCTYPE html><html>",
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(40),
    "Keras": archive("metadata.json", "config.json", "model.weights.h5"),
    "truncated archive": gzip.compress(BINARY)[:-9],
    "bzip2": bz2.compress(BINARY),
    "xz": lzma.compress(BINARY),
    "line 2: it is not UTF-8": TEXT.replace('"x"', '"\xe8"').encode("latin-1"),
    "no valid UTF-16": TEXT.encode("utf-16")[:-1],
    "TF Lite": b"\x1c\0\0\0TFL3" + bytes(40),
    "ONNX": b"\x08\x08" + encode_field(2, b"tf2onnx") + encode_field(7, b""),
    "no TensorFlow graph": b"Hello there",
    "corrupt": bytes(range(7, 200)),
    "not UTF-8": binary(node("name", "NoOp")).replace(b"name", b"na\xffe"),
    "line 3": TEXT.replace('op: "Placeholder"', "op: 3").encode(),
    "'gone', which is missing": binary(node("probs", "Neg", "gone")),
    "duplicate node name 'x'": binary(node("x", "NoOp"), node("x", "NoOp")),
    "cycle": binary(node("probs", "Identity", "b"), node("b", "Identity", "probs")),
    "did you mean 'prob'": binary(node("prob", "NoOp")),
}


@pytest.mark.parametrize("cause", BROKEN)
def test_broken_input_gets_one_message_and_no_output(cause, tmp_path):
    (path := tmp_path / "model.pb").write_bytes(BROKEN[cause])
    status, stdout, stderr = run_cli("optimize", path, "-o", tmp_path / "out.pb", "--fetch", "probs")
    assert (status, stdout, stderr.count("\n")) == (2, "", 1)
    assert cause in stderr.replace(str(tmp_path), "")
    assert list(tmp_path.iterdir()) == [path]


def test_paths_that_hold_no_model(tmp_path):
    (tmp_path / "served").mkdir()
    os.mkfifo(tmp_path / "served/saved_model.pb")
    for name, cause in {"absent": "does not exist", ".": "no saved_model.pb", "served": "not a regular file"}.items():
        with pytest.raises(grappler.GrapplerError, match=cause):
            grappler.optimize(tmp_path / name)


def test_nothing_reaches_outside_the_folder(tmp_path):
    escaping = protos.SavedModel()
    escaping.CopyFrom(SAVED)
    escaping.meta_graphs[0].asset_file_def.add(filename="../../secret")
    (tmp_path / "secret").write_text("")
    (save(tmp_path / "linked") / "assets" / "more.txt").symlink_to(tmp_path / "secret")
    for folder in (save(tmp_path / "named", escaping), tmp_path / "linked"):
        with pytest.raises(grappler.GrapplerError, match="outside the model's folder"):
            grappler.optimize(folder)


def test_unknown_ops_and_fields_pass_through():
    unknown = encode_field(15, b"new")
    custom = node("probs", "Custom", "i").SerializeToString() + unknown
    data = binary(*GRAPH.node[:2]) + encode_field(1, custom) + unknown
    written = grappler.optimize(data, fetch="probs").to_bytes()
    assert wiring(protos.GraphDef.FromString(written)) == PRUNED and written.count(unknown) == 2


def test_unknown_field_in_text_is_dropped_with_a_note():
    result = grappler.optimize(TEXT.replace('op: "Neg"', 'op: "Neg" colour: 3').encode(), fetch="probs")
    assert "NodeDef.colour" in result.report["notes"][0]


@pytest.mark.parametrize("size", [1 << 20, 1 << 40])
def test_huge_declared_constant_is_never_expanded(size):
    value = {"tensor": {"dtype": 1, "tensor_shape": {"dim": [{"size": size}]}, "float_val": [1, 2]}}
    result = grappler.optimize(graph_def(node("c", "Const", value=value), node("out", "Unique", "c")), fetch="out")
    assert result.report["ops_after"] == {"Const": 1, "Unique": 1}


def test_long_string_in_text_keeps_every_byte():
    content = random.Random(0).randbytes(200_000)
    graph = graph_def(node("c", "Const", value={"tensor": {"dtype": 4, "tensor_content": content}}))
    text = f"# a lone ' in a comment\n{text_format.MessageToString(graph)}"
    assert grappler.optimize(text.encode(), passes=[]).to_graph_def() == graph
