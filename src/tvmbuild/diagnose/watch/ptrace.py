"""Linux's ptrace(2), as far as a watcher needs it."""

import ctypes
import os
import platform
import signal
import struct
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple


class RegisterLayout(NamedTuple):
    registers: Sequence[int]
    """For each of DWARF's register numbers, the index in the kernel's NT_PRSTATUS."""
    pc: int
    """The index of the program counter there."""
    sp: int
    """DWARF's number for the stack pointer."""
    link: int | None
    """DWARF's number for the register that a call puts its return address in, if not the stack."""


_LAYOUTS = {
    "x86_64": RegisterLayout((10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0), 16, 7, None),
    "aarch64": RegisterLayout(range(32), 32, 31, 30),
}
IS_SUPPORTED = sys.platform == "linux" and platform.machine() in _LAYOUTS and sys.maxsize > 1 << 32

FORK, VFORK, CLONE, EXEC, EXIT, STOP = 1, 2, 3, 4, 6, 128
"""The events at which a traced thread can stop."""

_CONT, _DETACH, _SETOPTIONS, _GETEVENTMSG, _GETSIGINFO = 7, 17, 0x4200, 0x4201, 0x4202
_SYSCALL, _GETREGSET, _SETREGSET, _SEIZE, _LISTEN = 24, 0x4204, 0x4205, 0x4206, 0x4208
_NT_PRSTATUS = 1
_X86_64_EXECVE = 59
_OWN_TRACEES = 0x40000000 | 0x20000000
"""__WALL and __WNOTHREAD: wait for threads too, and for no child of another thread of ours."""


def seize(process: int) -> bool:
    """Trace a process, to stop at its next exec. Return False where that is not possible.

    Tracing belongs to the calling thread. When that ends, the kernel lets every tracee run on.
    """
    return IS_SUPPORTED and not _call()(_SEIZE, process, None, 1 << EXEC)


def stop_at(thread: int, *events: int) -> None:
    _call()(_SETOPTIONS, thread, None, sum(1 << event for event in events))


def wait(*, block: bool = True) -> tuple[int, int]:
    """Return a thread and its wait status. Raise ChildProcessError if nothing is traced."""
    return os.waitpid(-1, _OWN_TRACEES | (0 if block else os.WNOHANG))


def next_stop(thread: int) -> int | None:
    """Return the signal of a thread's next stop, or None if it ends. `wait` still reports it."""
    try:
        news = os.waitid(os.P_PID, thread, os.WEXITED | os.WNOWAIT | _OWN_TRACEES)
    except ChildProcessError:
        return None
    return news.si_status if news and news.si_code == os.CLD_TRAPPED else None


def resume(thread: int, number: int = 0) -> None:
    _call()(_CONT, thread, None, number)


def leave_stopped(thread: int) -> None:
    """Keep a thread in the stop of job control, from which SIGCONT wakes it."""
    _call()(_LISTEN, thread, None, None)


def detach(thread: int) -> None:
    _call()(_DETACH, thread, None, None)


def exit_status(thread: int) -> int:
    """Return the wait status of a thread that has stopped at its exit."""
    return int.from_bytes(_fetch(_GETEVENTMSG, thread, 8), "little")


def was_sent(thread: int) -> bool:
    """Return whether the signal that a thread has stopped for came from a program."""
    code: int = struct.unpack_from("iii", _fetch(_GETSIGINFO, thread, 128))[2]
    return code <= 0


def registers(thread: int) -> tuple[RegisterLayout, int, dict[int, int]]:
    """Return the layout, the program counter, and the other registers by DWARF's numbers."""
    layout = _LAYOUTS[platform.machine()]
    words = (ctypes.c_uint64 * 64)()
    _transfer(_GETREGSET, thread, words)
    values = {register: words[index] for register, index in enumerate(layout.registers)}
    return layout, words[layout.pc], values


def exec_untraced(process: int, path: int, arguments: int, variables: int) -> bool:
    """Have a process that is stopped at its exec call execve again, without us. x86-64 only.

    The program's first system call is turned into that one. Return whether it was.
    """
    if platform.machine() != "x86_64":
        return False
    for _ in ("the return from the exec", "the entry to the first system call"):
        _call()(_SYSCALL, process, None, None)
        if next_stop(process) != signal.SIGTRAP:
            return False
    words = (ctypes.c_uint64 * 27)()
    _transfer(_GETREGSET, process, words)
    words[12:16] = [variables, arguments, path, _X86_64_EXECVE]  # rdx, rsi, rdi and orig_rax
    _transfer(_SETREGSET, process, words)
    detach(process)
    return True


def _transfer(request: int, thread: int, words: "ctypes.Array[ctypes.c_uint64]") -> None:
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(words), ctypes.sizeof(words))
    if _call()(request, thread, _NT_PRSTATUS, vector):
        raise OSError(ctypes.get_errno(), "cannot reach the registers")


def _fetch(request: int, thread: int, size: int) -> bytes:
    answer = ctypes.create_string_buffer(size)
    _call()(request, thread, None, answer)
    return answer.raw


@cache
def _call() -> Callable[[int, int, object, object], int]:
    function = ctypes.CDLL(None, use_errno=True).ptrace
    function.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
    function.restype = ctypes.c_long
    return function
