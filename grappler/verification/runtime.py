"""TensorFlow as the oracle: it runs a graph exactly as given, with no optimization of its own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

from grappler.errors import InputError
from grappler.ops.traits import PARTITIONED_CALLS
from grappler.schema.messages import Message, convert


def import_tensorflow() -> Any:
    """The `tensorflow` module. It reads these settings once, so whoever imported it before us has chosen them."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"  # oneDNN swaps kernels and fuses nodes whatever the config says
    try:
        import tensorflow
    except ImportError as error:
        raise InputError(
            f"running a graph needs TensorFlow ({error}): install the `verify` extra of tf-grappler, "
            'with pip install ".[verify]" in a checkout'
        ) from error
    return tensorflow


def plain_config() -> Message:
    """TensorFlow's ConfigProto with every automatic optimization off."""
    v1 = import_tensorflow().compat.v1
    config = v1.ConfigProto(allow_soft_placement=True)  # a graph that names a GPU still runs where there is none
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0  # the default folds and merges nodes
    config.graph_options.optimizer_options.global_jit_level = v1.OptimizerOptions.OFF
    config.experimental.disable_functional_ops_lowering = True
    return config


def import_unoptimized(graph_def: Message) -> Any:
    """A `tf.Graph` whose calls TensorFlow will not optimize. `graph_def` may be our message or TensorFlow's."""
    tf = import_tensorflow()
    config = plain_config().SerializeToString()
    copy = convert(graph_def, tf.compat.v1.GraphDef)
    for node in chain(copy.node, *(function.node_def for function in copy.library.function)):
        if node.op in PARTITIONED_CALLS:  # its body is optimized under its own config, even an empty one
            node.attr["config_proto"].s = config
            node.attr["config"].s = b""  # the older spelling; TensorFlow refuses a call that has both
    with tf.Graph().as_default() as graph:
        tf.import_graph_def(copy, name="")
    return graph


@contextmanager
def unoptimized_session(graph_def: Message) -> Iterator[Any]:
    """A `tf.compat.v1.Session` on a copy of `graph_def`."""
    with import_tensorflow().compat.v1.Session(graph=import_unoptimized(graph_def), config=plain_config()) as session:
        yield session
