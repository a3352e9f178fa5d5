"""Runs the pure nodes whose inputs are all constants, within a growth budget."""

import math

from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.ops.families import EVALUATORS, EXACT_IF, MAX_OPERATIONS, evaluate, is_affordable, is_exact
from grappler.passes.constfold.last_bits import Deciders, is_batch_norm_rsqrt
from grappler.passes.constfold.operands import UNLISTED, Operands
from grappler.rewrite.context import Context
from grappler.rewrite.replacements import MAX_GROWTH_BYTES
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import folding
from grappler_core.flags import IDENTITY, PASS_THROUGH

# The core computes these on small constants, whose results are within any budget.
CORE_ARITHMETIC = {
    "Add": folding.ADD,
    "AddV2": folding.ADD,
    "Sub": folding.SUBTRACT,
    "Mul": folding.MULTIPLY,
    "RealDiv": folding.DIVIDE,
}
_TOO_LARGE = f"its value would grow the file by more than {MAX_GROWTH_BYTES} bytes"


class _SmallResults(dict[tuple[int, ...], list[Kind]]):
    """By the ids of the kinds of a node and of its inputs."""


class _PredictedBytes(dict[tuple[object, ...], int]):
    """By the kind of a node and the facts of its inputs."""


def fold(edit: Edit, context: Context, nodes: list[int]) -> None:
    """Fold these nodes where possible, and then their consumers, in topological order."""
    if not nodes:
        return
    operands = Operands(edit, context.module.catalog)
    folded = folding.fold_nodes(edit, nodes, CORE_ARITHMETIC, _Folder(edit, context, operands).fold)
    operands.settle()
    if folded:
        context.trace.hits["evaluate"] += len(folded)
    for node in context.trace.subjects(edit):
        if node in folded:
            context.trace.changed(edit, node, "is folded into a constant")


class _Folder:
    def __init__(self, edit: Edit, context: Context, operands: Operands) -> None:
        self._edit, self._context, self._operands = edit, context, operands
        self._deciders = Deciders(edit, operands.value)
        self._results, self._predictions = context.cache(_SmallResults), context.cache(_PredictedBytes)

    def fold(self, node: int) -> bool:
        producers = [producer for producer, _ in self._edit.inputs(node)]
        inputs = list(map(self._operands.kind, producers))
        outputs = self._inexactness(node, inputs) or self._outputs(node, producers, inputs)
        if isinstance(outputs, list) and self._operands.replace(node, outputs):
            return True
        objection = outputs if isinstance(outputs, str) else "it has several outputs, and is fetched"
        self._context.trace.stays(self._edit, node, objection, despite="folding")
        return False

    def _inexactness(self, node: int, inputs: list[Kind]) -> str | None:
        """Why TensorFlow must compute the node itself."""
        edit, kind = self._edit, self._edit.kind(node)
        if kind.op not in EXACT_IF or self._context.aggressive:
            return None
        values = _input_values(kind, inputs)
        if values is None or is_exact(kind.op, values) or is_batch_norm_rsqrt(edit, node):
            return None
        if (decider := self._deciders.after(node)) is None:
            return None
        name = edit.name(decider)
        return f"its last bit may differ from TensorFlow's, and matter to {name}: that needs --aggressive"

    def _outputs(self, node: int, producers: list[int], inputs: list[Kind]) -> list[Kind] | str:
        """Or why there are none."""
        kind, size_of = self._edit.kind(node), self._operands.encoded_size
        if self._edit.has(node, IDENTITY | PASS_THROUGH) and len(inputs) == 1:
            fits = self._fits(size_of(inputs[0]), producers)
            return inputs if fits else "its input is shared, and would be stored twice"
        if (key := (kind.id, *[source.id for source in inputs])) in self._results:
            return self._results[key]
        outputs = self._evaluate(kind, producers, inputs)
        if isinstance(outputs, list) and UNLISTED not in key and sum(map(size_of, outputs)) <= MAX_GROWTH_BYTES:
            self._results[key] = outputs
        return outputs

    def _evaluate(self, kind: Kind, producers: list[int], inputs: list[Kind]) -> list[Kind] | str:
        if kind.op not in EVALUATORS:
            return "there is no evaluator for its op"
        if (values := _input_values(kind, inputs)) is None:
            return "an input has a type or a size that we do not compute with"
        if not self._fits(self._predicted_bytes(kind, inputs), producers):
            return _TOO_LARGE
        outputs = evaluate(kind.op, kind.attrs, values)
        if outputs is None and not is_affordable(kind.op, kind.attrs, values):
            return f"computing it would take more than {MAX_OPERATIONS:,} operations"
        if outputs is None:
            return "TensorFlow would fail, or its result depends on the machine"
        if not self._fits(sum(map(_n_bytes, outputs)), producers):
            return _TOO_LARGE
        return list(map(self._operands.constant, outputs))

    def _fits(self, n_bytes: int, producers: list[int]) -> bool:
        return n_bytes <= MAX_GROWTH_BYTES or n_bytes <= MAX_GROWTH_BYTES + self._freed_bytes(producers)

    def _freed_bytes(self, producers: list[int]) -> int:
        edit, n_reads = self._edit, dict.fromkeys(producers, 0)
        for producer in producers:
            n_reads[producer] += 1
        freed = [node for node, n in n_reads.items() if edit.n_consumers(node) == n and not edit.is_root(node)]
        return sum([self._operands.encoded_size(self._operands.kind(node)) for node in freed])

    def _predicted_bytes(self, kind: Kind, inputs: list[Kind]) -> int:
        given = [source.fact for source in inputs]
        if (key := (kind, *given)) not in self._predictions:
            facts, n_bytes = self._context.module.shapes.transfer(kind, given, False), 0
            for fact, dtype in zip(facts, kind.output_types, strict=False):
                numpy_type = dtypes.to_numpy(dtype)
                item_size = 1 if numpy_type is None or dtype == dtypes.STRING else numpy_type.itemsize
                n_bytes += item_size * math.prod([dim for dim in fact.shape or () if isinstance(dim, int)])
            self._predictions[key] = n_bytes
        return self._predictions[key]


def _input_values(kind: Kind, inputs: list[Kind]) -> list[Array] | None:
    values = [value for source in inputs if (value := source.value) is not None]
    fit = len(values) == len(inputs) and kind.input_types == tuple([source.attrs["dtype"] for source in inputs])
    return values if fit else None


def _n_bytes(array: Array) -> int:
    return sum(len(string) + 2 for string in array.flat) if array.dtype == object else array.nbytes
