"""SavedModels through both of TensorFlow's loaders."""

import tensorflow as tf

from grappler import protos
from grappler.verification.runtime import plain_config
from support.graphs import assert_same, v1


def read_meta_graph(folder):
    return protos.SavedModel.FromString((folder / "saved_model.pb").read_bytes()).meta_graphs[0]


def serve(folder, calls):
    """The outputs of each (signature, inputs) in turn, as TensorFlow Serving runs a model."""
    with tf.Graph().as_default(), v1.Session(config=plain_config()) as session:
        signatures = v1.saved_model.loader.load(session, ["serve"], str(folder)).signature_def
        return [
            session.run(
                {name: info.name for name, info in signatures[key].outputs.items()},
                {signatures[key].inputs[name].name: value for name, value in inputs.items()},
            )
            for key, inputs in calls
        ]


def call(folder, calls):
    """Likewise through tf.saved_model.load."""
    model = tf.saved_model.load(str(folder))
    return [
        model.signatures[key](**{name: tf.constant(value) for name, value in inputs.items()}) for key, inputs in calls
    ]


def assert_serves_the_same(original, optimized, calls):
    expected = serve(original, calls)
    assert_same(expected, serve(optimized, calls))
    assert_same(expected, call(optimized, calls))
