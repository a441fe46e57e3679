"""A wheel's zip container: opened with its limits checked, and inflated in bounded steps."""

import io
import lzma
import struct
import threading
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Self, cast

from tvmbuild import deflate
from tvmbuild.dists.wheel.limits import (
    MAX_DIRECTORY_SIZE,
    MAX_EXPANSION,
    MAX_MEMBER_SIZE,
    MAX_MEMBERS,
    MAX_TEXT_SIZE,
    CorruptMemberError,
)
from tvmbuild.errors import InputError

_SMALL_ENOUGH = 256 << 20
_CHUNK = 2 << 20
_ENCRYPTED, _PATCH, _UTF8_NAME = 0x41, 0x20, 0x800
_LOCAL_HEADER = 30
_DAMAGE = (deflate.error, lzma.LZMAError, OSError)


class _DirectoryLimiter:
    """A file wrapper that enforces the limits on the zip directory while zipfile reads it.

    zipfile reads the directory at one go and makes an object of every entry, whatever count the
    archive declares. So the limits are held on that read, before the objects exist.
    """

    def __init__(self, file: IO[bytes], path: Path) -> None:
        self._read, self.seek, self.tell, self._path = file.read, file.seek, file.tell, path

    def read(self, size: int = -1) -> bytes:
        if size > MAX_DIRECTORY_SIZE:
            raise InputError(
                f"{self._path} has a list of members over the limit of "
                f"{MAX_DIRECTORY_SIZE >> 20} MiB"
            )
        data = self._read(size)
        if data.startswith(b"PK\1\2") and (count := data.count(b"PK\1\2")) > MAX_MEMBERS:
            raise InputError(
                f"{self._path} has {count:,} members, over the limit of {MAX_MEMBERS:,}"
            )
        return data


class Archive:
    """An open wheel, for use in a `with` block. Several threads may read members at once."""

    def __init__(
        self, path: Path, file: IO[bytes] | None = None, entries: Sequence[zipfile.ZipInfo] = ()
    ) -> None:
        """Open `path`, or take over `file`, for which `path` is then only a name in messages.

        Listing a large wheel is slow, so one that is opened again can be given its `entries`.
        """
        self.path = path
        try:
            self._file = file or path.open("rb", buffering=64 << 10)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        self._lock = threading.Lock()
        try:
            self._size = self._file.seek(0, io.SEEK_END)
            self.entries = entries or self._list()
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _list(self) -> list[zipfile.ZipInfo]:
        try:
            with zipfile.ZipFile(
                cast("IO[bytes]", _DirectoryLimiter(self._file, self.path))
            ) as container:
                entries = container.infolist()
        except (
            zipfile.BadZipFile,
            ValueError,
            NotImplementedError,
            OSError,
            OverflowError,
            struct.error,
        ):
            raise InputError(
                f"{self.path} is not a readable wheel: {_diagnose(self._at(0, 512))}",
                "download or build it again",
            ) from None
        size = self._size
        # One member that claims too much is merely corrupt, and is reported when it is read.
        if sum(min(entry.compress_size, size) for entry in entries) > 2 * size:
            raise InputError(f"{self.path} is not a readable wheel: its members overlap")
        if any(entry.file_size > MAX_MEMBER_SIZE for entry in entries):
            raise InputError(
                f"{self.path} has a member over the limit of {MAX_MEMBER_SIZE >> 30} GiB"
            )
        total = sum(entry.file_size for entry in entries)
        if total > max(_SMALL_ENOUGH, MAX_EXPANSION * size):
            raise InputError(
                f"{self.path} inflates to {total >> 20:,} MiB, "
                f"over the limit of {MAX_EXPANSION} times its size"
            )
        return [entry for entry in entries if not entry.filename.endswith("/")]

    def _at(self, offset: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(offset)
            return self._file.read(size)

    def raw(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """Yield a member's compressed bytes."""
        name = entry.orig_filename.encode("utf-8" if entry.flag_bits & _UTF8_NAME else "cp437")
        header = b""
        if 0 <= entry.header_offset < self._size:
            header = self._at(entry.header_offset, _LOCAL_HEADER + len(name))
        if len(header) < _LOCAL_HEADER or not header.startswith(b"PK\3\4"):
            raise CorruptMemberError("its zip header is corrupt")
        name_size, extra_size = struct.unpack_from("<HH", header, 26)
        if (name_size, header[_LOCAL_HEADER:]) != (len(name), name):
            # pip refuses it, and an installer that streams would write it under the other name.
            raise CorruptMemberError("its zip header gives it another name")
        if entry.flag_bits & _ENCRYPTED:
            raise CorruptMemberError("it is encrypted")
        if entry.flag_bits & _PATCH:
            raise CorruptMemberError("it is marked as a patch, which pip cannot apply")
        start = entry.header_offset + _LOCAL_HEADER + name_size + extra_size
        stop = start + entry.compress_size
        for offset in range(start, stop, _CHUNK):
            size = min(_CHUNK, stop - offset)
            chunk = self._at(offset, size)
            if len(chunk) < size:
                raise CorruptMemberError("it is truncated")
            yield chunk

    def chunks(self, entry: zipfile.ZipInfo) -> Iterator[bytes]:
        """Yield a member's contents, up to its declared size, and check its CRC at the end."""
        size = checksum = 0
        for chunk in self._inflate(entry):
            size += len(chunk)
            if size > entry.file_size:
                raise CorruptMemberError("it inflates to more than its declared size")
            checksum = deflate.crc32(chunk, checksum)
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
            return
        # Ask for one byte too many, to detect a member that is larger than it declares.
        step, inflater = min(entry.file_size + 1, _CHUNK), None
        for stored in self.raw(entry):
            try:
                if inflater is None:
                    inflater, stored = _inflater(entry, stored)
                while True:
                    chunk, stored = inflater.decompress(stored, step), b""
                    if chunk:
                        yield chunk
                    if inflater.eof:
                        return
                    if not chunk or (inflater.needs_input and len(chunk) < step):
                        break
            except _DAMAGE:
                raise CorruptMemberError("its compressed data is corrupt") from None


def _inflater(entry: zipfile.ZipInfo, first: bytes) -> tuple[deflate.Inflater, bytes]:
    """Return a decompressor and its first input. Unlike zipfile's, it bounds its output."""
    if entry.compress_type == zipfile.ZIP_DEFLATED:
        return deflate.inflater(), first
    # pip installs these two, although few tools write them.
    if entry.compress_type == zipfile.ZIP_BZIP2:
        import bz2

        return bz2.BZ2Decompressor(), first
    if entry.compress_type == zipfile.ZIP_LZMA:
        # After a version and a length come the five bytes that also begin a .lzma file.
        if first[2:4] != b"\5\0":
            raise CorruptMemberError("its compressed data is corrupt")
        window = min(int.from_bytes(first[5:9], "little"), entry.file_size)
        header = first[4:5] + window.to_bytes(4, "little") + b"\xff" * 8
        return lzma.LZMADecompressor(lzma.FORMAT_ALONE, _SMALL_ENOUGH), header + first[9:]
    raise CorruptMemberError(f"it uses compression method {entry.compress_type}, which pip lacks")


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
