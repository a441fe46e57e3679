"""ELF, read as the loader reads it: through the program headers, with no need of sections.

An install has up to a thousand libraries, so records are unpacked with `struct`, which is over ten
times faster than pyelftools, and the tables that grow with a library are kept as columns.
"""

import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import compress, count
from typing import NamedTuple

from tvmbuild.binary import symbols
from tvmbuild.binary.facts import Binary, Kind, Segment
from tvmbuild.binary.span import MAX_RECORDS, MAX_SYMBOLS, MalformedError, Span, at_most
from tvmbuild.binary.symbols import Column, ElfSymbols, Exports, HashedExports, Symbol, Versions

_EM_MIPS, _EM_PPC64, _EM_S390 = 8, 21, 22
_ARCHES = {
    3: "i686",
    22: "s390x",
    40: "armv7l",
    62: "x86_64",
    183: "aarch64",
    243: "riscv64",
    258: "loongarch64",
}
_KINDS: dict[int, Kind] = {1: "object", 2: "executable", 3: "library"}
_SEGMENT_TYPES = {
    1: "PT_LOAD",
    2: "PT_DYNAMIC",
    3: "PT_INTERP",
    7: "PT_TLS",
    0x6474_E550: "PT_GNU_EH_FRAME",
    0x6474_E551: "PT_GNU_STACK",
    0x6474_E552: "PT_GNU_RELRO",
}
_TAGS = {
    1: "DT_NEEDED",
    2: "DT_PLTRELSZ",
    3: "DT_PLTGOT",
    4: "DT_HASH",
    5: "DT_STRTAB",
    6: "DT_SYMTAB",
    7: "DT_RELA",
    8: "DT_RELASZ",
    10: "DT_STRSZ",
    12: "DT_INIT",
    13: "DT_FINI",
    14: "DT_SONAME",
    15: "DT_RPATH",
    16: "DT_SYMBOLIC",
    17: "DT_REL",
    18: "DT_RELSZ",
    20: "DT_PLTREL",
    21: "DT_DEBUG",
    23: "DT_JMPREL",
    24: "DT_BIND_NOW",
    25: "DT_INIT_ARRAY",
    26: "DT_FINI_ARRAY",
    27: "DT_INIT_ARRAYSZ",
    28: "DT_FINI_ARRAYSZ",
    29: "DT_RUNPATH",
    30: "DT_FLAGS",
    35: "DT_RELRSZ",
    36: "DT_RELR",
    0x6FFF_FEF5: "DT_GNU_HASH",
    0x6FFF_FFF0: "DT_VERSYM",
    0x6FFF_FFF9: "DT_RELACOUNT",
    0x6FFF_FFFA: "DT_RELCOUNT",
    0x6FFF_FFFB: "DT_FLAGS_1",
    0x6FFF_FFFC: "DT_VERDEF",
    0x6FFF_FFFE: "DT_VERNEED",
}
_VERSION_RECORDS = {
    "Elf_Verdef": "4xH6xII",  # vd_ndx, vd_aux, vd_next
    "Elf_Verdaux": "II",  # vda_name, vda_next
    "Elf_Verneed": "4xIII",  # vn_file, vn_aux, vn_next
    "Elf_Vernaux": "6xHII",  # vna_other, vna_name, vna_next
}
_PF_X, _PF_W = 1, 2
_PAGE = 4096
"""The smallest page of any Linux machine."""
_DF_SYMBOLIC, _DF_BIND_NOW = 2, 8
_DF_1_NOW, _DF_1_GLOBAL, _DF_1_PIE = 1, 2, 0x0800_0000
_DT_RELA = 7
_SHT_SYMTAB, _SHN_ABS = 2, 0xFFF1

# Tables for `bytes.translate`, which judges a whole column at once.
_LOWEST_BIT = bytes(byte & 1 for byte in range(256))
_WITH_LOWEST_BIT = bytes(byte | 1 for byte in range(256))
_IS_LOCAL = bytes(byte >> 4 not in symbols.BINDINGS for byte in range(256))
_IS_HIDDEN = bytes(symbols.VISIBILITIES[byte & 3] == "hidden" for byte in range(256))


class ProgramHeader(NamedTuple):
    p_type: str | int
    p_flags: int
    p_offset: int
    p_vaddr: int
    p_filesz: int
    p_memsz: int
    p_align: int


class _GnuHash(NamedTuple):
    first: int
    buckets: Column
    chains: Column


def read(span: Span) -> Binary:
    return Reader(span).binary()


class Reader:
    def __init__(self, span: Span) -> None:
        elf_class, encoding = span.read(4, 2, "the ELF header")
        if elf_class not in (1, 2) or encoding not in (1, 2):
            raise MalformedError("the ELF header names no valid word size or byte order")
        self.span = span
        self.bits = 32 * elf_class
        self.order = "<" if encoding == 1 else ">"
        layout = "16xHH4xQQQ6xHH2xH2x" if self.bits == 64 else "16xHH4xIII6xHH2xH2x"
        header = span.unpack(self.order + layout, 0, "an Elf_Ehdr record")
        self.e_type, self.e_machine, self.e_entry, self.e_phoff, self.e_shoff = header[:5]
        self.e_phentsize, self.e_phnum, self.e_shnum = header[5:]
        self.loads: list[ProgramHeader] = []
        self.tags: dict[str, list[int]] = defaultdict(list)

    def binary(self) -> Binary:
        if self.e_type not in _KINDS:
            kind = _name_in("ENUM_E_TYPE", self.e_type)
            raise MalformedError(f"its ELF type is {kind}, which cannot be loaded")
        arch = _ARCHES.get(self.e_machine) or _name_in("ENUM_E_MACHINE", self.e_machine)
        is_ppc64le = (self.e_machine, self.order) == (_EM_PPC64, "<")
        binary = Binary(
            format="elf",
            kind=_KINDS[self.e_type],
            arch="ppc64le" if is_ppc64le else arch.removeprefix("EM_").lower(),
            bits=self.bits,
            byte_order="little" if self.order == "<" else "big",
        )
        return self.relocatable(binary) if binary.kind == "object" else self.loadable(binary)

    def relocatable(self, binary: Binary) -> Binary:
        # sh_type, sh_offset, sh_size, sh_link
        layout = self.order + ("4xI16xQQI20x" if self.bits == 64 else "4xI8xIII12x")
        start, what = self.e_shoff, "the section table"
        # With 65,280 sections or more, the count is in the first section header.
        total = self.e_shnum or self.span.unpack(layout, start, what)[2]
        sections = list(
            self.span.table(layout, start, at_most(MAX_SYMBOLS, total, "sections"), what)
        )
        for kind, offset, size, link in sections:
            if kind == _SHT_SYMTAB:
                if link >= total:
                    raise MalformedError("the symbol table has no string table")
                _, names_offset, names_size, _ = sections[link]
                strings = self.span.within(names_offset, names_size, "the string table")
                entries = at_most(MAX_SYMBOLS, size // (24 if self.bits == 64 else 16), "symbols")
                return _with_symbols(binary, *self.columns(offset, bytes(entries), strings, {}))
        return binary

    def program_headers(self) -> list[ProgramHeader]:
        is_wide = self.bits == 64
        if self.e_phnum and self.e_phentsize != (56 if is_wide else 32):
            raise MalformedError("its program headers have the wrong size")
        layout = self.order + ("IIQQ8xQQQ" if is_wide else "III4xIIII")
        programs, what = [], "an Elf_Phdr record"
        for kind, *row in self.span.table(layout, self.e_phoff, self.e_phnum, what):
            if not is_wide:
                row.insert(0, row.pop(4))  # p_flags
            programs.append(ProgramHeader(_SEGMENT_TYPES.get(kind, kind), *row))
        self.loads = [program for program in programs if program.p_type == "PT_LOAD"]
        return programs

    def loadable(self, binary: Binary) -> Binary:
        programs = self.program_headers()
        dynamic = next((program for program in programs if program.p_type == "PT_DYNAMIC"), None)
        if dynamic is None and binary.kind == "library":
            if not self.e_entry or self.e_shnum:
                raise MalformedError("it is a shared object with no dynamic segment")
            # A packer such as UPX leaves only segments and an entry point, which the kernel runs.
            binary = replace(binary, kind="executable")
        if dynamic and not dynamic.p_filesz:
            # `objcopy --only-keep-debug` leaves the headers and empties what they point to.
            return replace(binary, kind="object")
        segments = tuple(
            Segment(
                address=load.p_vaddr,
                offset=self.span.within(load.p_offset, load.p_filesz, "a segment").start,
                size=load.p_filesz,
                executable=bool(load.p_flags & _PF_X),
                writable=bool(load.p_flags & _PF_W),
                alignment=load.p_align,
            )
            for load in self.loads
            if load.p_filesz
        )
        self.span.holds((segment.size for segment in segments), "segments")
        binary = replace(binary, segments=segments)
        if dynamic is None:
            return binary
        self.read_tags(dynamic)
        return self.dynamic(binary, any(program.p_type == "PT_INTERP" for program in programs))

    def read_tags(self, dynamic: ProgramHeader) -> None:
        start, step = self.offset(dynamic.p_vaddr), self.bits // 4
        layout = self.order + ("QQ" if self.bits == 64 else "II")
        # The loader reads up to DT_NULL, whatever size the program header gives.
        for index in range(MAX_RECORDS):
            tag, value = self.span.unpack(layout, start + index * step, "an Elf_Dyn record")
            if not tag:
                return
            if tag in _TAGS:
                self.tags[_TAGS[tag]].append(value)
        raise MalformedError("its dynamic segment has no end")

    def tag(self, name: str) -> int:
        return self.tags[name][-1] if self.tags[name] else 0

    def offset(self, address: int) -> int:
        """Return the place in the file of the byte that the loader maps at an address."""
        for load in self.loads:
            if 0 <= address - load.p_vaddr < load.p_filesz:
                return load.p_offset + address - load.p_vaddr
        # Whole pages are mapped, a later segment's over an earlier one's. patchelf has put tables
        # in such a margin. The rest of the last page is cleared only where .bss begins in it.
        for load in reversed(self.loads):
            end = load.p_vaddr + load.p_filesz
            margin = -end % _PAGE if load.p_memsz == load.p_filesz else 0
            if load.p_filesz and load.p_vaddr - load.p_vaddr % _PAGE <= address < end + margin:
                return load.p_offset + address - load.p_vaddr
        raise MalformedError(f"a dynamic table is at {address:#x}, outside every segment")

    def table_at(self, name: str) -> int:
        if not self.tags[name]:
            raise MalformedError(f"its dynamic segment has no {name}")
        return self.offset(self.tag(name))

    def dynamic(self, binary: Binary, interpreted: bool) -> Binary:
        strings = self.span.within(
            self.table_at("DT_STRTAB"), self.tag("DT_STRSZ"), "the string table"
        )

        def paths(name: str) -> tuple[str, ...]:
            texts = strings.strings(self.tags[name])
            at_most(MAX_RECORDS, sum(text.count(":") for text in texts), "run path entries")
            return tuple(path for text in texts for path in text.split(":"))

        versions = self.versions(strings)
        flags, flags_1 = self.tag("DT_FLAGS"), self.tag("DT_FLAGS_1")
        # Old linkers do not set DF_1_PIE, but only an executable gets a DT_DEBUG slot.
        executable = flags_1 & _DF_1_PIE or (interpreted and self.tags["DT_DEBUG"])
        binary = replace(
            binary,
            kind="executable" if executable else binary.kind,
            soname=next(iter(strings.strings(self.tags["DT_SONAME"])), None),
            needed=tuple(strings.strings(self.tags["DT_NEEDED"])),
            rpath=() if self.tags["DT_RUNPATH"] else paths("DT_RPATH"),
            runpath=paths("DT_RUNPATH"),
            symbolic=bool(self.tags["DT_SYMBOLIC"] or flags & _DF_SYMBOLIC),
            bind_now=bool(self.tags["DT_BIND_NOW"] or flags & _DF_BIND_NOW or flags_1 & _DF_1_NOW),
            asks_global=bool(flags_1 & _DF_1_GLOBAL),
            versions_defined=tuple(name for _, (name, lib) in sorted(versions.items()) if not lib),
            versions_needed=tuple((lib, name) for name, lib in versions.values() if lib),
        )
        gnu_hash, uses = self.gnu_hash, self.uses()
        table, sections = self.columns(self.table_at("DT_SYMTAB"), uses, strings, versions)
        return _with_symbols(binary, table, sections, gnu_hash)

    def words(self, code: str, offset: int, length: int, what: str) -> Column:
        words = array(code)
        words.frombytes(self.span.read(offset, length * words.itemsize, what))
        if (self.order == "<") != (sys.byteorder == "little"):
            words.byteswap()
        return words

    def hashed_count(self) -> int:
        """Return the number of dynamic symbols, which only the hash table records."""
        if self.gnu_hash:
            return self.gnu_hash.first + len(self.gnu_hash.chains)
        if not self.tags["DT_HASH"]:
            return 0  # It loads, and no lookup finds anything in it.
        # On s390x GNU ld writes 64-bit words, whose upper halves are zero; lld does not.
        words = self.words("I", self.table_at("DT_HASH"), 4, "the hash table")
        return words[3] if self.e_machine == _EM_S390 and not words[0] else words[1]

    @cached_property
    def gnu_hash(self) -> _GnuHash | None:
        if not self.tags["DT_GNU_HASH"]:
            return None
        start, what = self.table_at("DT_GNU_HASH"), "the hash table"
        length, first, bloom, _ = self.words("I", start, 4, what)
        start += 16 + bloom * self.bits // 8
        buckets = self.words("I", start, length, what)
        start += 4 * length
        last = at_most(MAX_SYMBOLS, max(buckets, default=0), "symbols")
        if last < first or not last:  # A bucket of 0 is empty.
            return _GnuHash(first, buckets, array("I"))
        while not self.words("I", start + 4 * (last - first), 1, what)[0] & 1:
            last = at_most(MAX_SYMBOLS, last + 1, "symbols")
        return _GnuHash(first, buckets, self.words("I", start, last + 1 - first, what))

    def uses(self) -> bytes:
        """Return, for each dynamic symbol, the kinds of relocation that name it."""
        plt_width = 3 if self.tag("DT_PLTREL") == _DT_RELA else 2
        calls = self.named_in("DT_JMPREL", "DT_PLTRELSZ", plt_width)
        others = self.named_in("DT_RELA", "DT_RELASZ", 3) | self.named_in("DT_REL", "DT_RELSZ", 2)
        # A GNU hash table that holds no definition does not tell how many imports there are.
        length = max(self.hashed_count(), max(calls | others, default=0) + 1)
        uses = bytearray(at_most(MAX_SYMBOLS, length, "symbols"))
        for index in others:
            uses[index] = symbols.BY_ADDRESS
        for index in calls:
            uses[index] |= symbols.BY_CALL
        return bytes(uses)

    def named_in(self, table: str, size: str, width: int) -> set[int]:
        """Return the indexes of the symbols in a table of relocations of `width` fields each."""
        if not (length := self.tag(size)):
            return set()
        start, what = self.table_at(table), "a relocation table"
        self.span.within(start, length, what)
        # Most are relative ones, which name no symbol and come first.
        relative = min(length, self.tag(f"{table}COUNT") * width * self.bits // 8)
        words = self.words("I", start + relative, (length - relative) // 4, what)
        if self.bits == 32:
            return {info >> 8 for info in set(words[1::width])}
        # The symbol is the high half of r_info, except on MIPS, where it always is first.
        low_first = self.order == "<" and self.e_machine != _EM_MIPS
        return set(words[2 + low_first :: 2 * width])

    def version_records(self, kind: str, offset: int) -> Iterator[tuple[int, ...]]:
        """Yield the offset and fields of each record in a list. A last field leads to the next."""
        layout, what = self.order + _VERSION_RECORDS[kind], f"an {kind} record"
        for _ in range(MAX_RECORDS):
            *fields, step = self.span.unpack(layout, offset, what)
            yield offset, *fields
            if not step:
                return
            offset += step
        raise MalformedError("its list of symbol versions has no end")

    def versions(self, strings: Span) -> Versions:
        versions: Versions = {}
        if self.tags["DT_VERDEF"]:
            start = self.table_at("DT_VERDEF")
            for offset, index, aux in self.version_records("Elf_Verdef", start):
                # Index 1 names the library itself, and stands for "no version".
                if index > 1:
                    _, name = next(self.version_records("Elf_Verdaux", offset + aux))
                    versions[index] = strings.string(name), None
        if self.tags["DT_VERNEED"]:
            start, seen = self.table_at("DT_VERNEED"), 0
            for offset, file, aux in self.version_records("Elf_Verneed", start):
                library = strings.string(file)
                for _, index, name in self.version_records("Elf_Vernaux", offset + aux):
                    seen = at_most(MAX_RECORDS, seen + 1, "symbol versions")
                    versions[index] = strings.string(name), library
        return versions

    def columns(
        self, start: int, uses: bytes, strings: Span, versions: Versions
    ) -> tuple[ElfSymbols, Column]:
        """Return the symbol table at `start`, as long as `uses`, and each symbol's section."""
        entry_size = 24 if self.bits == 64 else 16

        def column(code: str, offset: int) -> Column:
            width = array(code).itemsize
            words = self.words(code, start, len(uses) * entry_size // width, "the symbol table")
            return words[offset // width :: entry_size // width]

        word = "Q" if self.bits == 64 else "I"
        info, address, size = (4, 8, 16) if self.bits == 64 else (12, 4, 8)
        name_offsets = column("I", 0)
        version_indexes = array("H", bytes(2 * len(uses)))
        if self.tags["DT_VERSYM"]:
            at = self.table_at("DT_VERSYM")
            version_indexes = self.words("H", at, len(uses), "the version table")
        table = ElfSymbols(
            strings=strings.string_table(name_offsets),
            name_offsets=name_offsets,
            infos=column("B", info).tobytes(),
            others=column("B", info + 1).tobytes(),
            addresses=column(word, address),
            sizes=column(word, size),
            version_indexes=version_indexes,
            uses=uses,
            versions=versions,
        )
        return table, column("H", info + 2)


def _with_symbols(
    binary: Binary, table: ElfSymbols, sections: Column, gnu_hash: _GnuHash | None = None
) -> Binary:
    """Return the binary with its symbols. Those that are plainly hashed exports stay packed."""
    length = len(sections)
    is_hashed = gnu_hash and gnu_hash.first + len(gnu_hash.chains) == length > gnu_hash.first
    # A name that is not ASCII may be decoded with escapes, and then has another hash.
    first = gnu_hash.first if gnu_hash and is_hashed and table.strings.isascii() else length
    unusual = {index for index in _unusual(table, sections) if index >= first}
    exports: dict[int, Symbol] = {}
    hidden, imports = [], []
    indexes = [i for i in (*range(first), *sorted(unusual)) if not _IS_LOCAL[table.infos[i]]]
    for index, symbol in zip(indexes, table.symbols(indexes), strict=True):
        if not symbol.name:
            continue
        if sections[index] == _SHN_ABS and symbol.name == symbol.version:
            continue  # GNU ld emits a marker symbol for each version that it defines.
        if not sections[index]:
            imports.append(symbol)
        elif symbol.visibility == "hidden":
            hidden.append(symbol)
        else:
            exports[index] = symbol
    listed = tuple(symbol for index, symbol in exports.items() if index < first)
    hashed = None
    if gnu_hash and first < length:
        hashed = _hashed(table, gnu_hash, frozenset(unusual - exports.keys()))
    return replace(
        binary, exports=Exports(listed, hashed), hidden=tuple(hidden), imports=tuple(imports)
    )


def _unusual(table: ElfSymbols, sections: Column) -> Iterator[int]:
    """Yield the indexes of the symbols that may be something else than exports."""
    for flags in (table.infos.translate(_IS_LOCAL), table.others.translate(_IS_HIDDEN)):
        yield from (match.start() for match in re.finditer(b"\1", flags))
    yield from compress(count(), map({0, _SHN_ABS}.__contains__, sections))


def _hashed(table: ElfSymbols, gnu_hash: _GnuHash, skipped: frozenset[int]) -> HashedExports:
    # The lowest bit of a chain's entry marks the end of a bucket, and is no part of the hash.
    chains = bytearray(gnu_hash.chains)
    lowest_bytes = slice(0 if sys.byteorder == "little" else 3, None, 4)
    ends = bytes(chains[lowest_bytes].translate(_LOWEST_BIT))
    chains[lowest_bytes] = chains[lowest_bytes].translate(_WITH_LOWEST_BIT)
    return HashedExports(table, gnu_hash.first, gnu_hash.buckets, array("I", chains), ends, skipped)


def _name_in(enumeration: str, number: int) -> str:
    """Return the ELF standard's name for a rare constant. pyelftools is slow to import."""
    from elftools.elf import enums

    names = {value: name for name, value in getattr(enums, enumeration).items()}
    return str(names.get(number, number))
