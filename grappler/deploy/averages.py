"""--ema: the moving averages that a checkpoint holds of its variables, frozen in their place."""

import re
from collections import defaultdict
from collections.abc import Iterator

from grappler.deploy.naming import displaced_name
from grappler.deploy.restoring import Saved
from grappler.deploy.weights import open_checkpoint, restorations_of
from grappler.errors import InputError
from grappler.formats.checkpoint import Checkpoint
from grappler.formats.folders import default_checkpoint
from grappler.formats.prefixes import index_path
from grappler.graph.core import Edit, Graph, Tensor
from grappler.ops.groups import DECREMENTS
from grappler.ops.traits import VARIABLES, op_set
from grappler.program.program import Program
from grappler.program.resources import resource_name

_USUAL_NAME = "ExponentialMovingAverage"
_OF_VARIABLE = re.compile(rf"(.+)/({_USUAL_NAME}(_\d+)?|EMA|ema)")
_OF_OBJECT = re.compile(r"(.+)/\.OPTIMIZER_SLOT/.+/average(/\.ATTRIBUTES/VARIABLE_VALUE)")  # an averaging optimizer's
_READS = op_set("Identity ReadVariableOp Switch RefSwitch")


def has_moving_averages(program: Program) -> bool:
    """Whether the checkpoint, if there is one, holds an average of one of its variables."""
    return bool(_find_candidates(program))


def find_averages(program: Program) -> dict[str, str]:
    """The checkpoint's key of each average, by its variable's key."""
    averages = {}
    for key, candidates in _find_candidates(program).items():
        chosen = sorted(candidates & {f"{key}/{_USUAL_NAME}"} or candidates)
        if len(chosen) > 1:
            raise InputError(f"--ema cannot choose among the averages of {key!r}: {', '.join(map(repr, chosen))}")
        averages[key] = chosen[0]
    return averages


def _find_candidates(program: Program) -> dict[str, set[str]]:
    if not program.module.graph_read.kinds_with_ops(VARIABLES):
        return {}
    prefix = program.checkpoint or default_checkpoint(program.file)
    if prefix is None or not index_path(prefix).is_file():
        return {}
    checkpoint = Checkpoint(prefix)
    pairs = list(_named_as_averages(checkpoint))
    if updated := list(_updated_as_averages(program.module.graph_read)):
        keys = {name: saved.key for name, saved in _saved_variables(program).items()}
        pairs += [
            (keys[variable], keys[average]) for variable, average in updated if {variable, average} <= keys.keys()
        ]
    candidates = defaultdict(set)
    for key, average in pairs:
        if (
            key in checkpoint
            and average in checkpoint
            and checkpoint.declaration(key) == checkpoint.declaration(average)
        ):
            candidates[key].add(average)
    return dict(sorted(candidates.items()))


def _named_as_averages(checkpoint: Checkpoint) -> Iterator[tuple[str, str]]:
    for average in checkpoint.keys():  # noqa: SIM118 (it is no dict)
        if match := _OF_OBJECT.fullmatch(average):
            yield match[1] + match[2], average
        elif match := _OF_VARIABLE.fullmatch(average):
            key = match[1]
            while key and key not in checkpoint:  # the scope in which the averages were made comes first
                key = key.partition("/")[2]
            yield key, average


def _updated_as_averages(graph: Graph) -> Iterator[tuple[str, str]]:
    """Resource names, for each `average -= (average - variable) * rate`."""

    def source(tensor: Tensor) -> int:
        node = tensor[0]
        while graph.op(node) in _READS and graph.inputs(node):
            node = graph.inputs(node)[0][0]
        return node

    def operands(node: int, op: str) -> list[int]:
        return list(map(source, graph.inputs(node))) if graph.op(node) == op else []

    for update in graph.with_ops(DECREMENTS):
        targets = operands(update, graph.op(update))
        for factor in operands(targets[1], "Mul") if len(targets) == 2 else ():
            terms = operands(factor, "Sub")
            if len(terms) == 2 and terms[0] == targets[0] != terms[1] and set(map(graph.op, terms)) <= VARIABLES:
                yield resource_name(graph, terms[1]), resource_name(graph, terms[0])


def _saved_variables(program: Program) -> dict[str, Saved]:
    """By resource name."""
    tensors = {name: restoration.tensors for name, restoration in restorations_of(program).items()}
    return {name: saved[0] for name, saved in tensors.items() if len(saved) == 1 and saved[0] is not None}


def _averaged_nodes(program: Program, keys: set[str]) -> dict[int, Saved]:
    """The nodes of a frozen graph that stand for the variables of these keys."""
    before, graph = program.module.graph_read, program.module.top.graph
    saved = {name: entry for name, entry in _saved_variables(program).items() if entry.key in keys}
    found = {}
    for variable in before.with_ops(VARIABLES):
        if entry := saved.get(resource_name(before, variable)):
            for name in (before.name(variable), displaced_name(before.name(variable))):
                if (node := graph.find(name)) is not None and graph.op(node) in VARIABLES | {"Const"}:
                    found[node] = entry
                    break
    return found


def choose_averages(program: Program) -> None:
    """Before freezing."""
    program.averages = find_averages(program)
    # A function can reach a variable by its name alone, and its copy of it would get the plain value.
    bodies = [scope.graph for scope in program.module.scopes() if scope.name]
    if held := {resource_name(body, node) for body in bodies for node in body.with_ops(VARIABLES)}:
        for name, saved in _saved_variables(program).items():
            if name in held and saved.key in program.averages:
                raise InputError(f"--ema cannot replace the variable {name!r}: a function holds it by its name")


def freeze_averages(program: Program, notes: list[str]) -> None:
    """Right after freezing, while each variable's constant still has its name."""
    nodes = _averaged_nodes(program, set(program.averages)) if program.averages else {}
    if not nodes:
        cause = "no variable that the outputs read has one" if program.averages else "the checkpoint holds none"
        notes.append(f"--ema put no moving average in place, since {cause}; variables have the values that were saved")
        return
    checkpoint, edit = open_checkpoint(program), Edit(program.module.top.graph)
    for node, saved in nodes.items():
        average = checkpoint.read(program.averages[saved.key], saved.slice_spec)
        if edit.op(node) in VARIABLES:
            program.new_checkpoint[f"{edit.name(node)}/0"] = average
        else:
            edit.rewrite(node, edit.catalog.stored_constant(*average))
    program.module.top.graph = edit.commit()
    program.file.mapped += checkpoint.files
    notes.append(f"--ema put moving averages in the place of {len(nodes):,} variable{'s' * (len(nodes) > 1)}")


def note_ignored_averages(program: Program, notes: list[str]) -> None:
    """Right after freezing."""
    try:
        keys = set(_find_candidates(program))
    except InputError:  # the outputs read no variable, or freezing would have said what is wrong with the checkpoint
        return
    if keys and (nodes := _averaged_nodes(program, keys)):
        notes.append(
            f"the checkpoint holds moving averages of frozen variables, such as {nodes[min(nodes)].key!r}, "
            "and evaluation usually reads those; --ema freezes them instead"
        )
