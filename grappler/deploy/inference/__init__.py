"""--inference: a model that was built for training behaves as its author's evaluation graph would."""

from grappler.deploy.inputs import change_inputs
from grappler.graph.names import node_name
from grappler.passes.driver import Plan
from grappler.program.phases import find_learning_phases
from grappler.program.program import Inference, Program
from grappler.rewrite.context import Context


def make_inference_model(program: Program, plan: Plan, context: Context) -> None:
    fed = set(map(node_name, program.roles.feed))
    bound = {phase.name: phase.value for phase in find_learning_phases(program) if phase.name not in fed}
    if bound:
        change_inputs(program, (), bound, {}, context)
    program.inference = Inference(bound, [])
