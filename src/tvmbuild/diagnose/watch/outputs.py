"""Keep a copy of what a command prints, while it reaches the place that it would have reached."""

import os
import select
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

KEPT_BYTES = 16 << 20
_CHUNK = 1 << 16
_POLL_SECONDS = 0.05
_LAST_CHUNKS = 32
"""How often a pipe is read after the command's end. That empties the largest pipe."""


@dataclass
class Capture:
    descriptor: int
    """What the command is given to write to."""
    data: bytearray = field(default_factory=bytearray)
    """The end of what it wrote."""
    is_cut: bool = False

    def keep(self, chunk: bytes) -> None:
        self.data += chunk
        self.is_cut |= len(self.data) > KEPT_BYTES
        del self.data[:-KEPT_BYTES]


@contextmanager
def captured(stdout: int, stderr: int) -> Iterator[tuple[Capture, Capture]]:
    """Yield a capture for each descriptor. After `2>&1` both are one, which keeps their order."""
    with ExitStack() as stack:
        first = stack.enter_context(_capture(stdout))
        is_same = sys.platform != "win32" and os.path.sameopenfile(stdout, stderr)
        yield first, first if is_same else stack.enter_context(_capture(stderr))


@contextmanager
def _capture(target: int) -> Iterator[Capture]:
    """A file is given to the command itself, and read back. Anything else is relayed."""
    reopened = Path(f"/proc/self/fd/{target}")
    status = os.fstat(target)
    if not (stat.S_ISREG(status.st_mode) and os.access(reopened, os.R_OK)):
        with _relayed(target) as capture:
            yield capture
        return
    capture = Capture(target)
    yield capture
    with reopened.open("rb") as file:
        end = file.seek(0, os.SEEK_END)
        start = status.st_size if status.st_size <= end else 0
        file.seek(max(start, end - KEPT_BYTES - 1))
        capture.keep(file.read(KEPT_BYTES + 1))


@contextmanager
def _relayed(target: int) -> Iterator[Capture]:
    # A program that writes to a pipe holds its output back, and drops its prompts and colours.
    terminal = _TerminalTwin(target) if sys.platform != "win32" and os.isatty(target) else None
    source, sink = (terminal.master, terminal.slave) if terminal else os.pipe()
    capture, has_ended = Capture(sink), threading.Event()

    def relay() -> None:
        # A terminal reports its end as an error. If the reader is gone, so is the command's.
        with suppress(OSError), os.fdopen(source, "rb", buffering=0) as stream:
            remaining = _LAST_CHUNKS
            while remaining:
                is_late = has_ended.is_set()
                is_ready = sys.platform == "win32" or _is_readable(source)
                if terminal:
                    terminal.synchronise()
                if is_ready:
                    if not (chunk := stream.read(_CHUNK)):
                        return
                    capture.keep(chunk)
                    _write(target, chunk)
                if is_late and sys.platform != "win32":
                    remaining = remaining - 1 if is_ready else 0
            _leave_to_cat(stream, target)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    try:
        yield capture
    finally:
        os.close(sink)
        has_ended.set()
        thread.join()


def _is_readable(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], _POLL_SECONDS)[0])


def _write(target: int, data: bytes) -> None:
    while data:
        try:
            data = data[os.write(target, data) :]
        except BlockingIOError:
            time.sleep(_POLL_SECONDS)


def _leave_to_cat(source: BinaryIO, target: int) -> None:
    """Have `cat` relay for the jobs that outlive the command, or SIGPIPE would end them.

    It ends when the last of them closes its output.
    """
    subprocess.run(
        ["/bin/sh", "-c", "exec 3<&0; command -p cat <&3 &"],
        stdin=source,
        stdout=target,
        stderr=subprocess.DEVNULL,
        cwd="/",
        start_new_session=True,
        check=False,
    )


class _TerminalTwin:
    """A pseudo-terminal with the size and the modes of a real one."""

    def __init__(self, real: int) -> None:
        import termios

        self._real = real
        self.master, self.slave = os.openpty()
        self._modes = termios.tcgetattr(real)
        self._modes[1] &= ~termios.OPOST  # The real terminal turns "\n" into "\r\n".
        termios.tcsetattr(self.slave, termios.TCSANOW, self._modes)
        self._modes = termios.tcgetattr(self.slave)
        termios.tcsetwinsize(self.slave, termios.tcgetwinsize(real))

    def synchronise(self) -> None:
        """Take the real terminal's size, and give it the modes that the command has set.

        curses, for one, turns off the echo of keys through its output.
        """
        import termios

        with suppress(termios.error):
            termios.tcsetwinsize(self.master, termios.tcgetwinsize(self._real))
            if (modes := termios.tcgetattr(self.master)) != self._modes:
                self._modes = modes
                output_modes = termios.tcgetattr(self._real)[1]
                termios.tcsetattr(self._real, termios.TCSANOW, [modes[0], output_modes, *modes[2:]])
