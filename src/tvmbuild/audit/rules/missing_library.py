"""`missing-library`: a needed library that the loader will not find on a user's machine."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.rules import library_problems, opened_by_name, reach
from tvmbuild.audit.rules.library_problems import Problem
from tvmbuild.audit.subjects import Subject
from tvmbuild.linking import optional_modules
from tvmbuild.linking.graph import Edge
from tvmbuild.linking.packages import Node

# As in MPI.openmpi.cpython-313-x86_64-linux-gnu.so. Python's own finder takes no such file.
_BUILD_OF_A_MODULE = re.compile(r"((?:.*/)?\w+)\.[\w-]+\.(?:abi3|cpython-[\w-]+)\.so")
_OTHER_BUILD = reach.Grade(Severity.NOTE, "The package can take another build of this module.")
_FEW_MODULES = "Only a few of the package's modules need it. Whether you import one is unknown."


class _Case(NamedTuple):
    edge: Edge
    problem: Problem
    grade: reach.Grade


def check(subject: Subject) -> Iterator[Finding]:
    problems = [(edge, problem) for edge, problem in library_problems.find(subject) if problem]
    spare = _spare_builds(subject, problems) if subject.is_in_place else set()
    causes: dict[tuple[str, Problem | None], list[_Case]] = defaultdict(list)
    for edge, problem in problems:
        grade = reach.graded(subject, edge.user, problem.severity)
        # In a set, one library that is missing is one finding: the worst.
        cause = edge.name, None if subject.run.interpositions else problem
        causes[cause].append(_Case(edge, problem, _OTHER_BUILD if edge.user in spare else grade))

    doubts: dict[str, list[tuple[Finding, Edge]]] = defaultdict(list)
    for (name, _), cases in causes.items():
        finding = _finding(subject, name, cases)
        if doubt := _doubt(subject, finding, cases):
            doubts[doubt].append((finding, cases[0].edge))
        else:
            yield finding
    for doubt, found in doubts.items():
        yield from _as_one_warning(doubt, found)
    yield from opened_by_name.check(subject)


def _spare_builds(subject: Subject, problems: list[tuple[Edge, Problem]]) -> set[Node]:
    """Return the builds of a module, such as one for each MPI, other than the easiest to load."""
    builds = defaultdict(list)
    for node in subject.package.libraries:
        if match := _BUILD_OF_A_MODULE.fullmatch(node.member):
            builds[match[1]].append(node)

    def trouble(build: Node) -> tuple[int, int]:
        loaded = subject.run.graph.closure(build)
        fixes = [problem.fix for edge, problem in problems if edge.user in loaded]
        return len(fixes), sum(not fix.alternatives[0].commands for fix in fixes)

    return {node for own in builds.values() for node in sorted(own, key=trouble)[1:]}


def _doubt(subject: Subject, finding: Finding, cases: list[_Case]) -> str:
    """Return the sentence that says why a statement may not load the user, or "" if it does."""
    if finding.scenario is None:
        return ""
    if finding.severity == Severity.WARNING:
        return next((case.grade.remark for case in cases if case.grade.scenario), "")
    users = [case.edge.user for case in cases]
    return _FEW_MODULES if optional_modules.are_only_users(subject.run.graph, users) else ""


def _as_one_warning(doubt: str, found: list[tuple[Finding, Edge]]) -> Iterator[Finding]:
    """Yield one warning for all the libraries that hang on one doubt, and the rest as notes."""
    (first, edge), *others = found
    detail, fix = first.detail, first.fix
    if doubt not in detail:
        detail += f" {doubt}"
    if names := [other.name for _, other in others]:
        detail += f" The same goes for {', '.join(names)}."
        if all(finding.key[0] == "not-on-machine" for finding, _ in found):
            fix = library_problems.from_the_system([edge.name, *names], edge.user)
    yield replace(first, severity=Severity.WARNING, detail=detail, fix=fix)
    yield from (replace(finding, severity=Severity.NOTE) for finding, _ in others)


def _finding(subject: Subject, name: str, cases: list[_Case]) -> Finding:
    """Return the finding for the gravest of the cases, and of those the commonest problem."""
    gravest = max(case.grade.severity.rank for case in cases)
    cases = [case for case in cases if case.grade.severity.rank == gravest]
    counts = Counter(case.problem for case in cases)
    problem = max(reversed(counts), key=counts.__getitem__)
    cases = [case for case in cases if case.problem == problem]
    grade = max((case.grade for case in cases), key=lambda grade: grade.rank)
    members = [case.edge.user.member for case in cases]
    more = f" and {len(members) - 1:,} more need" if members[1:] else " needs"
    return subject.finding(
        "missing-library",
        grade.severity,
        members[0],
        f"{members[0]}{more} {name}, which {problem.what}",
        key=(problem.key[0], name, *problem.key[1:]),
        detail=grade.explained(problem.detail),
        fix=problem.fix,
        evidence=members if members[1:] else (),
        repairable=problem.bundle,
        scenario=grade.scenario,
    )


def to_bundle(subject: Subject) -> tuple[set[str], set[str]]:
    """Return the needed libraries that the wheel lacks: those to bundle, and those to leave out."""
    found = list(library_problems.find(subject))
    wanted = {edge.name for edge, problem in found if problem and problem.bundle}
    return wanted, {edge.name for edge, _ in found} - wanted
