"""Time and memory of a whole process. Linux only."""

import subprocess
import sys
import time

# Not `ru_maxrss`, which starts at the size of the process that started this one.
PEAK = """
def peak_mib():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM")) / 1024
"""
_COMMAND = "import atexit; atexit.register(lambda: print(peak_mib())); from grappler.cli import main; main()"


def run_python(script, *arguments):
    """Seconds, and the numbers on the last line that it prints. The script may call `peak_mib()`."""
    start = time.perf_counter()
    output = subprocess.run(
        [sys.executable, "-c", PEAK + script, *map(str, arguments)], capture_output=True, check=True
    ).stdout
    return time.perf_counter() - start, [float(word) for line in output.splitlines()[-1:] for word in line.split()]


def run_command(*arguments):
    """Seconds and peak MiB of `grappler ...`."""
    seconds, (peak,) = run_python(_COMMAND, *arguments)
    return seconds, peak
