"""What a wheel, a loose binary or a source tree asks of tvm-ffi."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tvmbuild import documents
from tvmbuild.abi.tvm_ffi import advisories, header_match, leaks, python_uses, records, symbols
from tvmbuild.abi.tvm_ffi.advisories import Hit
from tvmbuild.abi.tvm_ffi.header_match import HeaderMatch, Traces
from tvmbuild.abi.tvm_ffi.leaks import LeakedImport
from tvmbuild.abi.tvm_ffi.pins import Declared, declared_by
from tvmbuild.abi.tvm_ffi.python_uses import Use
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.dists import machines
from tvmbuild.dists.distribution import Distribution, Native
from tvmbuild.linking.families.tvm_ffi import is_ffi, is_ffi_distribution, is_ffi_library
from tvmbuild.linking.packages import Package

Names = Mapping[str, Mapping[str, str]]
"""Maps a platform to its symbol names, and each name to a member that has the symbol."""


@dataclass(frozen=True)
class Consumer:
    name: str
    headers: HeaderMatch
    declared: Declared = field(default_factory=Declared)
    compiled: bool = True
    """False where only its Python code uses tvm-ffi."""
    imports: Names | None = None
    """The symbols it imports from libtvm_ffi. None for a source tree, where they are unknown."""
    deleters: Names = field(default_factory=dict)
    """Its weak copies of tvm-ffi's deleters, which the loader may swap for another library's."""
    leaked_imports: tuple[LeakedImport, ...] = ()
    headers_used: frozenset[str] = frozenset()
    constants: frozenset[bytes] = frozenset()
    """The strings of advisories and callbacks that `header_match.probe` found in its binaries."""
    uses: tuple[Use, ...] = ()
    hits: tuple[Hit, ...] = ()
    private_runtime: str | None = None
    """A member that is an FFI runtime of its own, which cannot share a process with tvm-ffi."""


def of_distribution(distribution: Distribution, also: Sequence[Release] = ()) -> Consumer | None:
    """Return what a distribution needs from tvm-ffi, or None if it does not use tvm-ffi.

    It must have been read with `header_match.probe`. `also` adds releases that have no record.
    """
    metadata = distribution.metadata
    if is_ffi_distribution(distribution):
        return None
    natives = machines.fitting(distribution)
    imports = _imports(natives)
    declared = declared_by(metadata)
    if not (imports or declared.specifiers or Package(distribution).source_index.tvm_ffi_users):
        return None
    sites = header_match.sites_by_member(distribution).values()
    return Consumer(
        name=distribution.artifact,
        headers=header_match.of_distribution(distribution),
        declared=declared,
        compiled=bool(imports),
        imports=imports,
        deleters=_deleters(native for native in natives if native.found(Traces)),
        leaked_imports=tuple(leaks.imports_of(distribution, natives, also)) if imports else (),
        headers_used=frozenset(header for part in sites for header, _ in part),
        constants=frozenset(c for n in natives if (t := n.found(Traces)) for c in t.constants),
        uses=_doubtful_uses(distribution, also),
        hits=hits_in(distribution),
        private_runtime=private_runtime(distribution),
    )


def private_runtime(distribution: Distribution) -> str | None:
    """Return the library that defines tvm-ffi's C API, if there is one with a name of its own.

    The loader takes a copy that is still named libtvm_ffi for the one that is already loaded.
    """
    found = (
        native.member
        for native in machines.fitting(distribution)
        if native.binary.kind == "library" and is_ffi_library(native.binary)
        if not symbols.names_libtvm_ffi(native.binary.soname or native.member)
    )
    return next(found, None)


def _doubtful_uses(distribution: Distribution, also: Sequence[Release]) -> tuple[Use, ...]:
    """Return the Python code's uses of names that a recorded release, or one in `also`, lacks."""

    def find() -> tuple[Use, ...]:
        apis = [release.python for release in (*records.releases(), *also)]
        users = Package(distribution).source_index.tvm_ffi_users
        return python_uses.doubtful_uses({m: distribution.sources[m] for m in users}, apis)

    # The cache's key covers the recorded releases, and no others.
    key = ("tvm-ffi uses", *(documents.digest(release.python) for release in also))
    return distribution.details.get(key, tuple[Use, ...], find)


def hits_in(distribution: Distribution) -> tuple[Hit, ...]:
    def find() -> tuple[Hit, ...]:
        natives = machines.fitting(distribution)
        found = {n.member: t.constants for n in natives if (t := n.found(Traces))}
        return tuple(advisories.hits(distribution, found))

    return distribution.details.get("advisories", tuple[Hit, ...], find)


def _imports(natives: Sequence[Native]) -> Names:
    wanted: dict[str, dict[str, str]] = defaultdict(dict)
    for native in natives:
        for symbol in native.binary.imports:
            if symbol.binding != "weak" and is_ffi(symbol.name):
                wanted[records.platform_of(native.binary)].setdefault(symbol.name, native.member)
    # The wheel may supply a name itself: an instance of a template, or a whole private tvm-ffi.
    for native in natives:
        if names := wanted.get(records.platform_of(native.binary)):
            for name in native.binary.exports.among(names):
                del names[name]
    # A name that a private runtime lacks is no reason to install a second runtime beside it.
    for platform in [platform for platform, names in wanted.items() if names]:
        own = [
            native.binary for native in natives if records.platform_of(native.binary) == platform
        ]
        links_it = any(symbols.names_libtvm_ffi(name) for binary in own for name in binary.needed)
        if not links_it and any(map(is_ffi_library, own)):
            del wanted[platform]
    return {platform: names for platform, names in wanted.items() if names}


def _deleters(natives: Iterable[Native]) -> Names:
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for native in natives:
        for symbol in native.binary.exports.containing("8Deleter_"):
            if symbol.relocated and symbols.deleter_handler(symbol.name):
                found[records.platform_of(native.binary)].setdefault(symbol.name, native.member)
    return found
