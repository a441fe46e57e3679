"""`duplicate-registration`: two packages register one name in a table that a process has once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvmbuild.abi.duplicate_names import Name, Overlap
from tvmbuild.abi.pybind11_types import probe
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import advice
from tvmbuild.audit.rules.sets import duplicate_library, pip_advice
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.binary.mangling import demangle
from tvmbuild.linking import scopes
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.machine_code import is_readable
from tvmbuild.linking.packages import Node

__all__ = ["check", "probe"]


class _Verdict(NamedTuple):
    severity: Severity
    overlap: Overlap
    names: Sequence[Name]
    why: str
    cure: str


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Yield the gravest finding for each pair of packages that is no duplicate library too."""
    verdicts = [verdict for overlap in run.overlaps if (verdict := _judge(run.graph, overlap))]
    reported = {
        frozenset((finding.artifact, *finding.related))
        for _, finding in (duplicate_library.check(run) if verdicts else ())
        if finding.severity == Severity.ERROR
    }
    for verdict in sorted(verdicts, key=lambda one: (-one.severity.rank, -len(one.names))):
        packages = [node.package for node in verdict.overlap[:2]]
        pair = frozenset(package.distribution.artifact for package in packages)
        if pair not in reported and any(run.subjects[package].judged for package in packages):
            reported.add(pair)
            yield _finding(run, verdict)


def _judge(graph: LinkGraph, overlap: Overlap) -> _Verdict | None:
    verdict = _if_both_load(graph, overlap)
    unseen = [node for node in overlap[:2] if graph.is_idle(node)]
    if not verdict or not unseen:
        return verdict
    # A load whose path is computed may be the load of this library.
    is_possible = all(_has_unresolved_load(node) for node in unseen)
    severity = Severity.WARNING if is_possible and verdict.names else Severity.NOTE
    why = f"{verdict.why} No Python source is seen to open {unseen[0].member}, though."
    return verdict._replace(severity=severity, why=why)


def _has_unresolved_load(node: Node) -> bool:
    return any(not load.certain and node.member in load.libraries for load in node.package.loads)


def _if_both_load(graph: LinkGraph, overlap: Overlap) -> _Verdict | None:
    one, other, names, _ = overlap
    if names and names[0].kind == "pybind11 type":
        why = (
            "The two share pybind11's table of types. Unless one of them registers these with "
            "py::module_local(), which was not read, the second import fails with 'generic_type: "
            "type is already registered'. Import both in one Python to settle it."
        )
        cure = "register the types with py::module_local() in either package"
        return _Verdict(Severity.WARNING, overlap, names, why, cure)
    cure = "give the names of each package a prefix of its own, or register them in only one"
    if fatal := [name for name in names if name.may_override == (False, False)]:
        why = (
            "tvm-ffi has one table of each in a process. It refuses the second registration while "
            "the library loads, so the process aborts, in either order of import."
        )
        return _Verdict(Severity.ERROR, overlap, fatal, why, cure)
    if unread := [name for name in names if name.may_override == (None, None)]:
        why = (
            "It could not be read whether an import comes to both registrations, or whether they "
            "give way to an earlier one. If neither does, tvm-ffi refuses the second. Import and "
            "use both in one Python to settle it."
        )
        return _Verdict(Severity.WARNING, overlap, unread, why, cure)
    for index, (first, then) in enumerate(((one, other), (other, one))):
        # `first` may replace the name, but `then` aborts if it finds the name taken.
        is_later = then in graph.closure(first) or first.package.requires(then.package)
        risky = [
            name
            for name in names
            if name.may_override[1 - index] is not True
            and (name.may_override[index] is None or not is_later)
        ]
        if risky:
            why = (
                f"{first.member} may override an earlier registration, but {then.member} is not "
                "seen to, so the process can abort where that one is loaded second."
            )
            order = f"import {scopes.import_name(then)} before {scopes.import_name(first)}"
            return _Verdict(Severity.WARNING, overlap, risky, why, order)
    if overlap.is_complete:
        return None
    limit = (
        "is too large or too deep to follow"
        if is_readable(one)
        else "is for a machine that is not read"
    )
    why = f"Both register names with tvm-ffi, and the code that does so {limit}."
    severity = Severity.WARNING if is_readable(one) else Severity.NOTE
    return _Verdict(severity, overlap, (), why, "import both in one Python to see that they load")


def _finding(run: Run, verdict: _Verdict) -> tuple[Subject, Finding]:
    one, other = verdict.overlap[:2]
    blamed, rest = (other, one) if run.subjects[other.package].judged else (one, other)
    what, kind = "may register a name in common", "unknown"
    if verdict.names:
        kind, text, _ = verdict.names[0]
        shown = demangle(text).removeprefix("typeinfo for ")
        more = f" and {counted(len(verdict.names) - 1, 'other name')}" if verdict.names[1:] else ""
        verb = "both register" if is_readable(one) else "may both register"
        what = f"{verb} the {kind} {shown}{more}"
    fix = advice(verdict.cure)
    is_installed = any(node.package.distribution.installed for node in (one, other))
    if verdict.severity == Severity.ERROR and is_installed:
        fix = pip_advice.removal_of_either(run.graph, one.package, other.package) | fix
    subject = run.subjects[blamed.package]
    return subject, subject.finding(
        "duplicate-registration",
        verdict.severity,
        blamed.member,
        f"{one.package} ({one.member}) and {other.package} ({other.member}) {what}",
        key=("pybind11" if kind == "pybind11 type" else "tvm-ffi", str(rest.package), rest.member),
        detail=verdict.why,
        fix=fix,
        evidence=list(dict.fromkeys(name.text for name in verdict.names)),
        related=[rest.package],
    )
