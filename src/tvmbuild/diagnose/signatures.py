"""The known kinds of crash, and which of them a crash shows.

A signature gives only the phrase by which a loader or a library names a kind of failure. The
libraries that have a part in it are then found in the rest of the line, by their shape.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import accumulate, islice, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

from tvmbuild import documents
from tvmbuild.abi.tvm_ffi.advisories import Symptom, advisories
from tvmbuild.diagnose.crashes import (
    LIBRARY,
    LIBRARY_SUFFIX,
    CallStack,
    Crash,
    StackFrame,
    file_name,
    outside_standard_library,
    top_folder,
)
from tvmbuild.documents import Table

_INNERMOST = 6
_MOST_OF_A_KIND = 10
_NEEDED_BY = re.compile(
    r"(?:(?:required|needed) by|Referenced from:(?: <[\w-]+>)?) '?"
    rf"(?P<path>[^)']{{1,500}}?{LIBRARY_SUFFIX}|[^\s)']+)"
)
_START_OF_PATH = re.compile(r"""(?:^|[\s"'(])((?:/|[A-Za-z]:\\)[^:"'(,]*)$""")


class Crossing(Table, frozen=True):
    """A call from a function of some library to another of its functions, in another binary."""

    functions: str
    library: str
    """The start of the file name that the library has where it is a binary of its own."""


class Signature(Table, frozen=True):
    rules: tuple[str, ...]
    """The rules whose findings can explain it. By itself it is reported under the first."""
    symptom: Symptom | None = None
    """Its messages may capture the `name` of a symbol, library or type, and a top-level `module`.
    Each should begin with plain text, which is found many times faster."""
    crossing: Crossing | None = None
    signal: str | None = None
    while_loading: bool = False
    """It counts only if the process died while a library was being loaded."""
    between_packages: bool = False
    """It counts only if an installed package, and not `module` itself, has raised it."""
    about: Literal["", "symbol", "library"] = ""
    """What `name` is. A library is the one that the line names last before the phrase."""
    kinds: tuple[str, ...] = ()
    """Such a finding's key must begin with one of these, or one of its reasons be of this kind."""
    symbols: str | None = None
    """A regular expression for the start of a mangled name, which a collision must involve."""
    strength: Literal["certain", "likely", "suggestive", "hint"] = "certain"
    """`likely` holds unless an audit of the environment finds no such fault. `suggestive` holds
    where nothing else explains the crash. A `hint` only picks among an audit's findings."""
    culprit: Literal["file", "innermost", "earlier", "unknown"] = "file"
    """The package of the library in the message or else the one that was running; only the latter;
    the one that it had called into; or none."""
    raised_by: tuple[str, ...] = ()
    """The modules that raise it for another package's fault."""
    message: str = ""
    detail: str = ""
    fix: str = ""


class Sighting(NamedTuple):
    """A signature that a crash shows."""

    name: str
    signature: Signature
    values: Mapping[str, str]
    """The `name` and the `module`, the `file` that failed, and an `other` file, as far as known."""
    shown: str
    """The text or the frame that shows it."""
    line: str = ""
    traceback: CallStack = ()


def sightings(crash: Crash) -> list[Sighting]:
    """Return what the crash shows, the likeliest first."""
    # A process that went on to die in native code has lived through the errors that it caught.
    outlived = crash.caught if crash.stack and crash.is_native else frozenset()
    in_text = in_lines({k: v for k, v in crash.messages.items() if k not in outlived})
    found = []
    for name, signature in known().items():
        if signature.while_loading and not crash.is_loading:
            continue
        own = [sighting for sighting in in_text if sighting.name == name]
        if not own and crash.is_native and (seen := _in_native_state(signature, crash)):
            own = [Sighting(name, signature, *seen)]
        found += own
    return found


def in_lines(messages: Mapping[str, CallStack]) -> list[Sighting]:
    """Return what some lines show, the likeliest first. A line shows only one kind of crash."""
    lines = [*messages]
    text, starts = "\n".join(lines), [0, *accumulate(len(line) + 1 for line in lines)]
    taken: set[int] = set()
    found: list[Sighting] = []
    for name, signature in known().items():
        best: dict[str, Sighting] = {}
        for pattern in map(re.compile, signature.symptom.messages if signature.symptom else ()):
            indexes = {bisect_right(starts, hit.start()) - 1 for hit in pattern.finditer(text)}
            for index in sorted(indexes - taken):
                if not (phrase := pattern.search(line := lines[index])):
                    continue
                values, shown = _parts(signature, phrase)
                if not _is_established(signature, values, messages[line]):
                    continue
                taken.add(index)
                sighting = Sighting(name, signature, values, shown, line, messages[line])
                # A wrapper may quote an error again, with less of it or from its own frames.
                earlier = best.pop(values.get("name", ""), sighting)
                best[values.get("name", "")] = max(earlier, sighting, key=_completeness)
        found += islice(reversed(best.values()), _MOST_OF_A_KIND)
    return found


def _is_established(signature: Signature, values: Mapping[str, str], traceback: CallStack) -> bool:
    """Return whether a message has the other parts that a signature needs beside its phrase."""
    if signature.between_packages:
        folders = [top_folder(frame.file) for frame in outside_standard_library(traceback)]
        return bool(folders) and folders[0] not in (None, values["module"])
    return signature.about != "library" or "name" in values


def _completeness(sighting: Sighting) -> tuple[bool, bool]:
    return "file" in sighting.values, bool(sighting.traceback)


def _parts(signature: Signature, phrase: re.Match[str]) -> tuple[dict[str, str], str]:
    """Return the names in a message, and the piece of it from the first to the last of them."""
    line = phrase.string
    values = {key: value for key, value in phrase.groupdict().items() if value}
    libraries = [
        library
        for library in LIBRARY.finditer(line)
        if file_name(library[0]) != file_name(values.get("name", ""))
    ]
    before = [library for library in libraries if library.start() <= phrase.start()]
    if signature.about != "library":  # dyld gives a library's path, and then its name again.
        before.sort(key=lambda library: file_name(library[0]) != library[0])
    before = before[-1:]
    after = [library for library in libraries if library.start() > phrase.start()][:1]
    if signature.about == "library" and "name" not in values and before:
        values["name"] = _whole_path(before[0])
    elif needer := _NEEDED_BY.search(line, phrase.start()):
        values["file"] = needer["path"]
        if before:
            values["other"] = _whole_path(before[0])
    elif subject := next(iter(before or after), None):
        values["file"] = _whole_path(subject)
    start = min(part.start() for part in (phrase, *before))
    return values, line[start : phrase.end()]


def _whole_path(library: re.Match[str]) -> str:
    """Return a library's path from its root, where a folder on the way has a space in its name."""
    if re.search(r"[/\\]", library[0]) and not re.match(r"[/.~@]|[A-Za-z]:", library[0]):
        start = _START_OF_PATH.search(
            library.string, max(0, library.start() - 200), library.start()
        )
        return start[1] + library[0] if start else library[0]
    return library[0]


def _in_native_state(signature: Signature, crash: Crash) -> tuple[dict[str, str], str] | None:
    """Return the names and the words by which the stack or the signal shows a signature."""
    if signature.signal and signature.signal == crash.signal and not crash.is_trap:
        is_known = crash.stack and crash.stack[0].is_in_library
        return {"file": crash.stack[0].file} if is_known else {}, signature.signal
    if signature.crossing:
        return _crossing(signature.crossing, crash.stack)
    named = [frame for frame in crash.own_frames if frame.function]
    stacks = signature.symptom.stacks if signature.symptom else ()
    frame = next(filter(None, (_innermost(patterns, named) for patterns in stacks)), None)
    return ({}, frame.name) if frame else None


def _crossing(crossing: Crossing, stack: Iterable[StackFrame]) -> tuple[dict[str, str], str] | None:
    """Inline code in a program calls the library all the time, so that direction shows nothing."""
    for called, caller in islice(pairwise(stack), 2 * _INNERMOST):
        pair = called, caller
        if not all(f.is_in_library and re.match(crossing.functions, f.name) for f in pair):
            continue
        is_itself = [frame.file_name.startswith(crossing.library) for frame in pair]
        packages = {top_folder(frame.file) for frame in pair}
        is_between_packages = len(packages - {None}) == 2 and is_itself != [True, False]
        if is_itself == [False, True] or is_between_packages:
            return {"file": called.file, "other": caller.file}, called.name
    return None


def _innermost(patterns: Sequence[str], frames: Sequence[StackFrame]) -> StackFrame | None:
    """Return the frame that fits the first pattern, if frames further out fit the others."""
    for index, frame in enumerate(frames[:_INNERMOST]):
        outer = iter(frames[index:])
        if re.search(patterns[0], frame.function) and all(
            any(re.search(pattern, caller.function) for caller in outer) for pattern in patterns
        ):
            return frame
    return None


@cache
def known() -> dict[str, Signature]:
    """Return every signature by its name, with those of the advisories first."""
    path = Path(__file__).with_name("signatures.toml")
    stored = documents.convert(documents.read_toml(path), dict[str, Signature], str(path))
    return dict(_of_advisories()) | stored


def _of_advisories() -> Iterator[tuple[str, Signature]]:
    for name, advisory in advisories().items():
        yield (
            name,
            Signature(
                ("known-bug" if advisory.on_every_runtime else "ffi-mismatch",),
                advisory.symptom,
                kinds=(name,),
                # A defect of the RPC client shows in the server, whose environment may be sound.
                strength="certain" if advisory.on_every_runtime else "likely",
                culprit="unknown" if advisory.on_every_runtime else "innermost",
                raised_by=("tvm_ffi",),
                message=advisory.summary,
                detail=f"This is how the known defect {name} shows ({advisory.source}).",
            ),
        )
