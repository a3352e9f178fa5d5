"""Cleaning up when the process is told to end, as `timeout`, `docker stop` and a closing terminal do."""

import os
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

GRACE_SECONDS = 5
_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """The signal still ends the process, but only once the block has unwound. A program's own handler is left alone.

    Python runs a handler between its own instructions, so around long calls into native code add `bounded_grace`.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [number for number in _SIGNALS if in_main_thread and signal.getsignal(number) is signal.SIG_DFL]
    received: list[int] = []

    def unwind(number: int, _frame: object) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not interrupt the cleaning
            raise SystemExit(128 + number)

    for number in taken:
        signal.signal(number, unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
        if received:
            signal.raise_signal(received[0])


@contextmanager
def bounded_grace() -> Iterator[None]:
    """End the process soon after such a signal, even if it is stuck in native code. Only a program may do that."""
    if os.name != "posix" or threading.current_thread() is not threading.main_thread():
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    threading.Thread(target=_exit_after_signal, args=[reader], daemon=True).start()
    previous = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        os.close(writer)


def _exit_after_signal(wakeups: int) -> None:
    with open(wakeups, "rb", buffering=0) as numbers:
        while number := numbers.read(1):
            if number[0] in _SIGNALS:
                time.sleep(GRACE_SECONDS)
                os._exit(128 + number[0])
