"""End the program in good order on SIGINT, SIGTERM or SIGHUP, whatever it is doing.

All three raise KeyboardInterrupt in the main thread, so `with` and `finally` blocks need know of no
signal. Child processes are ended first, whichever thread or library started them.
"""

import atexit
import os
import signal
import threading
import time
from contextlib import suppress
from typing import NoReturn

_SIGNALS = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_GRACE_SECONDS = 3
_UNWINDING_SECONDS = 20

_received: list[int] = []


def handle_signals() -> None:
    """Install the handler, except for a signal that is ignored, as SIGHUP is under nohup."""
    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _interrupt)


def was_requested() -> bool:
    """Return whether a signal has come, even if its exception was replaced by another."""
    return bool(_received)


def exit_now() -> NoReturn:
    """Clean up and exit as the signal demands, without waiting for threads that still work."""
    _end_descendants()
    # This removes each TemporaryDirectory that another thread holds.
    atexit._run_exitfuncs()
    number = _received[0] if _received else signal.SIGINT
    if number != signal.SIGINT:
        with suppress(ValueError):  # Only the main thread may set a handler.
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
    os._exit(128 + number)


def _interrupt(number: int, _frame: object) -> None:
    # `timeout` signals the command and then its group. The second must not cut the clean-up short.
    if _received and number != signal.SIGINT:
        return
    _received.append(number)
    # The exception is lost if it is raised in a finalizer, and unwinding may wait for a thread.
    deadline = threading.Timer(_UNWINDING_SECONDS, exit_now)
    deadline.daemon = True
    deadline.start()
    _end_descendants()
    raise KeyboardInterrupt


def _end_descendants() -> None:
    """Send SIGTERM to every process below this one, and SIGKILL to those that do not end."""
    import psutil

    def is_alive(process: psutil.Process) -> bool:
        # Waiting for it would take its exit status from the thread that started it.
        with suppress(psutil.Error):
            return bool(process.is_running() and process.status() != psutil.STATUS_ZOMBIE)
        return False

    descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error):
            process.terminate()
    deadline = time.monotonic() + _GRACE_SECONDS
    while any(map(is_alive, descendants)) and time.monotonic() < deadline:
        time.sleep(0.01)
    for process in descendants:
        with suppress(psutil.Error):
            process.kill()
