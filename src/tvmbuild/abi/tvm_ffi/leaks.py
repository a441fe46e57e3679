"""Find the imports that work only while libtvm_ffi exports a name by accident.

A manylinux compiler links the new parts of libstdc++ statically, and many builds of libtvm_ffi
export them. A library that is linked against such a build imports them from it, with no version,
instead of getting copies of its own. No platform tag shows that need.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from tvmbuild.abi.tvm_ffi import records, symbols
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.binary import Binary
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution, Native
from tvmbuild.linking.families.tvm_ffi import is_ffi
from tvmbuild.linking.packages import Package
from tvmbuild.platforms import manylinux, system_libraries

_COMMON_GLIBC = 34
"""manylinux_2_34 has the libstdc++ of GCC 11, as RHEL 9 and Ubuntu 22.04 do."""

Lacking = Literal["most", "most-if-called", "old", "unknown"]


class LeakedImport(NamedTuple):
    name: str
    member: str
    platform: str
    version: str | None
    """The first version of libstdc++ that has the name, if one does."""
    lacking: Lacking
    """Which of the systems that the wheel installs on have no such name either.
    `most-if-called` means that the library loads even there, since the name is bound lazily."""


def imports_of(
    distribution: Distribution, natives: Sequence[Native], also: Sequence[Release]
) -> Iterator[LeakedImport]:
    """Yield the imports of leaked names that neither the wheel nor its oldest system supplies."""
    claimed = machines.claimed_tags(distribution)
    tags = [tag.platform for tag in claimed]
    users = [native for native in natives if _links_ffi_and_glibc(native.binary)]
    if not users or any(tag.startswith("musllinux") for tag in tags):
        return
    versions = {n: v for r in records.releases() for n, v in r.libstdcxx.items()}
    unrecorded = {
        name
        for release in also
        if records.find(release.version) is None
        for group in release.leaked
        for name in group.names
    } - versions.keys()
    oldest = manylinux.oldest_glibc(claimed)
    wanted = [
        (native, symbol)
        for native in users
        for symbol in native.binary.imports
        # The loader never looks up an import that no relocation names.
        if symbol.relocated and symbol.version is None and symbol.binding != "weak"
        if symbol.name in versions or symbol.name in unrecorded
    ]
    own, package = _defined({symbol.name for _, symbol in wanted}, natives), Package(distribution)
    for native, symbol in wanted:
        if (native.binary.arch, name := symbol.name) in own:
            continue
        lacking = _lacking(versions.get(name), native.binary, oldest)
        if name in unrecorded or (lacking == "most" and _needs_others(native, distribution, tags)):
            lacking = "unknown"
        if lacking == "most" and symbol.uses == "call" and _is_bound_lazily(native, package):
            lacking = "most-if-called"
        if lacking:
            platform = records.platform_of(native.binary)
            yield LeakedImport(name, native.member, platform, versions.get(name), lacking)


def _links_ffi_and_glibc(binary: Binary) -> bool:
    if binary.format != "elf" or any("musl" in name for name in binary.needed):
        return False
    return any(map(symbols.names_libtvm_ffi, binary.needed)) or any(
        is_ffi(symbol.name) for symbol in binary.imports
    )


def _is_bound_lazily(native: Native, package: Package) -> bool:
    """Return whether the package opens this library, and opens every library with RTLD_LAZY."""
    if native.binary.bind_now or any(node.is_extension for node in package.libraries):
        return False
    opened = {member for load in package.loads for member in load.libraries}
    return native.member in opened and all(load.lazy for load in package.loads)


def _defined(names: set[str], natives: Iterable[Native]) -> set[tuple[str, str]]:
    """Return those of the names that the wheel defines, each with the architecture."""
    return {
        (native.binary.arch, name)
        for native in natives
        for name in native.binary.exports.among(names)
    }


def _lacking(version: str | None, user: Binary, oldest: int) -> Lacking | None:
    """Return which systems lack a version of libstdc++, of those that can load `user` at all."""
    if version is None:
        return "most"
    needed = manylinux.parse(manylinux.oldest_for([user], user.arch) or "")
    family = version.partition("_")[0]
    if manylinux.has_libstdcxx(version, max(oldest, needed[0] if needed else 0), user.arch) or any(
        own.startswith(f"{family}_") and manylinux.numbers(own) >= manylinux.numbers(version)
        for _, own in user.versions_needed
    ):
        return None
    return "old" if manylinux.has_libstdcxx(version, _COMMON_GLIBC, user.arch) else "most"


def _needs_others(native: Native, distribution: Distribution, tags: Sequence[str]) -> bool:
    """Return whether a binary links a library of a third package, which may define the name."""
    return any(
        not symbols.names_libtvm_ffi(name)
        and not distribution.named(name)
        and not system_libraries.on_platform(name, native.binary, tags or ["linux"])
        for name in native.binary.needed
    )
