"""The memory of a stopped process, as Linux shows it to its tracer under /proc."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

AT_PHDR, AT_PHNUM, AT_EXECFN = 3, 5, 31
"""Keys of the auxiliary vector."""

_PATH_MAX = 4096


class MappedFile(NamedTuple):
    """A range of addresses that holds a part of a file."""

    start: int
    end: int
    offset: int
    path: str
    is_code: bool


@dataclass
class ProcessMemory:
    """A read raises OSError or struct.error where the address is not mapped."""

    folder: Path
    descriptor: int

    def read(self, address: int, size: int) -> bytes:
        """Return the bytes at an address, or as many of them as are mapped."""
        if not 0 <= address < 1 << 63:
            raise OSError(f"{address:#x} is not an address")
        return os.pread(self.descriptor, size, address)

    def words(self, address: int, count: int) -> tuple[int, ...]:
        return struct.unpack(f"<{count}Q", self.read(address, 8 * count))

    def path_at(self, address: int) -> str:
        return os.fsdecode(self.read(address, _PATH_MAX).partition(b"\0")[0])

    @cached_property
    def auxiliary_vector(self) -> dict[int, int]:
        return dict(struct.iter_unpack("<QQ", (self.folder / "auxv").read_bytes()))

    @cached_property
    def files(self) -> list[MappedFile]:
        files = []
        for line in (self.folder / "maps").read_bytes().splitlines():
            span, permissions, offset, _, _, *path = os.fsdecode(line).split(maxsplit=5)
            if path and path[0].startswith("/"):
                start, end = (int(number, 16) for number in span.split("-"))
                files.append(MappedFile(start, end, int(offset, 16), path[0], "x" in permissions))
        return files


@contextmanager
def of_thread(thread: int) -> Iterator[ProcessMemory]:
    folder = Path(f"/proc/{thread}")
    with (folder / "mem").open("rb", buffering=0) as stream:
        yield ProcessMemory(folder, stream.fileno())
