import os

from hypothesis import settings

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
os.environ["GRAPPLER_VERIFY_PASSES"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")
