import os
import random
import sys

import pytest
from hypothesis import settings

from grappler.verification.runtimes.table import NO_STATISTICS

os.environ.update(NO_STATISTICS)
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["GRAPPLER_VERIFY_PASSES"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup():
    """Keras draws the same weights whichever tests ran before. As a hook, this also precedes a module's fixtures."""
    random.seed(0)
    if (keras := sys.modules.get("tf_keras")) is not None:
        keras.utils.set_random_seed(0)  # once seeded, it has a generator of its own
    # TensorFlow's global seed would make the random ops of a test repeat themselves.
    if (tf := sys.modules.get("tensorflow")) is not None:
        tf.random.set_seed(None)
