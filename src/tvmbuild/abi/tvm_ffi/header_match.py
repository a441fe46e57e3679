"""Identify the tvm-ffi headers that a binary was compiled with, from its throw sites."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

from packaging.version import Version

from tvmbuild.abi.tvm_ffi import advisories, records, symbols, throw_sites
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.throw_sites import Site
from tvmbuild.binary import Binary, Image
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution


@dataclass(frozen=True)
class Traces:
    """The throw sites and the strings of advisories and callbacks that were found in one binary."""

    sites: frozenset[Site]
    constants: frozenset[bytes]


@dataclass(frozen=True)
class HeaderMatch:
    releases: tuple[Release, ...] = ()
    """The releases that the headers may be from, oldest first. Empty if none matches."""
    evidence: str = "no throw site of tvm-ffi's headers was found"
    exact: bool = False
    """True if each of `releases` matches all the evidence; False for unreleased headers."""
    bounded: bool = False
    """The headers are one of `releases`, or a snapshot taken between two of them."""

    @property
    def names(self) -> list[str]:
        return [release.name for release in self.releases]

    def admits(self, version: Version | str) -> bool:
        """Return whether the headers can be exactly those of this release."""
        return self.exact and records.find(version) in self.releases

    def __str__(self) -> str:
        names = self.names
        if not names:
            return "unknown headers"
        if self.exact:
            return " or ".join(names) if len(names) <= 2 else f"{names[0]} to {names[-1]}"
        if self.bounded:
            return f"a snapshot between {names[0]} and {names[-1]}"
        return f"unreleased headers, nearest to {' or '.join(names)}"


class Disagreement(NamedTuple):
    members: tuple[str, str]
    header: str
    """A header of which the two binaries were compiled with different releases."""


def probe(binary: Binary, image: Image) -> Traces | None:
    """Return a binary's traces of tvm-ffi, or None, without scanning, if it does not use it."""
    if binary.kind == "object" or not (
        any(symbol.name.startswith("TVMFFI") for symbol in binary.imports)
        or "TVMFFIBacktrace" in binary.exports
    ):
        return None
    markers = {*advisories.constants(), *map(str.encode, records.callback_attributes())}
    sites, constants = throw_sites.scan(binary, image, [*markers])
    return Traces(frozenset(sites), frozenset(constants))


def sites_by_member(distribution: Distribution) -> dict[str, frozenset[Site]]:
    """Return each binary's throw sites. The distribution must have been read with `probe`."""
    found: dict[str, frozenset[Site]] = {}
    for native in machines.fitting(distribution):
        if (traces := native.found(Traces)) and traces.sites:
            found[native.member] = traces.sites | found.get(native.member, frozenset())
    return found


def of_distribution(distribution: Distribution) -> HeaderMatch:
    """Return the headers that a distribution's binaries were compiled with."""
    found = identify(frozenset[Site]().union(*sites_by_member(distribution).values()))
    return _narrowed_by_allocator(found, distribution) if found.exact else found


def _narrowed_by_allocator(found: HeaderMatch, distribution: Distribution) -> HeaderMatch:
    """Tell releases with the same throw sites apart by what their allocators import."""
    calls = {
        release.name: {name for own in release.allocators.values() for name in own.imports}
        for release in found.releases
    }
    telling = set().union(*calls.values()) - set.intersection(*calls.values())
    if not telling:
        return found
    binaries = [native.binary for native in machines.fitting(distribution) if native.found(Traces)]
    seen = telling.intersection(symbol.name for binary in binaries for symbol in binary.imports)
    # That a call is absent counts only where a deleter shows that objects are allocated.
    if not seen and not any(
        symbols.deleter_handler(s.name) for b in binaries for s in b.exports.containing("Deleter")
    ):
        return found
    fitting = tuple(release for release in found.releases if calls[release.name] & telling == seen)
    how = f"{'with' if seen else 'without'} {', '.join(sorted(seen or telling))}"
    evidence = f"{found.evidence}, and it allocates {how}"
    return replace(found, releases=fitting, evidence=evidence) if fitting else found


def identify(sites: Collection[Site]) -> HeaderMatch:
    """Return the releases whose headers explain these throw sites best."""
    if not sites:
        return HeaderMatch()
    known = records.releases()
    explained = [{site for site in sites if _has_site(release, site)} for release in known]
    most = max(map(len, explained), default=0)
    best = [index for index, part in enumerate(explained) if len(part) == most]
    evidence = f"{most} of {len(sites)} throw sites match"
    if most == len(sites):
        return HeaderMatch(tuple(known[i] for i in best), evidence, exact=True, bounded=True)
    if 2 * most <= len(sites):
        return HeaderMatch((), f"at most {evidence} any release")
    # In a snapshot between two releases, each header matches the earlier or the later one.
    for first, second in zip(range(len(known)), range(1, len(known)), strict=False):
        if (first in best or second in best) and explained[first] | explained[second] == set(sites):
            evidence = f"{evidence} one of the two, and the rest the other"
            return HeaderMatch((known[first], known[second]), evidence, bounded=True)
    return HeaderMatch(tuple(known[i] for i in best), evidence)


def disagreements(distribution: Distribution) -> Iterator[Disagreement]:
    """Yield the pairs of binaries that cannot have been compiled with the same headers.

    Each header is judged alone, so that binaries built on the same snapshot never disagree.
    """
    known = records.releases()
    views = {
        member: {
            header: _matching_releases(known, [site for site in sites if site[0] == header])
            for header in {header for header, _ in sites}
        }
        for member, sites in sites_by_member(distribution).items()
    }
    for (first, ours), (second, theirs) in combinations(views.items(), 2):
        for header in sorted(ours.keys() & theirs.keys()):
            if ours[header] and theirs[header] and ours[header].isdisjoint(theirs[header]):
                yield Disagreement((first, second), header)
                break


def _matching_releases(known: Sequence[Release], sites: Iterable[Site]) -> set[str]:
    return {release.name for release in known if all(_has_site(release, site) for site in sites)}


def _has_site(release: Release, site: Site) -> bool:
    header = release.headers.get(site[0])
    return header is not None and site[1] in header.throws
