"""Where a distribution lies, and what tells whether it has changed, known before it is read.

An audit of what has not changed needs no more than this. So the readers, which are slow to import,
are imported only when they are called.
"""

import hashlib
import marshal
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from tvmbuild import storage
from tvmbuild.dists.disk import FilesOnDisk
from tvmbuild.dists.distribution import Contents, Distribution, Member, Probe

MIN_KEPT_SIZE = 1 << 20
"""A smaller wheel is read about as fast as it is looked up."""


@dataclass(eq=False)
class Located(ABC):
    path: Path
    was_refused: bool = field(default=False, init=False)
    """The system refused one of its files, perhaps for a lack of memory or of descriptors."""

    @property
    def identity(self) -> str | None:
        """A digest that changes with anything that reading would find. None if there is none."""
        return None

    @property
    def is_worth_keeping(self) -> bool:
        return True

    def is_current(self) -> bool:
        """Return whether facts that have been read since may be kept under its `identity`."""
        return not self.was_refused

    @abstractmethod
    def read(self, probes: Sequence[Probe] = ()) -> Distribution: ...

    def contents(self, members: Mapping[str, Member]) -> Contents:
        """Return the way to its members' bytes, for facts that come from the cache."""
        return FilesOnDisk({self.path.name: str(self.path)})


class LooseFile(Located):
    def read(self, probes: Sequence[Probe] = ()) -> Distribution:
        from tvmbuild.dists.scanning import read_loose

        return read_loose(self.path, probes)


class WheelFile(Located):
    @cached_property
    def identity(self) -> str:
        self._stamp_when_hashed = self._stamp()
        # The file's name is a part of it, because that is checked against METADATA.
        return digest_of(storage.sha256_of(self.path), self.path.name)

    @property
    def is_worth_keeping(self) -> bool:
        return self.path.stat().st_size >= MIN_KEPT_SIZE

    def is_current(self) -> bool:
        return self.path.exists() and self._stamp() == self._stamp_when_hashed

    def read(self, probes: Sequence[Probe] = ()) -> Distribution:
        from tvmbuild.dists.wheel.reader import read_wheel

        return read_wheel(self.path, probes)

    def contents(self, members: Mapping[str, Member]) -> Contents:
        from tvmbuild.dists.wheel.contents import ZippedContents

        return ZippedContents(self.path, members)

    def _stamp(self) -> tuple[int, ...]:
        status = self.path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class UnpackedWheel(Located):
    """A folder that is named as the wheel that it holds, in the installer's cache.

    An environment may share its files through hard links, and edit them there. So it is known by
    the status of its files, and not by the hash of the wheel.
    """

    @cached_property
    def files(self) -> dict[str, str]:
        def refuse(error: OSError) -> None:
            raise error

        walk = os.walk(self.path, onerror=refuse)
        paths = sorted(f"{folder}{os.sep}{name}" for folder, _, names in walk for name in names)
        start = len(f"{self.path}{os.sep}")
        return {path[start:].replace(os.sep, "/"): path for path in paths}

    @cached_property
    def identity(self) -> str:
        # Making a link changes a file's change time, so only the modification time can serve.
        stamps = [(s.st_ino, s.st_size, s.st_mtime_ns) for s in map(os.stat, self.files.values())]
        return digest_of(self.path.name, [*self.files], stamps)

    def read(self, probes: Sequence[Probe] = ()) -> Distribution:
        from tvmbuild.dists.scanning import read_unpacked

        return read_unpacked(self.path, self.files, probes)

    def contents(self, members: Mapping[str, Member]) -> Contents:
        return FilesOnDisk(self.files)


def digest_of(*values: Any) -> str:
    """Return a hash of built-in values. Up to its version 2, marshal writes equal ones alike."""
    return hashlib.sha256(marshal.dumps(values, 2)).hexdigest()
