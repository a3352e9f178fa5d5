"""Small models with a variable, as TensorFlow saves them, and the means to see what became of their folders."""

import stat

import numpy as np
import tensorflow as tf

import grappler
from support.graphs import v1

SHARD = "variables/variables.data-00000-of-00001"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


def assert_triples(folder):
    model = tf.saved_model.load(str(folder))
    assert model.f(2.0).numpy() == 6.0


def train(prefix, steps=(None,), name="w"):
    """A checkpoint of y = w for each step, in which w is the step, or 7."""
    with tf.Graph().as_default(), v1.Session() as session:
        w = v1.get_variable(name, initializer=0.0)
        tf.identity(w, name="y")
        saver = v1.train.Saver()
        for step in steps:
            session.run(w.assign(step or 7))
            saver.save(session, str(prefix), global_step=step)


def frozen_value(model, **options):
    graph_def = grappler.optimize(model, freeze=True, fetch="y", **options).to_graph_def(v1.GraphDef)
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(graph_def, name="")
        return np.float32(session.run("y:0"))


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)
