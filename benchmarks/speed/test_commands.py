"""Whole commands, each in a process of its own: start-up and memory. And reading text."""

import hashlib

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

import grappler
from benchmarks.process import run_command, run_python
from benchmarks.speed import workloads
from benchmarks.speed.cases import CASES
from benchmarks.speed.peer import in_turns
from grappler import protos

MIB = 1 << 20


def read(path):
    return protos.GraphDef.FromString(path.read_bytes())


def operands_in_turn(graph, op):
    """A digest of the constant second input of each node of this op, from the output back along the first inputs."""
    nodes, digests = {node.name: node for node in graph.node}, []
    node = graph.node[-1]
    while node.input:
        if node.op == op:
            operand = nodes[node.input[1]]
            while operand.op == "Identity":
                operand = nodes[operand.input[0]]
            digests.append(digest(operand.attr["value"].tensor.tensor_content))
        node = nodes[node.input[0]]
    return digests[::-1]


def digest(data):
    return hashlib.sha1(data).hexdigest()


def test_small_graph_beside_importing_tensorflow(benchmark, scale, tmp_path):
    case, source, target = CASES["default-layers"], tmp_path / "in.pb", tmp_path / "out.pb"
    source.write_bytes(case.workload(1000))

    def each_in_turn():
        command = ("optimize", source, "-o", target, "--fetch", "out", "--force")
        return [(run_command(*command)[0], run_python("import tensorflow")[0]) for _ in range(scale.pick(3, 1))]

    ours, theirs = map(min, zip(*benchmark.pedantic(each_in_turn), strict=True))
    benchmark.extra_info.update(seconds=ours, import_seconds=theirs, times_as_fast=theirs / ours)
    assert case.op not in {node.op for node in read(target).node}
    case.assert_right(source.read_bytes(), target.read_bytes())


@pytest.mark.parametrize("n_constants", [32, pytest.param(1024, marks=pytest.mark.large)])
def test_memory_of_pruning(benchmark, scale, tmp_path, n_constants):
    n_mib, source, target = scale.pick(512, 1), tmp_path / "in.pb", tmp_path / "out.pb"
    source.write_bytes(workloads.heavy(n_constants, n_bytes=n_mib * MIB))
    workloads.heavy.cache_clear()
    arguments = ("optimize", source, "-o", target, "--fetch", "out", "--passes", "pruning")
    seconds, peak = benchmark.pedantic(run_command, arguments)
    benchmark.extra_info.update(seconds=seconds, peak_mib=peak, file_mib=n_mib)
    result = read(target)
    assert [node.name for node in result.node if node.op == "Identity"] == ["out"]
    assert len(operands := operands_in_turn(result, "Mul")) == n_constants
    assert operands == operands_in_turn(read(source), "Mul")


def test_memory_of_freezing(benchmark, scale, tmp_path):
    module, width = tf.Module(), scale.pick(4096, 64)
    module.layers = [tf.Variable(np.random.default_rng(seed).random((width, width), "f")) for seed in range(16)]

    @tf.function(input_signature=[tf.TensorSpec([None, width])])
    def predict(x):
        for weights in module.layers:
            x = tf.nn.relu(x @ weights)
        return x

    tf.saved_model.save(module, tmp_path / "in", predict)
    arguments = ("optimize", tmp_path / "in", "-o", tmp_path / "out.pb", "--freeze")
    seconds, peak = benchmark.pedantic(run_command, arguments)
    benchmark.extra_info.update(seconds=seconds, peak_mib=peak, file_mib=(tmp_path / "out.pb").stat().st_size / MIB)
    expected = [digest(weights.numpy()) for weights in module.layers]
    assert operands_in_turn(read(tmp_path / "out.pb"), "MatMul") == expected


def test_reading_text(benchmark, scale):
    graph = protos.GraphDef.FromString(workloads.layers(scale.pick(5000, 100)))
    text = text_format.MessageToBytes(graph)
    jobs = [lambda: grappler.optimize(text, passes=[]).to_bytes(), lambda: text_format.Parse(text, protos.GraphDef())]
    (ours, theirs), (result, _), _ = benchmark.pedantic(in_turns, (jobs, scale.pick(3, 1)))
    benchmark.extra_info.update(mb_per_second=len(text) / 1e6 / ours, protobuf_mb_per_second=len(text) / 1e6 / theirs)
    assert protos.GraphDef.FromString(result) == graph
