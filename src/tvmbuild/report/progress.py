"""Progress of long jobs, on stderr: a live line on a terminal, and sparse plain lines in a log."""

import shutil
import sys
import threading
import time
from typing import Self

from tvmbuild.report.escaping import printable

_LOG_INTERVAL_SECONDS = 30
_QUIET_SECONDS = 2.0


class StepLines:
    def __init__(self) -> None:
        self._live = sys.stderr.isatty()
        self._description: str | None = None
        self._started = self._counting_since = self._reported = time.monotonic()
        self._done = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.finish()

    def step(self, description: str) -> None:
        self.finish()
        self._description, self._done = description, 0
        self._started = self._counting_since = self._reported = time.monotonic()
        self._show(description)

    def advance(self, done: int, total: int, unit: str = "") -> None:
        now = time.monotonic()
        if done < self._done:  # A nested build has ended, and the outer one counts for itself.
            self._counting_since = now
        self._done = done
        if not self._live and now - self._reported < _LOG_INTERVAL_SECONDS:
            return
        self._reported, elapsed = now, now - self._started
        line = f"{self._description} [{done}/{total}{unit}] {duration(elapsed)}"
        if 0 < done < total and (counting := now - self._counting_since):
            line += f", about {duration(counting / done * (total - done))} left"
        self._show(line)

    def warn(self, message: str) -> None:
        if self._live:
            self._show("")
        print(f"warning: {printable(message)}", file=sys.stderr)

    def finish(self) -> None:
        """Close the current step, so that a result can be printed."""
        if self._description and self._live:
            self._show(f"{self._description} ({duration(time.monotonic() - self._started)})")
            print(file=sys.stderr)
        self._description = None

    def _show(self, line: str) -> None:
        _show(line, is_live=self._live)


class SlowSteps:
    """Shows the steps of a job that is usually quick, but only once it has taken a while.

    Call it with each step. A thread shows the latest, so a step need not report on itself.
    """

    def __init__(self) -> None:
        self._step: str | None = None
        self._is_done = threading.Event()
        self._thread = threading.Thread(target=self._show_steps, daemon=True)

    def __call__(self, step: str) -> None:
        self._step = step

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_done.set()
        self._thread.join()

    def _show_steps(self) -> None:
        is_live, started = sys.stderr.isatty(), time.monotonic()
        wait, is_shown = _QUIET_SECONDS, False
        while not self._is_done.wait(wait):
            if self._step:
                line = f"{printable(self._step)} ({duration(time.monotonic() - started)})"
                _show(line, is_live=is_live)
                wait, is_shown = 0.2 if is_live else min(2 * wait, _LOG_INTERVAL_SECONDS), True
        if is_live and is_shown:
            _show("", is_live=True)


def _show(line: str, *, is_live: bool) -> None:
    """Write a line of a log, or rewrite a terminal's last line."""
    if is_live:
        width = shutil.get_terminal_size().columns - 1
        print(f"\r\x1b[K{line[:width]}", end="", file=sys.stderr, flush=True)
    else:
        print(line, file=sys.stderr, flush=True)


def duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


class Downloads:
    """Shows a download as a step. Call it with what is fetched, the bytes so far and their sum."""

    def __init__(self, lines: StepLines) -> None:
        self._lines = lines
        self._name: str | None = None

    def __call__(self, name: str, done: int, total: int) -> None:
        if name != self._name or not done:
            self._name = name
            size = f" ({total / 1e6:,.1f} MB)" if total else ""
            self._lines.step(f"downloading {printable(name)}{size}")
        elif total:
            self._lines.advance(done // 10**6, total // 10**6, " MB")
