"""Real architectures with seeded weights, which tf_keras saves and TensorFlow freezes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras as keras
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from support.keras_models import save_application

CACHE = Path.home() / ".cache" / "grappler-benchmarks" / f"tensorflow-{tf.__version__}"
N_WORDS, WIDTH = 1000, 64


class Model(NamedTuple):
    folder: Path

    @property
    def saved(self):
        return self.folder / "saved"

    @property
    def frozen(self):
        """A GraphDef, whose first node is the input, and whose output is `Identity`."""
        return self.folder / "frozen.pb"

    @property
    def examples(self):
        """Two batches of one."""
        return self.folder / "examples.npy"


def _lstm(x):
    for _ in range(2):
        x = keras.layers.Bidirectional(keras.layers.LSTM(WIDTH, return_sequences=True))(x)
    return x


def _transformer(x, n_blocks=6):
    layers = keras.layers
    for _ in range(n_blocks):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(4, WIDTH // 4)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(WIDTH)(layers.Dense(4 * WIDTH, "gelu")(x)))
    return x


_TEXT_MODELS = {"LSTM": _lstm, "Transformer": _transformer, "Attention": lambda x: _transformer(x, 1)}


def _save(name, folder):
    """Returns a batch of two inputs."""
    if name not in _TEXT_MODELS:
        return save_application(keras, name, folder).inputs["image"]
    keras.utils.set_random_seed(0)
    words = keras.Input([None], dtype="int32", name="words")
    keras.Model(words, _TEXT_MODELS[name](keras.layers.Embedding(N_WORDS, WIDTH)(words))).save(folder)
    return np.random.default_rng(0).integers(N_WORDS, size=(2, 16), dtype=np.int32)


def find_model(name, cache):
    """It is built unless `cache` has it."""
    model = Model(cache / name)
    if not model.examples.exists():  # which is written last
        examples = _save(name, model.saved)
        loaded = tf.saved_model.load(str(model.saved))
        frozen = convert_variables_to_constants_v2(loaded.signatures["serving_default"], lower_control_flow=False)
        model.frozen.write_bytes(frozen.graph.as_graph_def().SerializeToString())
        np.save(model.examples, examples[:, None])
    return model
