"""Run a child process so that nothing it started outlives the call."""

import os
import signal
import subprocess
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from tvmbuild.redaction import redacted

_TAIL_LINES = 200
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Exit:
    status: int
    """Negative for a signal, as in `subprocess`."""
    tail: tuple[str, ...]
    """The last lines of stdout and stderr together."""
    timed_out: bool = False

    @property
    def signal(self) -> str | None:
        if self.status >= 0:
            return None
        return signal.Signals(-self.status).name if -self.status < 32 else f"SIG{-self.status}"


def run(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str],
    cwd: Path | None = None,
    timeout: float | None = None,
    on_line: Callable[[str], None] | None = None,
) -> Exit:
    """Run with exactly the environment given, passing on each line of output as it comes.

    Secrets in the output are masked, since it ends in logs and errors.
    """
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    failures: list[Exception] = []
    child = subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        process_group=0,
    )

    def read() -> None:
        assert child.stdout
        try:
            with child.stdout:
                for line in child.stdout:
                    tail.append(redacted(line.rstrip("\n")))
                    if on_line:
                        on_line(tail[-1])
        except Exception as error:  # a full disk under the log, say; raised again below
            failures.append(error)
            _signal_group(child, signal.SIGTERM)

    # If this process is killed outright, the pipe closes, and the shell ends the child's group.
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", f"read _; kill -TERM -{child.pid}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        process_group=0,
    )
    reader = threading.Thread(target=read, daemon=True)
    timed_out = False
    try:
        reader.start()
        child.wait(timeout)
    except subprocess.TimeoutExpired:
        timed_out = True
    finally:
        # SIGTERM first: ninja keeps each compiler in a group of its own, and passes the signal on.
        _signal_group(child, signal.SIGTERM)
        reader.join(_GRACE_SECONDS)
        _signal_group(child, signal.SIGKILL)
        child.wait()
        watchdog.kill()
        watchdog.communicate()
    if failures:
        raise failures[0]
    return Exit(child.returncode, tuple(tail), timed_out)


def _signal_group(child: subprocess.Popen[str], number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, number)
