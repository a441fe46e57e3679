"""`duplicate-registration`: two packages register one name in a table that a process has once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvmbuild.abi.duplicate_names import Name, Overlap
from tvmbuild.abi.pybind11_types import probe
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import Fix, advice, for_author
from tvmbuild.audit.rules.sets import duplicate_library, steps
from tvmbuild.audit.rules.sets.steps import LoadStep
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.binary.mangling import demangle
from tvmbuild.linking import entry_points
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.machine_code import is_readable

__all__ = ["check", "probe"]


class _Verdict(NamedTuple):
    harm: Severity
    """The severity that it has if both libraries surely load."""
    overlap: Overlap
    names: Sequence[Name]
    why: str
    cure: Fix
    loads: Sequence[LoadStep]
    """In an order of import that does the harm."""

    @property
    def severity(self) -> Severity:
        return steps.graded(self.harm, self.loads)[0]


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Return the gravest finding for each pair of packages that is no duplicate library too."""
    verdicts = [verdict for overlap in run.overlaps if (verdict := _judge(run, overlap))]
    reported = {
        frozenset((finding.artifact, *finding.related))
        for _, finding in (duplicate_library.check(run) if verdicts else ())
        if finding.severity == Severity.ERROR
    }
    findings = []
    for verdict in sorted(verdicts, key=lambda v: (-v.severity.rank, -len(v.names))):
        packages = [node.package for node in verdict.overlap[:2]]
        pair = frozenset(package.distribution.artifact for package in packages)
        if pair not in reported and any(run.subjects[package].judged for package in packages):
            reported.add(pair)
            findings.append((*_finding(run, verdict), verdict.loads))
    return steps.one_warning_per_unknown(findings)


def _judge(run: Run, overlap: Overlap) -> _Verdict | None:
    one, other, names, _ = overlap
    loads = [steps.load_of(run, library) for library in (one, other)]
    if names and names[0].kind == "pybind11 type":
        return _with_pybind11(overlap, loads)
    return _with_tvm_ffi(run.graph, overlap, loads)


def _with_pybind11(overlap: Overlap, loads: Sequence[LoadStep]) -> _Verdict:
    cure = for_author("register the types with py::module_local() in either package")
    refusal = "the second import fails with 'generic_type: type is already registered'"
    if fatal := [name for name in overlap.names if name.may_override == (False, False)]:
        why = f"The two share pybind11's table of types, so {refusal}."
        return _Verdict(Severity.ERROR, overlap, fatal, why, cure, loads)
    why = (
        "The two share pybind11's table of types. It could not be read whether one of them "
        f"registers these with py::module_local(). If neither does, {refusal}."
    )
    return _Verdict(Severity.WARNING, overlap, overlap.names, why, cure, loads)


def _with_tvm_ffi(graph: LinkGraph, overlap: Overlap, loads: Sequence[LoadStep]) -> _Verdict | None:
    one, other, names, _ = overlap
    cure = for_author("give each package's names a prefix of its own, or register them in only one")
    if fatal := [name for name in names if name.may_override == (False, False)]:
        why = (
            "tvm-ffi has one table of each in a process. It refuses the second registration while "
            "the library loads, so the process aborts, in either order of import."
        )
        return _Verdict(Severity.ERROR, overlap, fatal, why, cure, loads)
    if unread := [name for name in names if name.may_override == (None, None)]:
        why = (
            "It could not be read whether an import comes to both registrations, or whether they "
            "give way to an earlier one. If neither does, tvm-ffi refuses the second. Import and "
            "use both in one Python to settle it."
        )
        return _Verdict(Severity.WARNING, overlap, unread, why, cure, loads)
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
            harmful = [loads[index], loads[1 - index]]
            early, late = (s.module or entry_points.main_module(s.package) for s in harmful)
            order = advice(f"import {late} before {early}")
            return _Verdict(Severity.WARNING, overlap, risky, why, order, harmful)
    if overlap.is_complete:
        return None
    limit = (
        "is too large or too deep to follow"
        if is_readable(one)
        else "is for a machine that is not read"
    )
    why = f"Both register names with tvm-ffi, and the code that does so {limit}."
    severity = Severity.WARNING if is_readable(one) else Severity.NOTE
    trial = advice("import both in one Python to see that they load")
    return _Verdict(severity, overlap, (), why, trial, loads)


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
    (severity, unknown), fix = steps.graded(verdict.harm, verdict.loads), verdict.cure
    if severity == Severity.ERROR:
        fix = duplicate_library.separation(run, severity, one.package, other.package) | fix
    subject = run.subjects[blamed.package]
    return subject, subject.finding(
        "duplicate-registration",
        severity,
        blamed.member,
        f"{one.package} ({one.member}) and {other.package} ({other.member}) {what}",
        key=("pybind11" if kind == "pybind11 type" else "tvm-ffi", str(rest.package), rest.member),
        detail=verdict.why + unknown,
        fix=fix,
        evidence=list(dict.fromkeys(name.text for name in verdict.names)),
        related=[rest.package],
        scenario=steps.scenario_of(verdict.loads),
    )
