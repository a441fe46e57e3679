"""Read files on disk as a distribution: an installed package, an unpacked wheel or a loose file."""

import hashlib
import mmap
import os
import stat
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from pathlib import Path

from tvmbuild import binary
from tvmbuild.dists.disk import FilesOnDisk, Statuses, read_file, statuses_of
from tvmbuild.dists.distribution import (
    Defect,
    Distribution,
    Member,
    Metadata,
    Native,
    Probe,
    is_python,
    read_natives,
    spell_digest,
)
from tvmbuild.dists.wheel import dist_info, nested, non_binaries
from tvmbuild.dists.wheel.limits import MAX_TEXT_SIZE
from tvmbuild.dists.wheel.non_binaries import LIBRARY_NAME, NonBinaries
from tvmbuild.errors import InputError

_MAX_HASHED = 16 << 20
"""A larger member of an unpacked wheel is held to its size in RECORD, and not to its hash. The
installer has checked the hash of the whole wheel, and a few such members are most of an install."""


def read_loose(path: Path, probes: Sequence[Probe] = ()) -> Distribution:
    """Return the facts of a library, executable, object or static archive that is in no wheel."""
    contents = FilesOnDisk({path.name: str(path)})
    try:
        if not path.stat().st_size:
            raise InputError(f"cannot read {path}: the file is empty")
        with contents.image(path.name) as image:
            natives = read_natives(path.name, image, probes)
    except binary.MalformedError as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if not natives:
        raise InputError(f"cannot read {path}: the archive holds no ELF or Mach-O object")
    return Distribution(path=path, metadata=None, natives=natives, loose=True, contents=contents)


def read_installed(
    path: Path,
    metadata: Metadata | None,
    files: Mapping[str, str],
    digests: Mapping[str, str],
    probes: Sequence[Probe],
) -> Distribution:
    """Return the facts of an installed package. `digests` are what its RECORD claims."""
    statuses = statuses_of(files)
    found = _scan(path, metadata, files, statuses, digests, probes)
    absent = tuple(
        name
        for name in sorted(files)
        if name in digests and name not in found.unreadable
        if isinstance(statuses[name], FileNotFoundError)
    )
    gone = Defect(("uninstalled",), "RECORD lists files that are not installed", absent, False)
    links = frozenset(n.member for n in found.natives if _is_link_to_elsewhere(files[n.member]))
    return replace(found, defects=(gone,) if absent else (), installed=True, links=links)


def read_unpacked(path: Path, files: Mapping[str, str], probes: Sequence[Probe]) -> Distribution:
    """Return the facts of the wheel that an installer has unpacked into a folder."""
    statuses = statuses_of(files)
    info = dist_info.read(path, [*files], lambda member: read_file(files[member]))
    digests = {}
    for name, status in statuses.items():
        if isinstance(status, os.stat_result) and (recorded := (info.record or {}).get(name)):
            digests[name] = recorded.digest
            if status.st_size <= _MAX_HASHED:
                digest = hashlib.new(recorded.algorithm, read_file(files[name])).digest()
                digests[name] = spell_digest(recorded.algorithm, digest)
    found = _scan(path, info.metadata, files, statuses, digests, probes)
    return replace(found, defects=info.all_defects([*files], found.members))


def _scan(
    path: Path,
    metadata: Metadata | None,
    files: Mapping[str, str],
    statuses: Statuses,
    digests: Mapping[str, str],
    probes: Sequence[Probe],
) -> Distribution:
    members: dict[str, Member] = {}
    sources: list[str] = []
    natives: list[Native] = []
    others = NonBinaries()
    platforms = metadata.platforms if metadata else frozenset()
    parsed: dict[tuple[int, int], tuple[Native, ...]] = {}
    is_provisional = False
    for name, file in sorted(files.items()):
        status = statuses[name]
        try:
            if isinstance(status, Exception):
                raise status
            if not stat.S_ISREG(status.st_mode):
                continue
            if not is_python(name):
                # libx.so and libx.so.1 are often links to one file.
                if same := parsed.get(inode := (status.st_dev, status.st_ino)):
                    natives += (replace(native, member=name) for native in same)
                elif own := _binaries(name, file, platforms, probes, others):
                    natives += parsed.setdefault(inode, own)
            elif status.st_size <= MAX_TEXT_SIZE:
                sources.append(name)
            else:
                others.unreadable[name] = non_binaries.HUGE_SOURCE
            members[name] = Member(name, status.st_size, digests.get(name, ""))
        except OSError as error:
            is_provisional |= error is not status
            if not isinstance(error, FileNotFoundError):
                others.unreadable[name] = error.strerror or str(error)
            elif LIBRARY_NAME.search(name):
                is_link = Path(file).is_symlink()
                others.unreadable[name] = (
                    "it is a link to nothing" if is_link else "the file is gone"
                )
        except (binary.MalformedError, ValueError) as error:
            others.unreadable[name] = str(error)
    contents = FilesOnDisk(files)
    return Distribution(
        path=path,
        metadata=metadata,
        natives=tuple(natives),
        members=members,
        sources=contents.texts(sources),
        unreadable=others.unreadable,
        unjudged=tuple(others.unjudged),
        archived=others.archived,
        is_provisional=is_provisional,
        contents=contents,
    )


def _binaries(
    name: str, path: str, platforms: Set[str], probes: Sequence[Probe], others: NonBinaries
) -> tuple[Native, ...]:
    """Return the binaries that a file is. If it is none, add what it is or holds to `others`."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        head = os.read(descriptor, binary.HEAD_SIZE)
        if non_binaries.is_machine_code(name, head):
            with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as image:
                return read_natives(name, image, probes)
    finally:
        os.close(descriptor)
    if nested.is_archive(name, head):
        with Path(path).open("rb") as file:
            others.add(nested.search(name, file, os.fstat(file.fileno()).st_size))
    elif problem := non_binaries.classify(name, head, platforms):
        others.add(problem)
    return ()


def _is_link_to_elsewhere(file: str) -> bool:
    path = Path(file)
    return path.is_symlink() and path.resolve().parent != path.parent.resolve()
