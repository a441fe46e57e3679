"""Read a wheel's members again, after it has been scanned."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import ZipInfo

from tvmbuild.binary import Image
from tvmbuild.dists.distribution import Contents, Member, changed_meanwhile
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.limits import CorruptMemberError
from tvmbuild.dists.wheel.spooling import inflated
from tvmbuild.errors import InputError


@dataclass
class ZippedContents(Contents):
    wheel: Path
    members: Mapping[str, Member]
    entries: Sequence[ZipInfo] = ()

    def open(self) -> Archive:
        archive = Archive(self.wheel, entries=self.entries)
        self.entries = archive.entries
        return archive

    def path(self, member: str) -> Path:
        return self.wheel / member

    def texts(self, names: Collection[str]) -> Mapping[str, bytes]:
        return _Texts(self, dict.fromkeys(names))

    @contextmanager
    def image(self, member: str) -> Iterator[Image]:
        with self.open() as archive:
            entry = next((e for e in reversed(archive.entries) if e.filename == member), None)
            if entry is None:
                raise changed_meanwhile(self.wheel)
            with inflated(archive.chunks(entry), entry.file_size) as image:
                yield image

    def digest(self, member: str) -> str:
        return self.members[member].digest


class _Texts(Mapping[str, bytes]):
    """Some small members. The first access inflates them all."""

    def __init__(self, wheel: ZippedContents, names: Collection[str]) -> None:
        self._wheel, self._names = wheel, names

    def __getitem__(self, name: str) -> bytes:
        if name in self._names and name not in self._inflated:
            raise changed_meanwhile(self._wheel.wheel)
        return self._inflated[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    @cached_property
    def _inflated(self) -> dict[str, bytes]:
        found = {}
        with self._wheel.open() as archive:
            for entry in archive.entries:
                try:
                    if entry.filename in self._names:
                        found[entry.filename] = archive.read(entry)
                except CorruptMemberError as error:
                    where = f"{entry.filename} in {archive.path}"
                    raise InputError(f"cannot read {where}: {error}") from None
        return found
