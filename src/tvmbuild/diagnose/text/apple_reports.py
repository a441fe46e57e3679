"""macOS's `.ips` crash report, which is a line of JSON and then a JSON document."""

import msgspec

from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose.crashes import NULL, Crash, StackFrame
from tvmbuild.diagnose.text import frames

_LONGEST = 4000


class _AppleFrame(msgspec.Struct, rename="camel"):
    image_index: int
    image_offset: int = 0
    symbol: str = ""


class _AppleThread(msgspec.Struct):
    frames: list[_AppleFrame] = []
    triggered: bool = False


class _AppleImage(msgspec.Struct):
    path: str = ""
    name: str = ""

    @property
    def file(self) -> str:
        return self.path or self.name


class _Termination(msgspec.Struct):
    reasons: list[str] = []
    """dyld's message for a library or a symbol that is missing at launch, a line each."""


class _AppleReport(msgspec.Struct, rename="camel"):
    threads: list[_AppleThread]
    used_images: list[_AppleImage]
    exception: dict[str, object] = {}
    asi: dict[str, list[str]] = {}
    termination: _Termination = msgspec.field(default_factory=_Termination)


def parse(text: str) -> Crash | None:
    """Return the crash in a report, with or without its first line, or None for any other text."""
    if not text.startswith("{"):
        return None
    for document in (text.partition("\n")[2], text):
        try:
            return _crash(msgspec.json.decode(document, type=_AppleReport))
        except (msgspec.DecodeError, RecursionError):
            continue
    return None


def _crash(report: _AppleReport) -> Crash:
    files = dict(enumerate(image.file for image in report.used_images))
    crashed = next((thread.frames for thread in report.threads if thread.triggered), [])
    lines = []
    for number, frame in enumerate(crashed):
        file = files.get(frame.image_index, "")
        function = demangle(frame.symbol[:_LONGEST]) if file or frame.image_offset else NULL
        lines.append(frames.FrameLine(StackFrame(function, file), number))
    messages = [line for said in report.asi.values() for line in said]
    messages.append(" ".join(report.termination.reasons))
    return Crash(
        str(report.exception.get("signal", "SIGSEGV")),
        messages={message[:_LONGEST].replace("\n", " "): () for message in messages},
        stack=frames.innermost_first(lines),
    )
