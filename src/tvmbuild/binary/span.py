"""Bounds-checked reading from a binary, where every offset and count may be a lie."""

import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from tvmbuild.binary.facts import Image
from tvmbuild.errors import InputError

MAX_SYMBOLS = 2_000_000
MAX_NAME_BYTES = 512 << 20
"""All of one table's names together. Entries can share bytes, so the file's size is no bound."""
MAX_RECORDS = 65_536
"""Load commands, dynamic tags, version records or imported libraries."""


class MalformedError(InputError):
    """A binary is truncated, corrupt or past a limit. The caller adds which file it is."""


@dataclass(frozen=True)
class Span:
    """A whole file, one architecture of a universal file, or one member of an archive."""

    image: Image
    start: int
    size: int

    def within(self, offset: int, size: int, what: str) -> "Span":
        if offset < 0 or size < 0 or offset + size > self.size:
            raise MalformedError(f"{what} lies past the end of the file; it may be truncated")
        return Span(self.image, self.start + offset, size)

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

    def strings(self, offsets: Iterable[int]) -> list[str]:
        """The NUL-terminated names at these offsets."""
        image, start, stop = self.image, self.start, self.start + self.size
        names, budget = [], MAX_NAME_BYTES
        for offset in offsets:
            begin = start + offset
            end = image.find(b"\0", begin, stop) if start <= begin < stop else -1
            if end < 0:
                raise MalformedError("a name lies outside its string table")
            budget -= end - begin
            if budget < 0:
                raise too_many_name_bytes()
            names.append(image[begin:end].decode("utf-8", "backslashreplace"))
        return names


def too_many_name_bytes() -> MalformedError:
    return MalformedError(f"its names exceed the limit of {MAX_NAME_BYTES >> 20} MiB")


def at_most(limit: int, count: int, what: str) -> int:
    if count > limit:
        raise MalformedError(f"it has {count:,} {what}, over the limit of {limit:,}")
    return count
