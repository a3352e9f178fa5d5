"""What the optimized model owes besides equal answers, as far as the two files show it."""

from collections.abc import Iterator
from typing import TypeAlias

from grappler.deploy.devices import foreign_devices
from grappler.deploy.values import is_compatible
from grappler.formats.checkpoint import Checkpoint
from grappler.formats.model import Container
from grappler.graph.attributes import shape_of_proto
from grappler.graph.names import node_name, split_name
from grappler.ops.traits import VARIABLES
from grappler.program import collections
from grappler.program.object_graph import CHECKPOINT_KEY
from grappler.program.survey import json_shape
from grappler.schema import dtypes
from grappler.schema.messages import Message
from grappler.verification import saved_objects
from grappler.verification.calls import GraphCall
from grappler.verification.comparison import Comparison, Status
from grappler.verification.names import NewNames
from grappler.verification.request import Request
from grappler.verification.subject import Subject
from grappler.wording import format_shape

_Fault: TypeAlias = tuple[str, str]  # where, and what


def broken_promises(
    original: Subject, optimized: Subject, request: Request, calls: list[GraphCall]
) -> list[Comparison]:
    faults: list[_Fault] = []
    # The sessions here place a node elsewhere if its device is missing, and a plain one does not.
    if request.clear_devices and (devices := foreign_devices(optimized.module)):
        faults.append(("devices", f"the optimized model is still pinned to {devices[0]!r}"))
    if optimized.container is Container.SAVED_MODEL:
        if original.has_objects and not optimized.has_objects and not _is_frozen(original, optimized, request):
            faults.append(("objects", "the optimized model has lost its object graph, and every saved function in it"))
        faults += _lost_assets(original, optimized, calls)
    if optimized.container is not Container.GRAPH_DEF:
        faults += _wrong_declarations(original, optimized, request, calls)
    return [Comparison(name, Status.DIFFERS, detail) for name, detail in faults]


def stays_trainable(original: Subject, optimized: Subject, request: Request) -> bool:
    """Whether saved functions and gradients must hold. --freeze and --signature give them up, for example."""
    if not original.container is optimized.container is Container.SAVED_MODEL:
        return False
    if request.fetch or request.signature or request.inference or request.freeze:
        return False
    if optimized.is_for_serving is not None:
        return not optimized.is_for_serving
    if optimized.has_objects:
        return bool(saved_objects.function_calls(optimized)) or not saved_objects.function_calls(original)
    return not original.has_objects and _count_variables(optimized) >= _count_variables(original)


def training_parts(original: Subject) -> list[str]:
    """What it has besides its outputs, for those who go on training it."""
    if original.container is not Container.SAVED_MODEL:
        return []
    trains = original.has_objects or collections.serialized_entries(original.meta_graph, "trainable_variables")
    parts = {"saved functions": saved_objects.function_calls(original), "gradients": trains}
    return [name for name, present in parts.items() if present]


def _count_variables(subject: Subject) -> int:
    return len(subject.graph.with_ops(VARIABLES))


def _is_frozen(original: Subject, optimized: Subject, request: Request) -> bool:
    """Of a model that had objects. Freezing does away with their checkpoint too, even if it leaves some state."""
    if request.freeze or optimized.is_for_serving is not None:
        return request.freeze or optimized.is_frozen
    if _count_variables(original) and not _count_variables(optimized):
        return True
    return optimized.checkpoint is None or CHECKPOINT_KEY not in Checkpoint(optimized.checkpoint)


def _lost_assets(original: Subject, optimized: Subject, calls: list[GraphCall]) -> Iterator[_Fault]:
    """A graph records where each asset lay when it was exported. On that machine it loads without its own copy."""
    if not original.asset_paths:
        return
    holders = set(map(node_name, original.asset_paths))
    recorded = {path for node in original.nodes(holders) for path in _strings_of(node)}
    before = _strings_read(original, [name for call in calls for name in call.outputs.values()])
    after = _strings_read(optimized, [name for call in calls for name in call.optimized_outputs.values()])
    for path in sorted(recorded & after - before):
        yield "assets", f"the optimized model reads {path.decode(errors='replace')!r}, and not an asset of its own"


def _strings_read(subject: Subject, outputs: list[str]) -> set[bytes]:
    """Those in the constants that loading and these outputs need, and that no loader replaces."""
    fed = set(map(node_name, subject.asset_paths))
    needed = set(subject.needed([*outputs, *subject.init_ops], subject.asset_paths)) - fed
    return {text for node in subject.nodes(needed) for text in _strings_of(node)}


def _strings_of(node: Message) -> list[bytes]:
    return list(node.attr["value"].tensor.string_val) if "value" in node.attr else []


def _wrong_declarations(
    original: Subject, optimized: Subject, request: Request, calls: list[GraphCall]
) -> Iterator[_Fault]:
    """A session heeds only a signature's tensor names. Servers and their clients go by the rest of it."""
    counterparts = NewNames(original.meta_graph, request.rename).under_old_keys(optimized.meta_graph).signature_def
    for key in (call.signature for call in calls if call.signature and call.signature in counterparts):
        ours, theirs = original.meta_graph.signature_def[key], counterparts[key]
        if ours.method_name and theirs.method_name != ours.method_name:
            yield f"signature {key}", f"its method is {theirs.method_name!r}, not {ours.method_name!r}"
        for side, old, new in (("input", ours.inputs, theirs.inputs), ("output", ours.outputs, theirs.outputs)):
            for label in sorted(old.keys() & new.keys()):
                if fault := _wrong_info(old[label], new[label], optimized, may_reshape=bool(request.shape)):
                    yield f"{side} {key}/{label}", fault


def _wrong_info(old: Message, new: Message, optimized: Subject, may_reshape: bool) -> str:
    """A declaration that was wrong in the original may stay so, or be put right."""
    node, port = optimized.find(new.name), split_name(new.name)[1]
    real = optimized.graph.kind(node).output_type(port) if node is not None and optimized.has_value(new.name) else None
    if new.dtype not in (old.dtype, real):
        return f"its signature declares the dtype {dtypes.name_of(new.dtype)}, not {dtypes.name_of(old.dtype)}"
    before, after = (json_shape(shape_of_proto(info.tensor_shape)) for info in (old, new))
    # An unset shape reads as a scalar's.
    if before and not may_reshape and after is not None and not is_compatible(tuple(before), tuple(after)):
        return f"its signature declares the shape {format_shape(after)}, not {format_shape(before)}"
    return ""
