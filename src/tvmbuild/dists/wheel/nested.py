"""Find the libraries in an archive that a distribution holds: a wheel, a zip, a tar or a `.gz`.

A file inside is named by the archive's member name, a slash and its own path, as zipimport does.
"""

import importlib
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO

from tvmbuild import binary
from tvmbuild.dists.distribution import Native, Unjudged, read_natives
from tvmbuild.dists.wheel import non_binaries, spooling
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.limits import MAX_EXPANSION, CorruptMemberError
from tvmbuild.dists.wheel.non_binaries import LIBRARY_NAME, NonBinaries
from tvmbuild.errors import InputError

MAX_DEPTH = 6
"""How many containers may enclose a file. A `.tar.gz` is two."""

_FORMAT = re.compile(
    rb"""(?P<zip>PK\x03\x04) | (?P<gzip>\x1f\x8b\x08) | (?P<bz2>BZh[1-9]1AY&SY)
    | (?P<lzma>\xfd7zXZ\x00) | (?P<tar>.{257}ustar[\x00\ ])
    | (?P<Zstandard>\x28\xb5\x2f\xfd) | (?P<LZ4>\x04\x22\x4d\x18) | (?P<RAR>Rar!\x1a\x07)
    | (?P<sevenzip>7z\xbc\xaf\x27\x1c)""",
    re.VERBOSE | re.DOTALL,
)
_COMPRESSED = re.compile(r"\.(?:gz|bz2|xz|zst|lz4|zip|7z)$")
_DAMAGE = (
    *(OSError, EOFError, ValueError, OverflowError, RecursionError),
    *(zlib.error, lzma.LZMAError, tarfile.TarError),
)
_CHUNK = 1 << 20

_Chunks = Iterator[bytes]


def is_archive(member: str, head: bytes) -> bool:
    """Return whether a file is one to `search`. An archive named as a library is a broken one."""
    return _FORMAT.match(head) is not None and not LIBRARY_NAME.search(member)


def search(member: str, file: IO[bytes], stored_size: int) -> NonBinaries:
    """Return the libraries in an archive, and what could not be read. It may close `file`.

    `stored_size` is the room that the archive takes, which bounds how much of it is inflated.
    """
    # Deflate gains 1,000 times at most, and a small library is mostly padding.
    found = _Search(max(MAX_EXPANSION * stored_size, min(1000 * stored_size, 256 << 20)))
    head = file.read(binary.HEAD_SIZE)
    file.seek(0)
    with found.reading(member):
        found.open(member, head, file, 1)
    if found.libraries:
        found.problems.archived[member] = tuple(found.libraries)
    return found.problems


class _Search:
    def __init__(self, limit: int) -> None:
        self.libraries: list[Native] = []
        self.problems = NonBinaries()
        self._room = limit

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Record a failure: as unreadable if the file is named as a library, else as unknown."""
        try:
            yield
        except CorruptMemberError as error:
            if LIBRARY_NAME.search(_COMPRESSED.sub("", name)):
                self.problems.unreadable[name] = str(error)
            else:
                self.problems.unjudged.append(Unjudged(name, "unopened-archive", str(error)))

    def open(self, name: str, head: bytes, file: IO[bytes], depth: int) -> None:
        form = (match := _FORMAT.match(head)) and match.lastgroup
        if depth > MAX_DEPTH:
            raise CorruptMemberError(f"it is nested over the limit of {MAX_DEPTH} archives deep")
        if form in ("gzip", "bz2", "lzma"):
            # Imported only when needed, since a Python can be built without bz2.
            with importlib.import_module(form).open(file) as stream:
                self._visit(name, _chunks_of(stream), depth)
        elif form in ("zip", "tar"):
            for path, chunks in (_zip_members if form == "zip" else _tar_members)(file):
                self._spend(binary.HEAD_SIZE)
                # A jar has thousands of classes, and inflating their starts would take seconds.
                if not path.endswith(".class"):
                    with self.reading(inner := f"{name}/{path.removeprefix('./')}"):
                        self._visit(inner, chunks, depth)
        else:
            known_as = "7-Zip" if form == "sevenzip" else form
            raise CorruptMemberError(f"it is in the {known_as} format, which tvmbuild cannot open")

    def _visit(self, name: str, chunks: _Chunks, depth: int) -> None:
        head, rest = spooling.with_head(self._counted(chunks))
        whole = chain([head], rest)
        if non_binaries.is_machine_code(name, head):
            try:
                with spooling.inflated(whole) as image:
                    natives = read_natives(name, image, ())
                # Only a library can come to share a process with other packages.
                self.libraries += (native for native in natives if native.binary.kind == "library")
            except (binary.MalformedError, CorruptMemberError) as error:
                self.problems.unreadable[name] = str(error)
        elif is_archive(name, head):
            with spooling.spooled(whole) as file:
                self.open(name, head, file, depth + 1)
        elif problem := non_binaries.classify(_COMPRESSED.sub("", name), head, non_binaries.PURE):
            self.problems.add(problem)

    def _counted(self, chunks: _Chunks) -> _Chunks:
        for chunk in chunks:
            self._spend(len(chunk))
            yield chunk

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise CorruptMemberError("it inflates past the limit for a nested archive")


def _zip_members(file: IO[bytes]) -> Iterator[tuple[str, _Chunks]]:
    try:
        archive = Archive(Path("it"), file)
    except InputError as error:
        raise CorruptMemberError(str(error).rpartition(": ")[2]) from None
    with archive:
        yield from ((entry.filename, archive.chunks(entry)) for entry in archive.entries)


def _tar_members(file: IO[bytes]) -> Iterator[tuple[str, _Chunks]]:
    with _damage_reported(), tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in archive:
            if entry.isfile() and (contents := archive.extractfile(entry)):
                yield entry.name, _chunks_of(contents)
        # tarfile takes a damaged header for the end. The true end is a block of zeros, or nothing.
        file.seek(archive.offset)
        if any(file.read(tarfile.BLOCKSIZE)):
            raise CorruptMemberError("it is truncated or corrupt")


def _chunks_of(stream: IO[bytes]) -> _Chunks:
    with _damage_reported():
        yield stream.read(binary.HEAD_SIZE)
        yield from iter(lambda: stream.read(_CHUNK), b"")


@contextmanager
def _damage_reported() -> Iterator[None]:
    try:
        yield
    except _DAMAGE:
        raise CorruptMemberError("it is truncated or corrupt") from None
