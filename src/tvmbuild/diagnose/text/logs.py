"""From the text of a crash to its signal, messages and stacks.

No pattern is tied to the start of a line, since logs put timestamps, ranks and levels there.
"""

import re
from dataclasses import dataclass, field
from typing import BinaryIO, Literal

from tvmbuild import documents
from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose.crashes import CallStack, Crash, StackFrame
from tvmbuild.diagnose.text import apple_reports, frames, pasting, signal_names
from tvmbuild.diagnose.text.frames import FrameLine
from tvmbuild.errors import InputError

MAX_SIZE = 64 << 20
TEXT_REMEDY = "unpack or convert it first, as in `zcat LOG | tvmbuild diagnose`"
_CONTROL_CHARACTERS = [chr(code) for code in range(32) if chr(code) not in "\a\b\t\n\f\r\x1b"]
_LONGEST_LINE = 4000
_OVERLAP = 1000
_LINES_BEFORE_SIGNAL = 8

_TELLING = (*signal_names.KEYWORDS, "hread", "warn", "import", "symbol")
"""Without one of these, a line tells of no error. That test is much faster than the patterns."""
_IMPORT_FAILURE = re.compile(r"\b(?:Import|OS)Error\b")
_EXCEPTION = re.compile(
    r"(?<![\w.:'\"])(?:\w+\.)*(?:[A-Z]\w*)?(?:Error|Exception)(?:(?: \([\w ]+\))?: .*|$)"
)
_ANY_EXCEPTION = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*(?::$|: .*)?$")
_RAISING = re.compile(r"\b(?:raise|except) ")
_WARNING = re.compile(r"\wWarning: |\bWARN(?:ING)?\b|\bwarn\(|\bW\d{4} |: W \w+/")
_OF_IMPORT = re.compile(r"(?i)import|extension|undefined symbol")
"""Other warnings of the loader come from programs that try several names for a library."""
_CHAINED = re.compile(r"During handling of the above|was the direct cause")
_ORDINARY = re.compile(
    r"(?:Key|Index|Name|Value|Type|Assertion|ZeroDivision|FileNotFound|Permission|Syntax)Error\b"
)
"""The exceptions by which no program reports that a worker, or an earlier import, has failed."""

# TVM's handler prints native frames in the form of Python's.
_FILE_LINE = re.compile(r'File "(?P<file>[^"]*)",(?: line (?:\d+|\?+),?)? in (?P<function>.*)')
_NATIVE_FILE = re.compile(r"^(?:<unknown>|)$|\.(?:c|cc|cpp|cu|h|hpp|S)$")
_OTHER_PYTHON = re.compile(  # pytest, IPython and rich
    r"(?<!\S)(?P<file>\S+\.py)(?::\d+[:,]? in (?P<function>[^\s(]+)|:\d+$| in (?P<old>[^\s(]+))"
)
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
    if report := apple_reports.parse(text):
        return report
    reader = _LogReader()
    for line in pasting.as_printed(text).splitlines():
        # A pattern's time can grow with the square of a line's length, so long ones go in pieces.
        for start in range(0, max(len(line) - _OVERLAP, 1), _LONGEST_LINE - _OVERLAP):
            reader.take(line[start : start + _LONGEST_LINE].rstrip())
    return reader.crash()


@dataclass
class _Backtrace:
    has_crashed: bool = True
    """False for the other threads, which a debugger lists too."""
    is_outermost_first: bool = False
    lines: list[FrameLine] = field(default_factory=list)
    numbers: set[int] = field(default_factory=set)


@dataclass
class _LogReader:
    signal: str | None = None
    exception: str | None = None
    messages: dict[str, int] = field(default_factory=dict)
    """Each with its `position`, which counts the lines that are not frames."""
    tracebacks: dict[str, CallStack] = field(default_factory=dict)
    """The frames above each message that names an exception."""
    caught: set[str] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)
    position: int = 0
    start: int = 0
    """Where the crash begins. The process has lived through whatever is reported before it."""
    has_died: bool = False
    uncaught: int | None = None
    """Where the first traceback since `start` has ended."""
    chain: int = 0
    """Where the latest traceback begins, with those that it is chained to."""
    is_chained: bool = False
    backtraces: list[_Backtrace] = field(default_factory=lambda: [_Backtrace()])
    python: list[StackFrame] = field(default_factory=list)
    section: Literal["", "traceback", "native", "dumped"] = ""
    """What the `File` lines are: a traceback, TVM's native frames, or faulthandler's dump."""
    column: int = 0
    """Where the traceback's first line began, which is where its last one will."""
    thread: str = "1"
    is_current_thread: bool = False

    def take(self, line: str) -> None:
        if found := _FILE_LINE.search(line):
            self._take_file_line(found["function"], found["file"])
        elif "(most recent call " in line:
            self._take_heading(line)
        elif any(map(line.__contains__, ("0x", "#", "::", " at "))) and (
            frame := frames.parse(line)
        ):
            self._add(frame)
            self.messages[line.strip()] = self.position  # A message can look like a frame.
            if "segfault at" in line:
                self._take_signal(line)
        else:
            self._take_message(line)

    def crash(self) -> Crash:
        # A debugger may have printed every thread, or one thread twice.
        candidates = [backtrace for backtrace in reversed(self.backtraces) if backtrace.lines]
        chosen = max(candidates, key=lambda b: (b.has_crashed, len(b.lines) > 1), default=None)
        stack: CallStack = ()
        if chosen and (self.signal or len(chosen.lines) > 1 or chosen.lines[0].frame.file):
            stack = frames.innermost_first(
                chosen.lines, is_outermost_first=chosen.is_outermost_first
            )
        recent = (line for line, position in self.messages.items() if position >= self.start)
        return Crash(
            self.signal,
            self.exception,
            {line: self.tracebacks.get(line, ()) for line in recent},
            stack,
            self._python_stack(),
            frozenset(self.caught),
            tuple(self.warnings),
        )

    def _python_stack(self) -> CallStack:
        return tuple(self.python if self.section == "dumped" else reversed(self.python))

    def _take_heading(self, line: str) -> None:
        if (column := line.find("Traceback (most recent call l")) >= 0:
            self.section, self.column, self.python = "traceback", column, []
            self.chain = self.chain if self.is_chained else self.position + 1
            self.is_chained = False
            if line[:column].rstrip().endswith(("Error", "Exception")):
                self.section = ""  # IPython puts the heading on the right, and the frames below.
        elif "(most recent call first)" in line:
            self.is_current_thread = "Current thread" in line or "Stack (" in line
            if self.is_current_thread and "C stack" not in line:
                self.section, self.python = "dumped", []
        else:
            self.backtraces.append(_Backtrace(is_outermost_first=True))

    def _take_file_line(self, function: str, file: str) -> None:
        if self.section == "native" or (not self.section and _NATIVE_FILE.search(file)):
            function = "" if function.startswith("0x") else demangle(function)
            self._add(FrameLine(StackFrame(function, "" if file == "<unknown>" else file)))
        elif self.section != "dumped" or self.is_current_thread:
            self.python.append(StackFrame(function, file))

    def _add(self, line: FrameLine) -> None:
        if line.number in self.backtraces[-1].numbers:
            self.backtraces.append(_Backtrace())
        self.backtraces[-1].lines.append(line)
        if line.number is not None:
            self.backtraces[-1].numbers.add(line.number)

    def _take_message(self, line: str) -> None:
        self.position += 1
        message = line.strip()
        if self.section == "traceback" or any(map(line.lower().__contains__, _TELLING)):
            self.is_chained |= bool(_CHAINED.search(line))
            is_warning = bool(_WARNING.search(line))
            self._take_layout(line, is_warning)
            if not self._take_last_line(line):
                if is_warning:
                    if _OF_IMPORT.search(line):
                        self.warnings[message] = None
                    return
                self._take_logged_error(line)
            self._take_signal(line)
        elif ".py" in line:
            self._take_layout(line, is_warning=False)
        self.messages[message] = self.position

    def _take_layout(self, line: str, is_warning: bool) -> None:
        """Take a line that begins a thread's frames, or is a Python frame in another form."""
        if signal_names.TVM_BANNER.search(line):
            self.section, self.is_current_thread = "native", False
            self.backtraces.append(_Backtrace())
        elif ".py" in line and not is_warning and (found := _OTHER_PYTHON.search(line)):
            function = found["function"] or found["old"] or "<module>"
            self.python.append(StackFrame(function, found["file"]))
        elif "hread" in line:
            if received := _RECEIVED.search(line):
                self.thread = received[1]
            elif thread := _THREAD.search(line):
                is_other = thread["other"] or thread["gdb"] not in (None, self.thread)
                self.backtraces.append(_Backtrace(has_crashed=not is_other))

    def _take_last_line(self, line: str) -> bool:
        """Take the line that ends a traceback. Return whether it is one."""
        if self.section != "traceback" or not line[self.column :][:1].isalpha():
            return False
        if not (raised := _ANY_EXCEPTION.match(line, self.column)):
            return False
        self.tracebacks.setdefault(line.strip(), self._python_stack())
        self.section, self.exception = "", raised[0]
        if _ORDINARY.match(raised[0]) and not self.has_died:
            self.start, self.uncaught = self.chain, None
        self.uncaught = self.uncaught or self.position
        return True

    def _take_logged_error(self, line: str) -> None:
        if (raised := _EXCEPTION.search(line)) and not _RAISING.search(line, 0, raised.start()):
            self.exception = raised[0]
        if "what()" not in line and _IMPORT_FAILURE.search(line):
            self.caught.add(line.strip())

    def _take_signal(self, line: str) -> None:
        named = signal_names.named_in(line)
        signal = named or signal_names.described_in(line)
        # LLVM ends the process on the spot, and a launcher may name the signal only much later.
        if not self.has_died and (signal or "LLVM ERROR:" in line):
            self.has_died, self.start = True, self.position - _LINES_BEFORE_SIGNAL
            if signal == "SIGABRT" and self.uncaught:
                # A process that is ending of an exception often aborts in its other threads.
                self.start = min(self.start, self.uncaught)
        # macOS gives the kind of exception first, and then the signal.
        self.signal = named or self.signal or signal
