"""The known kinds of crash, and which of them a crash shows."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import Literal, NamedTuple

from packaging.specifiers import SpecifierSet

from tvmbuild import documents
from tvmbuild.abi.tvm_ffi.advisories import Advisory, Symptom, advisories
from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose.crashes import NULL, Crash, StackFrame, in_site, top_folder
from tvmbuild.documents import Table
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION

UNKNOWN = "unknown"
"""The artifact of a cause whose package the evidence does not name."""

_INNERMOST = 6
_MOST_OF_A_KIND = 10


class Signature(Table, frozen=True):
    symptom: Symptom
    """Its messages may capture the `name` of a symbol, library or type, the `file` that needs it,
    an `other` file, and a top-level `module`."""
    rules: tuple[str, ...]
    """The rules whose findings can explain it. By itself it is reported under the first."""
    kinds: tuple[str, ...] = ()
    """Such a finding's key must begin with one of these, or one of its reasons be of this kind."""
    symbols: str | None = None
    """A regular expression for the start of a mangled name, which a collision must involve."""
    strength: Literal["certain", "likely", "hint"] = "certain"
    """`likely` holds unless an audit of the environment finds no such fault. A `hint` only picks
    among an audit's findings."""
    culprit: Literal["innermost", "earlier", "unknown"] = "innermost"
    """Where no `file` is captured: the package that was running, the one that it had called into,
    or neither."""
    message: str = ""
    detail: str = ""
    fix: str = ""


class Match(NamedTuple):
    name: str
    signature: Signature
    values: Mapping[str, str]
    shown: str
    """The text or the frame that shows it."""


def matches(crash: Crash) -> list[Match]:
    """Return what the crash shows, the likeliest first. A line shows only one kind of crash."""
    found: dict[tuple[str, str], Match] = {}
    # A process that went on to die in native code has lived through the errors that it caught.
    lines = [one for one in reversed(crash.messages) if not (crash.stack and one in crash.caught)]
    named = [frame for frame in crash.own_frames if frame.function]
    for name, signature in known().items():
        patterns = [*map(re.compile, signature.symptom.messages)]
        others = []
        for line in lines:
            if seen := next(filter(None, (pattern.search(line) for pattern in patterns)), None):
                values = {key: value for key, value in seen.groupdict().items() if value}
                found.setdefault(
                    (name, values.get("name", "")), Match(name, signature, values, seen[0])
                )
            else:
                others.append(line)
        lines = others
        for frame in (_innermost(one, named) for one in signature.symptom.stacks):
            if frame:
                found.setdefault((name, ""), Match(name, signature, {}, frame.name))
    by_kind = groupby(found.values(), lambda match: match.name)
    return [match for _, same in by_kind for match in islice(same, _MOST_OF_A_KIND)]


def finding(match: Match, crash: Crash) -> Finding:
    """Return the cause as far as the crash itself tells it."""
    signature, file = match.signature, match.values.get("file", "")
    words = {"file": "a library", "other": "the installed one", "name": ""} | {
        key: demangle(value) if key == "name" else in_site(value) or value
        for key, value in match.values.items()
    }
    artifact = _package(StackFrame("", file)) if file else _culprit(signature, crash)
    advisory = advisories().get(match.name)
    return Finding(
        signature.rules[0],
        Severity.ERROR if signature.strength == "certain" else Severity.WARNING,
        artifact,
        in_site(file),
        signature.message if advisory else signature.message.format_map(words),
        signature.detail if advisory else signature.detail.format_map(words),
        _advisory_fix(advisory) if advisory else fixes.advice(signature.fix),
        key=(match.name, match.values.get("name", "")),
        culprit=artifact,
    )


def _innermost(patterns: Sequence[str], frames: Sequence[StackFrame]) -> StackFrame | None:
    """Return the frame that fits the first pattern, if frames further out fit the others."""
    for index, frame in enumerate(frames[:_INNERMOST]):
        outer = iter(frames[index:])
        if re.search(patterns[0], frame.function) and all(
            any(re.search(pattern, one.function) for one in outer) for pattern in patterns
        ):
            return frame
    return None


def _culprit(signature: Signature, crash: Crash) -> str:
    native = [frame for frame in crash.own_frames if frame.function != NULL]
    if signature.culprit == "earlier":
        # The constructor is the later library's, and the code that it calls is the earlier one's.
        binaries = [*dict.fromkeys(_package(f) for f in native[:_INNERMOST] if _is_library(f))]
        return binaries[0] if binaries[1:] else UNKNOWN
    if signature.culprit == "unknown":
        return UNKNOWN
    folders = (top_folder(frame.file) for frame in (*native, *crash.python_stack))
    named = (folder for folder in folders if folder not in (None, "tvm_ffi", "numpy"))
    has_jumped = native and crash.stack[0].function == NULL
    return next(named, None) or (has_jumped and native[0].file_name) or UNKNOWN


def _is_library(frame: StackFrame) -> bool:
    return (
        bool(re.search(r"\.(so|dylib)\b", frame.file_name)) and "python" not in frame.file_name[:9]
    )


def _package(frame: StackFrame) -> str:
    return top_folder(frame.file) or frame.file_name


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
                advisory.symptom,
                ("known-bug" if advisory.on_every_runtime else "ffi-mismatch",),
                kinds=(name,),
                # A defect of the RPC client shows in the server, whose environment may be sound.
                strength="certain" if advisory.on_every_runtime else "likely",
                culprit="unknown" if advisory.on_every_runtime else "innermost",
                message=advisory.summary,
                detail=f"This is how the known defect {name} shows ({advisory.source}).",
            ),
        )


def _advisory_fix(advisory: Advisory) -> fixes.Fix:
    if advisory.fix:
        return fixes.advice(advisory.fix)
    compat = fixes.advice(
        "install the tvm-ffi that this recommends:", "tvmbuild", "compat", ".venv"
    )
    match [*SpecifierSet(advisory.releases or "")]:
        case [bound] if bound.operator == ">=":
            return fixes.run(("pip", "install", f"{FFI_DISTRIBUTION}<{bound.version}")) | compat
    return compat
