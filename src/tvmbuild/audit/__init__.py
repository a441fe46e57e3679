"""Judge wheels and binaries without running them. Rules are pure functions, facts to findings."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tvmbuild.abi import recording
from tvmbuild.audit import remedies
from tvmbuild.audit.findings import Artifact, Failure, Finding, Result, Severity
from tvmbuild.audit.rules import PROBES, RULES
from tvmbuild.audit.subject import Subject
from tvmbuild.dists import targets as target_files
from tvmbuild.dists.distribution import Distribution
from tvmbuild.errors import TvmbuildError, UsageError

__all__ = ["Artifact", "Failure", "Finding", "Result", "Severity", "audit"]


def audit(
    targets: Iterable[str | Path],
    *,
    dependencies: Iterable[str | Path] = (),
    platform: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Result:
    """Audit wheels, folders of wheels, loose binaries and `name==version` pins.

    Any wheel of the run may supply a library to another that requires it; `dependencies` do so
    without being judged. Only a pin uses the network, and `platform` picks its wheel. A target that
    cannot be read becomes one of the result's `failures`, and the others are still judged.
    """
    failures: list[Failure] = []
    seen: set[Path] = set()

    def failed(target: str | Path, error: TvmbuildError | OSError) -> None:
        if isinstance(error, TvmbuildError):
            failures.append(Failure(str(target), str(error), error.remedy))
        else:
            failures.append(
                Failure(str(target), f"cannot read {target}: {error.strerror or error}")
            )

    def read_all(names: Iterable[str | Path]) -> list[Distribution]:
        paths: list[Path] = []
        for name in names:
            try:
                if "==" in str(name):
                    progress(f"fetching {name}")
                paths += target_files.locate(name, platform)
            except (TvmbuildError, OSError) as error:
                failed(name, error)
        distributions = []
        for path in paths:
            try:
                if path.resolve() not in seen:
                    seen.add(path.resolve())
                    progress(f"reading {path.name}")
                    distributions.append(target_files.read(path, PROBES))
            except (TvmbuildError, OSError) as error:
                failed(path, error)
        return distributions

    judged = read_all(targets)
    if not judged and not failures:
        raise UsageError("there is nothing to audit")
    supplied = read_all(dependencies)
    everything = (*judged, *supplied)
    runtime = None
    for distribution in filter(recording.is_runtime, supplied):
        try:
            runtime = recording.release_of(distribution)
        except TvmbuildError as error:
            failed(distribution.path, error)
    paths = [distribution.path for distribution in supplied]
    artifacts = tuple(_judge(Subject(one, everything, runtime), paths) for one in judged)
    return Result(artifacts, tuple(failures))


def _judge(subject: Subject, dependencies: list[Path]) -> Artifact:
    findings = [finding for rule in RULES.values() for finding in rule.check(subject)]
    findings = remedies.with_commands(subject, findings, dependencies)
    return Artifact(
        name=subject.distribution.artifact,
        path=subject.distribution.path,
        binaries=len({native.member for native in subject.distribution.natives}),
        findings=tuple(
            sorted(findings, key=lambda f: (-f.severity.rank, -f.count, f.member or ""))
        ),
    )
