"""Runs graphs with oneDNN and TensorFlow's own optimizer on. TensorFlow reads that setting once for each process."""

import os
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context


@contextmanager
def runner():
    with ProcessPoolExecutor(1, get_context("spawn"), os.putenv, ("TF_ENABLE_ONEDNN_OPTS", "1")) as pool:
        yield lambda graph_def, fetch, feed: pool.submit(_run, graph_def.SerializeToString(), fetch, feed).result()


def _run(data, fetch, feed):
    import tensorflow.compat.v1 as tf
    from tensorflow.python.framework.test_util import IsMklEnabled

    assert IsMklEnabled()
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(data), name="")
        try:
            return session.run(fetch, feed)
        except tf.errors.OpError as error:  # it cannot be pickled, even as a cause
            message = error.message
    raise RuntimeError(message)
