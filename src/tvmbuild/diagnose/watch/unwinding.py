"""From a thread's registers and stack to its frames, by the `.eh_frame` that C++ exceptions use."""

import struct
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.callframe import CallFrameInfo
from elftools.dwarf.structs import DWARFStructs
from elftools.elf.elffile import ELFFile

from tvmbuild.binary.mangling import demangle
from tvmbuild.diagnose.crashes import NULL, Frame
from tvmbuild.diagnose.watch.tracer import Fault

_MOST_FRAMES = 256
_UNREADABLE = (OSError, ELFError, DWARFError, struct.error, LookupError, ValueError, AssertionError)
_USUAL_HEADER = b"\x01\x1b\x03\x3b"
"""The version and encodings of `.eh_frame_hdr` that every linker writes: 32-bit offsets."""
_ADDRESS_BITS = (1 << 48) - 1
"""On aarch64 a return address may carry a signature above these."""
_FUNCTIONS = (2, 10)
"""STT_FUNC and STT_GNU_IFUNC."""


def frames(fault: Fault) -> list[Frame]:
    """Return the frames, the innermost first, as far as they can be unwound."""
    with ExitStack() as files:

        @cache
        def opened(path: str) -> ELFFile:
            return ELFFile(files.enter_context(Path(path).open("rb")))

        places: list[tuple[str, int]] = []
        with suppress(*_UNREADABLE):
            places.extend(_walk(fault, opened))
        wanted = defaultdict(set)
        for path, address in places:
            wanted[path].add(address)
        names: dict[str, dict[int, str]] = defaultdict(dict, {"": {0: NULL}})
        for path in filter(None, wanted):
            with suppress(*_UNREADABLE):
                names[path] = _functions(opened(path), wanted[path])
    return [Frame(demangle(names[path].get(at, "")), path) for path, at in places]


def _walk(fault: Fault, opened: Callable[[str], ELFFile]) -> Iterator[tuple[str, int]]:
    """Yield each frame's file, and its address as that file counts them."""
    machine, registers, pc = fault.layout, dict(fault.registers), fault.pc
    mappings, bottom = [file for file in fault.files if file.is_code], registers[machine.sp]

    def word(address: int) -> int:
        if address < bottom:
            raise ValueError("not on the stack")
        value: int = struct.unpack_from("<Q", fault.stack, address - bottom)[0]
        return value

    for depth in range(_MOST_FRAMES):
        # A return address lies after its call, which may be the last instruction of a function.
        at = pc - bool(depth)
        mapping = next((one for one in mappings if one.start <= at < one.end), None)
        if mapping is None and depth == 0:
            # A call through a bad pointer: nothing has run since the return address was saved.
            yield "", pc
            pc = word(bottom) if machine.link is None else registers[machine.link]
            registers[machine.sp] += 8 if machine.link is None else 0
            continue
        if mapping is None:
            return
        elf = opened(mapping.path)
        address = _address(elf, at - mapping.start + mapping.offset)
        yield mapping.path, address
        row, column = _rules(elf, address)
        base = registers[row["cfa"].reg] + row["cfa"].offset
        for number, rule in row.items():
            # A register that an epilogue has restored is still listed, at a place below the stack.
            if isinstance(number, int) and rule.type == "OFFSET" and base + rule.arg >= bottom:
                registers[number] = word(base + rule.arg)
        if column in row and row[column].type == "UNDEFINED":
            return
        registers[machine.sp], pc = base, registers[column] & _ADDRESS_BITS


def _address(elf: ELFFile, offset: int) -> int:
    for segment in elf.iter_segments("PT_LOAD"):
        if 0 <= offset - segment["p_offset"] < segment["p_filesz"]:
            return int(segment["p_vaddr"] + offset - segment["p_offset"])
    raise ValueError("not in a segment")


def _rules(elf: ELFFile, address: int) -> tuple[Mapping[Any, Any], int]:
    """Return how to find the caller's registers, and which of them is the return address."""
    (header,) = elf.iter_segments("PT_GNU_EH_FRAME")
    data, origin = header.data(), header["p_vaddr"]
    if not data.startswith(_USUAL_HEADER):
        raise ValueError("no table")
    table = memoryview(data)[12 : 12 + 8 * struct.unpack_from("<I", data, 8)[0]].cast("i")
    entry = origin + table[2 * bisect_right(table[::2], address - origin) - 1]
    (offset,) = elf.address_offsets(entry)
    structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
    # The public way parses every entry, which takes minutes for a library that holds LLVM.
    description: Any = CallFrameInfo(elf.stream, 0, entry - offset, structs, True)._parse_entry_at(
        offset
    )
    rows = [row for row in description.get_decoded().table if row["pc"] <= address]
    if address >= description["initial_location"] + description["address_range"]:
        raise ValueError("no entry")
    return rows[-1], description.cie["return_address_register"]


def _functions(elf: ELFFile, addresses: Collection[int]) -> dict[int, str]:
    """Return the function at each address. pyelftools takes too long over each single symbol."""
    found, ordered = {}, sorted(addresses)
    for table in (*elf.iter_sections("SHT_SYMTAB"), *elf.iter_sections("SHT_DYNSYM")):
        strings: Any = elf.get_section(table["sh_link"])
        for name, kind, _, _, start, size in struct.iter_unpack("<IBBHQQ", table.data()):
            if kind & 15 in _FUNCTIONS:
                inside = ordered[
                    bisect_right(ordered, start - 1) : bisect_right(ordered, start + size - 1)
                ]
                for address in inside:
                    found[address] = strings.get_string(name).partition("@")[0]
    return found
