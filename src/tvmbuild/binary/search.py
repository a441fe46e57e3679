"""Search the bytes of a large file in bulk, and in little memory."""

import mmap
from collections.abc import Collection, Iterable, Iterator

from stringzilla import Str

from tvmbuild.binary.facts import Image

Range = tuple[int, int]
"""The offsets in a file at which a part starts and ends."""

BLOCK_SIZE = 1 << 18
"""A block is searched while it is still in the processor's cache."""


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
