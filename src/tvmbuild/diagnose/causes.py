"""Tie a crash to the findings that explain it, and to none that it does not point at."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi.verdicts import Reason
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose.crashes import NULL, SIGNALS, Crash, StackFrame
from tvmbuild.diagnose.environments import Environment, Suspect
from tvmbuild.diagnose.signatures import Match
from tvmbuild.diagnose.watch.link_maps import LoaderState
from tvmbuild.linking.packages import Package

_CORRUPTING = ("symbol-collision", "duplicate-library", "duplicate-registration", "ffi-mismatch")
"""The rules whose errors can end a process with a signal and no message."""
_EXHAUSTIVE = ("undefined-symbol", "missing-library", "platform-tag")
"""The rules whose findings list every name that they concern."""
_STANDARD_LIBRARY = re.compile(r"<frozen |[/\\](ctypes|importlib)[/\\]")


class Tie(NamedTuple):
    suspect: Suspect
    why: str
    """A sentence on what in the crash points at it."""
    reason: Reason | None = None


@dataclass
class Explainer:
    crash: Crash
    environment: Environment
    trace: LoaderState | None = None

    def of_match(self, match: Match) -> list[Tie]:
        """Return the findings that name what the crash names, or else those of its packages."""
        name, why = match.values.get("name"), f"The crash shows `{match.shown}`."
        fitting = [tie for one in self._possible for tie in _fits(one, match, why)]
        concerned = self._concerned(match)
        near = [t for t in fitting if concerned is None or concerned & {*t.suspect.packages}]
        if name and (named := [tie for tie in fitting if _names(tie, name)]):
            # Several packages may lack one symbol, and only one of them was being loaded.
            return [tie for tie in named if tie in near] or named
        if name and match.signature.strength != "certain":
            return [tie for tie in near if tie.reason and tie.reason.kind == match.name]
        near = [tie for tie in near if tie.suspect.finding.rule not in _EXHAUSTIVE]
        errors = [tie for tie in near if tie.suspect.finding.severity == Severity.ERROR]
        # Of a risk that the audit lets pass, the symptom is the proof.
        risks = [tie for tie in near if tie.suspect.finding.severity == Severity.WARNING]
        return errors or ([] if name else risks)

    def of_place(self) -> list[Tie]:
        """Return the errors of the package in whose code the process died."""
        if self.crash.signal not in SIGNALS and not self.crash.stack:
            return [*self._of_failed_import()]
        frame = self._crash_site
        if frame is None:
            return []
        owners = {*self.environment.owners(frame)}
        why = f"The process died in {frame.name or frame.file_name}."
        return [
            Tie(one, why)
            for one in self._possible
            if one.finding.rule in _CORRUPTING
            and one.finding.severity == Severity.ERROR
            and owners & self._with_ffi(one.packages)
            and self._has_come_together(one)
        ]

    def as_cause(self, tie: Tie) -> Finding:
        """Return the finding as an error of the package at fault, with its tie to the crash."""
        finding, reason = tie.suspect.finding, tie.reason
        detail, related = finding.detail, {finding.artifact, *finding.related}
        if reason and (runtime := self.environment.run.ffi):
            detail = f"On {runtime.name}, {reason.text}."
        if finding.rule == "ffi-mismatch" and self.environment.ffi:
            related.add(self.environment.ffi.distribution.artifact)
        if bound := self._bound(tie.suspect):
            detail += f" In this run the loader bound {counted(len(bound), 'symbol')} so."
        return replace(
            finding,
            severity=Severity.ERROR,
            artifact=finding.culprit,
            member=finding.member if finding.culprit == finding.artifact else None,
            detail=f"{detail} {tie.why}",
            related=tuple(sorted(related - {finding.culprit})),
        )

    def _of_failed_import(self) -> Iterator[Tie]:
        """tvm-ffi raises an error of some kind where a package that it breaks is imported."""
        environment, frames = self.environment, self.crash.python_stack
        if not frames or environment.ffi not in environment.owners(frames[0]):
            return
        importing = (frame for frame in frames if frame.function == "<module>")
        owners = {package for frame in [*importing][:1] for package in environment.owners(frame)}
        for one in self._possible:
            is_error = one.finding.severity == Severity.ERROR
            is_ffi = one.finding.rule == "ffi-mismatch" or one.finding.key[:1] in (
                ("tvm",),
                ("ffi",),
            )
            if is_error and is_ffi and owners & {*one.packages}:
                yield Tie(one, "tvm-ffi raised the error while that package was being imported.")

    @cached_property
    def _possible(self) -> list[Suspect]:
        """The suspects, the gravest first, less the collisions that a watched run did not have."""
        suspects = (
            one
            for one in self.environment.suspects
            if one.finding.rule != "symbol-collision" or not self.trace or self._bound(one)
        )
        return sorted(suspects, key=lambda one: -one.finding.severity.rank)

    def _bound(self, suspect: Suspect) -> set[str]:
        """Return the names of a collision that really bound from one package to the other."""
        if not self.trace or suspect.finding.rule != "symbol-collision":
            return set()
        pair, found = {*suspect.packages}, set()
        for paths, names in self.trace.bindings.items():
            ends = {node.package for node in map(self.environment.library_at, paths) if node}
            if len(ends) > 1 and ends <= pair:
                found |= names.intersection(suspect.finding.evidence)
        return found

    def _has_come_together(self, suspect: Suspect) -> bool:
        """Return False where a watched run loaded nothing of one of a finding's packages."""
        if not self.trace or suspect.finding.key[:1] == ("path",):
            return True
        loaded = filter(None, map(self.environment.library_at, self.trace.loads))
        return {*suspect.packages} <= {node.package for node in loaded}

    def _with_ffi(self, packages: Sequence[Package]) -> set[Package | None]:
        """Return the packages, and tvm-ffi too if they all use it.

        An object that one of tvm-ffi's users has corrupted is often freed by tvm-ffi itself.
        """
        uses_ffi = all(map(self.environment.uses_ffi, packages))
        return {*packages, self.environment.ffi} if uses_ffi else {*packages}

    def _concerned(self, match: Match) -> set[Package] | None:
        """Return the packages that the symptom points at, or None if the crash names no package."""
        environment = self.environment
        if module := match.values.get("module"):
            return {*environment.installers(module)}
        if file := match.values.get("file"):
            return {*environment.owners(StackFrame("", file))}
        frames = (*(f for f in self.crash.own_frames if f.file), *self.crash.python_stack)
        owners = {p for frame in frames if _is_installed(frame) for p in environment.owners(frame)}
        owners -= {environment.ffi}
        if not owners and self.trace:
            return {n.package for n in map(environment.library_at, self.trace.loads) if n}
        return owners or None

    @cached_property
    def _crash_site(self) -> StackFrame | None:
        native = (frame for frame in self.crash.own_frames if frame.function != NULL)
        python = (f for f in self.crash.python_stack if not _STANDARD_LIBRARY.search(f.file))
        return next(native, None) or next(python, None)


def _is_installed(frame: StackFrame) -> bool:
    """Return False for a C or C++ source file, by which no package can be told."""
    return not re.search(r"\.(c|cc|cpp|h|hpp|S)$", frame.file)


def _fits(suspect: Suspect, match: Match, why: str) -> Iterator[Tie]:
    signature, finding = match.signature, suspect.finding
    if finding.rule not in signature.rules:
        return
    if suspect.reasons:
        fitting = [one for one in suspect.reasons if one.kind in signature.kinds]
        named = (one for one in fitting if _has_word(one.text, match.values.get("name")))
        if fitting:
            yield Tie(suspect, why, next(named, fitting[0]))
    elif (not signature.kinds or {*finding.key[:2]} & {*signature.kinds}) and (
        not signature.symbols or any(re.match(signature.symbols, n) for n in finding.evidence)
    ):
        yield Tie(suspect, why)


def _names(tie: Tie, name: str) -> bool:
    finding = tie.suspect.finding
    if tie.reason:
        return _has_word(tie.reason.text, name)
    if name in (*finding.evidence, *finding.key):
        return True
    is_registration = finding.rule == "duplicate-registration"
    return is_registration and any(_has_word(demangle(one), name) for one in finding.evidence)


def _has_word(text: str, name: str | None) -> bool:
    word = re.escape(demangle(name or "").partition("(")[0])
    return bool(word and re.search(rf"(?<!\w){word}(?!\w)", text))
