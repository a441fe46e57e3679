"""Files that lie on disk, as the members of an installed package or of an unpacked wheel do."""

import mmap
import os
import stat
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tvmbuild import storage
from tvmbuild.binary import Image
from tvmbuild.dists.distribution import Contents, changed_meanwhile, spell_digest
from tvmbuild.errors import InputError

Statuses = Mapping[str, os.stat_result | OSError | ValueError]
"""By member, the status of its file or why there is none."""


@dataclass(frozen=True)
class FilesOnDisk(Contents, Mapping[str, bytes]):
    """Members that are files. Each is read anew whenever it is asked for."""

    paths: Mapping[str, str]

    def __getitem__(self, name: str) -> bytes:
        return read_file(self.paths[name])

    def __contains__(self, name: object) -> bool:
        return name in self.paths

    def __iter__(self) -> Iterator[str]:
        return iter(self.paths)

    def __len__(self) -> int:
        return len(self.paths)

    def path(self, member: str) -> Path:
        return Path(self.paths[member])

    def texts(self, names: Collection[str]) -> Mapping[str, bytes]:
        return FilesOnDisk({name: self.paths[name] for name in names})

    @contextmanager
    def image(self, member: str) -> Iterator[Image]:
        with self.path(member).open("rb") as file:
            if not os.fstat(file.fileno()).st_size:
                raise changed_meanwhile(self.path(member))
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
                yield image

    def digest(self, member: str) -> str:
        return spell_digest("sha256", bytes.fromhex(storage.sha256_of(self.path(member))))


def statuses_of(files: Mapping[str, str]) -> Statuses:
    found: dict[str, os.stat_result | OSError | ValueError] = {}
    for name, path in files.items():
        try:
            found[name] = os.stat(path)  # noqa: PTH116 - pathlib triples the time
        except (OSError, ValueError) as error:
            found[name] = error
    return found


def is_file(path: Path) -> bool:
    """Return whether a path is a file. Raises PermissionError if its folder may not be read.

    From Python 3.14 on, `Path.is_file` is false in that case, which would pass over the folder.
    """
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except PermissionError:
        raise
    except (OSError, ValueError):
        return False


def read_file(path: str | Path) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - pathlib doubles the time
            return file.read()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
