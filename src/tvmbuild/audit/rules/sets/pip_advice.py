"""The pip commands that mend an environment."""

from functools import cache
from pathlib import Path
from typing import Any

from packaging.version import Version

from tvmbuild import documents
from tvmbuild.audit.fixes import Fix, advice, run
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Package


def known_cure(package: Package, family: str) -> Fix:
    """Return the upgrade that is known to end a collision in this family of symbols, if any."""
    metadata = package.distribution.metadata
    cured = metadata and _cures().get(metadata.name, {}).get(family)
    if not (metadata and cured) or metadata.version >= Version(cured):
        return Fix()
    return run(("pip", "install", f"{metadata.name}>={cured}"))


def upgrade(package: Package) -> Fix:
    metadata = package.distribution.metadata
    return advice("try", "pip", "install", "--upgrade", metadata.name) if metadata else Fix()


def matching_releases(user: Package, supplier: Package) -> Fix:
    """Return the ways to a pair of releases that were built for each other."""
    ours, theirs = user.distribution.metadata, supplier.distribution.metadata
    fix = advice(f"use releases of {user.project} and {supplier.project} that go together")
    for line in ours.requires_on(theirs.name) if ours and theirs else ():
        if theirs and not line.marker and not line.specifier.contains(theirs.version, True):
            return run(("pip", "install", f"{theirs.name}{line.specifier}")) | fix
    return upgrade(user) | fix


def removal_of_either(graph: LinkGraph, one: Package, other: Package) -> Fix:
    """Return the uninstall of the one that fewer packages require, and of those packages.

    Where the two share files, the other is reinstalled, and takes its place for them.
    """

    shares_files = not one.distribution.members.keys().isdisjoint(other.distribution.members)

    def is_spare(package: Package) -> tuple[bool, bool, int]:
        own, dependents = package.distribution, _dependents(graph, package)
        # Of two that share their files, the user has asked for the one that nothing requires.
        count = len(dependents) if shares_files else -len(dependents)
        return own.installed, not is_ffi_distribution(own), count

    keeping, package = sorted((one, other), key=is_spare)
    dropped, kept = package.distribution, keeping.distribution
    if dropped.metadata is None:
        return advice(f"take {dropped.path} off the import path")
    if kept.metadata and shares_files:
        pin = f"{kept.metadata.name}=={kept.metadata.version}"
        reinstall = ("pip", "install", "--force-reinstall", "--no-deps", pin)
        return run(("pip", "uninstall", package.project), reinstall)
    dependents = (p.project for p in _dependents(graph, package))
    return run(("pip", "uninstall", package.project, *dependents))


def _dependents(graph: LinkGraph, package: Package) -> list[Package]:
    """Return the packages that require one under no condition, however indirectly."""
    found = [package]
    for one in found:
        found += [
            user
            for user in graph.packages
            if user not in found
            and (metadata := user.distribution.metadata)
            and any(line.marker is None for line in metadata.requires_on(one.project))
        ]
    return found[1:]


@cache
def _cures() -> dict[str, Any]:
    return documents.read_toml(Path(__file__).with_name("cures.toml"))
