"""ELF's section table, for what the loader never reads: local symbols and GPU code."""

import re
from bisect import bisect_left
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from tvmbuild.binary import search
from tvmbuild.binary.facts import Binary, Image
from tvmbuild.binary.span import MAX_SYMBOLS, MalformedError, Span, at_most
from tvmbuild.binary.symbols import Symbol

_SHT_SYMTAB, _SHT_NOBITS, _SHT_DYNSYM, _SHN_XINDEX = 2, 8, 11, 0xFFFF
_FUNCTION_TYPES = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
_STB_WEAK, _SHF_EXECINSTR = 2, 4


class Section(NamedTuple):
    name: str
    type: int
    link: int
    contents: Span
    address: int
    is_code: bool


def read(binary: Binary, image: Image) -> list[Section]:
    """Return the sections, or none if the table is stripped or damaged, which loaders allow."""
    try:
        return list(_read(binary, Span(image, binary.start, len(image) - binary.start)))
    except MalformedError:
        return []


def _read(binary: Binary, span: Span) -> Iterator[Section]:
    if binary.format != "elf":
        return
    order, wide, what = "<>"[binary.byte_order == "big"], binary.bits == 64, "the section table"
    start, count, names = span.unpack(order + ("40xQ12xHH" if wide else "32xI12xHH"), 0, what)
    if not start:
        return
    # sh_name, sh_type, sh_flags, sh_addr, sh_offset, sh_size, sh_link
    layout = order + ("IIQQQQI20x" if wide else "IIIIIII12x")
    # What does not fit the ELF header is kept in the first section header.
    *_, large_count, large_names = span.unpack(layout, start, what)
    count = at_most(MAX_SYMBOLS, count or large_count, "sections")
    names = large_names if names == _SHN_XINDEX else names
    rows = list(span.table(layout, start, count, what))
    if names >= count:
        return
    strings = span.within(rows[names][4], rows[names][5], what).strings(row[0] for row in rows)
    for name, (_, kind, flags, address, offset, size, link) in zip(strings, rows, strict=True):
        if kind in (0, _SHT_NOBITS):
            offset = size = 0
        contents = span.within(offset, size, "a section")
        yield Section(name, kind, link, contents, address, bool(flags & _SHF_EXECINSTR))


def definitions(
    binary: Binary, image: Image, prefix: bytes, pattern: re.Pattern[bytes]
) -> list[Symbol]:
    """Return the `.symtab` definitions, local ones too, that start with a prefix and match."""
    if not (table := _symbol_table(read(binary, image), _SHT_SYMTAB)):
        return []
    start, end = table.names.start, table.names.start + table.names.size
    places = search.find_all(image, prefix, [(start, end)])
    names = {
        match.start() - start: match[0].decode()
        for match in (pattern.match(image, place, end) for place in places)
        if match and image[match.end() : match.end() + 1] == b"\0"
    }
    if not names:
        return []
    return [
        Symbol(names[name], "weak" if info >> 4 == _STB_WEAK else "global", address=address)
        for name, info, section, address, _ in _rows(binary, table.entries)
        if name in names and section
    ]


def function_names(binary: Binary, image: Image, addresses: Collection[int]) -> dict[int, str]:
    """Return the name of the function that holds each address, by `.symtab` and `.dynsym`."""
    sections, ordered = read(binary, image), sorted(addresses)
    found = {}
    for kind in (_SHT_SYMTAB, _SHT_DYNSYM):
        if not (table := _symbol_table(sections, kind)):
            continue
        for name, info, _, start, size in _rows(binary, table.entries):
            if info & 15 in _FUNCTION_TYPES:
                inside = ordered[bisect_left(ordered, start) : bisect_left(ordered, start + size)]
                for address in inside:
                    found[address] = table.names.string(name).partition("@")[0]
    return found


class _SymbolTable(NamedTuple):
    entries: Span
    names: Span


def _symbol_table(sections: Sequence[Section], kind: int) -> _SymbolTable | None:
    for section in sections:
        if section.type == kind and section.link < len(sections):
            return _SymbolTable(section.contents, sections[section.link].contents)
    return None


def _rows(binary: Binary, entries: Span) -> Iterator[tuple[int, ...]]:
    """Return st_name, st_info, st_shndx, st_value and st_size of each symbol."""
    order, what = "<>"[binary.byte_order == "big"], "the symbol table"
    if binary.bits == 64:
        return entries.table(f"{order}IBxHQQ", 0, entries.size // 24, what)
    rows = entries.table(f"{order}IIIBxH", 0, entries.size // 16, what)
    return ((name, info, section, value, size) for name, value, size, info, section in rows)
