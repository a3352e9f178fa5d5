"""Whether two graphs give the same answers in TensorFlow, with its own optimization off."""

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
TOLERANCE = 1e-3  # of the largest answer; folding a batch norm rounds anew


def answers(data, fetch, feeds, init=None):
    """For each feed. `init` is the arguments of a run before them."""
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    with tf.Graph().as_default():
        tf.import_graph_def(v1.GraphDef.FromString(data), name="")
        with v1.Session(config=config) as session:
            if init:
                session.run(*init)
            return np.array([session.run(fetch, feed) for feed in feeds])


def assert_close(expected, actual):
    """Each holds the answers for two inputs. Were those alike, any graph that gives a constant would pass."""
    tolerance = TOLERANCE * np.abs(expected).max()
    assert np.isfinite(expected).all() and np.abs(expected[0] - expected[1]).max() > 10 * tolerance
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def assert_same_answers(original, result, fetch, feeds, init=None):
    assert_close(*(answers(data, fetch, feeds, init) for data in (original, result)))
