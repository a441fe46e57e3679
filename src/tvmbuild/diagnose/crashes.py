"""What is known of a crash, whether from a log or from a watched run."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

SIGNALS = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP")
"""The signals by which a program dies of its own fault."""
NULL = "0x0"
"""The function of a frame at address 0."""
LIBRARY_SUFFIX = r"\.(?:so(?:\.\d+)*|dylib|pyd|dll|DLL)(?![\w/\\])"
LIBRARY = re.compile(
    rf"""(?<![^\s"'`()\[<,=])(?!ld\.so\b)[^\s"'`()\[,=]{{1,500}}?{LIBRARY_SUFFIX}""",
)
"""The name or the path of a shared library, as a word of a message."""

_SYSTEM_FILE = re.compile(
    r"(?:^|/)(?:lib(?:c|m|pthread|stdc\+\+|gcc_s|c\+\+|c\+\+abi|system_\w+)[.-]|ld-linux|dyld$)"
    r"|^\.\.?/(?:signal|sysdeps|malloc|nptl|stdlib|string|libio|assert|elf)/|libsupc\+\+"
)
_SYSTEM_FUNCTION = re.compile(
    r"(?:__GI_|_+)?(?:libc_)?(?:raise|abort|free|malloc|gsignal|pthread_kill\w*|kill|mem(?:cpy|move|"
    r"set|cmp)\w*|str(?:len|cmp)\w*|int_free|malloc_printerr|sigtramp|restore_rt)$"
    r"|std::|__gnu_cxx::|__cxa_|_Unwind_|operator (?:new|delete)|faulthandler_|TVMFFISegFault"
)
_STANDARD_MODULE = re.compile(r"<frozen |(?:^|[/\\])(?:ctypes|importlib)[/\\]|[/\\]imp\.py$")
_LOADING = re.compile(r"_GLOBAL__sub_I_|__cxx_global_var_init|call_init|_dl_init|PyInit_|dlopen")


class StackFrame(NamedTuple):
    function: str
    """Demangled. Empty where it is not known."""
    file: str = ""
    """The binary, or else the source file."""

    @property
    def is_system(self) -> bool:
        """Whether it is in the C or C++ library, which crashes only on what it is given."""
        return bool(_SYSTEM_FILE.search(self.file) or _SYSTEM_FUNCTION.match(self.name))

    @property
    def is_in_library(self) -> bool:
        """Whether `file` names a shared library, and not a program or a source file."""
        return bool(re.search(LIBRARY_SUFFIX, self.file_name))

    @property
    def name(self) -> str:
        """The function without its return type and its parameters."""
        text, count = self.function.replace("(anonymous namespace)", "{anonymous}"), 1
        while count:
            text, count = re.subn(r"<[^<>]*>", "", text)
        words = text.partition("(")[0].split()
        return " ".join(words) if words[:1] == ["operator"] else "".join(words[-1:])

    @property
    def file_name(self) -> str:
        return file_name(self.file)


CallStack = tuple[StackFrame, ...]
"""Frames, the innermost first."""


@dataclass(frozen=True)
class Crash:
    signal: str | None = None
    exception: str | None = None
    """The last line of a Python traceback, from the exception's name on."""
    messages: Mapping[str, CallStack] = field(default_factory=dict)
    """The lines that may report an error. One that ends a traceback has that traceback's frames."""
    stack: CallStack = ()
    """The native frames of the thread that took the signal."""
    python_stack: CallStack = ()
    caught: frozenset[str] = frozenset()
    """The messages that report a failed import, and do not end a traceback."""
    warnings: tuple[str, ...] = ()
    """The lines that are only warnings, but speak of an import."""
    is_trap: bool = False
    """A watched process was sent its signal, or ran an instruction that is there to raise one."""

    @cached_property
    def own_frames(self) -> list[StackFrame]:
        """The native frames that are known and are not the system's, the innermost first."""
        return [frame for frame in self.stack if any(frame) and not frame.is_system]

    @property
    def is_native(self) -> bool:
        """Whether the process died in native code. An exception may list native frames too."""
        return self.signal in SIGNALS or bool(self.stack and not self.exception)

    @property
    def is_loading(self) -> bool:
        """Whether the process died while a library was being loaded."""
        in_importlib = any("importlib._bootstrap" in frame.file for frame in self.python_stack[:1])
        return in_importlib or any(_LOADING.search(frame.function) for frame in self.stack)


def outside_standard_library(python_stack: CallStack) -> list[StackFrame]:
    """Return the frames without those of importlib and ctypes, which only load for others."""
    return [frame for frame in python_stack if not _STANDARD_MODULE.search(frame.file)]


def file_name(path: str) -> str:
    return path.replace("\\", "/").rpartition("/")[2]


def top_folder(path: str) -> str | None:
    """Return the installed package's folder that a path leads into, as `torch` in `torch/x.so`."""
    found = re.match(r"\w[\w.]*?(?=\.libs/|/|\.)", in_site(path) or "")
    return found[0] if found else None


def in_site(path: str) -> str | None:
    """Return the part of a path below its site-packages folder, on whichever machine that was."""
    *before, inside = re.split(r"(?:site|dist)-packages/+", path.replace("\\", "/"))
    return posixpath.normpath(inside) if before else None
