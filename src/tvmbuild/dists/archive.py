"""A wheel's zip container: opened with its limits checked, and inflated with isal."""

import struct
import threading
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from isal import isal_zlib
from isal.igzip_lib import IsalError

from tvmbuild.errors import InputError

MAX_MEMBERS = 250_000
MAX_MEMBER_SIZE = 8 << 30
MAX_EXPANSION = 100
"""Inflated size over file size, for a wheel that inflates to more than `_SMALL_ENOUGH`."""
MAX_TEXT_SIZE = 64 << 20
"""For what is held in memory whole: metadata files and Python sources."""

_SMALL_ENOUGH = 256 << 20
_CHUNK = 1 << 20
_ENCRYPTED = 1


class CorruptMemberError(InputError):
    """One member cannot be inflated. The caller adds which."""


class Archive:
    """Members can be read from several threads at once. Use it in a `with` block."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        self._lock = threading.Lock()
        try:
            self.entries = self._list()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _list(self) -> list[zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(self._file) as container:
                entries = container.infolist()
        except (zipfile.BadZipFile, ValueError, NotImplementedError, OSError, struct.error):
            raise InputError(
                f"{self.path} is not a readable wheel: {_diagnose(self._at(0, 512))}",
                "download or build it again",
            ) from None
        if len(entries) > MAX_MEMBERS:
            raise InputError(
                f"{self.path} has {len(entries):,} members, over the limit of {MAX_MEMBERS:,}"
            )
        total = sum(entry.file_size for entry in entries)
        if total > max(_SMALL_ENOUGH, MAX_EXPANSION * self.path.stat().st_size):
            raise InputError(
                f"{self.path} inflates to {total >> 20:,} MiB, "
                f"over the limit of {MAX_EXPANSION} times its size"
            )
        if any(entry.file_size > MAX_MEMBER_SIZE for entry in entries):
            raise InputError(
                f"{self.path} has a member over the limit of {MAX_MEMBER_SIZE >> 30} GiB"
            )
        return [entry for entry in entries if not entry.filename.endswith("/")]

    def _at(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def raw(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """A member's bytes as they are stored."""
        header = self._at(entry.header_offset, 30) if 0 <= entry.header_offset < 1 << 62 else b""
        if len(header) < 30 or not header.startswith(b"PK\3\4"):
            raise CorruptMemberError("its zip header is corrupt")
        if entry.flag_bits & _ENCRYPTED:
            raise CorruptMemberError("it is encrypted")
        start = entry.header_offset + 30 + sum(struct.unpack_from("<HH", header, 26))
        stop = start + entry.compress_size
        for offset in range(start, stop, _CHUNK):
            size = min(_CHUNK, stop - offset)
            chunk = self._at(offset, size)
            if len(chunk) < size:
                raise CorruptMemberError("it is truncated")
            yield chunk

    def chunks(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """A member's contents, never more than it declares, checked against its CRC at the end."""
        size = checksum = 0
        for chunk in self._inflate(entry):
            size += len(chunk)
            if size > entry.file_size:
                raise CorruptMemberError("it inflates to more than its declared size")
            checksum = isal_zlib.crc32(chunk, checksum)
            yield chunk
        if (size, checksum) != (entry.file_size, entry.CRC):
            raise CorruptMemberError("its zip checksum is wrong")

    def read(self, entry: zipfile.ZipInfo) -> bytes:
        if entry.file_size > MAX_TEXT_SIZE:
            raise CorruptMemberError(f"it is over the limit of {MAX_TEXT_SIZE >> 20} MiB for text")
        return b"".join(self.chunks(entry))

    def _inflate(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        if entry.compress_type == zipfile.ZIP_STORED:
            yield from self.raw(entry)
        elif entry.compress_type == zipfile.ZIP_DEFLATED:
            inflater = isal_zlib.decompressobj(-15)
            try:
                for stored in self.raw(entry):
                    while chunk := inflater.decompress(stored, 4 * _CHUNK):
                        yield chunk
                        stored = inflater.unconsumed_tail
                        if inflater.eof:
                            return
            except IsalError:  # type: ignore[misc]  # isal's stubs give an instance
                raise CorruptMemberError("its compressed data is corrupt") from None
        else:
            yield from self._inflate_rare(entry)

    def _inflate_rare(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """bzip2 and LZMA, which pip installs although few tools write them."""
        import lzma

        try:
            with zipfile.ZipFile(self.path) as container, container.open(entry) as member:
                # zipfile does not bound what one read inflates to, so feed it little at a time.
                while chunk := member.read(4096):
                    yield chunk
        except (zipfile.BadZipFile, lzma.LZMAError, RuntimeError, EOFError, OSError) as error:
            raise CorruptMemberError(f"it cannot be inflated: {error}") from None


def _diagnose(head: bytes) -> str:
    if not head:
        return "the file is empty"
    if head.startswith(b"PK"):
        return "the zip archive is truncated or corrupt"
    if head.removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"<"):
        return "it is an HTML or XML page, such as a server's error or login page"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer"
    return "it is not a zip archive"
