"""Judge wheels and binaries without running them. Rules are pure functions, facts to findings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from tvmbuild.abi import recording
from tvmbuild.audit import remedies
from tvmbuild.audit.findings import Artifact, Failure, Finding, Result, Severity
from tvmbuild.audit.loader import Members
from tvmbuild.audit.reading import Reader
from tvmbuild.audit.rules import RULES, probes_for
from tvmbuild.audit.subject import Subject
from tvmbuild.dists.machines import Target
from tvmbuild.errors import UsageError

__all__ = ["Artifact", "Failure", "Finding", "Result", "Severity", "audit"]


def audit(
    targets: Iterable[str | Path] = (),
    *,
    dependencies: Iterable[str | Path] = (),
    together: bool = False,
    environment: Path | None = None,
    target: Target | None = None,
    platform: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Result:
    """Audit wheels, folders of wheels, loose binaries and `name==version` pins.

    Any wheel of the run may supply a library to another that requires it; `dependencies` do so
    without being judged. `together` also judges them all as one process. So does `environment`,
    with its packages, each target in the place of the package that it would replace. `target` adds
    that machine's rules. Only a pin uses the network, and `platform` picks its wheel. What cannot
    be read becomes one of the result's `failures`, and the rest is still judged.
    """
    reader = Reader(probes_for(target), platform, target, progress)
    judged = reader.targets(targets)
    supplied = reader.targets(dependencies)
    if environment is not None:
        together = True
        judged += reader.environment(environment, replaced_by=[*judged, *supplied])
    if not judged and not reader.failures:
        raise UsageError("there is nothing to audit")
    everything = (*judged, *supplied)

    runtime = None
    for distribution in filter(recording.is_runtime, everything if together else supplied):
        with reader.reporting(distribution.path):
            runtime = recording.release_of(distribution)
    company: list[Subject] = []
    subjects = [
        Subject(one, everything, runtime, target, company, judged=index < len(judged))
        for index, one in enumerate(everything)
    ]
    findings: dict[Subject, list[Finding]] = {s: [] for s in subjects if s.judged}
    if together:
        company += subjects
    for subject, own in findings.items():
        with reader.reporting(subject.distribution.path):
            own += _alone(subject, [distribution.path for distribution in supplied])
    if together:
        members = Members(subjects)
        for rule in RULES.values():
            with reader.reporting(environment or "the set"):
                for subject, finding in rule.check_set(members):
                    findings[subject].append(finding)
    artifacts = (_artifact(subject, own) for subject, own in findings.items())
    return Result(tuple(artifacts), tuple(reader.failures))


def _alone(subject: Subject, dependencies: Sequence[Path]) -> list[Finding]:
    findings = [finding for rule in RULES.values() for finding in rule.check(subject)]
    if subject.distribution.installed:
        # These warn of neighbours that may come. Here the set's rules judge those that have.
        findings = [
            replace(finding, severity=Severity.NOTE) if RULES[finding.rule].foresees else finding
            for finding in findings
        ]
    return remedies.with_commands(subject, findings, dependencies)


def _artifact(subject: Subject, findings: Sequence[Finding]) -> Artifact:
    return Artifact(
        name=subject.distribution.artifact,
        path=subject.distribution.path,
        binaries=len({native.member for native in subject.distribution.natives}),
        findings=tuple(
            sorted(findings, key=lambda f: (-f.severity.rank, -f.count, f.member or ""))
        ),
        installed=subject.distribution.installed,
    )
