"""The gradients of a model's outputs, as whoever fine-tunes it would take them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from grappler.verification.loaders.base import Answer
from grappler.verification.runtime import import_tensorflow

MAX_ELEMENTS = 4096  # kept of each gradient, so that all runs together take less memory than the weights


def of_graph(graph: Any, outputs: list[Any]) -> dict[str, Any]:
    """Adds the gradient of each trainable variable that has one to the default graph."""
    tf = import_tensorflow()
    variables = {f"variable {variable.op.name}": variable for variable in graph.get_collection("trainable_variables")}
    return _dense(variables, tf.gradients(_loss(outputs), list(variables.values())))


def of_function(function: Callable[[], Any], sources: Mapping[str, Any]) -> dict[str, Any]:
    """The gradient of each of these inputs and variables that has one."""
    tf = import_tensorflow()
    sources = {name: source for name, source in sources.items() if source.dtype.is_floating}
    with tf.GradientTape() as tape:
        tape.watch(list(sources.values()))
        loss = _loss(tf.nest.flatten(function(), expand_composites=True))
    return _dense(sources, tape.gradient(loss, list(sources.values())))


def condensed(gradients: Mapping[str, Any]) -> Answer:
    """A long gradient is cut into rows, which are summed. Every element still counts."""
    answer: Answer = {}
    for name, gradient in gradients.items():
        flat = np.asarray(gradient).ravel()
        if flat.size > MAX_ELEMENTS:
            with np.errstate(all="ignore"):
                rows = np.pad(flat, (0, -flat.size % MAX_ELEMENTS)).reshape(-1, MAX_ELEMENTS)
                flat = rows.sum(axis=0, dtype=np.float64).astype(flat.dtype)
        answer[name] = flat
    return answer


def _loss(outputs: Iterable[Any]) -> Any:
    """A sum with uneven weights, since the plain sum of a softmax has no gradient."""
    tf = import_tensorflow()
    loss = tf.constant(0.0)
    floats = (output for output in outputs if isinstance(output, tf.Tensor) and output.dtype.is_floating)
    for index, output in enumerate(floats):
        flat = tf.cast(tf.reshape(output, [-1]), tf.float32)
        loss += tf.reduce_sum(flat * tf.cos(tf.cast(tf.range(tf.size(flat)) + index, tf.float32)))
    return loss


def _dense(names: Iterable[str], gradients: list[Any]) -> dict[str, Any]:
    convert = import_tensorflow().convert_to_tensor
    return {name: convert(gradient) for name, gradient in zip(names, gradients, strict=True) if gradient is not None}
