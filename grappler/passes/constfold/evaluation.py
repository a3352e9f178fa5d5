"""Runs the pure nodes whose inputs are all constants, within a growth budget."""

import heapq
import math

from grappler.graph.core import Edit
from grappler.graph.kinds import Kind
from grappler.ops.families import EVALUATORS, EXACT_IF, MAX_OPERATIONS, evaluate, is_affordable, is_exact
from grappler.passes.constfold.last_bits import Deciders, is_batch_norm_rsqrt
from grappler.rewrite.context import Context
from grappler.rewrite.replacements import MAX_GROWTH_BYTES
from grappler.schema import dtypes
from grappler.schema.dtypes import Array
from grappler_core import ordering
from grappler_core.flags import CONST, IDENTITY, PASS_THROUGH


class _SmallResults(dict[tuple[Kind, ...], list[Kind]]):
    """By the kinds of a node and of its inputs."""


def fold(edit: Edit, context: Context, nodes: list[int]) -> None:
    """Fold these nodes where possible, and then their consumers, in topological order."""
    queued = set(nodes)
    pending, deciders = sorted(queued), Deciders(edit)
    while pending:
        node = heapq.heappop(pending)
        if not edit.is_pure(node) or edit.has(node, CONST) or not edit.is_rewritable(node):
            continue
        producers = [producer for producer, _ in edit.inputs(node)]
        if not producers or not all(map(edit.is_constant, producers)):
            continue
        consumers = edit.consumers(node)
        objection = _inexactness(edit, context, deciders, node) or _fold(edit, context, node, producers)
        if objection is not None:
            context.trace.stays(edit, node, objection, despite="folding")
            continue
        edit.sweep()
        context.trace.hits["evaluate"] += 1
        context.trace.changed(edit, node, "is folded into a constant")
        for consumer, _, _ in consumers:
            if consumer not in queued:
                queued.add(consumer)
                heapq.heappush(pending, consumer)


def _inexactness(edit: Edit, context: Context, deciders: Deciders, node: int) -> str | None:
    """Why TensorFlow must compute the node itself."""
    if edit.op(node) not in EXACT_IF or context.aggressive:
        return None
    values = _input_values(edit.kind(node), [edit.kind(producer) for producer, _ in edit.inputs(node)])
    if values is None or is_exact(edit.op(node), values) or is_batch_norm_rsqrt(edit, node):
        return None
    if (decider := deciders.after(node)) is None:
        return None
    return f"its last bit may differ from TensorFlow's, and matter to {edit.name(decider)}: that needs --aggressive"


def _fold(edit: Edit, context: Context, node: int, producers: list[int]) -> str | None:
    """Returns why not."""
    kind, inputs = edit.kind(node), [edit.kind(producer) for producer in producers]
    limit = _freed_bytes(edit, producers) + MAX_GROWTH_BYTES
    if edit.has(node, IDENTITY | PASS_THROUGH) and len(inputs) == 1:
        outputs = (
            inputs
            if edit.catalog.encoded_size(inputs[0]) <= limit
            else "its input is shared, and would be stored twice"
        )
    else:
        known = context.cache(_SmallResults)
        outputs = known.get(key := (kind, *inputs)) or _evaluate(context, kind, inputs, limit)
        if isinstance(outputs, list) and sum(map(edit.catalog.encoded_size, outputs)) <= MAX_GROWTH_BYTES:
            known[key] = outputs
    if isinstance(outputs, str):
        return outputs
    return (
        None
        if ordering.make_constant(edit, node, dict(enumerate(outputs)))
        else "it has several outputs, and is fetched"
    )


def _freed_bytes(edit: Edit, producers: list[int]) -> int:
    n_reads = dict.fromkeys(producers, 0)
    for producer in producers:
        n_reads[producer] += 1
    freed = [node for node, n in n_reads.items() if edit.n_consumers(node) == n and not edit.is_root(node)]
    return sum([edit.catalog.encoded_size(edit.kind(node)) for node in freed])


def _evaluate(context: Context, kind: Kind, inputs: list[Kind], limit: int) -> list[Kind] | str:
    if kind.op not in EVALUATORS:
        return "there is no evaluator for its op"
    if (values := _input_values(kind, inputs)) is None:
        return "an input has a type or a size that we do not compute with"
    too_large = f"its value would grow the file by more than {MAX_GROWTH_BYTES} bytes"
    if _predicted_bytes(context, kind, inputs) > limit:
        return too_large
    outputs = evaluate(kind.op, kind.attrs, values)
    if outputs is None and not is_affordable(kind.op, kind.attrs, values):
        return f"computing it would take more than {MAX_OPERATIONS:,} operations"
    if outputs is None:
        return "TensorFlow would fail, or its result depends on the machine"
    if sum(map(_n_bytes, outputs)) > limit:
        return too_large
    return [context.module.catalog.constant(output) for output in outputs]


def _input_values(kind: Kind, inputs: list[Kind]) -> list[Array] | None:
    values = [value for value in (source.value for source in inputs) if value is not None]
    fit = len(values) == len(inputs) and kind.input_types == tuple([source.attrs["dtype"] for source in inputs])
    return values if fit else None


def _predicted_bytes(context: Context, kind: Kind, inputs: list[Kind]) -> int:
    facts = context.module.shapes.transfer(kind, [source.fact for source in inputs], False)
    n_bytes = 0
    for fact, dtype in zip(facts, kind.output_types, strict=False):
        numpy_type = dtypes.to_numpy(dtype)
        item_size = 1 if numpy_type is None or dtype == dtypes.STRING else numpy_type.itemsize
        n_bytes += item_size * math.prod([dim for dim in fact.shape or () if isinstance(dim, int)])
    return n_bytes


def _n_bytes(array: Array) -> int:
    return sum(len(string) + 2 for string in array.flat) if array.dtype == object else array.nbytes
