"""From a thread's registers and stack to its frames, by the `.eh_frame` that C++ exceptions use."""

import mmap
import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.dwarf.callframe import CallFrameInfo
from elftools.dwarf.structs import DWARFStructs

from tvmbuild import binary
from tvmbuild.binary import MalformedError, sections
from tvmbuild.binary.mangling import demangle
from tvmbuild.binary.unwind_table import UnwindTable
from tvmbuild.diagnose.crashes import NULL, StackFrame
from tvmbuild.diagnose.watch.tracer import Fault

_MOST_FRAMES = 256
_UNREADABLE = (
    *(OSError, MalformedError, ELFError, DWARFError),
    *(struct.error, LookupError, ValueError, AssertionError),
)
_ADDRESS_BITS = (1 << 48) - 1
"""On aarch64 a return address may carry a signature above these."""


class _Module:
    """A binary of the process."""

    def __init__(self, image: mmap.mmap) -> None:
        self.image, self.table = image, UnwindTable(image)
        (self.binary,) = binary.read(image)

    def address_of(self, offset: int) -> int:
        for segment in self.binary.segments:
            if 0 <= offset - segment.offset < segment.size:
                return segment.address + offset - segment.offset
        raise ValueError("not in a segment")

    def rules_at(self, address: int) -> tuple[Mapping[Any, Any], int]:
        """Return how to find the caller's registers, and which of them is the return address."""
        if not (entry := self.table.entry_for(address)):
            raise ValueError("no entry")
        structs = DWARFStructs(little_endian=True, dwarf_format=32, address_size=8)
        stream: Any = self.image
        entries = CallFrameInfo(stream, 0, entry.address - entry.offset, structs, True)
        # The public way parses every entry, which takes minutes for a library that holds LLVM.
        description: Any = entries._parse_entry_at(entry.offset)
        rows = [row for row in description.get_decoded().table if row["pc"] <= address]
        return rows[-1], description.cie["return_address_register"]


def frames(fault: Fault) -> list[StackFrame]:
    """Return the frames, the innermost first, as far as they can be unwound."""
    with ExitStack() as images:

        @cache
        def module_at(path: str) -> _Module:
            with Path(path).open("rb") as file:
                image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            return _Module(images.enter_context(image))

        places: list[tuple[str, int]] = []
        with suppress(*_UNREADABLE):
            places.extend(_walk(fault, module_at))
        wanted = defaultdict(set)
        for path, address in places:
            wanted[path].add(address)
        names: dict[str, dict[int, str]] = defaultdict(dict, {"": {0: NULL}})
        for path in filter(None, wanted):
            with suppress(*_UNREADABLE):
                module = module_at(path)
                names[path] = sections.function_names(module.binary, module.image, wanted[path])
    return [StackFrame(demangle(names[path].get(at, "")), path) for path, at in places]


def _walk(fault: Fault, module_at: Callable[[str], _Module]) -> Iterator[tuple[str, int]]:
    """Yield each frame's file, and its address as that file counts them."""
    layout, registers, pc = fault.layout, dict(fault.registers), fault.pc
    mappings, bottom = [file for file in fault.files if file.is_code], registers[layout.sp]

    def word(address: int) -> int:
        if address < bottom:
            raise ValueError("not on the stack")
        value: int = struct.unpack_from("<Q", fault.stack, address - bottom)[0]
        return value

    for depth in range(_MOST_FRAMES):
        # A return address lies after its call, which may be the last instruction of a function.
        at = pc - bool(depth)
        mapping = next((file for file in mappings if file.start <= at < file.end), None)
        if mapping is None and depth == 0:
            # A call through a bad pointer: nothing has run since the return address was saved.
            yield "", pc
            pc = word(bottom) if layout.link is None else registers[layout.link]
            registers[layout.sp] += 8 if layout.link is None else 0
            continue
        if mapping is None:
            return
        module = module_at(mapping.path)
        address = module.address_of(at - mapping.start + mapping.offset)
        yield mapping.path, address
        row, column = module.rules_at(address)
        base = registers[row["cfa"].reg] + row["cfa"].offset
        for number, rule in row.items():
            # A register that an epilogue has restored is still listed, at a place below the stack.
            if isinstance(number, int) and rule.type == "OFFSET" and base + rule.arg >= bottom:
                registers[number] = word(base + rule.arg)
        if column in row and row[column].type == "UNDEFINED":
            return
        registers[layout.sp], pc = base, registers[column] & _ADDRESS_BITS
