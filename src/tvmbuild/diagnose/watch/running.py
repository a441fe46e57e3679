"""Run a command as it would run unwatched, and collect the evidence of how it ends."""

import ctypes
import os
import shutil
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tvmbuild.diagnose.watch import outputs, ptrace, tracer
from tvmbuild.diagnose.watch.tracer import ProcessTree
from tvmbuild.errors import UsageError

_PASSED_ON = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGUSR1", "SIGUSR2", "SIGTSTP")
_FROM_KEYS = ("SIGINT", "SIGQUIT", "SIGTSTP")
_SAME_SIGNAL_SECONDS = 0.1
_SETTLING_SECONDS = 0.2
"""How long the last stage of `command > >(tee log)`, say, is given to end with the command."""
_GRACE_SECONDS = 5
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class WatchedRun:
    status: int
    """Negative for a signal."""
    output: str
    """The end of its stdout, and then of its stderr."""
    is_output_cut: bool
    tree: ProcessTree | None
    """None where the command could not be traced."""


def watch(command: Sequence[str], stdout: int, stderr: int) -> WatchedRun:
    job = _Job()
    with outputs.captured(stdout, stderr) as (out, err), _handling(job.pass_on):
        status = job.run(command, out.descriptor, err.descriptor)
    if status == -signal.SIGINT:
        raise KeyboardInterrupt
    if job.is_terminated:
        signal.raise_signal(signal.SIGTERM)
    output = out.data if out is err else out.data + b"\n" + err.data
    return WatchedRun(status, output.decode(errors="replace"), out.is_cut or err.is_cut, job.tree)


@dataclass
class _Job:
    child: subprocess.Popen[bytes] | None = None
    tree: ProcessTree | None = None
    is_terminated: bool = False
    """We have been sent SIGTERM, and so must leave no process behind."""
    early_signals: list[int] = field(default_factory=list)

    def run(self, command: Sequence[str], stdout: int, stderr: int) -> int:
        """Return the command's status. What it leaves running is let go when the tracer ends."""
        program = Path(shutil.which(command[0]) or command[0])
        if not ptrace.IS_SUPPORTED or tracer.gains_privilege(program):
            return self._start(command, stdout, stderr, None).wait()
        (ready, says_ready), (hears_go, go) = os.pipe(), os.pipe()

        def wait_for_tracer() -> None:
            # SIGKILL cannot be passed on, so the kernel is asked to.
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            _restore_locale()
            os.write(says_ready, b"%d" % os.getpid())
            if os.read(hears_go, 1) == b"0":
                os.environ.setdefault("PYTHONFAULTHANDLER", "1")

        prctl = ctypes.CDLL(None).prctl
        with ThreadPoolExecutor(1) as thread:
            tracing = thread.submit(self._trace, ready, go)
            try:
                child = self._start(command, stdout, stderr, wait_for_tracer)
            finally:
                os.close(says_ready)
                os.close(hears_go)
            tracing.result()
        child.returncode = self.tree.status if self.tree else None
        return child.wait()

    def _start(
        self, command: Sequence[str], stdout: int, stderr: int, prepare: Callable[[], None] | None
    ) -> subprocess.Popen[bytes]:
        try:
            self.child = subprocess.Popen(
                command,
                # With no tracer, only Python itself can say where it has died.
                env=None if prepare else {"PYTHONFAULTHANDLER": "1", **os.environ},
                stdout=stdout,
                stderr=stderr,
                close_fds=False,
                preexec_fn=prepare,
            )
        except OSError as error:
            raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
        for number in self.early_signals:
            _send(self.child.pid, number)
            _stop_with_job(number)
        return self.child

    def _trace(self, ready: int, go: int) -> None:
        with os.fdopen(ready, "rb", buffering=0) as source, os.fdopen(go, "wb") as sink:
            if not (process := int(source.read(32) or 0)):
                return
            self.tree = ProcessTree(process) if ptrace.seize(process) else None
            sink.write(b"1" if self.tree else b"0")
        # If the exec has failed, it is for Popen to collect the status.
        if not (tree := self.tree) or ptrace.next_stop(process) is None:
            return
        tree.follow()
        tree.follow_rest(_SETTLING_SECONDS)
        if self.is_terminated:
            tree.follow_rest(_GRACE_SECONDS)
            for process in tree.living:
                _send(process, signal.SIGKILL)
            tree.follow_rest(_GRACE_SECONDS)

    def pass_on(self, number: int) -> None:
        """Send the command a signal that was meant for it, unless it has got that one too.

        A terminal, `timeout` and CI runners signal the whole process group, and `kill` only us.
        """
        self.is_terminated |= number == signal.SIGTERM
        if not self.child:
            self.early_signals.append(number)
            return
        root, since = self.child.pid, time.monotonic() - _SAME_SIGNAL_SECONDS
        time.sleep(_SAME_SIGNAL_SECONDS)
        living = {*self.tree.living} if self.tree else set()
        targets = {*living} if number == signal.SIGTERM else living & {root}
        is_untraced = root not in living and not (self.tree and self.tree.status is not None)
        if is_untraced and signal.Signals(number).name not in _FROM_KEYS:
            self.child.send_signal(number)
        for process in targets:
            if self.tree and self.tree.deliveries.get((process, number), 0) < since:
                _send(process, number)
        _stop_with_job(number)


def _stop_with_job(number: int) -> None:
    """Stop until SIGCONT if the signal is that of Ctrl-Z, since the shell waits for us to stop."""
    if signal.Signals(number).name == "SIGTSTP":
        handler = signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        signal.signal(number, handler)


@contextmanager
def _handling(handler: Callable[[int], None]) -> Iterator[None]:
    """Catch the signals that are for the command. One that is ignored, as by nohup, stays so."""
    before = {
        number: signal.signal(number, lambda number, _: handler(number))
        for number in signal.Signals
        if number.name in _PASSED_ON and signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def _send(process: int, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.kill(process, number)


def _restore_locale() -> None:
    """Take back the LC_CTYPE that Python sets for itself when it starts in the C locale."""
    given = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
    os.environ.pop("LC_CTYPE", None)
    for name, _, value in (entry.partition("=") for entry in given):
        if name == "LC_CTYPE":
            os.environ[name] = value
