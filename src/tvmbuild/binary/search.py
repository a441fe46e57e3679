"""Search the bytes of a large file in bulk, and in little memory."""

import mmap
import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, count

from stringzilla import Str

from tvmbuild.binary.facts import Image

Range = tuple[int, int]
"""The offsets in a file at which a part starts and ends."""

BLOCK_SIZE = 1 << 18
"""A block is searched while it is still in the processor's cache."""
_BLOCKS_HELD = 32


def blocks(image: Image, ranges: Iterable[Range], overlap: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and bytes of each block, which runs `overlap` bytes into the next."""
    for start, end in ranges:
        for offset in range(start, end, BLOCK_SIZE):
            yield offset, image[offset : min(offset + BLOCK_SIZE + overlap, end)]
            if (offset - start) // BLOCK_SIZE % _BLOCKS_HELD == _BLOCKS_HELD - 1:
                release(image)


def release(image: Image) -> None:
    """Hand back the pages of a mapped file, which count as this process's memory until then."""
    # All of them, since the kernel also maps the pages on both sides of one that is read.
    if isinstance(image, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        image.madvise(mmap.MADV_DONTNEED)


def find_all(image: Image, needle: bytes, ranges: Iterable[Range]) -> Iterator[int]:
    """Yield each offset at which the bytes occur within one of the ranges."""
    for offset, block in blocks(image, ranges, len(needle) - 1):
        find, position = Str(block).find, -1
        while (position := find(needle, position + 1)) >= 0:
            yield offset + position


def present(image: Image, needles: Collection[bytes], ranges: Iterable[Range]) -> set[bytes]:
    """Return the needles that occur within one of the ranges, in one pass."""
    if not (absent := set(needles)):
        return absent
    for _, block in blocks(image, ranges, max(map(len, needles))):
        find = Str(block).find
        if not (absent := {needle for needle in absent if find(needle) < 0}):
            break
    return set(needles) - absent


def find_by_window(block: bytes, needles: Sequence[bytes], start: int, size: int) -> Iterator[int]:
    """Yield the offsets at which the nth needle starts within the nth window of a block.

    The windows are `size` bytes long, and the first begins at `start`, which may be negative.
    """
    if not needles:
        return
    find, reach = Str(block).find, size + len(needles[0]) - 1
    starts = chain([max(start, 0)], range(start + size, len(block), size))
    firsts = list(map(find, needles, starts, count(start + reach, size)))
    for index in compress(count(), map((-1).__ne__, firsts)):
        position = firsts[index]
        while position >= 0:
            yield position
            position = find(needles[index], position + 1, start + index * size + reach)


def little_endian(numbers: range, size: int) -> tuple[bytes, ...]:
    """Return the lowest bytes, up to 8, of each number."""
    packed = struct.pack(f"<{len(numbers)}q", *numbers)
    return struct.unpack(f"{size}s{8 - size}x" * len(numbers), packed)
