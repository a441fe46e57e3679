"""Follow a command and its descendants, and record those that crash or fail.

A tracer sees a signal before any handler does. That matters because TVM installs a handler in
place of Python's, and a parent needs no privilege to trace its own child.
"""

import os
import re
import signal
import stat
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tvmbuild.diagnose.crashes import SIGNALS
from tvmbuild.diagnose.watch import link_maps, memory, ptrace
from tvmbuild.diagnose.watch.link_maps import LoaderState
from tvmbuild.diagnose.watch.memory import MappedFile
from tvmbuild.dists.scanning import read_loose
from tvmbuild.errors import InputError

_STACK_BYTES = 1 << 20
_MOST_DEATHS = 8
_TRAPS = (b"\x0f\x0b", b"\0\0\0\0")
"""ud2 of x86-64, and udf of aarch64."""
_TRACING_SYMBOLS = {"ptrace", "__asan_init", "__lsan_init"}
"""A debugger traces its child, and LeakSanitizer its own threads. A thread has only one tracer."""
_PRELOADED_SANITIZER = re.compile(rb"(?:^|\0)LD_PRELOAD=[^\0]*[._/b][al]san[.-]")


@dataclass(frozen=True)
class Fault:
    """A thread at the moment at which it took a signal."""

    signal: int
    layout: ptrace.RegisterLayout
    pc: int
    registers: Mapping[int, int]
    stack: bytes
    """The memory from the stack pointer upwards."""
    files: Sequence[MappedFile]
    is_trap: bool
    """The signal was sent by a program, or raised by an instruction that is there to raise it."""


class Death(NamedTuple):
    """A process that died of its own fault."""

    fault: Fault
    loader: LoaderState | None


@dataclass
class ProcessTree:
    """The traced processes of one command, and what has become of them."""

    root: int
    status: int | None = None
    """The command's, negative for a signal. None until it has ended under the tracer."""
    living: set[int] = field(default_factory=set)
    deliveries: dict[tuple[int, int], float] = field(default_factory=dict)
    """When each living process last got each signal."""
    deaths: list[Death] = field(default_factory=list)
    """The command's own, and then the earliest others."""
    death_count: int = 0
    killed_count: int = 0
    """How many of the command's descendants got SIGKILL, which is no fault of their own."""
    failed_programs: set[str] = field(default_factory=set)
    """The names of the programs that have ended with another status than 0."""
    loaders: dict[bool, LoaderState] = field(default_factory=dict)
    """The state of the process that loaded most, among those that failed and among the others."""
    unwatched: dict[str, str] = field(default_factory=dict)
    """The programs that cannot run as usual under a tracer, each with the reason."""
    _faults: dict[int, Fault] = field(default_factory=dict)

    def follow(self) -> None:
        """Let the command run to its end. Call it from the thread that has seized it."""
        self.living.add(self.root)
        with suppress(ChildProcessError):
            while self.status is None:
                self._take(*ptrace.wait())

    def follow_rest(self, seconds: float) -> None:
        """Give the processes that outlive the command this long to end."""
        deadline = time.monotonic() + seconds
        with suppress(ChildProcessError):
            while time.monotonic() < deadline:
                thread, status = ptrace.wait(block=False)
                if thread:
                    self._take(thread, status)
                else:
                    time.sleep(0.005)

    def _take(self, thread: int, status: int) -> None:
        if not os.WIFSTOPPED(status):
            if thread == self.root:
                self.status = os.waitstatus_to_exitcode(status)
            elif thread in self.living and os.waitstatus_to_exitcode(status) == -signal.SIGKILL:
                self.killed_count += 1
            self.living.discard(thread)
            return
        number, event = os.WSTOPSIG(status), status >> 16
        if event == ptrace.STOP and number != signal.SIGTRAP:
            ptrace.leave_stopped(thread)
            return
        # Another thread may have ended the process meanwhile, and a crash may have damaged memory.
        with suppress(OSError, struct.error, LookupError):
            if event == ptrace.EXEC:
                self._at_exec(thread)
            elif event == ptrace.STOP:  # A new one. Its parent's event can come after its end.
                self.living.add(_process_of(thread))
            elif event == ptrace.EXIT:
                self._at_exit(thread)
            elif not event:
                self._at_signal(thread, number)
        ptrace.resume(thread, 0 if event else number)

    def _at_exec(self, process: int) -> None:
        ptrace.stop_at(process, ptrace.FORK, ptrace.VFORK, ptrace.CLONE, ptrace.EXEC, ptrace.EXIT)
        self._faults.pop(process, None)
        folder = Path(f"/proc/{process}")
        name = os.fsdecode((folder / "comm").read_bytes()).strip()
        try:
            program, variables = (folder / "exe").readlink(), (folder / "environ").read_bytes()
        except PermissionError:
            self.unwatched[name] = "it may not be read; if it is set-uid, it got no privilege"
            return
        if gains_privilege(program):
            if not _restart_untraced(process):
                self.unwatched[name] = "it is set-uid, and got no privilege under the tracer"
                return
            self.unwatched[name] = "it is set-uid"
        elif _uses_ptrace(program) or _PRELOADED_SANITIZER.search(variables):
            ptrace.detach(process)
            self.unwatched[name] = "it needs ptrace itself"
        else:
            return
        self.living.discard(process)

    def _at_signal(self, thread: int, number: int) -> None:
        process = _process_of(thread)
        self.deliveries[process, number] = time.monotonic()
        if number not in _fatal_signals():
            return
        # A handler prints what it can and then raises the signal again, from elsewhere.
        earlier = self._faults.get(process)
        if earlier and earlier.signal == number and ptrace.was_sent(thread):
            return
        layout, pc, registers = ptrace.registers(thread)
        stack, files, is_trap = b"", [], ptrace.was_sent(thread)
        with suppress(OSError), memory.of_thread(thread) as view:
            files = view.files
            # After a stack overflow the pointer is outside the stack, and there is only one frame.
            stack = view.read(registers[layout.sp], _STACK_BYTES)
            is_trap = is_trap or view.read(pc, 4).startswith(_TRAPS)
        self._faults[process] = Fault(number, layout, pc, registers, stack, files, is_trap)

    def _at_exit(self, thread: int) -> None:
        """Record a process as it ends, while its memory can still be read."""
        status = os.waitstatus_to_exitcode(ptrace.exit_status(thread))
        if not status and thread not in self.living:
            return
        process = _process_of(thread)
        fault = self._faults.pop(process, None)
        # Some handlers end the process with the status that a shell gives to their signal.
        if fault and status in (-fault.signal, 128 + fault.signal):
            self.death_count += 1
            if process == self.root:
                self.deaths.insert(0, Death(fault, _loader_state(thread)))
            elif len(self.deaths) < _MOST_DEATHS:
                self.deaths.append(Death(fault, _loader_state(thread)))
            return
        has_failed = status != 0
        if has_failed:
            self.failed_programs.add(Path(f"/proc/{thread}/exe").readlink().name)
        largest = self.loaders.get(has_failed)
        # The loader's list also has the vDSO.
        if state := _loader_state(thread, more_than=len(largest.loads) + 1 if largest else 0):
            self.loaders[has_failed] = state


def gains_privilege(program: Path) -> bool:
    """Return whether running a program would change our user or group, or give us capabilities."""
    with suppress(OSError):
        status = program.stat()
        if status.st_mode & stat.S_ISUID and status.st_uid != os.geteuid():
            return os.geteuid() != 0
        if status.st_mode & stat.S_ISGID and status.st_gid != os.getegid():
            return os.geteuid() != 0
        return os.geteuid() != 0 and "security.capability" in os.listxattr(program)
    return False


def _restart_untraced(process: int) -> bool:
    """Start a program over with no tracer, since the kernel gives a traced one no privilege."""
    layout, _, registers = ptrace.registers(process)
    with memory.of_thread(process) as view:
        # A new program's stack holds argc, then argv and the environment, each ended by a null.
        arguments = registers[layout.sp] + 8
        (count,) = view.words(registers[layout.sp], 1)
        path = view.auxiliary_vector[memory.AT_EXECFN]
    return ptrace.exec_untraced(process, path, arguments, arguments + 8 * (count + 1))


@cache
def _uses_ptrace(program: Path) -> bool:
    def names() -> Iterator[str]:
        for native in read_loose(program).natives:
            yield from (symbol.name for symbol in (*native.binary.imports, *native.binary.exports))

    try:
        return not _TRACING_SYMBOLS.isdisjoint(names())
    except InputError:
        return False


def _loader_state(thread: int, more_than: int = 0) -> LoaderState | None:
    """Return the loader's state, if it can be read and its list has more entries than given."""
    with suppress(OSError, struct.error, LookupError), memory.of_thread(thread) as view:
        objects = link_maps.loaded_objects(view)
        if len(objects) > more_than:
            return link_maps.state(view, objects)
    return None


def _process_of(thread: int) -> int:
    status = Path(f"/proc/{thread}/status").read_bytes()
    return int(re.findall(rb"(?m)^Tgid:\s*(\d+)", status)[0])


@cache
def _fatal_signals() -> set[int]:
    return {signal.Signals[name] for name in SIGNALS}
