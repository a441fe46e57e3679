"""Bounds-checked reading from a binary, in which no offset or count can be trusted."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

from tvmbuild.binary.facts import Image
from tvmbuild.errors import InputError

MAX_SYMBOLS = 2_000_000
MAX_NAME_BYTES = 512 << 20
"""The limit on the total size of the names in one file."""
MAX_SHARING = 16
"""How many times over a file's bytes may be used: names, segments and sections can overlap."""
MAX_RECORDS = 65_536
"""The limit on load commands, dynamic tags, version records or imported libraries."""


class MalformedError(InputError):
    """A binary is truncated, corrupt or past a limit. The caller adds which file it is.

    The message is a part of its finding's key, so it must not be reworded.
    """


class NameBudget:
    """How many more bytes of names one file may yield."""

    def __init__(self, file_size: int) -> None:
        self.limit = self.left = min(MAX_NAME_BYTES, (1 << 20) + MAX_SHARING * file_size)

    def spend(self, size: int) -> None:
        self.left -= size
        if self.left < 0:
            raise MalformedError(f"its names exceed the limit of {self.limit >> 20} MiB")


class Span:
    """A whole file, one architecture of a universal file, or one member of an archive."""

    __slots__ = ("budget", "image", "size", "start")

    def __init__(
        self, image: Image, start: int, size: int, budget: NameBudget | None = None
    ) -> None:
        self.image, self.start, self.size = image, start, size
        self.budget = budget or NameBudget(size)

    def within(self, offset: int, size: int, what: str) -> "Span":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise MalformedError(f"{what} lies past the end of the file; it may be truncated")
        return Span(self.image, self.start + offset, size, self.budget)

    def holds(self, sizes: Iterable[int], what: str) -> None:
        """Refuse parts that overlap so much that scanning each of them would take too long."""
        if sum(sizes) > MAX_SHARING * self.size:
            raise MalformedError(f"its {what} overlap, over {MAX_SHARING} times its size in all")

    def read(self, offset: int, size: int, what: str) -> bytes:
        if size > MAX_NAME_BYTES:
            raise MalformedError(f"{what} is larger than the limit of {MAX_NAME_BYTES >> 20} MiB")
        start = self.within(offset, size, what).start
        return self.image[start : start + size]

    def head(self, size: int) -> bytes:
        return self.image[self.start : self.start + min(size, self.size)]

    def unpack(self, layout: str, offset: int, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.read(offset, struct.calcsize(layout), what))

    def table(self, layout: str, offset: int, count: int, what: str) -> Iterator[tuple[Any, ...]]:
        return struct.iter_unpack(layout, self.read(offset, count * struct.calcsize(layout), what))

    def string(self, offset: int) -> str:
        return self.strings((offset,))[0]

    def string_table(self, offsets: Sequence[int]) -> bytes:
        """Return this span's bytes, once it is sure that a name can be read at each offset."""
        table = self.read(0, self.size, "the string table")
        if max(offsets, default=-1) > table.rfind(0):
            raise MalformedError("a name lies outside its string table")
        # Measured a few at a time, so that the refusal of huge names comes quickly.
        for start in range(0, len(offsets), 256):
            some = offsets[start : start + 256]
            self.budget.spend(sum(map(table.find, repeat(0), some)) - sum(some))
        return table

    def strings(self, offsets: Iterable[int]) -> list[str]:
        """Return the NUL-terminated names at these offsets."""
        image, start, stop = self.image, self.start, self.start + self.size
        find, left = image.find, self.budget.left
        begins, ends = [start + offset for offset in offsets], []
        # Measured first, so that names past the limit are refused before they cost any memory.
        for begin in begins:
            end = find(b"\0", begin, stop) if start <= begin < stop else -1
            if end < 0:
                raise MalformedError("a name lies outside its string table")
            left -= end - begin
            if left < 0:
                break
            ends.append(end)
        self.budget.spend(self.budget.left - left)
        return [
            image[begin:end].decode("utf-8", "backslashreplace")
            for begin, end in zip(begins, ends, strict=True)
        ]


def at_most(limit: int, count: int, what: str) -> int:
    if count > limit:
        raise MalformedError(f"it has {count:,} {what}, over the limit of {limit:,}")
    return count
