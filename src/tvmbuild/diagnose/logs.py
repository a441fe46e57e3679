"""From the text of a crash to its signal, messages and stacks.

No pattern is tied to the start of a line, since logs put timestamps, ranks and levels there.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO

import msgspec

from tvmbuild import documents
from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose.crashes import NULL, SIGNALS, Crash, StackFrame
from tvmbuild.errors import InputError

MAX_SIZE = 64 << 20
TEXT_REMEDY = "unpack or convert it first, as in `zcat LOG | tvmbuild diagnose`"
_LONGEST_LINE = 4000
_OVERLAP = 1000
_CONTROL_CHARACTERS = [chr(code) for code in range(32) if chr(code) not in "\a\b\t\n\f\r\x1b"]
_LINES_BEFORE_SIGNAL = 8

# GitHub's raw logs and some pastes keep a colour code without its escape character.
_COLOUR = re.compile(r"(?:\x1b|\\x1b|\\u001b|\\033|\^\[|␛)\[[0-9;?]{0,40}[A-Za-z]|\[[0-9;]{1,20}m")
# A logger that writes JSON, or the repr of an exception, puts a whole traceback on one line.
_ESCAPED_TRACEBACK = re.compile(r"Traceback \(most recent call last\):\\n.*")
# gdb breaks a frame at the terminal's width, and rich breaks a message there.
_WRAPPED = re.compile(r"^#\d+ .*(?:\n {3,4}\S.*)+|undefined symbol: ?\n(?=_Z)", re.MULTILINE)
_FROM_WEB_PAGES = str.maketrans("\xa0\u2018\u2019\u201c\u201d", " ''\"\"")
_TVM_HANDLER = re.compile(r"Segfault encountered|encountered a Segfault")
_SIGNAL_WORDS = {
    "SIGSEGV": rf"[Ss]egmentation [Ff]ault|{_TVM_HANDLER.pattern}|exception: access violation"
    r"|EXC_BAD_ACCESS|exit(?:ed with)? (?:code|status):? (?:139|-11)\b",
    "SIGBUS": r"[Bb]us error",
    "SIGABRT": r"Aborted(?: \(core dumped\)|$|  )|Abort trap|terminate called"
    r"|terminating (?:due|with)|exit(?:ed with)? (?:code|status):? (?:134|-6)\b",
    "SIGILL": r"[Ii]llegal (?:hardware )?instruction",
    "SIGFPE": r"Floating point exception",
}
_SIGNAL = re.compile(
    "|".join(f"(?P<{name}>{words})" for name, words in _SIGNAL_WORDS.items())
    + rf"|\b(?P<named>{'|'.join(SIGNALS)})\b"
)
_DEATH = re.compile(
    r"(?i)receiv|kill|died|exit|fatal|terminat|interrupt|caught|crash|core|fail|error|abort|fault"
    r"|EXC_|signal:? \(?(?:\d|SIG)|^\W*SIG\w+\W*$"
)
"""Without such a word, a line only mentions a signal, as in "installed a handler for SIGSEGV"."""
_IMPORT_FAILURE = re.compile(r"\b(?:Import|OS)Error\b")
_EXCEPTION = re.compile(r"(?<![\w.:'\"])(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception)(?:: .*|$)")
_ANY_EXCEPTION = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*(?:: .*)?$")
_TELLING = (
    *("error", "exception", "symbol", "not found", "not loaded", "regist", "what()", "numpy"),
    *("fault", "sig", "abort", "terminat", "exit", "illegal", "bad_access", "hread", ".py:"),
    "cannot open",
)
"""A line with none of these is passed over, which is many times faster than any pattern."""
_SOURCE = re.compile(r"\b(?:raise|except) ")
_MESSAGE = re.compile(
    r"(?i)error|exception|symbol|not found|not loaded|cannot open|regist|what\(\)|numpy"
)
_WARNING = re.compile(r"\wWarning: |\bWARN(?:ING)?\b|\bwarn\(|\bW\d{4} |: W \w+/")
_CHAINED = re.compile(r"During handling of the above|was the direct cause")
_ORDINARY = re.compile(
    r"(?:Key|Index|Name|Value|Type|Assertion|ZeroDivision|FileNotFound|Permission|Syntax)Error\b"
)
"""The exceptions by which no program reports that a worker, or an earlier import, has failed."""

# TVM's handler prints native frames in the form of Python's.
_FILE_LINE = re.compile(r'File "(?P<file>[^"]*)", line (?:\d+|\?+),? in (?P<function>.*)')
_OTHER_PYTHON = re.compile(  # pytest and IPython
    r"(?<!\S)(?P<file>\S+\.py):\d+(?:[:,] in (?P<function>\S+)|$)"
)
_NATIVE = [
    re.compile(pattern)
    for pattern in (
        # lldb, gdb, a macOS report, faulthandler from Python 3.14, and glibc's backtrace_symbols.
        r"frame #(?P<number>\d+): (?P<address>0x\w+)(?: (?P<file>[^`\s]+)`(?P<function>.*))?",
        r"(?<!\S)#(?P<number>\d+) +(?![\d. ]+ | )"
        r"(?:(?P<address>0x\w+) (?:in )?)?(?P<gdb>.*[()>].*)",
        r"(?<!\S)(?P<number>\d+) +(?P<file>\S+)\s+(?P<address>0x[0-9a-f]+) "
        r"(?P<function>.+ \+ \d+|\?+$)",
        r'Binary file "(?P<file>[^"]*)"(?:, at (?P<function>[^+ ]*))?',
        r"(?<!\S)(?P<file>[^\s(]+)\((?P<function>[\w.]*)\+0x\w+\) ?\[(?P<address>0x\w+)\]",
    )
]
_THREAD = re.compile(
    r"Thread (?P<gdb>\d+) \(|Thread \d+ Crashed|\* thread #|(?P<other>Thread \d+:|  thread #\d+)"
)
_RECEIVED = re.compile(r"Thread (\d+) \"[^\"]*\" received signal")


def read(stream: BinaryIO, name: str) -> str:
    """Return a log's text. PowerShell's `>` writes UTF-16."""
    data = stream.read(MAX_SIZE + 1)
    if len(data) > MAX_SIZE:
        raise InputError(
            f"{name} is larger than {MAX_SIZE >> 20} MiB", "give its end: tail -n 5000 LOG"
        )
    text = documents.decoded(data, errors="replace")
    if data.startswith(b"\x7fELF"):
        raise InputError(
            f"{name} is a binary file, and not the text of a crash",
            "for a core file, save what `gdb -batch -ex bt PROGRAM CORE` prints",
        )
    # One byte in ten of compressed data is such a character, and every other byte of UTF-16.
    if sum(map(text.count, _CONTROL_CHARACTERS)) > len(text) / 20:
        raise InputError(f"{name} is compressed, binary, or not in UTF-8", TEXT_REMEDY)
    return text


def has_unreadable_part(text: str) -> bool:
    """Return whether a crash could be hidden in bytes that were not decoded as text."""
    return "\0" in text or text.count("\ufffd") > len(text) / 10


def parse(text: str) -> Crash:
    if report := _apple_report(text):
        return report
    reader = _LogReader()
    for line in _as_printed(text).splitlines():
        # A pattern's time can grow with the square of a line's length, so long ones go in pieces.
        for start in range(0, max(len(line) - _OVERLAP, 1), _LONGEST_LINE - _OVERLAP):
            reader.take(line[start : start + _LONGEST_LINE].rstrip())
    # A debugger may have printed every thread, or one thread twice.
    stacks = [stack for stack in reader.stacks if stack.frames]
    chosen = max(reversed(stacks), key=lambda s: (s.crashed, len(s.frames) > 1), default=_Stack())
    return Crash(
        reader.signal,
        reader.exception,
        tuple(line for line, at in reader.messages.items() if at >= reader.start),
        tuple(_below_handler(chosen.frames)),
        tuple(reader.python if reader.section == "dumped" else reversed(reader.python)),
        frozenset(reader.caught),
    )


def _as_printed(text: str) -> str:
    """Return the text without what terminals, loggers and web pages have done to it."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    text = text if text.isascii() else text.translate(_FROM_WEB_PAGES)
    text = _ESCAPED_TRACEBACK.sub(
        lambda found: "\n" + found[0].replace("\\n", "\n").replace('\\"', '"'), text
    )
    return _WRAPPED.sub(lambda found: re.sub(r" ?\n *", " ", found[0]), text)


@dataclass
class _Stack:
    crashed: bool = True
    frames: list[StackFrame] = field(default_factory=list)


@dataclass
class _LogReader:
    signal: str | None = None
    exception: str | None = None
    messages: dict[str, int] = field(default_factory=dict)
    """Each with its `position`, which counts the lines that are not frames."""
    caught: set[str] = field(default_factory=set)
    position: int = 0
    start: int = 0
    """Where the crash begins. The process has lived through whatever is reported before it."""
    has_died: bool = False
    chain: int = 0
    """Where the latest traceback begins, with those that it is chained to."""
    is_chained: bool = False
    stacks: list[_Stack] = field(default_factory=lambda: [_Stack()])
    python: list[StackFrame] = field(default_factory=list)
    section: str = ""
    """What the `File` lines are: a `traceback`, TVM's `native` frames, faulthandler's `dumped`
    thread, or, under `skipped`, its other threads."""
    column: int = 0
    """Where the traceback's first line began, which is where its last one will."""
    thread: str = "1"
    is_dumping: bool = False

    def take(self, line: str) -> None:
        if found := _FILE_LINE.search(line):
            self._file_line(found["function"], found["file"])
        elif (column := line.find("Traceback (most recent call last)")) >= 0:
            self.section, self.column, self.python = "traceback", column, []
            self.chain = self.chain if self.is_chained else self.position + 1
            self.is_chained = False
        elif "(most recent call first)" in line:
            self.is_dumping = "Current thread" in line or "Stack (" in line
            if self.is_dumping and "C stack" not in line:
                self.section, self.python = "dumped", []
        elif not (("0x" in line or "#" in line) and self._native(line)):
            self._other(line)

    def _file_line(self, function: str, file: str) -> None:
        if self.section == "native":
            function = "" if function.startswith("0x") else demangle(function)
            self._add(StackFrame(function, "" if file == "<unknown>" else file))
        elif self.section != "dumped" or self.is_dumping:
            self.python.append(StackFrame(function, file))

    def _native(self, line: str) -> bool:
        found = next(filter(None, (pattern.search(line) for pattern in _NATIVE)), None)
        if not found:
            return False
        parts = {key: value or "" for key, value in found.groupdict().items()}
        function, file = parts.get("function", ""), parts.get("file", "")
        if "gdb" in parts:
            if not (parts["address"] or re.search(r"\) (?:at|from) |<signal", line)):
                return False  # Docker numbers the lines of a build so.
            function, file = _gdb_frame(parts["gdb"])
        if parts.get("number") == "0" and self.stacks[-1].frames:
            self.stacks.append(_Stack())
        function = re.split(r" \+ \d| at \S+:\d", function)[0]
        if re.fullmatch(r"0x0+", parts.get("address", "")):
            function, file = NULL, ""
        self._add(
            StackFrame(
                ""
                if function.startswith(("??", "0x")) and function != NULL
                else demangle(function),
                file,
            )
        )
        return True

    def _add(self, frame: StackFrame) -> None:
        self.stacks[-1].frames.append(frame)

    def _other(self, line: str) -> None:
        self.position += 1
        if self.section != "traceback" and not any(map(line.lower().__contains__, _TELLING)):
            return
        self.is_chained |= bool(_CHAINED.search(line))
        if _TVM_HANDLER.search(line):
            self.section, self.is_dumping = "native", False
            self.stacks.append(_Stack())
        elif "hread" in line:
            if received := _RECEIVED.search(line):
                self.thread = received[1]
            elif thread := _THREAD.search(line):
                is_other = thread["other"] or thread["gdb"] not in (None, self.thread)
                self.stacks.append(_Stack(crashed=not is_other))
        elif ".py:" in line and not _WARNING.search(line) and (found := _OTHER_PYTHON.search(line)):
            self.python.append(StackFrame(found["function"] or "<module>", found["file"]))
        is_last_line = self.section == "traceback" and line[self.column :][:1].isalpha()
        if is_last_line and (raised := _ANY_EXCEPTION.match(line, self.column)):
            self.section, self.exception = "", raised[0]
            if _ORDINARY.match(raised[0]) and not self.has_died:
                self.start = self.chain
        elif _WARNING.search(line):
            return
        elif (raised := _EXCEPTION.search(line)) and not _SOURCE.search(line, 0, raised.start()):
            self.exception = raised[0]
        signals = [one for one in _SIGNAL.finditer(line) if not one["named"] or _DEATH.search(line)]
        # LLVM ends the process on the spot, and a launcher may name the signal only much later.
        if not self.has_died and (signals or "LLVM ERROR:" in line):
            self.has_died, self.start = True, self.position - _LINES_BEFORE_SIGNAL
        for found in signals:
            # macOS gives the kind of exception first, and then the signal.
            if found["named"] or not self.signal:
                self.signal = found["named"] or found.lastgroup
        if is_last_line or _MESSAGE.search(line):
            self.messages[line.strip()] = self.position
        if not is_last_line and "what()" not in line and _IMPORT_FAILURE.search(line):
            self.caught.add(line.strip())


def _gdb_frame(text: str) -> tuple[str, str]:
    """Return the function and the file in `f (a=1) at x.c:3` or `f(int) () from libx.so`."""
    call, _, place = text.rpartition(") from " if ") from " in text else ") at ")
    function = (call or text).replace("(anonymous namespace)", "{anonymous}").partition(" (")[0]
    return function, re.sub(r":\d+$", "", place) if call else ""


def _below_handler(frames: list[StackFrame]) -> Iterable[StackFrame]:
    """Return the frames that were running when the signal came, without those of its handler."""
    marks = (
        i for i, f in enumerate(frames) if f.function in ("<signal handler called>", "_sigtramp")
    )
    return frames[max(marks, default=-1) + 1 :]


class _AppleFrame(msgspec.Struct, rename="camel"):
    image_index: int
    image_offset: int = 0
    symbol: str = ""


class _AppleThread(msgspec.Struct):
    frames: list[_AppleFrame] = []
    triggered: bool = False


class _AppleImage(msgspec.Struct):
    path: str = ""


class _AppleReport(msgspec.Struct, rename="camel"):
    threads: list[_AppleThread]
    used_images: list[_AppleImage]
    exception: dict[str, object] = {}
    asi: dict[str, list[str]] = {}


def _apple_report(text: str) -> Crash | None:
    """Return the crash in macOS's `.ips` file, which is a line of JSON and then a JSON document."""
    if not text.startswith("{"):
        return None
    try:
        report = msgspec.json.decode(text.partition("\n")[2], type=_AppleReport)
    except (msgspec.DecodeError, RecursionError):
        return None
    paths = dict(enumerate(image.path for image in report.used_images))

    def frames() -> Iterator[StackFrame]:
        for frame in (f for thread in report.threads if thread.triggered for f in thread.frames):
            path = paths.get(frame.image_index, "")
            is_null = not (path or frame.image_offset)
            yield StackFrame(NULL if is_null else demangle(frame.symbol[:_LONGEST_LINE]), path)

    messages = tuple(line[:_LONGEST_LINE] for lines in report.asi.values() for line in lines)
    stack = tuple(_below_handler([*frames()]))
    return Crash(str(report.exception.get("signal", "SIGSEGV")), None, messages, stack)
