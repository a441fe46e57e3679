"""Write a changed copy of a wheel: the same input and changes always give the same bytes."""

import csv
import hashlib
import io
import stat
import zipfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

from tvmbuild import storage
from tvmbuild.dists.distribution import spell_digest
from tvmbuild.dists.wheel import dist_info
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.limits import CorruptMemberError
from tvmbuild.errors import InputError, UsageError

_EPOCH = (1980, 1, 1, 0, 0, 0)
_UNIX = 3
_LZMA_END_MARKER = 2


def rewrite_wheel(
    source: Path,
    destination: Path,
    put: Mapping[str, bytes | Path] | None = None,
    *,
    drop: Collection[str] = (),
    rename_dist_info: str | None = None,
    level: int = 6,
) -> None:
    """Copy `source` with the members of `put` replaced or added, and those of `drop` left out.

    Members are named as in `source`; `rename_dist_info`, such as `x-1.0+local.dist-info`, is
    applied last, to the `.data` folder too. RECORD is computed from the real contents. Untouched
    members are copied without being compressed again; `level` is zlib's, for the others.
    `destination` appears whole or not at all.
    """
    put = put or {}
    if destination.exists() and destination.samefile(source):
        raise UsageError(f"{source} cannot be rewritten in place")
    with Archive(source) as archive:
        entries = {entry.filename: entry for entry in archive.entries}
        if absent := sorted(set(drop) - entries.keys()):
            raise InputError(f"{source} has no member {absent[0]}")
        names = (entries.keys() - set(drop)) | put.keys()
        if unsafe := sorted(filter(dist_info.is_unsafe, names)):
            raise InputError(f"{unsafe[0]} in {source} points outside the install folder")
        folders = dist_info.folders(names)
        if len(folders) != 1:
            raise InputError(f"{source} must have one .dist-info folder, not {len(folders)}")
        old, new = folders[0], rename_dist_info or folders[0]
        # A signature of the old RECORD would be wrong for the new one.
        names -= {f"{old}/{name}" for name in ("RECORD", *dist_info.SIGNATURES)}
        renamed = {_renamed(name, old, new): name for name in names}

        with storage.whole_file(destination) as partial, zipfile.ZipFile(partial, "w") as output:
            rows = []
            # The wheel format asks for the metadata at the end of the archive.
            for name in sorted(renamed, key=lambda name: (name.startswith(f"{new}/"), name)):
                entry, content = entries.get(renamed[name]), put.get(renamed[name])
                info = _info(name, executable=_is_executable(entry, content))
                if content is not None:
                    digest = _compress(output, info, content, level)
                elif entry is not None:
                    digest = _copy(output, info, archive, entry)
                rows.append((name, digest, str(info.file_size)))
            record = io.StringIO()
            csv.writer(record, lineterminator="\n").writerows([*rows, (f"{new}/RECORD", "", "")])
            listing = record.getvalue().encode()
            _compress(output, _info(f"{new}/RECORD", executable=False), listing, level)


def _renamed(name: str, old: str, new: str) -> str:
    for suffix in (".dist-info", ".data"):
        before, after = (folder.removesuffix(".dist-info") + suffix for folder in (old, new))
        if name.startswith(f"{before}/"):
            return after + name.removeprefix(before)
    return name


def _is_executable(entry: zipfile.ZipInfo | None, content: bytes | Path | None) -> bool:
    if entry is not None:
        return bool(entry.external_attr >> 16 & 0o111)
    return isinstance(content, Path) and bool(content.stat().st_mode & 0o111)


def _info(name: str, *, executable: bool) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name, _EPOCH)
    info.create_system = _UNIX
    info.external_attr = (stat.S_IFREG | (0o755 if executable else 0o644)) << 16
    return info


def _chunks(content: bytes | Path) -> Iterator[bytes]:
    if isinstance(content, bytes):
        yield content
        return
    with content.open("rb") as file:
        while chunk := file.read(1 << 20):
            yield chunk


def _digest(chunks: Iterable[bytes], copy_to: IO[bytes] | None = None) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
        if copy_to:
            copy_to.write(chunk)
    return spell_digest("sha256", digest.digest())


def _compress(
    output: zipfile.ZipFile, info: zipfile.ZipInfo, content: bytes | Path, level: int
) -> str:
    # zlib and not isal, whose output depends on the processor's instruction set.
    info.compress_type = zipfile.ZIP_DEFLATED
    # Public, as `compress_level`, only from Python 3.13, which keeps this name too.
    info._compresslevel = level  # type: ignore[attr-defined]
    # zipfile decides from the size, before it writes, whether the member needs zip64.
    info.file_size = len(content) if isinstance(content, bytes) else content.stat().st_size
    with output.open(info, "w") as member:
        return _digest(_chunks(content), member)


def _copy(
    output: zipfile.ZipFile, info: zipfile.ZipInfo, archive: Archive, entry: zipfile.ZipInfo
) -> str:
    """Copy a member without recompressing it. zipfile cannot, so this appends to `filelist`."""
    assert output.fp is not None
    info.compress_type, info.CRC = entry.compress_type, entry.CRC
    info.compress_size, info.file_size = entry.compress_size, entry.file_size
    if entry.compress_type == zipfile.ZIP_LZMA:
        info.flag_bits = entry.flag_bits & _LZMA_END_MARKER
    info.header_offset = output.fp.tell()
    try:
        digest = _digest(archive.chunks(entry))
        output.fp.write(info.FileHeader())
        output.fp.writelines(archive.raw(entry))
    except CorruptMemberError as error:
        raise InputError(f"cannot read {entry.filename} in {archive.path}: {error}") from None
    output.filelist.append(info)
    output.start_dir = output.fp.tell()
    return digest
