"""Writes grappler/schema/op_history.json: the ops that came with each GraphDef version.

It downloads every release of TensorFlow in turn, about 6 GB in all, and reads the wheels without installing them.
"""

import json
import re
import subprocess
import sys
import tempfile
import zipfile
from itertools import pairwise
from pathlib import Path

from grappler.schema.ops import registered_ops

TARGET = Path(__file__).parents[1] / "grappler" / "schema" / "op_history.json"

# By the Python version that their wheels are for.
RELEASES = {
    "3.6": ["0.12.1", *(f"1.{minor}.*" for minor in range(16)), "2.0.*"],
    "3.7": [f"2.{minor}.*" for minor in range(1, 12)],
    "3.11": [f"2.{minor}.*" for minor in range(12, 23)],
}
PLATFORMS = ("manylinux1", "manylinux2010", "manylinux2014", "manylinux_2_17", "manylinux_2_27")


def read_release(release: str, python: str) -> tuple[int, set[str]]:
    """The version that it writes as a graph's producer, and the ops that it has Python wrappers for."""
    package = "tensorflow" if python == "3.6" else "tensorflow-cpu"
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--no-cache-dir", "-d", folder]
        command += ["--only-binary=:all:", f"--python-version={python}", *(f"--platform={p}_x86_64" for p in PLATFORMS)]
        subprocess.run([*command, f"{package}=={release}"], check=True)
        with zipfile.ZipFile(next(Path(folder).glob("*.whl"))) as wheel:

            def text_of(pattern: str) -> str:
                return "".join(wheel.read(name).decode() for name in wheel.namelist() if re.search(pattern, name))

            (producer,) = set(re.findall(r"define TF_GRAPH_DEF_VERSION\s+(\d+)", text_of(r"core/public/version\.h$")))
            wrappers = text_of(r"(?<!contrib)/python/ops/gen_\w+\.py$")
            return int(producer), set(re.findall(r"apply_op(?:_helper)?\(\s*\"(\w+)\"", wrappers))


if __name__ == "__main__":
    ops_by_producer: dict[int, set[str]] = {}
    for python, releases in RELEASES.items():
        for release in releases:
            producer, ops = read_release(release, python)
            ops_by_producer[producer] = ops & ops_by_producer.get(producer, ops)  # releases may share a version
    # An op came with the version from which on every release has it. Those of the oldest release are left out.
    history, lasting = {}, ops_by_producer[max(ops_by_producer)] & registered_ops().keys()
    producers = sorted(ops_by_producer, reverse=True)
    for producer, older in pairwise(producers):
        history[producer] = sorted(lasting - ops_by_producer[older])
        lasting &= ops_by_producer[older]
    TARGET.write_text(json.dumps(dict(sorted(history.items())), separators=(",", ":")) + "\n")
