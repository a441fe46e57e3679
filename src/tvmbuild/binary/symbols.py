"""Symbols, and a binary's exports as a table in which a name is decoded only when it is asked for.

An install has hundreds of thousands of exports, and a few hundred of them can matter. So they stay
as the linker packed them, and are found as the loader finds them: through the GNU hash table.
"""

import re
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from functools import cached_property, lru_cache
from itertools import chain, compress, count, filterfalse, repeat
from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec
import stringzilla

if TYPE_CHECKING:
    Column: TypeAlias = array[int]
else:
    Column = array  # msgspec evaluates annotations, and `array[int]` needs Python 3.12.

Binding = Literal["global", "weak", "unique"]
Visibility = Literal["default", "protected", "hidden"]
Uses = Literal["address", "call", "both"]
SymbolType = Literal["function", "data", "tls", "other"]
Versions = dict[int, tuple[str, str | None]]
"""By index: a version's name, and the library that it is needed from."""

BINDINGS: dict[int, Binding] = {1: "global", 2: "weak", 10: "unique"}
VISIBILITIES: tuple[Visibility, ...] = ("default", "hidden", "hidden", "protected")
BY_ADDRESS, BY_CALL = 1, 2
_TYPES: dict[int, SymbolType] = {1: "data", 2: "function", 5: "data", 6: "tls", 10: "function"}
_USES: tuple[Uses, ...] = ("address", "address", "call", "both")
_VERSYM_HIDDEN = 0x8000
_Kind = tuple[Binding, Visibility, SymbolType, tuple[bool, str | None, bool, str | None, Uses]]
_AT_A_TIME = 256
_IS_UNIQUE = bytes(BINDINGS.get(info >> 4) == "unique" for info in range(256))


class Symbol(msgspec.Struct, frozen=True, order=True, array_like=True, gc=False):
    """An import or a definition. `gc=False`, since a library can have hundreds of thousands."""

    name: str
    """Mangled, without Mach-O's leading underscore, so that it is the same as on ELF."""
    binding: Binding = "global"
    visibility: Visibility = "default"
    type: SymbolType = "other"
    size: int = 0
    """Zero where the format records none (Mach-O, PE)."""
    address: int = 0
    relocated: bool = False
    """The binary's own uses of it go through the loader, so another copy can take its place.

    On ELF a dynamic relocation names it. On Mach-O it is a weak definition, or the image uses the
    flat namespace.
    """
    version: str | None = None
    default_version: bool = True
    """False for `name@V`, which only a reference to that version binds; true for `name@@V`."""
    library: str | None = None
    """The needed library that an import is tied to, where the format says."""
    uses: Uses = "address"
    """How an ELF binary's relocations use it. Only calls, through the PLT, can be bound lazily."""


@lru_cache(maxsize=1 << 17)
def gnu_hash(name: str) -> int:
    """Return the hash of DT_GNU_HASH with its lowest bit set, since a chain does not keep that."""
    return _whole_hash(name) | 1


@lru_cache(maxsize=1 << 17)
def _whole_hash(name: str) -> int:
    value = 5381
    for byte in name.encode(errors="replace"):
        value = (value * 33 + byte) & 0xFFFF_FFFF
    return value


class ElfSymbols(msgspec.Struct, dict=True):
    """An ELF symbol table, with a column for each field. Its offsets have been checked."""

    strings: bytes
    name_offsets: Column
    infos: bytes
    others: bytes
    addresses: Column
    sizes: Column
    version_indexes: Column
    uses: bytes
    """`BY_ADDRESS` and `BY_CALL`, for the kinds of dynamic relocation that name each symbol."""
    versions: Versions

    def names(self, indexes: Sequence[int]) -> list[str]:
        strings = self.strings
        starts = list(map(self.name_offsets.__getitem__, indexes))
        places = map(slice, starts, map(strings.find, repeat(0), starts))
        raw = map(strings.__getitem__, places)
        return list(map(bytes.decode, raw, repeat("utf-8"), repeat("backslashreplace")))

    def symbols(self, indexes: Sequence[int], names: Iterable[str] = ()) -> list[Symbol]:
        """Return the entries at these indexes, none of them local. Give their `names` if known."""
        infos, others, numbers, uses = self.infos, self.others, self.version_indexes, self.uses
        sizes, addresses, kinds = self.sizes, self.addresses, self._kinds
        found = []
        for index, name in zip(indexes, names or self.names(indexes), strict=True):
            key = infos[index], others[index], numbers[index], uses[index]
            binding, visibility, kind, rest = kinds.get(key) or self._kind(*key)
            found.append(
                Symbol(name, binding, visibility, kind, sizes[index], addresses[index], *rest)
            )
        return found

    def containing(self, parts: Sequence[bytes]) -> Iterable[int]:
        """Return the indexes of the symbols whose name may hold one of these parts."""
        strings, ends = self.strings, set()
        find = stringzilla.Str(strings).find  # over ten times as fast as `bytes.find`
        for part in parts:
            end = 0
            while (start := find(part, end)) >= 0 and (end := strings.find(0, start + 1)) >= 0:
                ends.add(end)
                if len(ends) > len(self.infos) >> 3:
                    return range(len(self.infos))  # Looking at every name is then quicker.
        # A linker stores a name that ends another only once, so a name is known by its end.
        return compress(count(), map(ends.__contains__, self._name_ends)) if ends else ()

    def _kind(self, info: int, other: int, number: int, uses: int) -> _Kind:
        version, library = self.versions.get(number & ~_VERSYM_HIDDEN, (None, None))
        rest = uses != 0, version, number < _VERSYM_HIDDEN, library, _USES[uses]
        kind = BINDINGS[info >> 4], VISIBILITIES[other & 3], _TYPES.get(info & 15, "other"), rest
        return self._kinds.setdefault((info, other, number, uses), kind)

    @cached_property
    def _kinds(self) -> dict[tuple[int, int, int, int], _Kind]:
        """The fields of a `Symbol` that many have in common, by the numbers that encode them."""
        return {}

    @cached_property
    def _name_ends(self) -> Sequence[int]:
        return array("I", map(self.strings.find, repeat(0), self.name_offsets))


class HashedExports(msgspec.Struct):
    """The exports that DT_GNU_HASH covers: the end of the symbol table, from `first` on."""

    table: ElfSymbols
    first: int
    buckets: Column
    hashes: Column
    """The `gnu_hash` of each name."""
    chain_ends: bytes
    """A 1 for each entry that is the last of its bucket."""
    skipped: frozenset[int]
    """The indexes that are no exports, such as those that sealing has hidden."""

    def named(self, name: str) -> Sequence[Symbol]:
        whole, buckets, first = _whole_hash(name), self.buckets, self.first
        start = buckets[whole % len(buckets)] - first
        bucket = self.hashes[start : self.chain_ends.find(1, start) + 1] if start >= 0 else ()
        if whole | 1 not in bucket:
            return ()
        indexes = (i for i, own in enumerate(bucket, first + start) if own == whole | 1)
        return [symbol for symbol in self.at(indexes) if symbol.name == name]

    def exported(self) -> list[int]:
        """Return the indexes of all the exports."""
        indexes = range(self.first, self.first + len(self.hashes))
        return list(filterfalse(self.skipped.__contains__, indexes))

    def at(
        self, indexes: Iterable[int], test: Callable[[str], object] | None = None
    ) -> list[Symbol]:
        """Return the exports among these entries of the table, if their name passes the test."""
        first, skipped = self.first, self.skipped
        exported = [index for index in indexes if index >= first and index not in skipped]
        if test is None:
            return self.table.symbols(exported)
        names = self.table.names(exported)
        passes = list(map(bool, map(test, names)))
        return self.table.symbols([*compress(exported, passes)], [*compress(names, passes)])


class Exports(msgspec.Struct, dict=True):
    """The definitions that other binaries can bind to, in the order of the binary's table.

    Iterating over them decodes every name. Each other method decodes only what it returns.
    """

    listed: tuple[Symbol, ...] = ()
    """Those that no GNU hash table covers, which in the other formats is all."""
    hashed: HashedExports | None = None

    def __iter__(self) -> Iterator[Symbol]:
        yield from self.listed
        if hashed := self.hashed:
            indexes = hashed.exported()
            for start in range(0, len(indexes), _AT_A_TIME):
                yield from hashed.table.symbols(indexes[start : start + _AT_A_TIME])

    def __len__(self) -> int:
        hashed = self.hashed
        return len(self.listed) + (len(hashed.hashes) - len(hashed.skipped) if hashed else 0)

    def __hash__(self) -> int:
        return len(self)

    def __contains__(self, name: str) -> bool:
        return bool(self.named(name))

    def __getitem__(self, name: str) -> Symbol:
        """Return the definition of a name that is exported; of several versions, the last."""
        return self.named(name)[-1]

    def named(self, name: str) -> Sequence[Symbol]:
        """Return the definitions of a name: none, one, or one for each version."""
        if (found := self._by_name.get(name)) is not None:
            return found
        found = self.hashed.named(name) if self.hashed else ()
        if found:
            self._by_name[name] = found
            # Finding a name takes about as long as decoding eight, so the rest are decoded at once.
            if len(self._by_name) == _AT_A_TIME + len(self) // 8:
                self._by_name.update(_by_name(self))
        return found

    def among(self, names: Collection[str]) -> set[str]:
        """Return those of the names that are exported."""
        hashed = self.hashed
        # Hashing a name takes about as long as decoding ten.
        if hashed and len(names) > 100 and 10 * len(names) > len(self):
            own = {*hashed.table.names(hashed.exported()), *(s.name for s in self.listed)}
            return own.intersection(names)
        return {name for name in names if self.named(name)}

    def containing(self, *parts: str, test: Callable[[str], object] | None = None) -> list[Symbol]:
        """Return the exports whose name holds any of these texts, and passes a stricter `test`."""
        test = test or re.compile("|".join(map(re.escape, parts))).search
        found = [symbol for symbol in self.listed if test(symbol.name)]
        if hashed := self.hashed:
            found += hashed.at(hashed.table.containing([part.encode() for part in parts]), test)
        return found

    def with_hashes(self, hashes: Set[int]) -> list[Symbol]:
        """Return the exports whose `gnu_hash` is one of these."""
        found = [symbol for symbol in self.listed if gnu_hash(symbol.name) in hashes]
        if (hashed := self.hashed) and hashes:
            matches = map(hashes.__contains__, hashed.hashes)
            found += hashed.at(compress(count(hashed.first), matches))
        return found

    def unique(self) -> list[Symbol]:
        """Return the STB_GNU_UNIQUE exports."""
        found = [symbol for symbol in self.listed if symbol.binding == "unique"]
        if hashed := self.hashed:
            flags = hashed.table.infos.translate(_IS_UNIQUE)
            found += hashed.at(match.start() for match in re.finditer(b"\1", flags))
        return found

    def relocated_hashes(self) -> Iterator[int]:
        """Return the `gnu_hash` of each export that is `relocated`, and perhaps of a few more."""
        listed = (gnu_hash(symbol.name) for symbol in self.listed if symbol.relocated)
        if not (hashed := self.hashed):
            return listed
        return chain(listed, compress(hashed.hashes, hashed.table.uses[hashed.first :]))

    def has_same_sizes(self, other: "Exports") -> bool:
        """Return whether the two export the same names, each with the same size."""
        if self.hashed and other.hashed and self.listed == other.listed:
            ours, theirs = (
                (own.table.sizes, own.hashes, own.skipped) for own in (self.hashed, other.hashed)
            )
            if ours == theirs:
                return True
        return {(s.name, s.size) for s in self} == {(s.name, s.size) for s in other}

    @cached_property
    def hashes(self) -> Sequence[int]:
        """The `gnu_hash` of every export, and perhaps of a few other symbols."""
        own = self.hashed.hashes if self.hashed else array("I")
        return array("I", (gnu_hash(s.name) for s in self.listed)) + own if self.listed else own

    @cached_property
    def _by_name(self) -> dict[str, Sequence[Symbol]]:
        """The listed exports, and the hashed ones that have been looked up."""
        return _by_name(self.listed)


def _by_name(symbols: Iterable[Symbol]) -> dict[str, Sequence[Symbol]]:
    found: dict[str, Sequence[Symbol]] = {}
    for symbol in symbols:
        found[symbol.name] = (*found.get(symbol.name, ()), symbol)
    return found
