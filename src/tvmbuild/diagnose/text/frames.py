"""Native frames: one from each line of a backtrace, and then the order in which they stand.

Every debugger and crash handler prints a mark, such as `#3` or `@`, and then some of an address, a
binary, a function and a source line. They differ in which parts they give and in what order, so
each part is found by its own shape, and the function is what remains.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose.crashes import LIBRARY, NULL, CallStack, StackFrame

_MARK = re.compile(
    r"""(?<![^\s\]:])(?:
        (?:\#|\[bt\]\ \(|\[\ ?)(?P<number>\d{1,6})[:)\]]?\s+(?![\d.]+\s|[\[\#]|File\ ")
      | (?<!:)(?P<bare>\d{1,4})[:\#]?\s+(?=0x\w{6}|[^\s(]+\s+0x\w{4,}\ |[\w~]+::|_Z|\S+\.so\b)
      | (?:@|==\d+==\s+(?:at|by))\s+(?=0x\w{6})
      | Binary\ file\ | segfault\ at\ | C\ +(?=\[\S+\+0x)
      | (?<!\S)(?=[^\s(]+\([\w.]*\ ?(?:\+\ ?0x\w+)?\)\ ?\[0x)
    )""",
    re.VERBOSE,
)
_ADDRESS = re.compile(r"(?<![=+\w])(?<!\+ )0x[0-9a-fA-F]+\b")
_BINARY = re.compile(
    r"""^(?:Object\ )?"(?P<quoted>[^"]+)"
      | \ from\ (?P<gdb>\S.*)$
      | (?P<lldb>(?<!\S)[^`\s]+)`
      | ^(?P<called>[^\s(]+)(?=\(.*\)\ ?\[0x)
      | ^(?P<first>\S+)(?=\s+0x[0-9a-f]{4,}\ )""",
    re.VERBOSE,
)
_SOURCE_LINE = re.compile(r"\(?(?:at )?(?<![^\s(])(?P<file>[^\s(:]+\.\w{1,3}):\d+(?::\d+)?\)?")
_FILLER = re.compile(r"^(?:[\s,:\[\]+]|(?:in|at)\b|\(unknown\)|\d+\b)+")
_AFTER_FUNCTION = re.compile(r" ?\+ ?(?:0x\w+|\d+)| \(|\s+(?:in|at)\s*$| ?\[\]")
_ENCLOSED = re.compile(r"^\((.*?) ?(?:\+ ?0x\w+)?\) ?\[\].*")

_HANDLER = re.compile(
    r"<signal handler called>|_sigtramp|__restore_rt|_Py_DumpStack|^faulthandler_|backtrace_handler"
    r"|(?i:seg_?fault|sig(?:nal|segv)?|failure_?signal)_?(?i:handler)|PrintStackTrace"
)
_HANDLER_DEPTH = 16
_LANDMARKS = [
    _HANDLER,
    re.compile(r"^(?:__GI_)?(?:raise|abort)$|pthread_kill"),
    re.compile(r"_GLOBAL__sub_I_|__cxx_global_var_init"),
    re.compile(r"^call_init$|^_dl_init$"),
    re.compile(r"dlopen|dl_open"),
    re.compile(r"^_?Py(?:Eval|Run)_"),
    re.compile(r"^(?:main|_start|__libc_start\w+|Py_\w*Main|start_thread|_*clone3?)$"),
]
"""Functions whose place on a stack is known, from the innermost to the outermost."""


class FrameLine(NamedTuple):
    frame: StackFrame
    number: int | None = None


def parse(line: str) -> FrameLine | None:
    """Return the native frame on a line, if the line is one."""
    if not (mark := _MARK.search(line)):
        return None
    rest = line[mark.end() :].replace("(anonymous namespace)", "{anonymous}")
    address = _ADDRESS.search(rest)
    file, rest = _without_binary(rest)
    if source := _SOURCE_LINE.search(rest):
        rest = rest[: source.start()] + rest[source.end() :]
    function = _function(rest)
    # Docker, ninja and others number their lines too.
    is_call = bool(source and "(" in rest) or "<signal handler" in rest
    if not (address or is_call or "Binary file" in mark[0] or re.match(r"[\w~]+::\S", function)):
        return None
    digits = mark["number"] or mark["bare"]
    number = int(digits) if digits else None
    if address and not int(address[0], 16) and not function:
        return FrameLine(StackFrame(NULL), number)
    if mark[0].startswith("segfault"):  # The kernel's line has only addresses and the binary.
        function = ""
    return FrameLine(StackFrame(function, file or (source["file"] if source else "")), number)


def _without_binary(text: str) -> tuple[str, str]:
    if (found := _BINARY.search(text)) and not found[0].startswith("0x"):
        path = found[found.lastgroup or 0]
    elif found := LIBRARY.search(text):
        path = found[0]
    else:
        return "", text
    return "" if path == "???" else path, f"{text[: found.start()]} {text[found.end() :]}"


def _function(text: str) -> str:
    text = _FILLER.sub("", _ADDRESS.sub("", text))
    text = _AFTER_FUNCTION.split(_ENCLOSED.sub(r"\1", text), maxsplit=1)[0].strip()
    is_unknown = text.startswith(("?", "<unknown", "(", "n/a", "0x")) and "@" not in text
    return "" if is_unknown else demangle(text.partition("@@GLIBC")[0])


def innermost_first(lines: Sequence[FrameLine], *, is_outermost_first: bool = False) -> CallStack:
    """Return the frames that were running when the signal came, without those of its handler."""
    if all(line.number is not None for line in lines):
        frames = [line.frame for line in sorted(lines, key=lambda line: line.number or 0)]
    else:
        frames = [line.frame for line in lines]
        if is_outermost_first or _runs_inwards(frames):
            frames.reverse()
    near = enumerate(frames[:_HANDLER_DEPTH])
    start = max((index + 1 for index, frame in near if _HANDLER.search(frame.name)), default=0)
    marks = (i + 1 for i, frame in enumerate(frames) if frame.function.startswith("<signal"))
    if called := max(marks, default=0):
        return tuple(frames[called:])
    # A stripped handler has nameless frames, and the kernel enters it through one in libc.
    for index, frame in enumerate(frames[start : start + 4] if start else [], start):
        if frame.function:
            break
        if frame.is_system:
            return tuple(frames[index + 1 :])
    return tuple(frames[start:])


def _runs_inwards(frames: Sequence[StackFrame]) -> bool:
    """Return whether unnumbered frames are listed from the outermost to the innermost."""
    depths = [_depth(frame) for frame in frames]
    known = [depth for depth in depths if depth is not None]
    if len(set(known)) > 1:
        return known[0] > known[-1]
    if not known or (depths[0] is None) == (depths[-1] is None):
        return False
    is_inner = known[0] < 2
    return is_inner == (depths[-1] is not None)


def _depth(frame: StackFrame) -> int | None:
    name = frame.name
    return next((depth for depth, known in enumerate(_LANDMARKS) if known.search(name)), None)
