import os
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


@pytest.fixture(autouse=True)
def no_seed_is_left_behind():
    """TensorFlow's global seed would make the random ops of every later test repeat themselves."""
    yield
    if (tf := sys.modules.get("tensorflow")) is not None:
        tf.random.set_seed(None)
