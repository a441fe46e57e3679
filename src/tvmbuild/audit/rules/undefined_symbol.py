"""`undefined-symbol`: an import that neither the packages at hand nor the system supply."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from packaging.version import Version

from tvmbuild.abi.tvm_ffi.verdicts import Verdict, judge
from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding, Key, Severity, counted
from tvmbuild.audit.fixes import Fix, advice, for_author
from tvmbuild.audit.rules import reach
from tvmbuild.audit.rules.sets import pip_advice
from tvmbuild.audit.subjects import Subject
from tvmbuild.binary.mangling import demangle, qualified_name
from tvmbuild.linking import entry_points, suppliers, unresolved
from tvmbuild.linking.families import runtimes
from tvmbuild.linking.families.tvm_ffi import is_ffi, is_ffi_distribution
from tvmbuild.linking.graph import Edge
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.unresolved import Unresolved
from tvmbuild.platforms import manylinux, system_libraries, system_symbols

_FAILS = "Loading it fails with 'undefined symbol'."
_FAILS_IF_CALLED = (
    "It is opened with RTLD_LAZY, so it loads, and the first such call ends the process. Whether "
    "one is made is unknown."
)


class _Cause(NamedTuple):
    severity: Severity
    key: Key
    what: str
    detail: str
    fix: Fix
    supplier: Package | None = None


class _Case(NamedTuple):
    cause: _Cause
    grade: reach.Grade
    user: Node
    missing: Unresolved


def check(subject: Subject) -> Iterator[Finding]:
    """Yield one finding for each cause, however many of the package's libraries it stops."""
    run, package = subject.run, subject.package

    def is_there(edge: Edge) -> bool:
        return (
            (edge.user, edge.name) in run.subjects[edge.user.package].on_host
            or suppliers.is_on_platform(edge)
            or system_libraries.is_toolkit(edge.name)
        )

    if package.distribution.loose:
        return
    found: dict[Key, list[_Case]] = defaultdict(list)
    for user in suppliers.for_own_platform(package):
        if user.binary.kind == "library":
            for case in _cases(subject, user, unresolved.find(run.processes, user, is_there)):
                found[case.cause.key].append(case)
    for cases in found.values():
        rank = max(case.grade.severity.rank for case in cases)
        yield _finding(subject, [case for case in cases if case.grade.severity.rank == rank])


def _cases(subject: Subject, user: Node, imports: Iterable[Unresolved]) -> Iterator[_Case]:
    graded = cache(partial(reach.graded, subject, user))
    for missing in imports:
        if (cause := _cause(subject, user, missing)) is None:
            continue
        process = subject.run.processes.alone(user.package)
        if cause.severity == Severity.ERROR and process.is_deferred(user, missing.symbol):
            cause = cause._replace(severity=Severity.WARNING, detail=_FAILS_IF_CALLED)
        yield _Case(cause, graded(cause.severity), user, missing)


def _cause(subject: Subject, user: Node, missing: Unresolved) -> _Cause | None:
    run, package, name = subject.run, subject.package, missing.symbol.name
    supplier = missing.expected.package if missing.expected else None
    if (
        missing.is_late
        and missing.expected
        and not (system_symbols.find(name) or runtimes.is_cxx(name))
    ):
        late = missing.expected.member
        what, fix = f"{late} supplies, which is loaded after it", advice(f"load {late} first")
        detail = f"{_FAILS} Only a path through its Python that loads them the other way works."
        return _Cause(Severity.WARNING, ("late", late), what, detail, fix)
    if missing.is_late or _is_a_mismatch(subject, name, supplier):
        return None
    if missing.system and missing.is_linked:
        return _on_oldest_system(subject, user, *missing.system)
    # Outside a set, whoever loads the library may have made the definition global.
    if not run.interpositions and supplier in (None, package):
        return None
    if any(name in node.exports for node in package.loadable if node is not user):
        what = "only a library defines that it is not seen to be loaded with"
        detail = "It loads only where that one, which is in the same package, is global."
        return _Cause(
            Severity.NOTE, ("own",), what, detail, for_author("link it with that library")
        )
    if definers := run.graph.global_definers({name}) if run.interpositions else None:
        other = definers[0]
        what = f"only {other} supplies, which it neither requires nor imports"
        fix = advice(f"import {entry_points.main_module(other)} first")
        detail = "It loads only once that package has been imported."
        return _Cause(Severity.WARNING, ("unordered", str(other)), what, detail, fix, other)
    if missing.system:
        library = missing.system.library
        what = f"are in {library}, which it does not link"
        fix = for_author(f"link it with {library}")
        if subject.is_in_place:
            fix |= advice(f"set LD_PRELOAD={library}") | pip_advice.upgrade(package)
        return _Cause(Severity.ERROR, ("underlinked", library), what, _FAILS, fix)
    if supplier is None:
        linked = dict.fromkeys(node.package for node in run.graph.closure(user))
        supplier = next((other for other in linked if other is not package), None)
    if supplier is None or supplier is package:
        fix = for_author("link it with the library that defines them, and pass -Wl,--no-undefined")
        if subject.is_in_place:
            fix |= pip_advice.upgrade(package)
        return _Cause(Severity.ERROR, ("nobody",), "nothing in the set supplies", _FAILS, fix)
    detail = f"{_FAILS} It was built for another release of {supplier.project}{_instead(missing)}."
    fix = _release_in_step(package, supplier) | pip_advice.matching_releases(package, supplier)
    return _Cause(
        Severity.ERROR, ("lacking", str(supplier)), f"{supplier} lacks", detail, fix, supplier
    )


def _is_a_mismatch(subject: Subject, name: str, supplier: Package | None) -> bool:
    """Return whether to leave the symbol to `ffi-mismatch`, which knows the release to install."""
    row, runtime = subject.compatibility, subject.run.ffi
    is_of_ffi = supplier is None or is_ffi(name) or is_ffi_distribution(supplier.distribution)
    return bool(
        row and runtime and is_of_ffi and judge(row.consumer, runtime).verdict == Verdict.BROKEN
    )


def _release_in_step(user: Package, supplier: Package) -> Fix:
    """Return the pin on a supplier whose releases are numbered as its user's are, if it is newer.

    PyQt6 6.6.0 requires `PyQt6-Qt6>=6.6.0`, and was built for that very release.
    """
    ours, theirs = user.distribution.metadata, supplier.distribution.metadata
    if ours is None or theirs is None:
        return Fix()
    bounds = (bound for line in ours.requires_on(theirs.name) for bound in line.specifier)
    for oldest in (Version(bound.version) for bound in bounds if bound.operator == ">="):
        if oldest.release[:2] == ours.version.release[:2] and oldest < theirs.version:
            return fixes.run(("pip", "install", f"{theirs.name}=={oldest}"))
    return Fix()


def _on_oldest_system(subject: Subject, user: Node, library: str, version: str) -> _Cause | None:
    metadata = subject.distribution.metadata
    minor = manylinux.oldest_glibc(metadata.tags) if metadata else 0
    if not minor or not manylinux.is_too_new(version, minor, user.binary.arch):
        return None
    key, what = ("too-new", library), f"the {library} of a manylinux_2_{minor} system lacks"
    detail = (
        f"They came with {version} or later, but carry no version, so the tag was not raised for "
        "them. On such a system loading fails with 'undefined symbol'."
    )
    fix = for_author(
        f"build it on manylinux_2_{minor} and link it with {library}, or raise its tag"
    )
    if not subject.is_in_place:
        return _Cause(Severity.ERROR, key, what, detail, fix)
    fix |= advice(f"use a system whose {library} has {version}")
    if not subject.is_on_known_machine:
        return _Cause(Severity.WARNING, key, what, f"{detail} The machine's age is unknown.", fix)
    if subject.host_lacks(user, library, version):
        return _Cause(Severity.ERROR, key, f"this machine's {library} lacks", detail, fix)
    return _Cause(Severity.NOTE, key, what, detail, fix)


def _instead(missing: Unresolved) -> str:
    name = missing.nearest and qualified_name(missing.nearest)
    is_overload = name and name == qualified_name(missing.symbol.name)
    return f": this one has {demangle(missing.nearest)}" if is_overload else ""


def _finding(subject: Subject, cases: Sequence[_Case]) -> Finding:
    cause, grade, _, _ = max(cases, key=lambda case: case.grade.rank)
    members = list(dict.fromkeys(case.user.member for case in cases))
    names = list(dict.fromkeys(case.missing.symbol.name for case in cases))
    who = (
        f"{members[0]} and {len(members) - 1:,} more need" if members[1:] else f"{members[0]} needs"
    )
    return subject.finding(
        "undefined-symbol",
        grade.severity,
        members[0],
        f"{who} {counted(len(names), 'symbol')} that {cause.what}",
        key=cause.key,
        detail=grade.explained(cause.detail),
        fix=cause.fix,
        evidence=names,
        related=[cause.supplier] if cause.supplier else [],
        scenario=grade.scenario,
    )
