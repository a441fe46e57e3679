"""Tie a crash to the findings that its own evidence touches, and to no others."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi.verdicts import Reason
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.binary.mangling import demangle, owner
from tvmbuild.diagnose.crashes import (
    LIBRARY,
    NULL,
    Crash,
    StackFrame,
    file_name,
    outside_standard_library,
)
from tvmbuild.diagnose.environments import Environment, Suspect, may_define
from tvmbuild.diagnose.signatures import Sighting
from tvmbuild.diagnose.watch.link_maps import LoaderState
from tvmbuild.linking.packages import Package

_CORRUPTING = ("symbol-collision", "duplicate-library", "duplicate-registration", "ffi-mismatch")
"""The rules whose errors can end a process with a signal and no message."""
_EXHAUSTIVE = ("undefined-symbol", "missing-library", "platform-tag", "wheel-integrity")
"""The rules whose findings list every name that they concern."""
_INNERMOST = 8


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

    def of_sighting(self, sighting: Sighting) -> list[Tie]:
        """Return the findings that name what the crash names, or else those of its packages."""
        signature, name = sighting.signature, sighting.values.get("name")
        fitting = [tie for suspect in self._possible for tie in _fits(suspect, sighting)]
        concerned = self._concerned(sighting)
        near = [t for t in fitting if concerned is None or concerned & {*t.suspect.packages}]
        of_file = [tie for tie in fitting if self._touches_file(tie.suspect, sighting)]
        if name and (named := [tie for tie in fitting if _names(tie, name)]):
            # Several packages may lack one symbol, and only one of them was being loaded.
            named = [tie for tie in named if tie in near] or named
            return [*self._overwritings(named, fitting), *named]
        if name and signature.strength != "certain":
            stubs = [tie for tie in of_file if tie.suspect.finding.rule == "lookalike-library"]
            return stubs or [t for t in near if t.reason and t.reason.kind == sighting.name]
        if signature.symbols:
            is_of_stack = signature.crossing or signature.culprit == "earlier"
            near = [t for t in near if not (is_of_stack and self._is_off_stack(t.suspect))]
        elif "file" in sighting.values and signature.rules[0] != "ffi-mismatch":
            return _gravest(of_file, accepts_risks=True, is_named=bool(name))
        elif not signature.kinds:
            # Nothing in the message picks out one of a rule's findings, so only a package can.
            near = near if concerned and not name and signature.culprit != "unknown" else []
        return _gravest(near, accepts_risks=not name, is_named=bool(name))

    def of_place(self) -> list[Tie]:
        """Return the errors that concern the code in which the process died."""
        if not self.crash.is_native:
            return [*self._of_failed_import()]
        if not self._running:
            return []
        frame = self._running[0]
        owners = {*self.environment.owners(frame)}
        why = f"The process died in {frame.name or frame.file_name}."
        return [
            Tie(suspect, why)
            for suspect in self._possible
            if suspect.finding.rule in _CORRUPTING
            and suspect.finding.severity == Severity.ERROR
            and owners & self._with_ffi(suspect.packages)
            and self._has_come_together(suspect)
            and self._touches_stack(suspect)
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

    def _overwritings(self, named: Sequence[Tie], fitting: Sequence[Tie]) -> Iterator[Tie]:
        """Yield the overwritten libraries that should have supplied a symbol, as its root cause."""
        suppliers = {package for tie in named for package in tie.suspect.packages[1:]}
        users = [
            node
            for tie in named
            for node in tie.suspect.packages[0].libraries
            if node.member == tie.suspect.finding.member
        ]
        needed = {file_name(library) for node in users for library in node.binary.needed}
        for tie in fitting:
            suspect = tie.suspect
            is_supplier = not suppliers or suppliers & {*suspect.packages}
            if suspect.finding.key[:1] == ("path",) and is_supplier and needed & _files(suspect):
                yield tie

    def _touches_file(self, suspect: Suspect, sighting: Sighting) -> bool:
        """Return whether a finding is on a library in the message, or on one that it needs."""
        values, files = sighting.values, _files(suspect)
        if not (file := values.get("file")):
            return False
        if files & {file_name(file), file_name(values.get("other", ""))}:
            return True
        if suspect.finding.rule != "duplicate-library":
            return False
        owners = self.environment.owners(StackFrame("", file))
        nodes = (n for package in owners for n in package.libraries if n.file == file_name(file))
        if not any(files.intersection(map(file_name, node.binary.needed)) for node in nodes):
            return False
        # A symbol of torch, say, is not missing because two packages have a libtvm.
        namespace = owner(values.get("name", ""))
        return not namespace or any(
            may_define(node, f"{namespace}::")
            for package in suspect.packages
            for node in package.libraries
            if node.file in files
        )

    def _touches_stack(self, suspect: Suspect) -> bool:
        """Return whether the stack has the library that a finding harms, or one of its symbols."""
        finding, frames = suspect.finding, self.crash.own_frames[:_INNERMOST]
        if finding.rule == "duplicate-library" and frames and frames[0].is_in_library:
            return finding.key[:1] != ("name",) or not self._is_off_stack(suspect)
        if finding.rule != "symbol-collision":
            return True
        if frames and frames[0].is_in_library:
            return not self._is_off_stack(suspect)
        namespaces = {owner(name) or name for name in finding.evidence} - {"std"}
        if any(frame.name.partition("::")[0] in namespaces for frame in frames):
            return True
        return suspect.packages[0] in self.environment.owners(self._running[0])

    def _is_off_stack(self, suspect: Suspect) -> bool:
        """Return whether the stack names its libraries, and the harmed one is not among them."""
        on_stack = {frame.file_name for frame in self.crash.own_frames if frame.is_in_library}
        finding = suspect.finding
        is_collision = finding.rule == "symbol-collision"
        harmed = {file_name(finding.member or "")} if is_collision else _files(suspect)
        return bool(on_stack) and on_stack.isdisjoint(harmed)

    def _of_failed_import(self) -> Iterator[Tie]:
        """tvm-ffi raises an error of some kind where a package that it breaks is imported."""
        environment, frames = self.environment, self.crash.python_stack
        if not frames or environment.ffi not in environment.owners(frames[0]):
            return
        importing = (frame for frame in frames if frame.function == "<module>")
        owners = {package for frame in [*importing][:1] for package in environment.owners(frame)}
        for suspect in self._possible:
            finding = suspect.finding
            is_ffi = finding.rule == "ffi-mismatch" or finding.key[:1] in (("tvm",), ("ffi",))
            if finding.severity == Severity.ERROR and is_ffi and owners & {*suspect.packages}:
                yield Tie(suspect, "tvm-ffi raised the error while that package was imported.")

    @cached_property
    def _possible(self) -> list[Suspect]:
        """The suspects, the gravest first, less the collisions that a watched run did not have."""
        suspects = (
            suspect
            for suspect in self.environment.suspects
            if suspect.finding.rule != "symbol-collision" or not self.trace or self._bound(suspect)
        )
        return sorted(suspects, key=lambda suspect: -suspect.finding.severity.rank)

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

    def _concerned(self, sighting: Sighting) -> set[Package] | None:
        """Return the packages that the symptom points at, or None if the crash names no package."""
        environment = self.environment
        if module := sighting.values.get("module"):
            return {*environment.installers(module)}
        if file := sighting.values.get("file"):
            return {*environment.owners(StackFrame("", file))}
        native = (frame for frame in self.crash.own_frames if frame.file)
        frames = filter(_is_installed, (*native, *(sighting.traceback or self.crash.python_stack)))
        owners = {package for frame in frames for package in environment.owners(frame)}
        owners -= {environment.ffi}
        if not owners and self.trace and self.crash.is_native:
            return {node.package for node in map(environment.library_at, self.trace.loads) if node}
        return owners or None

    @cached_property
    def _running(self) -> list[StackFrame]:
        """The frames that are neither the system's nor Python's own, the innermost first."""
        native = (frame for frame in self.crash.own_frames if frame.function != NULL)
        return [*native, *outside_standard_library(self.crash.python_stack)]


def _gravest(ties: Sequence[Tie], *, accepts_risks: bool, is_named: bool) -> list[Tie]:
    """Return the errors. Of a risk that the audit lets pass, the symptom is the proof."""
    if is_named:  # If one of these were the cause, it would have listed the name.
        ties = [tie for tie in ties if tie.suspect.finding.rule not in _EXHAUSTIVE]
    errors = [tie for tie in ties if tie.suspect.finding.severity == Severity.ERROR]
    risks = [tie for tie in ties if tie.suspect.finding.severity == Severity.WARNING]
    return errors or (risks if accepts_risks else [])


def _files(suspect: Suspect) -> set[str]:
    """Return the file names of the libraries that a finding is on."""
    finding = suspect.finding
    paths = filter(LIBRARY.fullmatch, (finding.member or "", *finding.key))
    return set(map(file_name, paths))


def _is_installed(frame: StackFrame) -> bool:
    """Return False for a C or C++ source file, by which no package can be told."""
    return not re.search(r"\.(c|cc|cpp|h|hpp|S)$", frame.file)


def _fits(suspect: Suspect, sighting: Sighting) -> Iterator[Tie]:
    signature, finding = sighting.signature, suspect.finding
    why = f"The crash shows `{sighting.shown}`."
    if finding.rule not in signature.rules:
        return
    if suspect.reasons:
        fitting = [reason for reason in suspect.reasons if reason.kind in signature.kinds]
        name = sighting.values.get("name")
        named = (reason for reason in fitting if _has_word(reason.text, name))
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
    is_readable = finding.rule == "duplicate-registration" or "::" in name
    return is_readable and any(_has_word(demangle(symbol), name) for symbol in finding.evidence)


def _has_word(text: str, name: str | None) -> bool:
    word = re.escape(demangle(name or "").partition("(")[0])
    return bool(word and re.search(rf"(?<!\w){word}(?!\w)", text))
