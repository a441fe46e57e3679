"""An audit of inputs that have been found: read them, call the rules, and apply the policy."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tvmbuild.audit import checking, install_fixes, remedy
from tvmbuild.audit.findings import Finding, Waiver
from tvmbuild.audit.locating import Failures, Inputs
from tvmbuild.audit.policy import baseline as baselines
from tvmbuild.audit.policy import fingerprints, stale_entries
from tvmbuild.audit.policy.waivers import Waivers
from tvmbuild.audit.process import model_of
from tvmbuild.audit.reading import Reader
from tvmbuild.audit.registry import RULES
from tvmbuild.audit.request import Progress, Request
from tvmbuild.audit.results import Artifact, Result
from tvmbuild.audit.rules import export_policy
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.cache.details import purely
from tvmbuild.errors import UsageError
from tvmbuild.platforms.host_libraries import HostLibraries


@dataclass
class _Judged:
    subject: Subject
    findings: list[tuple[Finding, str]]
    """As the rules gave them, each with the digest of its key."""
    environment: Path | None


def judge(
    request: Request,
    inputs: Inputs,
    baseline: baselines.Reference | None,
    host: HostLibraries,
    failures: Failures,
    progress: Progress,
) -> Result:
    """Return the result, less its `failures`, to which it adds what it cannot read."""
    judged: list[_Judged] = []
    idle_rules = set(RULES)
    with Reader(request, failures, progress) as reader:
        runs = dict(_runs(request, inputs, reader, host))
        progress("applying the rules")
        for environment, run in runs.items():
            names = fingerprints.spellings([p.distribution for p in run.graph.packages])
            place = None if environment == request.environment else environment
            found = checking.findings_of(run, request, failures)
            if request.confirm:
                from tvmbuild.audit import confirmation

                found = confirmation.settled(run, found, environment, progress)
            for subject, own in found.items():
                judged += [
                    _Judged(subject, [(f, fingerprints.cause(f, names)) for f in own], place)
                ]
            idle_rules -= {rule.name for rule in checking.rules_for(run, request)}

        waivers = Waivers(request.policy)
        artifacts = [_artifact(own, waivers, baseline, idle_rules, failures) for own in judged]
        # What could not be read may be the very thing that an ignore or a list is for.
        subjects = [] if failures else [own.subject for own in judged]
        result = Result(
            tuple(artifacts),
            policy=request.policy.path,
            policy_findings=tuple(_of_policy(subjects, waivers, idle_rules)),
        )
        if len(runs) == 1:
            (run,) = runs.values()
            findings = [finding for artifact in artifacts for finding in artifact.findings]
            result = replace(result, remedy=purely(lambda: remedy.for_set(run, findings)))
            result = replace(result, model=run if request.with_model else None)
    if request.with_snapshot:
        entries = (baselines.entry(own.subject.distribution, own.findings) for own in judged)
        result = replace(result, snapshot=baselines.Baseline(1, tuple(entries)))
    return result


def _runs(
    request: Request, inputs: Inputs, reader: Reader, host: HostLibraries
) -> Iterator[tuple[Path | None, Run]]:
    """Yield the model of each environment, or else that of the targets."""
    targets, dependencies = reader.read(inputs.targets), reader.read(inputs.dependencies)
    for dependency in dependencies:
        with reader.failures.of(dependency.path):
            dependency.require_readable()
    environments: Sequence[Path | None] = [*inputs.environments] or [None]
    for environment in environments:
        packages = inputs.environments[environment] if environment else ()
        judged = targets + reader.installed(packages, replaced_by=targets + dependencies)
        if not (judged or reader.failures or request.installation):
            raise UsageError("there is nothing to audit")
        model = model_of(judged, dependencies, request, host, reader.failures, reader.progress)
        yield environment, model


def _artifact(
    judged: _Judged,
    waivers: Waivers,
    baseline: baselines.Reference | None,
    idle_rules: set[str],
    failures: Failures,
) -> Artifact:
    """Return a distribution with what counts of its findings, and what does not."""
    distribution, findings = judged.subject.distribution, judged.findings
    series = fingerprints.series_of(distribution)
    saved, audited = baseline or ((), ())
    before = baselines.counterpart([*saved, *audited], distribution)
    if before and not failures and any(before is entry for entry in saved):
        stale = stale_entries.find(before, distribution.artifact, findings, idle_rules)
        findings = [*findings, *((finding, fingerprints.cause(finding)) for finding in stale)]
    counting: list[Finding] = []
    waived: list[Waiver] = []
    for finding, cause in findings:
        marked = replace(finding, fingerprint=fingerprints.fingerprint(series, finding, cause))
        left, taken = waivers.apply(marked, cause, distribution, before)
        waived += (
            replace(waiver, finding=install_fixes.for_user(judged.subject, waiver.finding))
            for waiver in taken
        )
        if left:
            with failures.of(distribution.path):
                left = checking.with_trial_repair(judged.subject.run, left)
            counting.append(install_fixes.for_user(judged.subject, left))
    counting.sort(key=lambda f: (-f.severity.rank, -f.count, f.member or ""))
    return Artifact(
        name=distribution.artifact,
        path=distribution.path,
        binaries=len({native.member for native in distribution.natives}),
        findings=tuple(counting),
        installed=distribution.installed,
        waived=tuple(waived),
        comparison=baselines.compare(before, distribution) if baseline else None,
        package=series.package,
        environment=judged.environment,
    )


def _of_policy(
    subjects: Sequence[Subject], waivers: Waivers, idle_rules: set[str]
) -> Iterable[Finding]:
    """Return what is wrong with the policy itself, once all findings have been through it."""
    policy = waivers.policy
    found = (
        *export_policy.unused_lists(subjects, policy),
        *waivers.stale([subject.distribution for subject in subjects], idle_rules),
    )
    return (
        replace(f, severity=policy.severity_of(f), fingerprint=fingerprints.of_policy(f))
        for f in found
    )
