"""Runs a converter in a process of its own, since converters crash, hang and write to the terminal."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from grappler.schema.dtypes import Array
from grappler.targets.converter import Handover
from grappler.verification.loaders.base import RunFailure
from grappler.verification.runtimes.table import NO_STATISTICS, load_in

TIMEOUT_SECONDS = 1800
MAX_REASON_CHARACTERS = 500


def run_apart(runtime: str, model: Handover, feeds: list[list[Array]]) -> list[list[Array]]:
    """The outputs for each feed. Raises RunFailure."""
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps((runtime, model, feeds)))
        try:
            status = subprocess.run(
                [sys.executable, "-m", __name__],
                cwd=folder,
                env=os.environ | NO_STATISTICS | {"PYTHONPATH": search_path},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=TIMEOUT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            raise RunFailure(f"it gave no answer in {TIMEOUT_SECONDS} s") from None
        if not (folder / "answer").exists():
            raise RunFailure(f"its process died: {signal.strsignal(-status) if status < 0 else f'status {status}'}")
        answer = pickle.loads((folder / "answer").read_bytes())
    if isinstance(answer, str):
        raise RunFailure(answer)
    return answer


def _work(folder: Path) -> list[list[Array]] | str:
    runtime, model, feeds = pickle.loads((folder / "job").read_bytes())
    (scratch := folder / "scratch").mkdir()
    try:
        run = load_in(runtime, model, scratch)
        return [run(feed) for feed in feeds]
    except Exception as error:
        return " ".join(f"{type(error).__name__}: {error}".split())[:MAX_REASON_CHARACTERS]


if __name__ == "__main__":
    Path("answer").write_bytes(pickle.dumps(_work(Path.cwd())))
