"""Read a wheel's requirement on tvm-ffi, and write a specifier for a set of releases."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.dists.distribution import Metadata
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.platforms import markers

_MACHINES = ("x86_64", "aarch64", "arm64", "amd64")
_FAR_FUTURE = "99999"


@dataclass(frozen=True)
class Declared:
    specifiers: tuple[SpecifierSet, ...] = ()
    """Several if markers choose between them. Empty if the wheel does not require tvm-ffi."""
    is_optional: bool = False
    """Only an extra requires it."""

    def admits(self, release: Release) -> bool:
        """Return whether an installer may choose `release`. A yanked one needs `==` (PEP 592)."""
        return any(
            specifier.contains(release.version, prereleases=True)
            and (not release.yanked or any(_is_exact(str(part)) for part in specifier))
            for specifier in self.specifiers
        )

    @property
    def is_unbounded(self) -> bool:
        return any(specifier.contains(_FAR_FUTURE) for specifier in self.specifiers)

    def is_open_above(self, newest: Version) -> bool:
        """Return whether it admits every future patch release, as `>=0.1.9` and `<0.2` do."""
        patch = f"{newest.major}.{newest.minor}.{_FAR_FUTURE}"
        return self.is_unbounded or any(specifier.contains(patch) for specifier in self.specifiers)

    def __str__(self) -> str:
        return " or ".join(str(specifier) or "any release" for specifier in self.specifiers)


def declared_by(metadata: Metadata | None) -> Declared:
    """Return the wheel's requirement on tvm-ffi or, if it has none, that of its extras."""
    if metadata is None:
        return Declared()
    lines = metadata.requires_on(FFI_DISTRIBUTION)
    if not lines:
        return Declared()
    found: dict[SpecifierSet, None] = {}
    for environment in _environments(metadata):
        if applying := [line.specifier for line in lines if markers.applies(line, environment)]:
            found[SpecifierSet(",".join(filter(None, map(str, applying))))] = None
    optional = [line.specifier for line in lines if "extra" in str(line.marker)]
    return Declared(tuple(found or dict.fromkeys(optional)), is_optional=not found)


def specifier_for(wanted: Collection[str], known: Sequence[Release]) -> str | None:
    """Return the shortest specifier that admits only the `wanted` releases, and no future one."""
    chosen = [i for i, release in enumerate(known) if release.name in wanted and not release.yanked]
    if not chosen:
        return None
    first, last = known[chosen[0]], known[chosen[-1]]
    if first is last:
        return f"=={first.version.public}"
    following = next(iter(known[chosen[-1] + 1 :]), None)
    limit = f"<{following.version.public}" if following else f"<={last.version.public}"
    between = known[chosen[0] : chosen[-1]]
    holes = [f"!={release.version.public}" for release in between if release.name not in wanted]
    return ",".join([f">={first.version.public}", limit, *holes])


def _is_exact(clause: str) -> bool:
    return clause.startswith("==") and not clause.endswith("*")


def _environments(metadata: Metadata) -> list[dict[str, str]]:
    """Return the marker environments in which the wheel can be installed."""
    platforms = " ".join(tag.platform for tag in metadata.tags)
    systems = [system for system in markers.SYSTEMS if system in platforms]
    machines = [machine for machine in _MACHINES if machine in platforms]
    return markers.environments(systems or markers.SYSTEMS, machines or _MACHINES)
