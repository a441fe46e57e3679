"""Search a binary's bytes in bulk, in the parts that can hold the answer and in little memory."""

import mmap
from collections.abc import Collection, Iterable, Iterator

from stringzilla import Str

from tvmbuild.binary import sections
from tvmbuild.binary.facts import Binary, Image

Range = tuple[int, int]
"""The offsets in a file at which a part starts and ends."""

BLOCK_SIZE = 1 << 18
"""A block is searched while it is still in the processor's cache."""
_LITERALS = (".rodata", ".lrodata")


def blocks(image: Image, ranges: Iterable[Range], overlap: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and bytes of each block, which runs `overlap` bytes into the next."""
    for start, end in ranges:
        for offset in range(start, end, BLOCK_SIZE):
            block = image[offset : min(offset + BLOCK_SIZE + overlap, end)]
            release(image, offset, offset + len(block))
            yield offset, block


def release(image: Image, start: int, end: int) -> None:
    """Hand back the pages of a mapped file, which count as this process's memory until then."""
    if isinstance(image, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED") and start < len(image):
        start -= start % mmap.PAGESIZE
        image.madvise(mmap.MADV_DONTNEED, start, end - start)


def find_all(image: Image, needle: bytes, ranges: Iterable[Range]) -> Iterator[int]:
    """Yield each offset at which the bytes occur within one of the ranges."""
    for offset, block in blocks(image, ranges, len(needle) - 1):
        find, position = Str(block).find, -1
        while (position := find(needle, position + 1)) >= 0:
            yield offset + position


def present(image: Image, needles: Collection[bytes], ranges: Iterable[Range]) -> set[bytes]:
    """Return the needles that occur within one of the ranges, in one pass."""
    absent = set(needles)
    for _, block in blocks(image, ranges, max(map(len, needles), default=0)):
        find = Str(block).find
        if not (absent := {needle for needle in absent if find(needle) < 0}):
            break
    return set(needles) - absent


def holds(binary: Binary, image: Image, text: bytes) -> bool:
    """Return whether the bytes occur in a binary's constants, variables or dynamic symbols."""
    return bool(present(image, [text], text_ranges(binary, image)))


def text_ranges(binary: Binary, image: Image) -> list[Range]:
    """Return the parts of a file that hold constants, variables and the names of symbols."""
    return _sections(binary, image, (*_LITERALS, ".data", ".dynstr"))


def literal_ranges(binary: Binary, image: Image) -> list[Range]:
    """Return the parts of a file that can hold a string literal."""
    return _sections(binary, image, _LITERALS)


def _sections(binary: Binary, image: Image, prefixes: tuple[str, ...]) -> list[Range]:
    """Return the sections with these names or, with no section table, the likely segments."""
    if table := sections.read(binary, image):
        named = (section.contents for section in table if section.name.startswith(prefixes))
        return [(part.start, part.start + part.size) for part in named]
    # Linkers either keep code and strings apart, or put both in the first segment.
    parts = (s for index, s in enumerate(binary.segments) if index == 0 or not s.executable)
    return [(segment.offset, segment.offset + segment.size) for segment in parts]
