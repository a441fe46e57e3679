"""The symbol versions that a manylinux platform or a target offers, from auditwheel's policies."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache

from packaging.tags import Tag

from tvmbuild.binary import Binary
from tvmbuild.platforms.auditwheel_policies import policies


@dataclass(frozen=True)
class Offer:
    libraries: frozenset[str]
    versions: Mapping[str, frozenset[str]]
    """By family, such as GLIBC or CXXABI."""
    newest: Mapping[str, tuple[int, ...]]
    """Where a family's limit is known better than the nearest policy knows it."""

    def lacks(self, binary: Binary) -> Iterator[str]:
        for library, version in binary.versions_needed:
            family, _, number = version.partition("_")
            if library not in self.libraries or family not in self.versions:
                continue
            if family in self.newest and numbers(number):
                if numbers(number) > self.newest[family]:
                    yield version
            elif number not in self.versions[family]:
                yield version


def numbers(version: str) -> tuple[int, ...]:
    """Return (3, 4, 30) for `3.4.30` and `GLIBCXX_3.4.30`, and () for `GLIBC_ABI_DT_RELR`."""
    match = re.fullmatch(r"(?:[A-Z]+_)?(\d{1,9}(?:\.\d{1,9})*)", version)
    return tuple(map(int, match[1].split("."))) if match else ()


def parse(platform: str) -> tuple[int, str] | None:
    """Return the minor version of glibc and the architecture of a manylinux tag, new or legacy."""
    for policy in policies("manylinux"):
        for alias in policy["aliases"]:
            platform = re.sub(f"^{alias}_", f"{policy['name']}_", platform)
    match = re.fullmatch(r"manylinux_2_(\d{1,9})_(\w+)", platform)
    return (int(match[1]), match[2]) if match else None


def oldest_glibc(tags: Iterable[Tag]) -> int:
    """Return the minor version of the oldest glibc that these tags promise, or 0 if none does."""
    return min((parsed[0] for tag in tags if (parsed := parse(tag.platform))), default=0)


def offer(minor: int, arch: str, glibcxx: str | None = None) -> Offer | None:
    """Return the libraries and symbol versions of a system with glibc 2.`minor`.

    A glibc that has no policy of its own gets the other libraries of the next newer policy.
    """
    known = _policies(arch)
    if not known:
        return None
    chosen = min((own for own in known if own >= minor), default=max(known))
    newest: dict[str, tuple[int, ...]] = {} if chosen == minor else {"GLIBC": (2, minor)}
    if glibcxx:
        newest["GLIBCXX"] = numbers(glibcxx)
    libraries, versions = known[chosen]
    if minor > chosen:
        versions = {family: versions[family] for family in newest if family in versions}
    return Offer(libraries, versions, newest)


def outgrown(platform: str, binaries: Iterable[Binary]) -> bool:
    """Return whether a binary needs a symbol version that a machine with this tag may lack."""
    if not (parsed := parse(platform)) or not (offered := offer(*parsed)):
        return False
    return any(any(offered.lacks(binary)) for binary in binaries if binary.arch == parsed[1])


def has_libstdcxx(version: str, minor: int, arch: str) -> bool:
    """Return whether every system of `manylinux_2_<minor>` has this version of libstdc++."""
    family, _, number = version.partition("_")
    offered = offer(minor, arch)
    return offered is not None and number in offered.versions.get(family, (number,))


def is_too_new(version: str, minor: int, arch: str) -> bool:
    """Return whether a symbol version, such as GLIBC_2.30, is later than `manylinux_2_<minor>`."""
    family, offered = version.partition("_")[0], offer(minor, arch)
    if offered is None or not offered.versions.get(family):
        return False
    newest = offered.newest.get(family) or max(map(numbers, offered.versions[family]))
    return numbers(version) > newest


def oldest_for(binaries: list[Binary], arch: str) -> str | None:
    """Return the tag that `auditwheel show` would give, as far as symbol versions decide it."""
    platforms = (f"manylinux_2_{minor}_{arch}" for minor in _policies(arch))
    return next((platform for platform in platforms if not outgrown(platform, binaries)), None)


@cache
def _policies(arch: str) -> dict[int, tuple[frozenset[str], dict[str, frozenset[str]]]]:
    return {
        int(policy["name"].rpartition("_")[2]): (
            frozenset(policy["lib_whitelist"]),
            {family: frozenset(own) for family, own in policy["symbol_versions"][arch].items()},
        )
        for policy in policies("manylinux")
        if arch in policy["symbol_versions"]
    }
