"""Shape rules never contradict a real run, and know as much as TensorFlow's shape functions."""

import random
from collections import defaultdict

import numpy as np
import pytest
import tensorflow as tf

from grappler.ops.derived_sizes import Broadcast, Multiple
from grappler.ops.facts import MAX_TRACKED_ELEMENTS, UNKNOWN, Fact, Symbol
from grappler.ops.families import SHAPE_RULES, evaluate, infer
from support.op_calls import Call, Output, apply, as_array, attrs_of, plain
from support.random_calls import FAMILIES, random_calls
from support.shape_cases import CASES, channels_first

v1 = tf.compat.v1

TRACKED = [np.dtype(np.int32), np.dtype(np.int64), np.dtype(bool)]
N_RANDOM_CALLS = 40
N_BLURS = 8

# Where TensorFlow's shape function claims something that we do not.
LESS_PRECISE_LISTED = {
    *("AccumulateNV2", "Conv2DBackpropInput", "CropAndResize", "ReverseSequence"),  # from a redundant argument
    *("DenseToDenseSetOperation", "RaggedRange"),  # the lengths of index vectors
    *("Equal", "NotEqual"),  # the scalar that answers shapes that do not broadcast
    *("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3"),  # the two unused outputs
}
LESS_PRECISE_RANDOM = {
    "BroadcastTo",  # from the input, when the target is unknown
    "GatherV2",  # wrongly: with an unknown axis it overlooks batch_dims
}


def is_tracked(array):
    return array.dtype in TRACKED and array.size <= MAX_TRACKED_ELEMENTS


class Blur(random.Random):
    """Makes true facts of arrays that leave some things unknown or symbolic."""

    def __init__(self, seed):
        super().__init__(seed)
        self.odds = [0, 0.2, 0.5, 0.9][seed % 4]
        self.symbols = defaultdict(Symbol)

    def value(self, value):
        if self.random() >= self.odds:
            return value
        if isinstance(value, bool) or value < 0 or self.random() < 0.25:
            return None
        return self.symbols[value, self.random() < 0.15]  # equal sizes mostly share a symbol

    def fact(self, array):
        if self.random() < self.odds / 6:
            return UNKNOWN
        if is_tracked(array) and self.random() >= self.odds / 2:
            return Fact(array.shape, tuple(map(self.value, array.ravel().tolist())))
        return Fact(tuple(map(self.value, array.shape)))

    def allows(self, claimed, actual):
        return claimed is None or (
            len(claimed) == len(actual)
            and all(claim is None or self.size_of(claim) == truth for claim, truth in zip(claimed, actual, strict=True))
        )

    def size_of(self, claim):
        if isinstance(claim, Multiple):
            return claim.factor * self.size_of(claim.unit)
        if isinstance(claim, Broadcast):
            (size,) = set(map(self.size_of, claim.members)) - {1} or {1}
            return size
        return {symbol: size for (size, _), symbol in self.symbols.items()}.get(claim, claim)

    def assert_true_of(self, facts, arrays, case):
        assert len(facts) <= len(arrays), case
        for fact, array in zip(facts, arrays, strict=False):
            assert self.allows(fact.shape, array.shape), (case, fact)
            if fact.elements is not None:
                assert is_tracked(array) and fact.shape == array.shape, (case, fact)
                assert self.allows(fact.elements, array.ravel().tolist()), (case, fact)


class Built:
    """A call in a graph of its own. `view` gives what TensorFlow may know of each array."""

    def __init__(self, case, view):
        self.view, self.arrays, self.operations = view, {}, {}
        with tf.Graph().as_default() as self.graph:
            self.root = self.operation(case)

    def operation(self, case):
        if case not in self.operations:
            after = [self.operation(earlier) for earlier in case.after]
            tensors = {id(x): self.tensor(x) for x in case.flat_inputs}
            with tf.control_dependencies(after):
                apply(case, lambda x: tensors[id(x)])
            self.operations[case] = self.graph.get_operations()[-1]
        return self.operations[case]

    def tensor(self, x):
        if isinstance(x, Call):
            x = x[0]
        if isinstance(x, Output):
            return self.operation(x.call).outputs[x.port]
        fact, dtype = self.view(x), tf.as_dtype(x.dtype)
        tensor = v1.placeholder(dtype, fact.shape) if fact.elements is None else tf.constant(x, dtype)
        self.arrays[tensor] = x
        return tensor

    def run(self):
        """The outputs. Zeros of the same shape stand in for a handle."""
        with self.graph.as_default():
            opaque = (tf.resource, tf.variant)
            fetches = [tf.zeros(tf.shape(x, tf.int64)) if x.dtype in opaque else x for x in self.root.outputs]
        config = v1.ConfigProto()
        config.graph_options.rewrite_options.disable_meta_optimizer = True
        config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
        with v1.Session(graph=self.graph, config=config) as session:
            return list(map(as_array, session.run(fetches, self.arrays)))

    def infer(self, view):
        facts = {tensor: view(array) for tensor, array in self.arrays.items()}
        for operation in self.operations.values():
            attrs = {attr.name: plain(operation.get_attr(attr.name)) for attr in operation.op_def.attr}
            outputs = [Fact(attrs["shape"])] if operation.type == "VariableV2" else []
            if operation.type in SHAPE_RULES:
                outputs = infer(operation.type, attrs, [facts.get(x, UNKNOWN) for x in operation.inputs])
            facts.update(zip(operation.outputs, outputs, strict=False))
        return [facts.get(x, UNKNOWN) for x in self.root.outputs]


def all_known(array):
    return Fact(array.shape, tuple(array.ravel().tolist()) if is_tracked(array) else None)


def shape_only(array):
    spells_unknown_rank = array.shape == () and array == -1  # TensorFlow insists on a constant for this
    return all_known(array) if spells_unknown_rank else Fact(array.shape)


def unknown_batch(array):
    return Fact((None, *array.shape[1:])) if array.ndim > 1 and not is_tracked(array) else all_known(array)


def gaps_in_precision(built):
    """The outputs of which TensorFlow infers something that we do not."""
    pairs = zip(built.infer(built.view), built.root.outputs, strict=True)
    return [
        (built.view.__name__, fact.shape, tensor.shape)
        for fact, tensor in pairs
        if not tf.TensorShape(fact.shape).is_subtype_of(tensor.shape)
    ]


def assert_precise(graphs, is_exception):
    gaps = [gap for built in graphs for gap in gaps_in_precision(built)]
    assert bool(gaps) == is_exception, gaps


def ops_in(case):
    inputs = [x.call if isinstance(x, Output) else x for x in case.flat_inputs]
    return {case.op}.union(*[ops_in(x) for x in inputs if isinstance(x, Call)])


def test_every_rule_has_a_case():
    private = {"_FusedConv2D", "_FusedMatMul"}  # Python cannot call them; see test_remap.py
    assert not SHAPE_RULES.keys() - FAMILIES.keys() - set().union(private, *map(ops_in, CASES))


@pytest.mark.parametrize("op", sorted({case.op for case in CASES}))
def test_listed_calls(op):
    graphs = []
    for case in (case for case in CASES if case.op == op):
        built = Built(case, shape_only)
        outputs = built.run()
        for blur in map(Blur, range(3 * N_BLURS)):
            blur.assert_true_of(built.infer(blur.fact), outputs, case)
        graphs += [built, Built(case, all_known), Built(case, unknown_batch)]
    assert_precise(graphs, op in LESS_PRECISE_LISTED)


@pytest.mark.parametrize("case", list(channels_first()), ids=lambda case: case.op)
def test_channels_first(case):
    assert not gaps_in_precision(Built(case, all_known))


def evaluated_calls(op):
    """Random calls, with outputs from the evaluator, which its own tests hold to TensorFlow's, or with None."""
    for dtype in (np.int32, np.int64, bool, np.float32, np.complex64):
        for case in random_calls(op, dtype, N_RANDOM_CALLS if dtype == np.int32 else N_RANDOM_CALLS // 4):
            attrs = attrs_of(case)
            yield case, attrs, evaluate(op, attrs, case.flat_inputs)


@pytest.mark.parametrize("op", sorted(FAMILIES))
def test_random_calls(op):
    valid = []
    for index, (case, attrs, outputs) in enumerate(evaluated_calls(op)):
        if outputs is not None:
            valid.append(case)
        for blur in map(Blur, range(index, index + (1 if outputs is None else N_BLURS))):
            facts = infer(op, attrs, list(map(blur.fact, case.flat_inputs)))  # on a bad call, it only must not crash
            if outputs is not None:
                blur.assert_true_of(facts, outputs, case)
    assert valid
    graphs = [Built(case, view) for case in valid[:3] for view in (all_known, shape_only, unknown_batch)]
    assert_precise(graphs, op in LESS_PRECISE_RANDOM)
