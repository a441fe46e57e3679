"""The pointers that the loader writes into a 64-bit little-endian ELF library.

A large library has a million relocations, and a question needs a few. Linkers sort most of them by
address, so those are bisected where they lie in the file.
"""

import struct
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

from tvmbuild.binary import elf, search
from tvmbuild.binary.code.instructions import Architecture

_ENTRY = struct.Struct("<QQq")  # r_offset, r_info and r_addend
_SYMBOL_SIZE = 24
_STT_TLS = 6
_STRIDE = 64
_WHAT = "a relocation table"


class Pointer(NamedTuple):
    """What the loader writes into a word: a symbol's address plus an offset, or a local address."""

    symbol: str | None
    offset: int


class Slot(NamedTuple):
    """A word that the loader fills with a symbol's address."""

    address: int
    kind: int
    """The type of the relocation."""


class Relocations:
    """Tables are read when first used, and raise MalformedError if they are damaged."""

    def __init__(self, reader: elf.Reader, architecture: Architecture) -> None:
        self._elf, self._architecture = reader, architecture
        self._pointers: dict[int, Pointer | None] = {}
        self._defined: dict[str, int] = {}

    def pointer(self, address: int) -> Pointer | None:
        """Return what the loader writes at an address, as in a GOT slot or a vtable."""
        if address not in self._pointers:
            self._pointers[address] = self._look_up(address)
        return self._pointers[address]

    def own_address(self, pointer: Pointer) -> int | None:
        """Return where a `pointer` leads when the library binds to itself; None for an import."""
        start = 0 if pointer.symbol is None else self._defined.get(pointer.symbol)
        return None if start is None else start + pointer.offset

    def slots(self, name: str) -> Iterator[Slot]:
        """Yield the words that get the address of a symbol."""
        table = self._unsorted.tobytes()
        for number, kind in product(self._numbers_of(name), self._architecture.SYMBOL_RELOCATIONS):
            info = array("q", [number << 32 | kind]).tobytes()
            for place in search.find_all(table, info, [(0, len(table))]):
                if place % _ENTRY.size == 8:
                    yield Slot(self._unsorted[place // 8 - 1], kind)

    def of_kind(self, kind: int) -> Iterator[Pointer]:
        """Return the pointers that one type of symbolic relocation writes."""
        fields = zip(self._unsorted[1::3], self._unsorted[2::3], strict=True)
        found = (
            self._pointer(info, addend) for info, addend in fields if info & 0xFFFF_FFFF == kind
        )
        return filter(None, found)

    def local_targets(self) -> Iterable[int]:
        """Return the addresses in the library that its pointers lead to, but for packed ones."""
        return self._words("DT_RELA", 0, self._elf.tag("DT_RELASZ") // _ENTRY.size * 3)[2::3]

    def _numbers_of(self, name: str) -> Iterator[int]:
        """Yield the indexes of the dynamic symbols of a name."""
        image = self._elf.span.image
        names, symbols = self._elf.table_at("DT_STRTAB"), self._elf.table_at("DT_SYMTAB")
        all_names = names, min(names + self._elf.tag("DT_STRSZ"), len(image))
        all_symbols = symbols, min(symbols + _SYMBOL_SIZE * self._symbol_count, len(image))
        for text in search.find_all(image, f"{name}\0".encode(), [all_names]):
            for place in search.find_all(image, struct.pack("<I", text - names), [all_symbols]):
                if (place - symbols) % _SYMBOL_SIZE == 0:
                    yield (place - symbols) // _SYMBOL_SIZE

    @cached_property
    def _symbol_count(self) -> int:
        """How many dynamic symbols there are, up to the last that a relocation names."""
        return (max(self._unsorted[1::3], default=0) >> 32) + 1

    def _look_up(self, address: int) -> Pointer | None:
        if (index := self._unsorted_indexes.get(address)) is not None:
            return self._pointer(*self._unsorted[3 * index + 1 : 3 * index + 3])
        if stride := bisect_right(self._sorted_samples, address):
            first = (stride - 1) * _STRIDE
            words = self._words("DT_RELA", 3 * first, 3 * min(_STRIDE, self._sorted_count - first))
            index = 3 * bisect_left(words[::3], address)
            if index < len(words) and words[index] == address:
                return self._pointer(words[index + 1], words[index + 2])
        starts, bitmaps = self._packed
        if run := bisect_right(starts, address):
            word, misalignment = divmod(address - starts[run - 1], 8)
            if not misalignment and bitmaps[run - 1] >> word & 1:
                (target,) = self._elf.span.unpack("<Q", self._elf.offset(address), "a pointer")
                return Pointer(None, target)
        return None

    def _pointer(self, info: int, addend: int) -> Pointer | None:
        number, kind = divmod(info, 1 << 32)
        if kind == self._architecture.RELATIVE_RELOCATION:
            return Pointer(None, addend)
        if kind not in self._architecture.SYMBOL_RELOCATIONS:
            return None
        entry = self._elf.table_at("DT_SYMTAB") + _SYMBOL_SIZE * number
        text, symbol_info, section, address = self._elf.span.unpack("<IBxHQ", entry, "a symbol")
        name = self._elf.span.string(self._elf.table_at("DT_STRTAB") + text)
        if section and symbol_info & 15 != _STT_TLS:
            self._defined[name] = address
        return Pointer(name, addend)

    def _words(self, table: str, first: int, count: int) -> "array[int]":
        if not count:
            return array("q")
        return self._elf.words("q", self._elf.table_at(table) + 8 * first, count, _WHAT)

    @cached_property
    def _sorted_samples(self) -> list[int]:
        """The address of every 64th relocation that DT_RELACOUNT counts, if they are sorted."""
        if not (count := self._relative_count):
            return []
        table = self._elf.span.within(self._elf.table_at("DT_RELA"), count * _ENTRY.size, _WHAT)
        places = range(table.start, table.start + table.size, _STRIDE * _ENTRY.size)
        samples = [_ENTRY.unpack_from(table.image, place)[0] for place in places]
        search.release(table.image)
        return samples if len(samples) > _STRIDE and samples == sorted(samples) else []

    @property
    def _relative_count(self) -> int:
        return min(self._elf.tag("DT_RELACOUNT"), self._elf.tag("DT_RELASZ") // _ENTRY.size)

    @cached_property
    def _sorted_count(self) -> int:
        return self._relative_count if self._sorted_samples else 0

    @cached_property
    def _unsorted(self) -> "array[int]":
        """The fields of all other relocations, three for each."""
        rest = self._elf.tag("DT_RELASZ") // _ENTRY.size - self._sorted_count
        calls = self._words("DT_JMPREL", 0, self._elf.tag("DT_PLTRELSZ") // _ENTRY.size * 3)
        return self._words("DT_RELA", 3 * self._sorted_count, 3 * rest) + calls

    @cached_property
    def _unsorted_indexes(self) -> dict[int, int]:
        return dict(zip(self._unsorted[::3], range(len(self._unsorted)), strict=False))

    @cached_property
    def _packed(self) -> tuple[list[int], list[int]]:
        """The runs of DT_RELR: where each starts, and a bitmap of its words that are pointers."""
        starts, bitmaps = [], []
        following = 0
        for word in self._words("DT_RELR", 0, self._elf.tag("DT_RELRSZ") // 8):
            is_bitmap = word & 1
            starts.append(following if is_bitmap else word)
            bitmaps.append(word >> 1 & (1 << 63) - 1 if is_bitmap else 1)
            following = starts[-1] + (8 * 63 if is_bitmap else 8)
        return starts, bitmaps
