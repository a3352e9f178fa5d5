"""What a rule answers, as a Template: its new nodes, and what the core has to check before it builds them."""

from typing import Any, TypeAlias

from grappler.errors import InputError
from grappler.functions.module import Module
from grappler.graph.signatures import standard_signature
from grappler.rewrite.availability import has_gradient
from grappler.rewrite.declarations import signature_of
from grappler.rewrite.expressions import Call, Expression, as_expression, holds_expressions, op
from grappler.rewrite.replacements import MAX_GROWTH_BYTES, Replacement, Unavailable
from grappler.rewrite.scene import Operand, Scene
from grappler.schema import dtypes
from grappler_core.splice import Template

LOSES_GRADIENT = "an input would have no gradient"

_Types: TypeAlias = tuple[int, ...]


def make_template(module: Module, scene: Scene, answer: Any, takes_all_outputs: bool = False) -> Template:
    """`answer` is an expression for the root's tensor. One that is for the whole node may also be a list of them.

    InputError if it is malformed or ill typed, and Unavailable if it does not suit this model.
    """
    replacement, n_places = Replacement(module, scene), len(scene.places)
    old_types = scene.root.output_types if scene.root.n_inputs is not None else None
    is_list = takes_all_outputs and holds_expressions(answer)
    if is_list or (isinstance(answer, Call) and not old_types and not signature_of(answer.op).outputs):
        result = _add_whole_node(replacement, scene.is_trained, op.IdentityN(answer) if is_list else answer, old_types)
    else:
        result = _add_tensor(replacement, as_expression(answer), scene, old_types)
    new_types = replacement.types_of_last(result)
    covers_all = new_types is not None and old_types in (new_types, None) and (takes_all_outputs or not old_types)
    becomes_root = covers_all or (new_types is not None and len(new_types) == 1)

    read = {scene.first_of(o.place) for node in replacement.nodes for o in node.operands if o.place < n_places}
    read |= {scene.first_of(result.place)} if result.place < n_places else set()
    bypassed, leaves = _cut(scene, read)

    early = [*replacement.nodes[: len(replacement.nodes) - becomes_root]]
    read_early = {scene.first_of(o.place) for node in early for o in node.operands if o.place < n_places}
    only_forwards = not replacement.nodes or (is_list and not early)
    # Only the root's own inputs, where it goes on reading them itself, are read when they were before.
    moved = {i for i in (*leaves, *read) if scene.places[i].parent or only_forwards or scene.first_of(i) in read_early}
    return Template(
        replacement.nodes,
        None if becomes_root else result,
        covers_all_outputs=covers_all,
        bypassed=bypassed,
        private=[] if only_forwards else [index for index in bypassed if not scene.places[index].is_shared],
        leaves=leaves,
        moved=sorted(moved),
        freed=[index for index in leaves if scene.first_of(index) not in read],
        ungraded=_ungraded(scene, leaves, replacement, result) if scene.is_trained else [],
        n_excess_bytes=replacement.n_constant_bytes - MAX_GROWTH_BYTES,
    )


def _add_tensor(replacement: Replacement, expression: Expression, scene: Scene, old_types: _Types | None) -> Operand:
    result, dtype = replacement.add(expression, wanted := scene.places[0].dtype)
    if old_types == () or wanted not in (dtype, dtypes.INVALID):
        was = dtypes.name_of(wanted) if wanted else "no tensor"
        raise InputError(f"the replacement is {dtypes.name_of(dtype)}, and the {scene.root.op} gives {was}")
    if old_types is None and replacement.types_of_last(result) is None:  # the core could not tell the Identity's type
        return replacement.add(op.Identity(expression), dtype)[0]
    return result


def _add_whole_node(replacement: Replacement, trains: bool, call: Call, old_types: _Types | None) -> Operand:
    index = replacement.add_node(call, 0, dtypes.INVALID)
    if old_types not in (new_types := replacement.nodes[-1].kind.output_types, None):
        new, old = (", ".join(map(dtypes.name_of, types or ())) for types in (new_types, old_types))
        raise InputError(f"the replacement gives [{new}], and the node [{old}]")
    if trains and len(new_types) > 1 and not dtypes.WITHOUT_GRADIENT.issuperset(new_types):
        raise Unavailable(LOSES_GRADIENT)  # behind an output that nothing reads, where it had one of zeros
    return Operand(index, 0)


def _cut(scene: Scene, read: set[int]) -> tuple[list[int], list[int]]:
    """The inner nodes that the replacement bypasses, and the other places that they and the root read."""
    inside, leaves = {0}, []
    for index, place in enumerate(scene.places):
        if place.parent in inside:
            if scene.first_of(index) in read or scene.places[scene.first_of(index)].kind is None:
                leaves.append(index)
            elif place.repeats is None:
                inside.add(index)
    return sorted(inside)[1:], leaves


def _ungraded(scene: Scene, leaves: list[int], replacement: Replacement, result: Operand) -> list[int]:
    """The leaves that a gradient reaches from the root, and would not reach from the replacement."""
    n_places, reached, pending = len(scene.places), set(), [result.place]
    for index in pending:
        if index < n_places:
            reached |= _graded_from(scene, scene.first_of(index))
        else:
            _, kind, operands = replacement.nodes[index - n_places]
            found = [
                o.place for slot, o in enumerate(operands) if _passes_gradient(kind.op, slot, kind.input_types[slot])
            ]
            pending += [place for place in found if place not in pending]
    before = _graded_from(scene, 0) if scene.places[0].dtype not in dtypes.WITHOUT_GRADIENT else set()
    lost = before - reached
    return [i for i in leaves if scene.first_of(i) in lost and not scene.places[i].is_literal]


def _graded_from(scene: Scene, start: int) -> set[int]:
    reached = {start}
    for index, place in enumerate(scene.places):
        kind = scene.places[place.parent].kind if place.parent in reached else None
        if kind is not None and _passes_gradient(kind.op, place.slot, place.dtype):
            reached.add(scene.first_of(index))
    return reached


def _passes_gradient(name: str, slot: int, dtype: int) -> bool:
    """Whoever declares an op answers for its gradient."""
    has_one = standard_signature(name) is None or has_gradient(name)
    return has_one and dtype not in dtypes.WITHOUT_GRADIENT and not (name == "Print" and slot)
