"""Makes While loops run faster in TensorFlow. docs/serving-loops.md has what each rewrite gains."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from grappler.functions.library import Library
from grappler.graph.core import Edit, Graph
from grappler.ops.traits import WHILES
from grappler.rewrite.context import Context
from grappler.rewrite.language import RuleSet, op
from grappler.rewrite.rule_set import Answer
from grappler.rewrite.runner import RulePass
from grappler.rewrite.views import Node, Source
from grappler.targets.loops.anatomy import Loop
from grappler.targets.serving.loops.blocks import make_block
from grappler.targets.serving.loops.hoisting import hoist
from grappler.targets.serving.loops.lists import RULES as LIST_RULES
from grappler.targets.serving.loops.unrolling import unroll
from grappler_core.flags import GATES

UNROLLED_STEPS = 4
_LOWERING = "_lower_using_switch_merge"


@dataclass(frozen=True)
class LoopPass:
    """Takes one step for each loop in a round, since the other passes have to tidy up after it."""

    name: str = "serving_loops"
    makes_blocks: bool = True
    hoists: bool = True
    keeps_functional: bool = True
    unrolled_steps: int = UNROLLED_STEPS

    def run(self, graph: Graph, context: Context) -> Graph:
        if not graph.with_ops(WHILES):
            return graph
        if self.makes_blocks and (changed := context.round_cache(_block_pass).run(graph, context)) is not graph:
            return changed
        edit, module = context.edit(graph), context.module
        steps: dict[str, Callable[[Loop], int]] = {}
        if self.hoists:
            steps["hoist_out_of_loop"] = partial(hoist, edit, module=module)
        if self.keeps_functional:
            steps["keep_loop_functional"] = partial(_keep_functional, edit, library=module.library)
        if self.unrolled_steps > 1:
            steps["unroll_loop"] = partial(unroll, edit, library=module.library, factor=self.unrolled_steps)
        for loop in _loops(edit, context):
            if name := next((name for name, step in steps.items() if step(loop)), None):
                context.trace.hits[name] += 1
                context.trace.changed(edit, loop.node.index, f"is rewritten by {name}")
        return edit.commit()


def _loops(edit: Edit, context: Context) -> Iterator[Loop]:
    source = Source(edit, lambda: edit)
    for node in edit.graph.with_ops(WHILES):
        # What leaves the body would have to stay in the loop's branch.
        is_movable = edit.is_rewritable(node) and not edit.follows(node, GATES)
        if is_movable and (loop := Loop.of(Node(source, node), context.module)) is not None:
            yield loop


def _keep_functional(edit: Edit, loop: Loop, library: Library) -> bool:
    """TensorFlow lowers a loop to Switches, so that independent steps run side by side. Others only pay for that."""
    if not loop.is_recurrent or _LOWERING not in edit.attrs(node := loop.node.index):
        return False
    edit.rewrite(node, library.settle(edit.catalog.modified(edit.kind(node), without=[_LOWERING])))
    return True


def _block_pass(context: Context) -> RulePass:
    """Its rule looks into the model's functions, so each model has its own."""
    rules = RuleSet("serving_loops")

    @rules.visit(op.While, op.StatelessWhile)
    def make_block_lstm(node: Node) -> Answer:
        loop = Loop.of(node, context.module)
        return None if loop is None else make_block(loop)

    return RulePass(rules)


PASSES = (LoopPass(), RulePass(LIST_RULES))
