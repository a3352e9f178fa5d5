"""The inputs of a call: those that the user gave, and a search for random ones that the original accepts."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from grappler.deploy.values import is_compatible, parse_shape, parse_value
from grappler.errors import InputError
from grappler.graph.attributes import shape_of_proto
from grappler.graph.names import find_tensor, suggest, tensor_name
from grappler.ops.facts import Shape
from grappler.ops.traits import INPUTS
from grappler.program import signatures
from grappler.program.survey import json_shape
from grappler.schema import dtypes
from grappler.schema.messages import Message
from grappler.verification import samples
from grappler.verification.calls import GraphCall, chosen_signatures
from grappler.verification.ids import with_ids
from grappler.verification.loaders.base import RunFailure, Values
from grappler.verification.request import Request
from grappler.verification.sparse import find_sparse_parts
from grappler.verification.strings import string_makers
from grappler.verification.subject import Subject
from grappler.verification.tables import Keys

MAX_TRIES = 60  # for each trial


@dataclass
class Given:
    """What the user said of the inputs."""

    values: dict[str, Any]  # by signature key or tensor name
    bound: Values  # the rest by the original's tensors
    shapes: dict[str, Shape]

    @classmethod
    def of(cls, request: Request, original: Subject, calls: list[GraphCall]) -> "Given":
        keys = signatures.tensors_by_key(chosen_signatures(original, request), "inputs")
        given = cls(_read_values(request.inputs), {}, {})
        known = {name for call in calls for label in call.inputs for name in _names_of(call, label)}
        for name in given.values.keys() - known:
            listed = f"; the inputs are {', '.join(sorted({label for call in calls for label in call.inputs}))}"
            raise InputError(f"--inputs has {name!r}, which is no input{suggest(name, known) or listed}")
        for option, texts in (("--bind", request.bind), ("--shape", request.shape)):
            for name, text in texts.items():
                tensor = tensor_name(keys.get(name, name))
                node, port = find_tensor(original.graph, tensor, f"input for {option}")
                try:
                    if option == "--shape":
                        given.shapes[tensor] = parse_shape(text)
                    else:
                        given.bound[tensor] = _filled(
                            parse_value(text, original.graph.kind(node).output_type(port)), original, node
                        )
                except ValueError as error:
                    raise InputError(f"{option} {name}: {error}") from None
        return given

    def conflicting_shapes(self, original: Subject) -> dict[str, Shape]:
        """Those that the original's placeholders must take on, to be fed as the user says."""
        nodes = {tensor: node for tensor in self.shapes if (node := original.find(tensor)) is not None}
        return {
            tensor: self.shapes[tensor]
            for tensor, node in nodes.items()
            if original.graph.op(node) in INPUTS and not is_compatible(self.shapes[tensor], _declared(original, node))
        }


def _declared(subject: Subject, node: int) -> Shape:
    return subject.module.shapes.declared_shape(subject.graph.kind(node)) if subject.graph.op(node) in INPUTS else None


def _filled(value: dtypes.Array, subject: Subject, node: int) -> dtypes.Array:
    """One value of --bind fills a placeholder of a known shape."""
    shape: Any = _declared(subject, node)
    return np.broadcast_to(value, shape) if value.ndim == 0 and shape and None not in shape else value


def _read_values(source: Path | Mapping[str, Any] | None) -> dict[str, Any]:
    if not isinstance(source, Path):
        return dict(source or {})
    try:
        with source.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return dict(archive)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {source} as a .npz file without pickles: {error}") from error


def _names_of(call: GraphCall, label: str) -> tuple[str, ...]:
    """What --inputs may call an input, the most specific first."""
    tensor = call.inputs[label]
    return f"{call.signature}/{label}", label, tensor, tensor.removesuffix(":0")


def find_feeds(
    call: GraphCall,
    given: Given,
    subject: Subject,
    keys: Keys,
    tensor_named: Callable[[str], Any],
    run: Callable[[Values], object],
) -> list[Values]:
    """Feeds on which the original runs, by tensor. `tensor_named` gives a `tf.Tensor`, or None."""
    tensors = {label: tensor for label, name in call.inputs.items() if (tensor := tensor_named(name)) is not None}
    fixed = given.bound | _given_values(call, given, tensors)
    infos = subject.meta_graph.signature_def[call.signature].inputs if call.signature else {}
    sparse = find_sparse_parts(tensors, infos)
    specs = {}
    for label, tensor in tensors.items():
        if (name := call.inputs[label]) in fixed:
            continue
        if part := sparse.get(name):
            specs[name] = samples.Input(name, tensor.dtype.base_dtype.as_datatype_enum, part.whole, part.part)
        elif spec := _describe(name, tensor, infos.get(label), given):
            specs[name] = spec
    needed = subject.needed(call.outputs.values(), {*fixed, *specs})
    bodies = list(subject.bodies([*needed, *subject.needed(subject.init_ops)]))
    inputs = with_ids(list(specs.values()), subject, call.outputs.values(), keys)
    return search_feeds(inputs, fixed, bodies, keys, run, may_wait=bool(call.signature))


def search_feeds(
    specs: list[samples.Input],
    fixed: Values,
    bodies: list[dict[str, Message]],
    keys: Keys,
    run: Callable[[Values], object],
    may_wait: bool = False,
) -> list[Values]:
    """One feed for each trial that found any on which `run` succeeds. Else the first RunFailure."""
    op_stems = {node.op[: len("QueueDequeue")] for body in bodies for node in body.values()}
    if "QueueDequeue" in op_stems and "QueueEnqueue" not in op_stems and not may_wait:
        raise RunFailure("it waits for a queue that nothing fills")
    makers = string_makers(bodies, words := [each for each in keys if each.dtype == object])
    has_ids = any(spec.ids is not None or (words and spec.dtype == dtypes.STRING) for spec in specs)
    trials = (*samples.TRIALS, samples.ID_TRIAL) if has_ids else samples.TRIALS
    feeds: list[Values] = []
    failures = []
    for trial in trials if specs else trials[:1]:
        for feed in islice(samples.candidates(specs, trial, makers), MAX_TRIES):
            try:
                run(fixed | feed)
            except RunFailure as failure:
                if failure.is_final and not feeds:
                    raise
                failures.append(failure)
            else:
                feeds.append(fixed | feed)
                break
    if not feeds:
        raise failures[0] if failures else RunFailure("its inputs are too large to make up")
    return feeds if specs else feeds * 2  # the second run shows what the first did to the model's state


def _given_values(call: GraphCall, given: Given, tensors: dict[str, Any]) -> Values:
    values = {}
    for label, name in call.inputs.items():
        key = next((key for key in _names_of(call, label) if key in given.values), None)
        if key is not None and (tensor := tensors.get(label)) is not None:
            try:
                values[name] = parse_value(given.values[key], tensor.dtype.base_dtype.as_datatype_enum)
            except ValueError:
                raise InputError(f"--inputs: {key!r} holds no {tensor.dtype.name} values") from None
    return values


def _describe(name: str, tensor: Any, info: Message | None, given: Given) -> samples.Input | None:
    """None for an input that is better left unfed. The tensor is trusted over the signature, which may be wrong."""
    dtype = tensor.dtype.base_dtype.as_datatype_enum
    has_good_default = tensor.op.type == "PlaceholderWithDefault" and dtype not in (*dtypes.FLOATS, dtypes.BOOL)
    if dtypes.to_numpy(dtype) is None or (has_good_default and info is None):
        return None
    shape = None if tensor.shape.rank is None else tensor.shape.as_list()
    if shape is None and info is not None:
        shape = json_shape(shape_of_proto(info.tensor_shape)) or None
    if shape is None:
        shape = _shape_taken(tensor)
    if (wanted := json_shape(given.shapes.get(name))) is not None:
        known = shape if shape is not None and len(shape) == len(wanted) else wanted
        shape = [old if new is None else new for old, new in zip(known, wanted, strict=True)]
    return samples.Input(name, dtype, None if shape is None else tuple(shape))


def _shape_taken(tensor: Any) -> list[int | None] | None:
    """For a tensor of unknown rank: what the weights that it meets say of it."""
    for consumer in tensor.consumers():
        weights = consumer.inputs[-1].shape
        if consumer.type == "BiasAdd" and consumer.inputs[1] is tensor:
            return [None]
        if consumer.type == "MatMul" and weights.rank == 2:
            return [None, weights[int(consumer.get_attr("transpose_b"))]]
        if consumer.type in ("Conv2D", "DepthwiseConv2dNative") and weights.rank == 4:
            return [None, None, None, weights[2]]
    return None
