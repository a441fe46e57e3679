"""The signal that a line tells of, in the words of shells, C libraries, runtimes and Windows."""

import re

from tvmbuild.diagnose.crashes import SIGNALS

TVM_BANNER = re.compile(r"Segfault encountered|encountered a Segfault")
KEYWORDS = (
    *("fault", "sig", "abort", "terminat", "exit", "code", "illegal", "access", "error"),
    *("exception", "(): ", "free", "corrupt", "assert", "iot ", "***", "opcode", "0xc0"),
    "return",
)
"""A line that tells of a signal has one of these, in lower case."""

_WORDS = {
    "SIGSEGV": rf"[Ss]egmentation [Ff]ault|{TVM_BANNER.pattern}|segfault at |[Ss]egfaulted"
    r"|exception: (?:access violation|stack overflow)|EXC_BAD_ACCESS|AddressSanitizer: SEGV",
    "SIGBUS": r"[Bb]us error",
    "SIGILL": r"[Ii]llegal (?:hardware )?instruction|trap invalid opcode",
    "SIGFPE": r"[Ff]loating[ -]point exception",
    "SIGABRT": r"Aborted(?: \(core dumped\)|$|  )|Abort trap|IOT instruction|\d abort  |zsh: abort"
    r"|terminate called|terminating (?:due|with)|Fatal glibc error|AddressSanitizer: [a-z]"
    r"|Fatal Python error: (?!Segm|Bus|Illegal|Floating)|Assertion [`'].{1,300}' failed"
    r"|(?:free|malloc|realloc|munmap_chunk|malloc_consolidate)\(\): \w|double free or corruption"
    r"|corrupted (?:size vs|double-linked)|pointer being freed was not allocated"
    r"|\*\*\* [\w ]{1,40} detected \*\*\*",
}
_NUMBERS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 11: "SIGSEGV"}
_WINDOWS_STATUSES = {
    0xC0000005: "SIGSEGV",  # access violation
    0xC00000FD: "SIGSEGV",  # stack overflow
    0xC000001D: "SIGILL",
    0xC0000094: "SIGFPE",
    0xC0000374: "SIGABRT",  # heap corruption
    0xC0000409: "SIGABRT",  # fail fast, which is how abort() ends
}
_STATUSES = {
    **{
        str(status): name for number, name in _NUMBERS.items() for status in (-number, 128 + number)
    },
    **{
        spelling: name
        for status, name in _WINDOWS_STATUSES.items()
        for spelling in (str(status), str(status - (1 << 32)), hex(status))
    },
}
_IN_WORDS = re.compile("|".join(f"(?P<{name}>{words})" for name, words in _WORDS.items()))
_STATUS = re.compile(r"(?i)(?:exit|return|exception|error)[a-z _]{0,15}[:=]? *(-?\d\w*)")
_NUMBER = re.compile(r"(?i)(?:received|caught|killed by|died (?:with|of)|fatal) signal:? \(?(\d+)")
_NAME = re.compile(rf"\b(?:{'|'.join(SIGNALS)})\b")
_DEATH = re.compile(
    r"(?i)receiv|kill|died|exit|fatal|terminat|interrupt|caught|crash|core|fail|error|abort|fault"
    r"|EXC_|signal:? \(?(?:\d|SIG)|^\W*SIG\w+\W*$"
)
"""Without such a word, a line only mentions a signal, as in "installed a handler for SIGSEGV"."""


def named_in(line: str) -> str | None:
    """Return the signal that a line gives by its name, as the one that ended a process."""
    found = _NAME.search(line)
    return found[0] if found and _DEATH.search(line) else None


def described_in(line: str) -> str | None:
    """Return the signal that a line gives in words, by its number, or as an exit status."""
    if found := _IN_WORDS.search(line):
        return found.lastgroup
    if found := _NUMBER.search(line):
        return _NUMBERS.get(int(found[1][:3]))
    for found in _STATUS.finditer(line):
        # "error -4" is any library's, and "returned 139" any function's.
        is_exit = len(found[1]) > 9 or re.match(r"(?i)(?:exit|return).*(?:code|status)", found[0])
        if is_exit and (name := _STATUSES.get(found[1].lower())):
            return name
    return None
