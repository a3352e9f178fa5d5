import shutil

import pytest

from support.places import scratch

__all__ = ["scratch"]


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    import tensorflow as tf  # not at the top: .ci/wheel runs some of these files without it

    folder = tmp_path_factory.mktemp("exported")
    (words := folder / "words.txt").write_text("a b")
    module = tf.Module()
    module.w, module.words = tf.Variable(3.0), tf.saved_model.Asset(str(words))
    module.f = tf.function(lambda x: x * module.w, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(module, str(folder / "model"), signatures=module.f)
    return folder / "model"


@pytest.fixture
def saved(exported, tmp_path):
    """A SavedModel of f(x) = 3x, with an asset."""
    return shutil.copytree(exported, tmp_path / "model")
