"""What is known of a crash, whether from a log or from a watched run."""

import posixpath
import re
from dataclasses import dataclass
from typing import NamedTuple

SIGNALS = ("SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE", "SIGTRAP")
"""The signals by which a program dies of its own fault."""
NULL = "0x0"
"""The function of a frame at address 0."""

_SYSTEM_FILE = re.compile(
    r"(?:^|/)(?:lib(?:c|m|pthread|stdc\+\+|gcc_s|c\+\+|c\+\+abi|system_\w+)[.-]|ld-linux|dyld$)"
    r"|^\.\.?/(?:signal|sysdeps|malloc|nptl|stdlib|string|libio|assert|elf)/|libsupc\+\+"
)
_SYSTEM_FUNCTION = re.compile(
    r"(?:__GI_|_+)?(?:libc_)?(?:raise|abort|free|malloc|gsignal|pthread_kill\w*|kill|mem(?:cpy|move|"
    r"set|cmp)\w*|str(?:len|cmp)\w*|int_free|malloc_printerr|sigtramp|restore_rt)$"
    r"|std::|__gnu_cxx::|__cxa_|_Unwind_|operator (?:new|delete)|faulthandler_|TVMFFISegFault"
)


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
    def name(self) -> str:
        """The function without its return type and its parameters."""
        text, count = self.function.replace("(anonymous namespace)", "{anonymous}"), 1
        while count:
            text, count = re.subn(r"<[^<>]*>", "", text)
        words = text.partition("(")[0].split()
        return " ".join(words) if words[:1] == ["operator"] else "".join(words[-1:])

    @property
    def file_name(self) -> str:
        return self.file.replace("\\", "/").rpartition("/")[2]


@dataclass(frozen=True)
class Crash:
    signal: str | None = None
    exception: str | None = None
    """The last line of a Python traceback, from the exception's name on."""
    messages: tuple[str, ...] = ()
    """The lines that may report an error, without those that are only warnings."""
    stack: tuple[StackFrame, ...] = ()
    """The native frames of the thread that took the signal, the innermost first."""
    python_stack: tuple[StackFrame, ...] = ()
    """The innermost first."""
    caught: frozenset[str] = frozenset()
    """The messages that report a failed import, and do not end a traceback."""

    @property
    def own_frames(self) -> list[StackFrame]:
        """The native frames that are known and are not the system's, the innermost first."""
        return [frame for frame in self.stack if any(frame) and not frame.is_system]


def top_folder(path: str) -> str | None:
    """Return the installed package's folder that a path leads into, as `torch` in `torch/x.so`."""
    found = re.match(r"[\w.]+?(?=\.libs/|/|\.)", in_site(path) or "")
    return found[0] if found else None


def in_site(path: str) -> str | None:
    """Return the part of a path below its site-packages folder, on whichever machine that was."""
    *before, inside = re.split(r"(?:site|dist)-packages/", path.replace("\\", "/"))
    return posixpath.normpath(inside) if before else None
