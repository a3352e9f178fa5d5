"""Runs a training graph through --inference, and compares it with the evaluation graph that its author would build."""

from pathlib import Path

import numpy as np
import tensorflow as tf

import grappler
from support.graphs import new_graph

v1 = tf.compat.v1

SHAPE = (4, 3, 2, 5)
X = np.random.default_rng(0).normal(size=SHAPE).astype(np.float32)


def weights(name, *shape, resource=False):
    with v1.variable_scope("", reuse=v1.AUTO_REUSE):
        return v1.get_variable(name, shape, use_resource=resource)


def _build(model, training):
    return tf.identity(model(v1.placeholder(tf.float32, [None, *SHAPE[1:]], "x"), training), "y")


def save(model, training, folder, v2=False):
    """The path of a MetaGraph whose checkpoint holds random values. `training` may be a function that makes a flag."""
    with new_graph(v2), v1.Session() as session:
        _build(model, training() if callable(training) else training)
        v1.Variable(0.0, name="unread")
        session.run(v1.global_variables_initializer())
        random = np.random.default_rng(1)
        for variable in v1.global_variables():
            if variable.dtype.is_floating:
                variable.load(random.uniform(0.5, 1.5, variable.shape.as_list()), session)
        return v1.train.Saver().save(session, str(folder / "model")) + ".meta"


def evaluate(model, folder, v2=False):
    with new_graph(v2), v1.Session() as session:
        y = _build(model, False)
        if v1.global_variables():
            v1.train.Saver().restore(session, str(folder / "model"))
        return session.run(y, {"x:0": X})


def run(path, feeds=None, checkpoint=None):
    """A GraphDef's answer, or with a checkpoint a MetaGraph's."""
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        if checkpoint:
            v1.train.import_meta_graph(str(path)).restore(session, str(checkpoint))
        else:
            tf.import_graph_def(v1.GraphDef.FromString(path.read_bytes()), name="")
        return [session.run("y:0", {"x:0": X, **(feeds or {})}) for _ in range(2)][-1]


def freeze(path, **options):
    """The result, and the file that it is saved in."""
    result = grappler.optimize(path, fetch="y", freeze=True, **options)
    output = path.replace(".meta", ".pb")
    result.save(output, force=True)
    return result, Path(output)


def training_ops(result):
    signs = ("Random", "Assign", "Rng", "Switch", "Merge", "If")
    return [op for op in result.report["ops_after"] if any(sign in op for sign in signs)]


def check(model, training, folder, v2=False, loops=False):
    """With and without --freeze. Returns the frozen result."""
    path = save(model, training, folder, v2)
    expected = evaluate(model, folder, v2)
    result, output = freeze(path, inference=True)
    np.testing.assert_allclose(run(output), expected, rtol=1e-4, atol=1e-5)
    assert set(training_ops(result)) <= ({"Switch", "Merge"} if loops else set())
    assert result.report["ops_after"]["Placeholder"] == 1 and "PlaceholderWithDefault" not in result.report["ops_after"]

    grappler.optimize(path, fetch="y", inference=True).save(folder / "unfrozen.meta")
    np.testing.assert_allclose(run(folder / "unfrozen.meta", None, folder / "model"), expected, rtol=1e-4, atol=1e-5)
    return result
