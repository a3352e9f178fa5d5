"""Python processes that work for us.

They are plain subprocesses. `multiprocessing` would either fork a parent whose threads TensorFlow may hold, or import
the caller's script again.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

# With `-m` the working folder would come first, where a stranger's numpy.py may lie beside a model.
_RUN_MODULE = (
    "import os, sys; sys.path[:] = os.environ['PYTHONPATH'].split(os.pathsep); "
    "import runpy; runpy.run_module(sys.argv.pop(1), run_name='__main__', alter_sys=True)"
)


def start_module(
    module: str, *arguments: str, default_env: Mapping[str, str] = {}, **popen_options: Any
) -> subprocess.Popen[bytes]:
    """Run a module as a program that imports from where we do."""
    search_path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    env = {**default_env, **os.environ, "PYTHONPATH": search_path}
    return subprocess.Popen([sys.executable, "-c", _RUN_MODULE, module, *arguments], env=env, **popen_options)


def cause_of_death(status: int, errors: IO[bytes]) -> str:
    """`errors` is the file that took the process's standard error."""
    if sys.platform != "win32" and status < 0:
        return f"{signal.strsignal(-status)}" + ", perhaps for lack of memory" * (status == -signal.SIGKILL)
    errors.seek(0)
    return errors.read().decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {status}"
