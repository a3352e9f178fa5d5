"""TensorFlow as the oracle: it runs a graph exactly as given, with no optimization of its own."""

import importlib
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import numpy as np

from grappler.errors import InputError
from grappler.ops.traits import PARTITIONED_CALLS
from grappler.schema.dtypes import Array
from grappler.schema.messages import Message, convert


def import_tensorflow() -> Any:
    """The `tensorflow` module. It reads these settings once, so whoever imported it before us has chosen them."""
    if (tensorflow := sys.modules.get("tensorflow")) is not None:
        return tensorflow
    # oneDNN swaps kernels and fuses nodes whatever the config says.
    settings = {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_CPP_MIN_LOG_LEVEL": os.environ.get("TF_CPP_MIN_LOG_LEVEL", "3")}
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        return importlib.import_module("tensorflow")
    except ImportError as error:
        raise InputError(
            f"running a graph needs TensorFlow ({error}): install the `verify` extra of tf-grappler, "
            'with pip install ".[verify]" in a checkout'
        ) from error
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def quiet_tensorflow() -> Iterator[None]:
    """Its loaders warn of much that is no concern of whoever verifies."""
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in (import_tensorflow().get_logger(), logging.getLogger("absl")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def plain_config() -> Message:
    """TensorFlow's ConfigProto with every automatic optimization off."""
    v1 = import_tensorflow().compat.v1
    config = v1.ConfigProto(allow_soft_placement=True)  # a graph that names a GPU still runs where there is none
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0  # the default folds and merges nodes
    config.graph_options.optimizer_options.global_jit_level = v1.OptimizerOptions.OFF
    config.experimental.disable_functional_ops_lowering = True
    return config


def switch_off_optimization(graph_def: Message) -> None:
    """In place. The body of a call is optimized under the call's own config, even an empty one."""
    config = plain_config().SerializeToString()
    for node in chain(graph_def.node, *(function.node_def for function in graph_def.library.function)):
        if node.op in PARTITIONED_CALLS:
            node.attr["config_proto"].s = config
            node.attr["config"].s = b""  # the older spelling; TensorFlow refuses a call that has both


@contextmanager
def unoptimized_eager_mode() -> Iterator[None]:
    """For this thread only. The public `tf.config.optimizer` would change the settings of the whole process."""
    import_tensorflow()
    from tensorflow.python.eager import context

    with context.eager_mode():
        before = context.context().function_call_options
        context.context().function_call_options = context.FunctionCallOptions(config_proto=plain_config())
        try:
            yield
        finally:
            context.context().function_call_options = before


def as_array(value: Any) -> Array:
    """A copy, since a variable's buffer is written in place."""
    return np.array(value, object if isinstance(value, bytes) else None)


def import_unoptimized(graph_def: Message) -> Any:
    """A `tf.Graph` whose calls TensorFlow will not optimize. `graph_def` may be our message or TensorFlow's."""
    tf = import_tensorflow()
    copy = convert(graph_def, tf.compat.v1.GraphDef)
    switch_off_optimization(copy)
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(copy, name="")
    return graph


@contextmanager
def unoptimized_session(graph_def: Message) -> Iterator[Any]:
    """A `tf.compat.v1.Session` on a copy of `graph_def`."""
    with import_tensorflow().compat.v1.Session(graph=import_unoptimized(graph_def), config=plain_config()) as session:
        yield session
