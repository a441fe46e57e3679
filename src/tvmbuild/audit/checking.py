"""Call the rules on the model of an audit. No rule opens a file: see `cache.details`."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain
from typing import TypeVar

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.registry import RULES, Rule
from tvmbuild.audit.request import Request
from tvmbuild.audit.rules import not_audited, repair_advice
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.cache.details import Details, purely
from tvmbuild.linking.graph import LinkGraph

_T = TypeVar("_T")


def rules_for(run: Run, request: Request) -> list[Rule]:
    """Return the rules that were asked for, and for which the run has what they need."""
    given = {
        None: True,
        "set": run.interpositions,
        "target": run.target,
        "tvm-ffi": run.ffi,
        "install": run.installation,
    }
    asked = (rule for rule in RULES.values() if request.rules is None or rule.name in request.rules)
    return [rule for rule in asked if given[rule.needs] is not None]


def findings_of(run: Run, request: Request, failures: Failures) -> dict[Subject, list[Finding]]:
    """Return the findings of each subject that is judged."""
    rules = rules_for(run, request)
    found: dict[Subject, list[Finding]] = {s: [] for s in run.subjects.values() if s.judged}
    for subject, own in found.items():
        with failures.of(subject.distribution.path):
            own += _of_subject(subject, [rule for rule in rules if rule.needs != "set"])
    for rule in rules:
        if rule.needs == "set":
            with failures.of(request.environment or "the set"):
                for subject, finding in _called(rule.imported(), run):
                    found[subject].append(finding)
    return found | not_audited.findings(run)


def with_trial_repair(run: Run, finding: Finding) -> Finding:
    """Return the finding with the repair that ends it, if its rule can tell only by trying one."""
    try_repair = RULES[finding.rule].imported("with_trial_repair")
    return purely(lambda: try_repair(run, finding)) if try_repair else finding


def _called(rule: Callable[..., Iterable[_T]] | None, *arguments: object) -> list[_T]:
    return purely(lambda: list(rule(*arguments))) if rule else []


def _of_subject(subject: Subject, rules: list[Rule]) -> list[Finding]:
    findings: list[Finding] = []
    for rule in rules:
        found: list[Finding] = _called(rule.imported(), subject)
        # In an environment the set rules judge the neighbours that have come.
        if rule.foresees and subject.is_in_place:
            found = [replace(finding, severity=Severity.NOTE) for finding in found]
        findings += found
    return _called(repair_advice.with_commands, subject, findings) + _in_archives(subject, rules)


def _in_archives(subject: Subject, rules: list[Rule]) -> list[Finding]:
    """Return what the libraries inside the package's archives would export to their neighbours."""
    wheel = subject.distribution
    if not (natives := tuple(chain.from_iterable(wheel.archived.values()))):
        return []
    archived = replace(wheel, natives=natives, sources={}, details=Details())
    package = replace(subject.package, distribution=archived)
    inner = Subject(Run(LinkGraph([package]), subject.run.policy), package)
    findings = []
    for rule in (rule for rule in rules if rule.foresees):
        found: Finding
        for found in _called(rule.imported(), inner):
            severity = Severity.NOTE if subject.is_in_place else found.severity
            # A jar's libraries are for the JVM, which usually has a process of its own.
            if severity == Severity.ERROR and ".jar/" in (found.member or ""):
                severity = Severity.WARNING
            findings.append(replace(found, severity=severity, repairable=False))
    return findings
