"""TensorFlow 1's conds, made of Switches and Merges, as If nodes. Converters read no others inside a function."""

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from grappler.functions.library import Library
from grappler.functions.traversal import post_order
from grappler.graph.core import Edit, Graph, Tensor
from grappler.rewrite.context import Context
from grappler.rewrite.values import plain_shape
from grappler.schema import dtypes
from grappler.targets.lowerings.outlining import Outline
from grappler_core import ordering
from grappler_core.flags import FRAME_EDGE, GATES, MERGE

# A tensor is alive if each of these predicates has this value. A node's number stands for a condition that we cannot
# tell.
_Conditions: TypeAlias = frozenset[tuple[Tensor, int] | int]


class _Cond(NamedTuple):
    predicate: Tensor
    depth: int  # how many conds lie before it in a row, so that no Merge of one cond needs another


@dataclass(frozen=True)
class Branches:
    """Takes the outermost conds in each round, once the loops are While nodes."""

    with_results: bool = True  # else only those that nodes just wait for, as around an assert; such an If then goes
    name: str = "lower_v1_conds"

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.has_any(MERGE) or graph.has_any(FRAME_EDGE):
            return graph
        edit = context.edit(graph)
        if not self.with_results and all(edit.consumers(node) for node in graph.having(MERGE)):
            return graph
        survey = _Survey(edit)
        # From the last one back, so that each still finds the nodes as the survey saw them.
        for cond, merges in sorted(survey.merges.items(), key=lambda entry: -entry[0].depth):
            if not self.with_results and any(edit.consumers(node) for node in merges):
                continue
            is_done = _make_if(edit, context.module.library, survey, cond.predicate, merges)
            context.trace.hits.update(["make_if"] * is_done)
            for node in merges:
                if is_done:
                    context.trace.changed(edit, node, "is rewritten by make_if")
                else:
                    context.trace.stays(edit, node, "a branch touches state or is fed", despite="make_if")
        return edit.commit()


class _Survey:
    def __init__(self, edit: Edit) -> None:
        self._edit, self._of_node = edit, dict[int, _Conditions]()
        self.merges: dict[_Cond, list[int]] = {}  # those that are always alive
        depths: dict[int, int] = {}
        for node in range(edit.graph.n_nodes):
            if not edit.follows(node, GATES):
                continue
            sources = self.sources(node)
            depths[node] = max([depths.get(producer, 0) for producer, _ in sources], default=0)
            if not edit.has(node, MERGE):
                is_odd = edit.has(node, GATES) and (edit.op(node) != "Switch" or not edit.is_rewritable(node))
                self._of_node[node] = frozenset([node] * is_odd).union(*map(self.conditions, sources))
            elif (predicate := self._predicate_closed_by(node)) is None:
                self._of_node[node] = frozenset([node])
            else:
                self._of_node[node] = self.conditions(sources[0]) & self.conditions(sources[1])
                if not self._of_node[node] and not edit.has_named_later_outputs(node):
                    depths[node] += 1
                    self.merges.setdefault(_Cond(predicate, depths[node]), []).append(node)

    def sources(self, node: int) -> list[Tensor]:
        return [*self._edit.inputs(node), *((control, -1) for control in self._edit.controls(node))]

    def predicate(self, switch: int) -> Tensor:
        tensor = self._edit.input(switch, 1)
        while self._edit.producer(tensor, {"Identity"}) is not None:
            tensor = self._edit.input(tensor[0], 0)
        return tensor

    def conditions(self, tensor: Tensor) -> _Conditions:
        node, port = tensor
        inherited = self._of_node.get(node, frozenset())
        is_branch = port >= 0 and self._edit.op(node) == "Switch" and node not in inherited
        return inherited | {(self.predicate(node), port)} if is_branch else inherited

    def _predicate_closed_by(self, merge: int) -> Tensor | None:
        edit = self._edit
        if edit.op(merge) != "Merge" or not edit.is_rewritable(merge) or len(self.sources(merge)) != 2:
            return None
        if edit.controls(merge) or any(port for _, _, port in edit.consumers(merge)):
            return None
        first, second = map(self.conditions, edit.inputs(merge))
        match [*(first - second), *(second - first)]:
            case [(predicate, _), (other, _)] if predicate == other and len(first) == len(second):
                return predicate
        return None


def _make_if(edit: Edit, library: Library, survey: _Survey, predicate: Tensor, merges: list[int]) -> bool:
    def is_inside(tensor: Tensor) -> bool:
        return bool(survey.conditions((tensor[0], -1)))

    def producers(node: int) -> list[int]:
        return [tensor[0] for tensor in survey.sources(node) if is_inside(tensor)]

    results = [
        [tensor for merge in merges for tensor in edit.inputs(merge) if (predicate, side) in survey.conditions(tensor)]
        for side in (1, 0)
    ]
    members = [list(post_order([tensor[0] for tensor in side if is_inside(tensor)], producers)) for side in results]
    nodes = sorted({*members[0], *members[1]})
    if not all(edit.is_rewritable(node) and (edit.is_pure(node) or edit.has(node, GATES)) for node in nodes):
        return False
    reads = [*results[0], *results[1], *(tensor for node in nodes for tensor in survey.sources(node))]
    outside = sorted({tensor for tensor in reads if not is_inside(tensor)})
    switches = {node for node, port in outside if port >= 0 and survey.conditions((node, port))}
    passed = {t: edit.input(t[0], 0) if t[0] in switches else t for t in outside if t[1] >= 0}
    inputs = sorted(set(passed.values()))
    types = tuple(map(edit.dtype, inputs)), tuple([edit.dtype((merge, 0)) for merge in merges])
    if dtypes.INVALID in types[0] or {survey.predicate(switch) for switch in switches} != {predicate}:
        return False
    functions = {}
    for name, side, wanted in zip(("then_branch", "else_branch"), members, results, strict=True):
        outline = Outline(library, f"v1_{name}", *types, [plain_shape(edit.shape(tensor)) for tensor in inputs])
        arguments = dict(zip(inputs, outline.arguments, strict=True))
        given = {tensor: outline.constant_or(arguments[source], edit, source) for tensor, source in passed.items()}
        functions[name] = outline.finish(outline.copy(edit, side, given, wanted))
    attrs = {
        "Tin": types[0],
        "Tout": types[1],
        "output_shapes": tuple([plain_shape(edit.shape((m, 0))) for m in merges]),
    }
    kind = edit.catalog.kind("StatelessIf", Tcond=dtypes.BOOL, **attrs, **functions)
    choice = edit.add("/If", library.settle(kind), [edit.input(min(switches), 1), *inputs], merges[0])
    awaited = {node for node, port in outside if port < 0}
    awaited.update(node for switch in switches for node in (edit.input(switch, 1)[0], *edit.controls(switch)))
    for node in sorted(awaited):
        if ordering.must_wait_for(edit, node):
            edit.add_control(choice, node)
    for port, merge in enumerate(merges):
        edit.rewrite(merge, edit.catalog.kind("Identity", T=types[1][port]), [(choice, port)])
    return True
