"""Judge a consumer with the old release and with the new one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tvmbuild.abi.tvm_ffi import compatibility, consumers, verdicts
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Reason, Verdict
from tvmbuild.audit.locating import Failures
from tvmbuild.compare import ffi_wheels, pairings
from tvmbuild.compare.pairings import Pairing
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution

_GRAVITY = list(Verdict).index


@dataclass(frozen=True)
class Dependent:
    artifact: str
    before: Verdict
    after: Verdict
    reasons: tuple[str, ...]
    """The reasons for the verdict after, the gravest first."""
    admitted: bool = True
    """Whether its Requires-Dist lets an installer give it the new release."""

    @property
    def breaks(self) -> bool:
        return self.after == Verdict.BROKEN != self.before


def judge(
    consumer: Distribution,
    wheels: Sequence[Distribution],
    records: Sequence[Release],
    failures: Failures,
) -> Dependent:
    """Return a consumer's verdicts with the old wheel and the new one.

    Wheels of tvm-ffi come with their `records`, which tell of their headers and Python API too.
    """
    uses = consumers.of_distribution(consumer, records) if records else None
    if records and not uses:
        return Dependent(consumer.artifact, Verdict.OK, Verdict.OK, ("it does not use tvm-ffi",))
    old, new = (Pairing(consumer, wheel, failures, as_set=not uses) for wheel in wheels)
    sides = (old, new), (new, old)
    if uses:
        before, after = (
            [*_load_faults(*side), *verdicts.judge(uses, record).reasons]
            for side, record in zip(sides, records, strict=True)
        )
        admitted = not uses.declared.specifiers or uses.declared.admits(records[1])
    else:
        before, after = (list(_reasons(*side)) for side in sides)
        after += pairings.hazards(old, new)
        admitted = _admits(consumer, wheels[1])
    after.sort(key=lambda reason: -_GRAVITY(reason.verdict))
    texts = tuple(reason.text for reason in after)
    return Dependent(consumer.artifact, _gravest(before), _gravest(after), texts, admitted)


def _gravest(reasons: list[Reason]) -> Verdict:
    return max((reason.verdict for reason in reasons), key=_GRAVITY, default=Verdict.OK)


def _admits(consumer: Distribution, release: Distribution) -> bool:
    if not (consumer.metadata and release.metadata):
        return True
    lines = consumer.metadata.requires_on(release.metadata.name)
    return all(line.specifier.contains(release.metadata.version, True) for line in lines)


def _load_faults(pairing: Pairing, other: Pairing) -> Iterator[Reason]:
    """Yield why tvm-ffi cannot be imported, or why the consumer cannot find its library."""
    for finding in ffi_wheels.load_errors(pairing.findings):
        yield Reason(Verdict.BROKEN, finding.rule, finding.message)
    yield from pairings.library_faults(pairing, other)


def _reasons(pairing: Pairing, other: Pairing) -> Iterator[Reason]:
    consumer, release = pairing.consumer.distribution, pairing.release.distribution
    if machines.are_for_different_machines(consumer, release):
        text = f"it is not for the platform of {release.artifact}"
        yield Reason(Verdict.UNKNOWN, "not-analysed", text)
        return
    if not (pairing.is_linked or other.is_linked):
        text = "none of its binaries is seen to link the release, and its Python was not compared"
        yield Reason(Verdict.UNKNOWN, "not-analysed", text)
    yield from pairings.faults(pairing, other)
    users = filter(None, map(consumers.of_distribution, (consumer, release)))
    rows = [compatibility.assess(user) for user in users if user.compiled]
    if len(rows) == 2 and all(row.usable for row in rows) and compatibility.conflict(rows):
        ours, theirs = (row.recommended for row in rows)
        text = f"it works with tvm-ffi {ours}, and the release with {theirs}"
        yield Reason(Verdict.BROKEN, "ffi-conflict", text)
