"""Decide, for each leaked export, whether it is hidden, bound to its own library, or left alone."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tvmbuild.audit import exports, llvm, remedies, runtimes
from tvmbuild.audit.subject import Subject
from tvmbuild.binary.mangling import demangle
from tvmbuild.dists.distribution import Native
from tvmbuild.errors import UsageError
from tvmbuild.repair import leaks
from tvmbuild.repair.leaks import Leaks
from tvmbuild.repair.outcomes import RefusalError, Sealed
from tvmbuild.repair.python_names import PythonNames

_TYPEINFO = ("_ZTI", "_ZTS")


@dataclass(frozen=True)
class Seal:
    summary: Sealed
    hide: frozenset[str]
    protect: frozenset[str]

    @property
    def changes(self) -> bool:
        return bool(self.hide or self.protect)


def plan(
    subject: Subject, keep: Sequence[str], earlier: Mapping[str, frozenset[str]]
) -> tuple[list[Seal], list[str]]:
    """A seal for each library that leaks, and a note on each that cannot be given one.

    `earlier` has, by member, the names that a previous repair spared, for reasons since forgotten.
    """
    planner = _Planner(subject, _kept(subject, keep), earlier)
    seals: list[Seal] = []
    obstacles: dict[str, str] = {}
    for native in subject.distribution.loadable():
        if native.binary.format == "pe" or not planner.leaks_of(native).sources:
            continue
        if obstacle := exports.obstacle_to_sealing(native):
            obstacles[native.member] = obstacle
        else:
            seals.append(planner.seal(native))
    if obstacles:
        _refuse_errors_out_of_reach(subject)
    notes = [f"{member} is not sealed: {obstacle}" for member, obstacle in obstacles.items()]
    return seals, notes + planner.notes


def _refuse_errors_out_of_reach(subject: Subject) -> None:
    """A wheel labelled as repaired must not keep the very crash that sealing is for."""
    findings = [*llvm.exports(subject), *runtimes.exports(subject)]
    for finding, obstacle in remedies.out_of_sealing_reach(subject, findings).items():
        raise RefusalError(
            f"{finding.message}, and cannot be sealed: {obstacle}",
            f"rebuild it from source: {finding.fix}. For the other repairs alone, pass --skip seal",
        )


def _kept(subject: Subject, patterns: Sequence[str]) -> dict[str, str]:
    """Each export that a pattern names, mangled or not, with the pattern."""
    if not patterns:
        return {}
    names = {s.name for native in subject.distribution.loadable() for s in native.binary.exports}
    spellings = [(name, name) for name in names]
    if any("::" in pattern or "(" in pattern for pattern in patterns):
        for name in names:
            readable = demangle(name)
            spellings += [(name, readable), (name, readable.partition("(")[0])]
    kept: dict[str, str] = {}
    for pattern in sorted(patterns):
        matches = re.compile(fnmatch.translate(pattern)).match
        if not (matched := {name: pattern for name, spelt in spellings if matches(spelt)}):
            raise UsageError(
                f"--keep {pattern} matches no export of {subject.distribution.artifact}",
                "give a whole name or a shell pattern, such as 'LLVMGet*' or 'llvm::sys::*'",
            )
        kept |= matched
    return kept


class _Planner:
    def __init__(
        self, subject: Subject, kept: dict[str, str], earlier: Mapping[str, frozenset[str]]
    ) -> None:
        self.subject, self.linkage = subject, subject.linkage
        self.kept, self.earlier = kept, earlier
        self.python = [PythonNames(wheel.sources) for wheel in subject.neighbours]
        self.notes: list[str] = []
        self._leaks: dict[int, Leaks] = {}

    def leaks_of(self, native: Native) -> Leaks:
        if id(native) not in self._leaks:
            self._leaks[id(native)] = leaks.find(native)
        return self._leaks[id(native)]

    def seal(self, native: Native) -> Seal:
        sources = self._sealable(native)
        wanted = dict(self._wanted(native, sources))
        untouched = dict(self._shared(native, sources))
        for name in self.earlier.get(native.member, frozenset()) & sources.keys():
            untouched.setdefault(name, "spared by an earlier repair")
        protect = {name: why for name, why in wanted.items() if name not in untouched}
        hide = sources.keys() - wanted.keys() - untouched.keys()
        symbols = self.linkage.exports(native)
        # glibc never unloads a library whose unique symbol it has bound. Code that registers
        # callbacks relies on that unawares, and a hidden symbol is never looked up.
        no_delete = any(symbols[n].binding == "unique" and symbols[n].relocated for n in hide)
        summary = Sealed(
            member=native.member,
            hidden=dict(sorted(Counter(sources[name] for name in hide).items())),
            protected=_by_reason(protect),
            untouched=_by_reason(untouched),
            no_delete=no_delete,
        )
        fresh = frozenset(name for name in protect if symbols[name].visibility != "protected")
        return Seal(summary, frozenset(hide), fresh)

    def _sealable(self, native: Native) -> dict[str, str]:
        found = self.leaks_of(native)
        sources = found.sources
        for runtime in found.runtimes:
            if borrower := runtimes.borrower(self.subject, native, runtime):
                self.notes.append(
                    f"{native.member} still exports {runtime.name}: {borrower} has none of its "
                    "own, and a part of one in the loader's reach is worse than the whole"
                )
                sources = {name: of for name, of in sources.items() if of != runtime.name}
        return sources

    def _wanted(self, native: Native, sources: dict[str, str]) -> Iterator[tuple[str, str]]:
        """The leaked names that somebody looks up, each with who. A later reason wins."""
        for name in self.kept.keys() & sources.keys():
            yield name, f"kept by --keep {self.kept[name]}"
        for python in self.python:
            for name, member in python.looked_up(set(sources)).items():
                yield name, f"named in {member}"
        by_name = {runtime.name: runtime for runtime in self.leaks_of(native).runtimes}
        for use in self.linkage.imports_from(native):
            source = sources.get(use.symbol.name)
            if source and (source not in by_name or by_name[source].is_borrowed_by(use)):
                yield use.symbol.name, f"imported by {use.user.member}"

    def _shared(self, native: Native, sources: dict[str, str]) -> Iterator[tuple[str, str]]:
        """The leaked names for which this library must go on binding to another's copy."""
        ours = self.linkage.exports(native)
        for other in self.linkage.siblings(native):
            binary = other.binary
            if binary.kind == "executable" and self.linkage.needs(other, native):
                # A copy relocation moves a variable into the executable, and a program that is
                # not position-independent gives a function the address of its own stub.
                copied = (s for s in binary.exports if s.relocated and s.type == "data")
                for symbol in (*copied, *(s for s in binary.imports if s.address)):
                    if symbol.name in sources:
                        yield symbol.name, f"addressed in {other.member}"
            if binary.kind == "object":
                continue
            common = self.linkage.exports(other).keys() & sources.keys()
            if not (both := [ours[name] for name in common if leaks.has_identity(ours[name])]):
                continue
            related = self.linkage.share_a_scope(native, other)
            # Two whole copies of LLVM or of a runtime do better apart than half merged.
            apart = {runtime.name for runtime in self.leaks_of(native).runtimes}
            if self.leaks_of(native).has_llvm and self.leaks_of(other).has_llvm:
                apart.add(leaks.LLVM)
            for symbol in both:
                source = sources[symbol.name]
                if symbol.name.startswith(_TYPEINFO):
                    # libc++ compares the addresses when it matches an exception to a handler.
                    is_one = related
                elif source == leaks.BESIDE_LLVM and leaks.LLVM in apart:
                    inline = symbol.binding != "global" and not leaks.involves_llvm(symbol.name)
                    is_one = inline and (related or symbol.binding == "unique")
                else:
                    is_one = source not in apart and (related or symbol.binding == "unique")
                if is_one:
                    yield symbol.name, f"one object with the copy in {other.member}"


def _by_reason(reasons: dict[str, str]) -> dict[str, tuple[str, ...]]:
    groups = defaultdict(list)
    for name, reason in sorted(reasons.items()):
        groups[reason].append(name)
    return {reason: tuple(groups[reason]) for reason in sorted(groups)}
