"""SavedModels through both of TensorFlow's loaders."""

from contextlib import contextmanager

import tensorflow as tf

from grappler import protos
from grappler.verification.runtime import plain_config
from support.graphs import assert_same, noise, v1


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


def size_of(folder):
    """Its nodes, those of functions included, and the bytes of its graph's file."""
    graph = read_meta_graph(folder).graph_def
    n_nodes = len(graph.node) + sum(len(function.node_def) for function in graph.library.function)
    return n_nodes, (folder / "saved_model.pb").stat().st_size


def assert_no_larger(original, optimized):
    assert all(new <= old for old, new in zip(size_of(original), size_of(optimized), strict=True))


@contextmanager
def unoptimized():
    """TensorFlow runs loaded functions as they are."""
    was_disabled = tf.config.optimizer.get_experimental_options().get("disable_meta_optimizer", False)
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_disabled})


def train_step(folder, inputs):
    """The default signature's outputs, the gradient of each input and trainable variable that has one, and the outputs
    after a step along those."""
    model = tf.saved_model.load(str(folder))
    signature = model.signatures["serving_default"]
    tensors = {name: tf.constant(value) for name, value in inputs.items()}
    variables = dict(enumerate(signature.trainable_variables))
    sources = variables | {name: tensor for name, tensor in tensors.items() if tensor.dtype.is_floating}
    with tf.GradientTape() as tape:
        tape.watch(list(sources.values()))
        outputs = signature(**tensors)
        floats = [output for _, output in sorted(outputs.items()) if output.dtype.is_floating]
        loss = sum((tf.reduce_sum(output * noise(*output.shape)) for output in floats), tf.constant(0.0))
    found = zip(sources, tape.gradient(loss, list(sources.values())), strict=True)
    gradients = {key: tf.convert_to_tensor(gradient) for key, gradient in found if gradient is not None}
    for key in gradients.keys() & variables.keys():
        variables[key].assign_sub(1e-4 * tf.tanh(gradients[key]))
    return outputs, {str(key): gradient for key, gradient in gradients.items()}, signature(**tensors)
