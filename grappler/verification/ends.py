"""The ends of a graph: what may be an output when none is named."""

import re

from grappler.ops.traits import INPUTS, VARIABLES
from grappler.verification.subject import Subject

_HOUSEKEEPING_SCOPES = re.compile(r"(^|/)(Initializer|AssignMovingAvg)(_\d+)?/|/(switch_[tf]|pred_id)$")
_HOUSEKEEPING_OPS = re.compile(r".*Summary.*|Save.*|.*Initialized.*|(Resource|Sparse)*Apply.*|Assign.*|_Send|_Retval")
_SAVER_OPS = re.compile(r"Save.*|Restore.*|MergeV2Checkpoints|ShardedFile.*")
_GRADIENT_SCOPES = re.compile(r"(^|/)(gradients|gradient_tape)(_\d+)?/")


def find_ends(subject: Subject) -> list[str]:
    """Each tensor of each node that computes something which only housekeeping or a gradient reads.

    Housekeeping is saving, initializing, updating variables and writing summaries.
    """
    graph = subject.graph
    names = [graph.name(node) for node in range(graph.n_nodes)]
    is_aside = [
        bool(_HOUSEKEEPING_SCOPES.search(name) or _HOUSEKEEPING_OPS.fullmatch(graph.op(node)))
        for node, name in enumerate(names)
    ]
    is_gradient = [bool(_GRADIENT_SCOPES.search(name)) for name in names]
    read, read_aside = set[int](), set[int]()
    for node in range(graph.n_nodes):
        producers = [producer for producer, _ in graph.inputs(node)]
        if is_aside[node]:
            read_aside.update(producers)
        else:
            read.update(producer for producer in producers if is_gradient[producer] or not is_gradient[node])
    computed = _following(subject, [node for node in range(graph.n_nodes) if graph.op(node) in INPUTS])
    saved = _following(subject, [node for node in range(graph.n_nodes) if _saves(subject, node)])
    return [
        f"{name}:{port}" if port else name
        for node, name in enumerate(names)
        if not (node in read or node in saved or is_aside[node])
        and (node in computed or not (node in read_aside or is_gradient[node]))
        and _computes(subject, node)
        for port in range(_count_outputs(subject, node))
    ]


def _saves(subject: Subject, node: int) -> bool:
    """Whether it saves or restores a checkpoint, or calls a function that does."""
    called = subject.function_nodes(
        each.name for each in subject.module.library.named_by_kind(subject.graph.kind(node))
    )
    return any(map(_SAVER_OPS.fullmatch, (subject.graph.op(node), *(inner.op for inner in called))))


def _following(subject: Subject, roots: list[int]) -> set[int]:
    """The roots, and what reads them or waits for them."""
    graph = subject.graph
    consumers: dict[int, list[int]] = {}
    for node in range(graph.n_nodes):
        for producer in (*(producer for producer, _ in graph.inputs(node)), *graph.controls(node)):
            consumers.setdefault(producer, []).append(node)
    queue = list(roots)
    for node in queue:
        queue += consumers.pop(node, ())
    return set(queue)


def _computes(subject: Subject, node: int) -> bool:
    """Whether it is more than a constant, an input, a variable's value or the pivot of a cond."""
    graph = subject.graph
    op, inputs = graph.op(node), graph.inputs(node)
    if not inputs or op in INPUTS or (op == "Switch" and inputs[0] == inputs[-1]):
        return False
    return not (op in ("Identity", "ReadVariableOp") and graph.op(inputs[0][0]) in VARIABLES)


def _count_outputs(subject: Subject, node: int) -> int:
    kind = subject.graph.kind(node)
    if kind.n_inputs is None or subject.graph.op(node).startswith("FusedBatchNorm"):  # its other ports are scratch
        return 1
    return len(kind.output_types)
