"""The function behind each rule, and what they need to be read for them."""

from collections.abc import Callable, Iterable

from tvmbuild.abi import fingerprints
from tvmbuild.audit import (
    collisions,
    contexts,
    cuda,
    duplicates,
    ffi,
    integrity,
    libraries,
    llvm,
    platforms,
    runtimes,
)
from tvmbuild.audit.findings import Finding
from tvmbuild.audit.loader import Members
from tvmbuild.audit.subject import Subject
from tvmbuild.binary import fatbin
from tvmbuild.dists.distribution import Probe
from tvmbuild.dists.machines import Target

ALONE: tuple[Callable[[Subject], Iterable[Finding]], ...] = (
    llvm.exports,
    llvm.dynamic,
    runtimes.exports,
    libraries.missing,
    ffi.admitted_range,
    ffi.drift,
    ffi.mismatch,
    contexts.unbound,
    ffi.known_bugs,
    cuda.architectures,
    platforms.tags,
    integrity.defects,
)
TOGETHER: tuple[Callable[[Members], Iterable[tuple[Subject, Finding]]], ...] = (
    collisions.collisions,
    duplicates.duplicates,
)
"""Each is called once, where the targets are judged as one process."""

PROBES: tuple[Probe, ...] = (fingerprints.probe, contexts.probe)
"""What the rules need from a binary's code and data, beyond its facts."""


def probes_for(target: Target | None) -> tuple[Probe, ...]:
    return (*PROBES, fatbin.probe) if target and target.gpu else PROBES
