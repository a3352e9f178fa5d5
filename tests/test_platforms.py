"""What must work on every platform, without TensorFlow. Each wheel is tested with this file."""

import ast
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import grappler
from grappler.formats.checkpoint import StoredTensor, write_checkpoint
from support.cli import run_cli
from support.wiring import graph_def, node

EXAMPLE = Path(__file__).parents[1] / "examples" / "classifier.pbtxt"
COMMANDS = [
    ["optimize", str(EXAMPLE), "-o", "saved", "--fetch", "probs", "--report", "report.html"],
    ["optimize", "saved", "-o", "saved", "--force", "--target", "serving", "--weights", "fp16"],
    ["optimize", "model.zip", "-o", "out.pbtxt", "--fetch", "probs"],
    ["inspect", "saved"],
    ["explain", "out.pbtxt", "logits"],
    ["diff", "out.pbtxt", "out.pbtxt"],
    ["--help"],
]
WITHOUT_POSIX = """
import importlib, json, mmap, os, pkgutil, signal, sys

os.supports_dir_fd.clear()  # as on Windows; else shutil.rmtree needs O_NONBLOCK
import asyncio, click, numpy, rich.console, subprocess, tarfile, tempfile  # they choose their own ways by sys.platform

sys.modules.update(dict.fromkeys("fcntl grp pty pwd readline resource syslog termios tty".split()))
for module, names in {
    os: "O_NONBLOCK chown fork geteuid getuid killpg mkfifo pread sched_getaffinity setsid sysconf",
    signal: "SIGALRM SIGHUP SIGKILL SIGPIPE alarm setitimer",
    mmap: "MADV_DONTNEED MADV_SEQUENTIAL MAP_PRIVATE PROT_READ",
}.items():
    for name in names.split():
        vars(module).pop(name, None)

import grappler, grappler_core
from grappler.cli import main

for package in (grappler, grappler_core):
    for found in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        if not found.name.startswith(("grappler.batch.", "grappler.__main__")):
            try:
                importlib.import_module(found.name)
            except ModuleNotFoundError as error:
                assert error.name not in sys.stdlib_module_names, f"{found.name}: {error}"
for command in json.loads(sys.argv[1]):
    try:
        main(command)
    except SystemExit as end:
        assert end.code == 0, command
"""


def test_all_but_batches_work_without_what_only_posix_has(tmp_path):
    shutil.make_archive(str(tmp_path / "model"), "zip", EXAMPLE.parent, EXAMPLE.name)
    command = [sys.executable, "-c", WITHOUT_POSIX, json.dumps(COMMANDS)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Softmax" in (tmp_path / "out.pbtxt").read_text() and (tmp_path / "saved" / "saved_model.pb").is_file()


def test_no_attribute_is_given_as_a_dict():
    """Protobuf 4 refuses that. Tests with TensorFlow cannot show it, as TensorFlow needs a later one."""
    faults = [
        f"{file}:{each.lineno}"
        for file in Path(grappler.__file__).parent.rglob("*.py")
        for each in ast.walk(ast.parse(file.read_bytes()))
        if isinstance(each, ast.keyword) and each.arg == "attr" and isinstance(each.value, ast.Dict)
        if any(isinstance(value, ast.Dict) for value in each.value.values)
    ]
    assert not faults


def test_a_checkpoint_is_frozen_and_folded_to_the_right_bits(tmp_path):
    values = np.linspace(-1, 1, 64, dtype=np.float32)
    write_checkpoint(tmp_path / "ckpt", {"w": StoredTensor(1, values.shape, memoryview(values.tobytes()))})
    graph = graph_def(
        node("w", "VariableV2", dtype={"type": 1}, shape={"shape": {"dim": [{"size": 64}]}}),
        node("square", "Mul", "w", "w", T={"type": 1}),
        node("out", "Sub", "square", "w", T={"type": 1}),
    )
    (folded,) = grappler.optimize(graph, fetch="out", freeze=True, checkpoint=tmp_path / "ckpt").to_graph_def().node
    assert folded.attr["value"].tensor.tensor_content == (values * values - values).tobytes()


def test_replacing_a_saved_model_keeps_a_folder_of_the_user(tmp_path):
    arguments = "optimize", EXAMPLE, "-o", tmp_path / "out", "--fetch", "probs", "--force"
    assert run_cli(*arguments).status == 0
    (tmp_path / "out" / "notes").mkdir()
    (tmp_path / "out" / "notes" / "a.txt").write_text("mine")
    assert run_cli(*arguments).status == 0
    assert (tmp_path / "out" / "notes" / "a.txt").read_text() == "mine"
