"""Narrow a wheel's requirements on tvm-ffi to what `compat` recommends."""

from dataclasses import replace

from packaging.requirements import Requirement

from tvmbuild.abi.tvm_ffi import compatibility, consumers
from tvmbuild.abi.tvm_ffi.compatibility import Compatibility
from tvmbuild.abi.tvm_ffi.pins import Declared, specifier_for
from tvmbuild.abi.tvm_ffi.verdicts import Verdict
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.wheel import metadata
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.repair.outcomes import Pinned, RefusalError


def pin(wheel: Distribution, content: bytes) -> tuple[bytes, list[Pinned]]:
    """Return METADATA with its tvm-ffi requirements narrowed, and a list of the changes."""
    consumer = consumers.of_distribution(wheel)
    if consumer is None or not (consumer.declared.specifiers or consumer.compiled):
        return content, []
    assessed = compatibility.assess(consumer)
    if not consumer.declared.specifiers:
        requirement = f"{FFI_DISTRIBUTION}{_narrowed_specifier(assessed)}"
        return metadata.with_requirement(content, requirement), [Pinned(None, requirement)]
    if not _is_too_wide(assessed):
        return content, []

    def choose(line: Requirement) -> str | None:
        # Narrow each line separately, so that one marker's higher lower bound is kept.
        alone = replace(assessed, consumer=replace(consumer, declared=Declared((line.specifier,))))
        return _narrowed_specifier(alone) if _is_too_wide(alone) else None

    assert wheel.metadata
    pinned = [
        Pinned(str(line), metadata.respecified(line, specifier))
        for line in wheel.metadata.requires_on(FFI_DISTRIBUTION)
        if (specifier := choose(line))
    ]
    return metadata.with_specifier(content, FFI_DISTRIBUTION, choose), pinned


def _is_too_wide(assessed: Compatibility) -> bool:
    if assessed.admitted(Verdict.BROKEN) or assessed.to_declare != assessed.recommended:
        return True
    if assessed.recommended is None:
        return False
    if assessed.admitted(Verdict.UNKNOWN):
        return True
    newest = assessed.releases[-1].version
    following = f"{newest.major}.{newest.minor}.{newest.micro + 1}"
    # Trust a range that starts after the last known release: there is no evidence against it.
    return bool(assessed.admitted(*Verdict)) and any(
        specifier.contains(following) for specifier in assessed.consumer.declared.specifiers
    )


def _narrowed_specifier(assessed: Compatibility) -> str:
    """Return the recommended specifier, or else one that excludes only the broken releases."""
    if assessed.to_declare:
        return assessed.to_declare
    verdicts = assessed.judgements
    for releases in (assessed.admitted(Verdict.UNKNOWN), assessed.releases):
        names = {r.name for r in releases if verdicts[r.name].verdict != Verdict.BROKEN}
        if specifier := specifier_for(names, assessed.releases):
            return specifier
    reason = verdicts[assessed.releases[-1].name].reasons[0].text
    raise RefusalError(
        f"no tvm-ffi release works with {assessed.consumer.name}; on the newest, {reason}",
        "rebuild it against a released tvm-ffi (tvmbuild build); `tvmbuild compat` gives the "
        "reasons. For the other repairs alone, pass --skip pin",
    )
