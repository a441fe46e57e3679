"""Where a linked ELF library keeps its functions, pointers, strings and writable data."""

import re
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import product, repeat
from operator import contains

from tvmbuild.binary import elf, search, sections
from tvmbuild.binary.code import aarch64, x86_64
from tvmbuild.binary.code.instructions import Architecture, Kind, Operation
from tvmbuild.binary.code.relocations import Pointer, Relocations
from tvmbuild.binary.facts import Binary, Image
from tvmbuild.binary.span import MAX_RECORDS, MAX_SYMBOLS, Span, at_most
from tvmbuild.binary.symbols import Symbol
from tvmbuild.binary.unwind_table import UnwindTable

_ARCHITECTURES: dict[str, Architecture] = {"x86_64": x86_64, "aarch64": aarch64}
_TEXT = re.compile(rb"[\t\n\r\x1b -~\x80-\xf4]*+(?=\0)")
_FUNCTION_TYPES = (2, 10)  # STT_FUNC and STT_GNU_IFUNC
_SMALL_CODE = 1 << 20
_NEIGHBOURHOOD = 1 << 14
_LONGEST_REFERENCE = 256
"""An aarch64 address is built by two instructions, which may lie this far apart."""


def is_supported(binary: Binary) -> bool:
    """Return whether the machine code of this binary can be read."""
    is_elf64 = (binary.format, binary.bits, binary.byte_order) == ("elf", 64, "little")
    return is_elf64 and binary.kind != "object" and binary.arch in _ARCHITECTURES


class Layout:
    """Tables are read when first used, and raise MalformedError if they are damaged."""

    def __init__(self, binary: Binary, image: Image) -> None:
        """`binary` must be one that `is_supported`, and `image` must stay open."""
        self.binary, self.image = binary, image
        self.architecture = _ARCHITECTURES[binary.arch]
        self._elf = elf.Reader(Span(image, 0, len(image)))
        self._programs = {header.p_type: header for header in self._elf.program_headers()}
        if "PT_DYNAMIC" in self._programs:
            self._elf.read_tags(self._programs["PT_DYNAMIC"])
        self._executable = [
            range(s.address, s.address + s.size) for s in binary.segments if s.executable
        ]
        self._loaded = [segment[:3] for segment in binary.segments]
        self._writable = [
            range(load.p_vaddr, load.p_vaddr + load.p_memsz)
            for load in self._elf.loads
            if load.p_flags & 2
        ]
        relro = self._programs.get("PT_GNU_RELRO")
        self._relro = range(relro.p_vaddr, relro.p_vaddr + relro.p_memsz) if relro else range(0)
        self.relocations = Relocations(self._elf, self.architecture)
        self.pointer, self.own_address = self.relocations.pointer, self.relocations.own_address
        self._functions: dict[int, range | None] = {}
        self._plt_targets: dict[int, Pointer | None] = {}
        self._operands: dict[range, list[int]] = {}
        self._decoded: dict[int, tuple[list[Operation], int]] = {}

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes at an address, or as many of them as the file holds."""
        for start, offset, length in self._loaded:
            if 0 <= (skip := address - start) < length:
                return self.image[offset + skip : offset + min(skip + size, length)]
        return b""

    def instruction(self, address: int) -> tuple[list[Operation], int]:
        """Return the operations and size of the instruction there. The size is 0 if it is none."""
        if address not in self._decoded:
            self._decoded[address] = self.architecture.decode(self.read(address, 15), address)
        return self._decoded[address]

    def instructions(self, addresses: range) -> Iterator[tuple[int, list[Operation]]]:
        """Yield the address and the operations of each instruction in a function, in order."""
        address = addresses.start
        while address < addresses.stop:
            operations, size = self.instruction(address)
            yield address, operations
            address += size or self.architecture.ALIGNMENT

    def is_code(self, address: int) -> bool:
        """Return whether an address lies in an executable segment."""
        return any(map(contains, self._executable, repeat(address)))

    def is_writable(self, address: int) -> bool:
        """Return whether code can change the byte once the loader has finished relocating."""
        return address not in self._relro and any(map(contains, self._writable, repeat(address)))

    def relocatable_size(self, address: int) -> int:
        """Return how many bytes from an address on lie in the file and can hold a relocation."""
        ends = (
            s.address + s.size for s in self.binary.segments if s.writable and s.address <= address
        )
        return max(0, max(ends, default=0) - address)

    def string(self, address: int) -> str | None:
        """Return the read-only, NUL-terminated text at an address, if that is what lies there."""
        if self.is_writable(address) or (offset := self.binary.offset_of(address)) is None:
            return None
        match = _TEXT.match(self.image, offset)
        return match[0].decode("utf-8", "backslashreplace") if match else None

    def thread_local(self, symbol: Symbol) -> bytes:
        """Return the value that a thread-local variable starts with, less its trailing zeros."""
        if not (header := self._programs.get("PT_TLS")):
            return b""
        size = max(0, min(symbol.size, header.p_filesz - symbol.address))
        return self.read(header.p_vaddr + symbol.address, size).rstrip(b"\0")

    @cached_property
    def is_small(self) -> bool:
        """Whether there is so little code that all of it may be decoded for one question."""
        return sum(map(len, self.code_sections())) <= _SMALL_CODE

    def extent(self, address: int, user: int) -> int:
        """Return how far it is to the next place that anything refers to, or 0 if there is none.

        Unless the library `is_small`, only the code around `user` is read, so the answer may be too
        large. Linkers keep the constants of neighbouring functions together.
        """
        if self.is_small:
            parts = self.code_sections()
        else:
            middle = user - user % _NEIGHBOURHOOD
            starts = (middle - _NEIGHBOURHOOD, middle, middle + _NEIGHBOURHOOD)
            parts = [range(at, at + _NEIGHBOURHOOD) for at in starts if self.is_code(at)]
        following = [
            targets[index]
            for targets in (self._pointed_at, *map(self._operands_in, parts))
            if (index := bisect_right(targets, address)) < len(targets)
        ]
        return min(following, default=address) - address

    def _operands_in(self, code: range) -> list[int]:
        if code not in self._operands:
            found = self.architecture.references(self.read(code.start, len(code)), code.start)
            self._operands[code] = sorted({reference.target or 0 for reference in found})
        return self._operands[code]

    @cached_property
    def _pointed_at(self) -> list[int]:
        """The addresses of symbols, segments and what pointers lead to, sorted."""
        found = {address for _, _, address, _ in self._dynamic_symbols()}
        found.update(self.relocations.local_targets(), (h.p_vaddr for h in self._programs.values()))
        return sorted(found)

    def references_to(self, target: int, within: Iterable[range]) -> Iterator[int]:
        """Yield the address of each instruction that branches to or takes from an address.

        This is a bulk search of the code `within` some addresses, which decodes only its hits.
        """
        for part, segment in product(within, self._executable):
            code = range(max(part.start, segment.start), min(part.stop, segment.stop))
            start, end = self._in_file(code)
            for offset, block in search.blocks(self.image, [(start, end)], _LONGEST_REFERENCE):
                address = code.start + offset - start
                yield from self.architecture.references_to(block, address, target)

    def code_ranges(self) -> list[search.Range]:
        """Return the parts of the file that hold code."""
        return list(map(self._in_file, self.code_sections()))

    def _in_file(self, addresses: range) -> search.Range:
        start = self.binary.offset_of(addresses.start) or 0
        return start, min(start + len(addresses), len(self.image))

    def is_in_plt(self, address: int) -> bool:
        """Return whether the section table says that an address lies in the PLT."""
        return bool(self._sections) and any(address in plt for plt in self.code_sections(".plt"))

    def code_sections(self, prefix: str = "") -> list[range]:
        """Return the addresses of these sections of code or, with no section table, of all code."""
        if not self._sections:
            return self._executable
        return [
            range(section.address, section.address + section.contents.size)
            for section in self._sections
            if section.is_code and section.name.startswith(prefix)
        ]

    @cached_property
    def _sections(self) -> list[sections.Section]:
        return sections.read(self.binary, self.image)

    def is_address_taken(self, name: str) -> bool:
        """Return whether the code takes a symbol's address from the GOT, and does not just call."""
        return name in self._in_got

    @cached_property
    def _in_got(self) -> set[str | None]:
        return {
            pointer.symbol for pointer in self.relocations.of_kind(self.architecture.GOT_RELOCATION)
        }

    def definition(self, name: str) -> Symbol | None:
        """Return the library's dynamic symbol of this name, unless it is thread-local."""
        found = self.binary.exports.named(name) or [s for s in self.binary.hidden if s.name == name]
        return found[-1] if found and found[-1].type != "tls" else None

    @cached_property
    def initialisers(self) -> list[int]:
        """The functions that the loader calls, in its order: DT_INIT, then DT_INIT_ARRAY."""
        return self._listed_functions("DT_INIT")

    @cached_property
    def finalisers(self) -> list[int]:
        """The functions that the loader calls at exit: DT_FINI and those of DT_FINI_ARRAY."""
        return self._listed_functions("DT_FINI")

    def _listed_functions(self, tag: str) -> list[int]:
        start, size = self._elf.tag(f"{tag}_ARRAY"), self._elf.tag(f"{tag}_ARRAYSZ")
        count = at_most(MAX_RECORDS, size // 8, "initialisers")
        pointers = (self.pointer(start + 8 * index) for index in range(count))
        addresses = (self.own_address(pointer) for pointer in pointers if pointer)
        return [address for address in (self._elf.tag(tag), *addresses) if address]

    @cached_property
    def _unwind_table(self) -> UnwindTable:
        return UnwindTable(self.image)

    def _dynamic_symbols(self) -> Iterator[tuple[int, ...]]:
        """Return st_info, st_shndx, st_value and st_size of each symbol. No name is decoded."""
        if "PT_DYNAMIC" not in self._programs:
            return iter(())
        count = at_most(MAX_SYMBOLS, self._elf.hashed_count(), "symbols")
        return self._elf.span.table("<4xBxHQQ", self._elf.table_at("DT_SYMTAB"), count, "symbols")

    @cached_property
    def _exported_functions(self) -> dict[int, int]:
        """The size of each function that has a dynamic symbol, by its address."""
        return {
            address: size
            for info, section, address, size in self._dynamic_symbols()
            if section and info & 15 in _FUNCTION_TYPES
        }

    def exported_name(self, function: int) -> str | None:
        """Return the name under which the function at an address is exported, if it is."""
        if "PT_DYNAMIC" not in self._programs:
            return None
        table, span = self._elf.table_at("DT_SYMTAB"), self._elf.span
        symbols = table, min(table + 24 * self._elf.hashed_count(), span.size)
        for place in search.find_all(self.image, function.to_bytes(8, "little"), [symbols]):
            if (place - table) % 24 == 8:
                (name,) = span.unpack("<I", place - 8, "a symbol")
                return span.string(self._elf.table_at("DT_STRTAB") + name)
        return None

    @cached_property
    def exported_variables(self) -> frozenset[int]:
        """The addresses of the dynamic symbols that are no functions."""
        return frozenset(
            address
            for info, section, address, _ in self._dynamic_symbols()
            if section and info & 15 not in _FUNCTION_TYPES
        )

    @cached_property
    def _function_starts(self) -> list[int]:
        """The addresses at which a symbol or the list of initialisers has a function, sorted."""
        return sorted({*self.initialisers, *self._exported_functions})

    def known_function(self, address: int) -> range | None:
        """Return the function that holds an address, by the unwind table or a symbol's size."""
        if address not in self._functions:
            self._functions[address] = self._bounds(address) if self.is_code(address) else None
        return self._functions[address]

    def _bounds(self, address: int) -> range | None:
        if entry := self._unwind_table.entry_for(address):
            first, last = entry.function[0], entry.function[-1]
            is_sound = any(first in segment and last in segment for segment in self._executable)
            return entry.function if is_sound else None
        if not (index := bisect_right(self._function_starts, address)):
            return None
        start = self._function_starts[index - 1]
        bounds = range(start, start + self._exported_functions.get(start, 0))
        return bounds if address in bounds and self.is_code(bounds[-1]) else None

    def function_at(self, address: int, limit: int = sys.maxsize) -> range:
        """Return the addresses of the function that holds `address`.

        Where no table covers it, a function is taken to begin there, and to end at the first return
        or jump that no branch passes over, or after `limit` bytes.
        """
        if known := self.known_function(address):
            return known
        end = furthest = address
        while end < address + limit and self.is_code(end):
            operations, size = self.instruction(end)
            end += size
            last = operations[-1] if operations else None
            if last and last.kind is Kind.BRANCH:
                furthest = max(furthest, last.offset)
            leaves = last and last.kind in (Kind.JUMP, Kind.RETURN, Kind.TRAP)
            if not size or (leaves and end > furthest) or self.starts_function(end):
                break
        return range(address, end)

    def starts_function(self, address: int) -> bool:
        """Return whether the unwind table or a symbol says that a function begins here."""
        if known := self.known_function(address):
            return known.start == address
        return self.is_code(address) and (
            address in self._exported_functions or address in self._initialiser_set
        )

    @cached_property
    def _initialiser_set(self) -> frozenset[int]:
        return frozenset(self.initialisers)

    def plt_target(self, address: int) -> Pointer | None:
        """Return what a call to this address is passed on to, if it is an entry of the PLT."""
        if address not in self._plt_targets:
            slot = self.architecture.plt_slot(self.read(address, 20), address)
            self._plt_targets[address] = None if slot is None else self.pointer(slot)
        return self._plt_targets[address]
