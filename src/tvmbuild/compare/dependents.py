"""Judge a consumer beside the old release and beside the new one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import compatibility, consumers, verdicts
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Reason, Verdict
from tvmbuild.audit import Request
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.locating import Failures
from tvmbuild.audit.registry import SET_RULES
from tvmbuild.compare import loading
from tvmbuild.compare.loading import Beside
from tvmbuild.compare.reading import audited
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution

_GRAVITY = list(Verdict).index


@dataclass(frozen=True)
class Dependent:
    artifact: str
    before: Verdict
    after: Verdict
    reasons: tuple[str, ...]
    """For the verdict after, the gravest first."""
    admitted: bool = True
    """Whether its Requires-Dist lets an installer give it the new release."""

    @property
    def breaks(self) -> bool:
        return self.after == Verdict.BROKEN != self.before


class Runtime(NamedTuple):
    """A wheel of tvm-ffi."""

    wheel: Distribution
    release: Release
    load_errors: Sequence[Finding]


def of_ffi(consumer: Distribution, old: Runtime, new: Runtime) -> Dependent:
    """Judge a consumer of tvm-ffi, whose headers and Python API are known besides its exports."""
    if (uses := consumers.of_distribution(consumer, [old.release, new.release])) is None:
        return Dependent(consumer.artifact, Verdict.OK, Verdict.OK, ("it does not use tvm-ffi",))
    sides = Beside(consumer, old.wheel), Beside(consumer, new.wheel)
    before, after = (
        [
            *(Reason(Verdict.BROKEN, one.rule, one.message) for one in runtime.load_errors),
            *loading.library_faults(*pair),
            *verdicts.judge(uses, runtime.release).reasons,
        ]
        for runtime, pair in ((old, sides), (new, sides[::-1]))
    )
    admitted = not uses.declared.specifiers or uses.declared.admits(new.release)
    return _dependent(consumer, before, after, admitted)


def _dependent(
    consumer: Distribution, before: list[Reason], after: list[Reason], admitted: bool
) -> Dependent:
    gravest = (
        max((r.verdict for r in own), key=_GRAVITY, default=Verdict.OK) for own in (before, after)
    )
    texts = tuple(reason.text for reason in sorted(after, key=lambda r: -_GRAVITY(r.verdict)))
    return Dependent(consumer.artifact, next(gravest), next(gravest), texts, admitted)


def of_any(
    consumer: Distribution, old: Distribution, new: Distribution, failures: Failures
) -> Dependent:
    sides = Beside(consumer, old), Beside(consumer, new)
    before, after = ([*_reasons(*pair, failures)] for pair in (sides, sides[::-1]))
    after += loading.hazards(*sides)
    lines = (
        consumer.metadata.requires_on(new.metadata.name)
        if consumer.metadata and new.metadata
        else ()
    )
    admitted = all(
        new.metadata and line.specifier.contains(new.metadata.version, True) for line in lines
    )
    return _dependent(consumer, before, after, admitted)


def _reasons(here: Beside, there: Beside, failures: Failures) -> Iterator[Reason]:
    consumer, release = here.consumer.distribution, here.release.distribution
    if machines.are_for_different_machines(consumer, release):
        yield Reason(
            Verdict.UNKNOWN, "not-analysed", f"it is not for the platform of {release.artifact}"
        )
        return
    if not any(map(loading.is_linked, (here, there))):
        text = "none of its binaries is seen to link the release, and its Python was not compared"
        yield Reason(Verdict.UNKNOWN, "not-analysed", text)
    found = [*loading.faults(here, there), *_ffi_conflict(consumer, release)]
    yield from found
    is_broken = any(reason.verdict == Verdict.BROKEN for reason in found)
    for finding in _errors_together(consumer, release, failures):
        if not (is_broken and finding.rule == "undefined-symbol"):
            yield Reason(Verdict.BROKEN, finding.rule, f"{finding.rule}: {finding.message}")


def _errors_together(
    consumer: Distribution, release: Distribution, failures: Failures
) -> list[Finding]:
    """Return the errors that name both packages, or that stop a library which `consumer` needs."""
    rules = {*SET_RULES, "undefined-symbol", "missing-library"}
    request = Request([consumer, release], together=True, rules=rules, with_model=True)
    result = audited(request, failures)
    assert result.model
    ours, theirs = (graph := result.model.graph).packages
    loaded = (node for user in ours.libraries for node in graph.closure(user))
    needed = {node.member for node in loaded if node.package is theirs}

    def counts(finding: Finding) -> bool:
        is_ours = finding.artifact == consumer.artifact
        if finding.rule == "missing-library":
            # The release's dependencies are not read, so only what it fails to declare counts.
            return not is_ours and not needed.isdisjoint((finding.member, *finding.evidence))
        names_both = {consumer.artifact, release.artifact} <= {finding.artifact, *finding.related}
        return names_both and (is_ours or finding.rule != "undefined-symbol")

    return [f for f in result.findings if f.severity == Severity.ERROR and counts(f)]


def _ffi_conflict(consumer: Distribution, release: Distribution) -> Iterator[Reason]:
    users = filter(None, map(consumers.of_distribution, (consumer, release)))
    rows = [compatibility.assess(user) for user in users if user.compiled]
    if len(rows) == 2 and all(row.usable for row in rows) and compatibility.conflict(rows):
        ours, theirs = (row.recommended for row in rows)
        text = f"it works with tvm-ffi {ours}, and the release with {theirs}"
        yield Reason(Verdict.BROKEN, "ffi-conflict", text)
