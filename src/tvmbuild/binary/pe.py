"""PE. pefile parses the headers; its export and import parsers stop silently at 8,192 names."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pefile

from tvmbuild.binary.facts import Binary, Segment
from tvmbuild.binary.span import MAX_RECORDS, MAX_SYMBOLS, MalformedError, Span, at_most
from tvmbuild.binary.symbols import Exports, Symbol

_ARCHES = {0x14C: "i686", 0x8664: "x86_64", 0xAA64: "aarch64", 0x1C4: "armv7l"}
_EXPORTS, _IMPORTS, _DELAY_IMPORTS = 0, 1, 13


def read(span: Span) -> Binary:
    try:
        image = pefile.PE(data=span.image, fast_load=True)
    except pefile.PEFormatError as error:
        raise MalformedError(f"its PE header is invalid: {error.value}") from None
    if len(image.sections) != image.FILE_HEADER.NumberOfSections:
        raise MalformedError("its section table is corrupt or truncated")
    binary = Binary(
        format="pe",
        kind="library" if image.FILE_HEADER.IMAGE_FILE_DLL else "executable",
        arch=_ARCHES.get(image.FILE_HEADER.Machine, f"machine{image.FILE_HEADER.Machine:#x}"),
        bits=64 if image.PE_TYPE == pefile.OPTIONAL_HEADER_MAGIC_PE_PLUS else 32,
        byte_order="little",
        segments=tuple(_segment(span, s) for s in image.sections if s.SizeOfRawData),
    )
    span.holds((segment.size for segment in binary.segments), "sections")
    tables = _Tables(span, binary, [d.VirtualAddress for d in image.OPTIONAL_HEADER.DATA_DIRECTORY])
    # Old linkers leave out the lookup table, and the address table then holds the names.
    needed = [(n, a or b) for a, n, b in tables.descriptors(_IMPORTS, "<I8xII", 20)]
    delayed = list(tables.descriptors(_DELAY_IMPORTS, "<4xI8xI12x", 32))
    soname, exports = tables.exports()
    imports: list[Symbol] = []
    for name, lookup in (*needed, *delayed):
        imports += tables.imports(tables.string(name), lookup)
    return replace(
        binary,
        soname=soname,
        needed=tuple(tables.string(name) for name, _ in needed),
        optional=tuple(tables.string(name) for name, _ in delayed),
        exports=Exports(exports),
        imports=tuple(imports),
    )


def _segment(span: Span, section: Any) -> Segment:
    contents = span.within(section.PointerToRawData, section.SizeOfRawData, "a section")
    return Segment(
        address=section.VirtualAddress,
        offset=contents.start,
        size=contents.size,
        executable=section.IMAGE_SCN_MEM_EXECUTE,
        writable=section.IMAGE_SCN_MEM_WRITE,
    )


class _Tables:
    def __init__(self, span: Span, binary: Binary, directories: list[int]) -> None:
        self.span = span
        self.binary = binary
        self.directories = dict(enumerate(directories))
        self.segments = sorted(binary.segments)
        self.addresses = [segment.address for segment in self.segments]
        self.entries = 0

    def offset(self, address: int) -> int:
        if index := bisect_right(self.addresses, address):
            segment = self.segments[index - 1]
            if address - segment.address < segment.size:
                return segment.offset + address - segment.address
        raise MalformedError(f"a table is at {address:#x}, outside every section")

    def string(self, address: int) -> str:
        return self.span.string(self.offset(address))

    def until_zero(self, address: int, layout: str, size: int) -> Iterator[tuple[int, ...]]:
        start = self.offset(address)
        for index in range(MAX_RECORDS):
            entry = self.span.unpack(layout, start + index * size, "an import table")
            if not any(entry):
                return
            # Libraries can share one table, and an import by ordinal costs no bytes of a name.
            self.entries = at_most(min(MAX_SYMBOLS, self.span.size), self.entries + 1, "imports")
            yield entry
        raise MalformedError("an import table has no end")

    def descriptors(self, directory: int, layout: str, size: int) -> Iterator[tuple[int, ...]]:
        if address := self.directories.get(directory):
            yield from self.until_zero(address, layout, size)

    def imports(self, library: str, lookup: int) -> list[Symbol]:
        bits = self.binary.bits
        entries = self.until_zero(lookup, "<Q" if bits == 64 else "<I", bits // 8)
        # The top bit marks an import by ordinal, which has no name. A name follows a 2-byte hint.
        names = self.span.strings(self.offset(e) + 2 for (e,) in entries if not e >> (bits - 1))
        return [Symbol(name, relocated=True, library=library) for name in names]

    def exports(self) -> tuple[str | None, tuple[Symbol, ...]]:
        address, what = self.directories.get(_EXPORTS), "the export table"
        if not address:
            return None, ()
        name, functions, count, *tables = self.span.unpack("<12xI4x5I", self.offset(address), what)
        soname = self.string(name) if name else None
        if not at_most(MAX_SYMBOLS, count, "symbols"):
            return soname, ()
        at_functions, at_names, at_ordinals = map(self.offset, tables)
        at_most(MAX_SYMBOLS, functions, "symbols")
        addresses = {
            i: a for i, (a,) in enumerate(self.span.table("<I", at_functions, functions, what))
        }
        pointers = self.span.table("<I", at_names, count, what)
        names = self.span.strings(self.offset(pointer) for (pointer,) in pointers)
        ordinals = self.span.table("<H", at_ordinals, count, what)
        return soname, tuple(
            Symbol(name, address=addresses.get(ordinal, 0))
            for name, (ordinal,) in zip(names, ordinals, strict=True)
        )
