"""The sorted table in `.eh_frame_hdr`, which gives each function's bounds even after stripping."""

from array import array
from bisect import bisect_right
from typing import NamedTuple

from tvmbuild.binary import elf
from tvmbuild.binary.facts import Image
from tvmbuild.binary.span import Span

# Every linker writes this: version 1, a 4-byte count, and pairs of 4-byte offsets from the header.
_HEADER = b"\x01\x1b\x03\x3b"
_WHAT = "the unwind table"


class Entry(NamedTuple):
    """A frame description entry (FDE) of `.eh_frame`."""

    function: range
    """The addresses of the code that it describes."""
    address: int
    offset: int
    """Where the entry lies in the file."""


class UnwindTable:
    """The table of a little-endian ELF file. It is empty if the file has none.

    Raises MalformedError where the table is damaged.
    """

    def __init__(self, image: Image) -> None:
        self._elf = reader = elf.Reader(Span(image, 0, len(image)))
        self._origin = 0
        self._starts = self._entries = array("i")
        for header in reader.program_headers():
            if header.p_type == "PT_GNU_EH_FRAME" and header.p_filesz >= 12:
                start = reader.offset(header.p_vaddr)
                version, count = reader.span.unpack("<4s4xI", start, _WHAT)
                if version == _HEADER:
                    words = reader.words("i", start + 12, 2 * count, _WHAT)
                    self._origin = header.p_vaddr
                    self._starts, self._entries = words[::2], words[1::2]

    def entry_for(self, address: int) -> Entry | None:
        """Return the entry of the function that holds an address, if there is one."""
        if not (index := bisect_right(self._starts, address - self._origin)):
            return None
        start = self._origin + self._starts[index - 1]
        entry = self._origin + self._entries[index - 1]
        offset = self._elf.offset(entry)
        (size,) = self._elf.span.unpack("<12xI", offset, _WHAT)
        return Entry(range(start, start + size), entry, offset) if address < start + size else None
