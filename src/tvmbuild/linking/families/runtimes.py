"""Runtime libraries, such as libstdc++ and zlib, that get linked statically and re-exported."""

import posixpath
import re
from functools import cache
from pathlib import Path

from tvmbuild import documents
from tvmbuild.binary import Binary, Symbol
from tvmbuild.binary.mangling import owner
from tvmbuild.dists.distribution import Native


class Runtime(documents.Table, frozen=True):
    """One table of runtimes.toml, which describes the keys."""

    name: str
    signs: frozenset[str]
    shared: str
    exports: str = ""
    symbols: str = ""
    owners: frozenset[str] = frozenset()
    fatal: bool = False

    def exports_of(self, binary: Binary) -> list[Symbol]:
        if self.exports:
            names = sorted(binary.exports.among(_listed(self.exports)))
            return [symbol for name in names for symbol in binary.exports.named(name)]
        matches = re.compile(self.symbols).match
        return [
            symbol
            for symbol in binary.exports
            if matches(symbol.name) or (self.owners and owner(symbol.name) in self.owners)
        ]


@cache
def _listed(file: str) -> frozenset[str]:
    return frozenset((Path(__file__).parent / "runtime_exports" / file).read_text("ascii").split())


@cache
def _runtimes() -> tuple[Runtime, ...]:
    tables = documents.read_toml(Path(__file__).with_suffix(".toml"))
    return tuple(documents.convert({"name": n, **t}, Runtime, n) for n, t in tables.items())


@cache
def _all_signs() -> frozenset[str]:
    return frozenset().union(*(runtime.signs for runtime in _runtimes()))


@cache
def cxx_signs() -> frozenset[str]:
    """Return the names that only a whole C++ runtime defines."""
    return frozenset().union(*(runtime.signs for runtime in _runtimes() if "std" in runtime.owners))


def is_cxx(name: str) -> bool:
    """Return whether a name is of the kind that the C++ runtime exports."""
    cxx = (runtime for runtime in _runtimes() if "std" in runtime.owners)
    return any(re.match(one.symbols, name) or owner(name) in one.owners for one in cxx) or (
        name in cxx_signs()
    )


def embedded(native: Native) -> list[Runtime]:
    """Return the runtimes that are linked into a binary and exported by it.

    Every C++ library exports inline copies of `std`; only a linked-in runtime has the signs.
    """
    names = native.binary.exports.among(_all_signs())
    file = posixpath.basename(native.binary.soname or native.member)
    return [
        runtime
        for runtime in _runtimes()
        if len(runtime.signs & names) >= 2 and not re.match(runtime.shared, file, re.IGNORECASE)
    ]
