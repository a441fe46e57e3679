"""What a release changes for those who link it, and which of them break."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tvmbuild.abi.generate import from_wheels
from tvmbuild.abi.generate.from_wheels import Compilers
from tvmbuild.abi.tvm_ffi import changes as ffi_changes
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.audit import Request
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.reading import Reader
from tvmbuild.audit.results import Failure
from tvmbuild.binary import fatbin
from tvmbuild.compare import dependents, exports, requirements
from tvmbuild.compare.changes import Change, Direction
from tvmbuild.compare.dependents import Dependent
from tvmbuild.compare.ffi_wheels import known_dependents
from tvmbuild.compare.reading import audited, intact
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution
from tvmbuild.errors import InputError, UsageError
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution


@dataclass(frozen=True)
class Diff:
    old: str
    new: str
    changes: tuple[Change, ...]
    """The breaking ones come first."""
    consumers: tuple[Dependent, ...]
    consumers_were_given: bool
    failures: tuple[Failure, ...]
    """The consumers that could not be read."""

    @property
    def exit_status(self) -> int:
        if self.failures:
            return 2
        is_lost = not self.consumers_were_given and any(change.breaking for change in self.changes)
        return int(is_lost or any(consumer.breaks for consumer in self.consumers))


def diff(
    old: str | Path,
    new: str | Path,
    consumers: Sequence[str | Path] = (),
    platform: str | None = None,
    compilers: Compilers = lambda _: None,
    progress: Callable[[str], None] = lambda _: None,
) -> Diff:
    with Reader(Request(platform=platform), Failures(), progress, [fatbin.probe]) as reader:
        return _diff(_release(old, reader), _release(new, reader), consumers, compilers, reader)


def _diff(
    before: Distribution,
    after: Distribution,
    consumers: Sequence[str | Path],
    compilers: Compilers,
    reader: Reader,
) -> Diff:
    if machines.are_for_different_machines(before, after):
        raise UsageError(
            f"{before.artifact} and {after.artifact} are for different machines",
            "for NAME==VERSION, choose the machine with --platform",
        )
    users = intact(reader.named(consumers), reader)
    found = [*exports.between(before, after), *requirements.between(before, after)]
    wheels = before, after
    records = []
    if all(map(is_ffi_distribution, wheels)):
        records = [from_wheels.release_of(wheel, compilers) for wheel in wheels]
        found += _of_ffi(*records)
        users = users if consumers else known_dependents(after, reader)
    judged = [dependents.judge(user, wheels, records, reader.failures) for user in users]
    found += _of_findings(
        *(audited(Request([wheel]), reader.failures).findings for wheel in wheels)
    )
    found.sort(key=lambda change: (not change.breaking, change.kind == "inline-export"))
    names = before.artifact, after.artifact
    return Diff(*names, tuple(found), tuple(judged), bool(consumers), tuple(reader.failures))


def _release(name: str | Path, reader: Reader) -> Distribution:
    found = intact(reader.named([name]), reader)
    if reader.failures:
        raise InputError(reader.failures[0].message, reader.failures[0].remedy)
    if len(found) != 1:
        raise UsageError(f"{name} holds {len(found)} wheels", "name one of them")
    return found[0]


def _of_ffi(old: Release, new: Release) -> Iterator[Change]:
    for change in ffi_changes.between(old, new, new.exports[0].platforms[0]):
        if change.kind != "symbol":  # those are among the exports
            yield Change(change.kind, "changed", change.text)
    for release in (release for release in (old, new) if release.layouts is None):
        text = f"The layouts of {release.name} were not computed, so a change in one is not seen"
        yield Change("layout", "changed", text)


def _of_findings(old: Sequence[Finding], new: Sequence[Finding]) -> Iterator[Change]:
    before, after = (
        {f.fingerprint: f for f in findings if f.severity != Severity.NOTE}
        for findings in (old, new)
    )
    sides: dict[Direction, str] = {"gained": "New", "lost": "Gone"}
    for direction, own, other in zip(sides, (after, before), (before, after), strict=True):
        for finding in (own[key] for key in own if key not in other):
            text = f"{sides[direction]}: {finding.severity}[{finding.rule}] {finding.message}"
            yield Change("finding", direction, text, member=finding.member)
