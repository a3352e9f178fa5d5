"""Each workload with the passes that have work to do on it, and what that work is."""

from collections.abc import Callable
from typing import NamedTuple

import grappler
from benchmarks.answers import assert_same_answers
from benchmarks.speed import workloads

MIN_SHARE = 0.05  # of the nodes, that a case works on
MAX_SHARE_LEFT = 0.1  # of those
IN_THE_CORE = 0.01  # calls for each node


class Case(NamedTuple):
    workload: Callable[[int], bytes]
    pass_name: str | None  # None: the default pipeline
    op: str  # the work is to remove the nodes of this op, or with `layout` to convert them
    max_calls: float  # in Python, for each node
    layout: str | None = None

    def __str__(self):
        return f"{self.pass_name or 'default'}-{self.workload.__name__}"

    @property
    def options(self):
        options = {"fetch": ["out"], "passes": [self.pass_name] if self.pass_name else None}
        return options | ({"layout": self.layout} if self.layout else {})

    def assert_done(self, report):
        n_before = report["ops_before"][self.op]
        assert n_before >= report["nodes_before"] * MIN_SHARE
        if self.layout:
            assert sum(run["rules"].get("convert_data_format", 0) for run in report["passes"]) >= n_before
        else:
            assert report["ops_after"].get(self.op, 0) <= MAX_SHARE_LEFT * n_before

    def assert_right(self, original, result):
        if self.layout:  # TensorFlow convolves in no other on a CPU
            result = grappler.optimize(result, **self.options | {"layout": "NHWC"}).to_bytes()
        assert_same_answers(original, result, "out:0", workloads.FEEDS)


CASES = {
    str(case): case
    for case in (
        Case(workloads.layers, None, "FusedBatchNormV3", 8),
        Case(workloads.residual, None, "Identity", IN_THE_CORE),
        Case(workloads.many_functions, None, "PartitionedCall", 35),
        Case(workloads.many_bodies, None, "Sqrt", 80),
        Case(workloads.residual, "pruning", "Identity", IN_THE_CORE),
        Case(workloads.identity_chain, "pruning", "Identity", IN_THE_CORE),
        Case(workloads.wide, "pruning", "Identity", IN_THE_CORE),
        Case(workloads.nested_calls, "function", "PartitionedCall", IN_THE_CORE),
        Case(workloads.checks, "debug_stripper", "CheckNumerics", IN_THE_CORE),
        Case(workloads.constant_branches, "loop", "Switch", 12),
        Case(workloads.delay_line, "loop", "Cos", 19),
        Case(workloads.ordered_updates, "dependency", "NoOp", IN_THE_CORE),
        Case(workloads.grouped_updates, "dependency", "NoOp", IN_THE_CORE),
        Case(workloads.constant_chain, "constfold", "AddV2", IN_THE_CORE),
        Case(workloads.constant_roots, "constfold", "Sqrt", 18),
        Case(workloads.shape_queries, "shape", "Shape", IN_THE_CORE),
        Case(workloads.equal_constants, "common_subgraph_elimination", "Const", IN_THE_CORE),
        Case(workloads.double_negations, "arithmetic", "Neg", IN_THE_CORE),
        Case(workloads.concat_chain, "arithmetic", "ConcatV2", 7),
        Case(workloads.batch_norms, "fold_batch_norms", "FusedBatchNormV3", 14),
        Case(workloads.batch_norms, "layout", "Conv2D", 19, layout="NCHW"),
        Case(workloads.dense_layers, "remap", "MatMul", 7),
    )
}
