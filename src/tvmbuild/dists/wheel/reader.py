"""Read a wheel in one pass: each member is inflated once, hashed, and parsed if it is a binary."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from zipfile import ZipInfo

from tvmbuild import binary, threads
from tvmbuild.dists.distribution import (
    Distribution,
    Member,
    Native,
    Probe,
    is_python,
    read_natives,
    spell_digest,
)
from tvmbuild.dists.wheel import dist_info, nested, non_binaries, spooling
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.contents import ZippedContents
from tvmbuild.dists.wheel.limits import MAX_TEXT_SIZE, CorruptMemberError
from tvmbuild.dists.wheel.non_binaries import NonBinaries
from tvmbuild.errors import InputError

MAX_SOURCES_SIZE = 1 << 30

_WORTH_A_THREAD = 1 << 20
_THREADS = 2
_CHUNKS_AHEAD = 6


@dataclass
class _Scanned:
    member: Member | None = None
    natives: tuple[Native, ...] = ()
    text: bytes | None = None
    unreadable: str | None = None
    others: NonBinaries | None = None


def read_wheel(path: Path, probes: Sequence[Probe] = ()) -> Distribution:
    """Return a wheel's contents and defects. Raises InputError only if it is unusable."""
    with Archive(path) as archive:
        names = [entry.filename for entry in archive.entries]
        entries = dict(zip(names, archive.entries, strict=True))
        inflated_already: dict[ZipInfo, bytes] = {}

        def read_once(name: str) -> bytes:
            return inflated_already.setdefault(entries[name], archive.read(entries[name]))

        info = dist_info.read(path, names, read_once)
        if sum(e.file_size for e in archive.entries if _is_source(e)) > MAX_SOURCES_SIZE:
            raise InputError(
                f"{path} has over the limit of {MAX_SOURCES_SIZE >> 20:,} MiB of Python source"
            )
        platforms = info.metadata.platforms if info.metadata else frozenset()

        def scan(entry: ZipInfo) -> _Scanned:
            recorded = info.record and info.record.get(entry.filename)
            text = inflated_already.get(entry)
            chunks = archive.chunks(entry) if text is None else iter([text])
            algorithm = recorded.algorithm if recorded else "sha256"
            try:
                return _scan(entry, chunks, algorithm, probes, platforms)
            except CorruptMemberError as error:
                return _Scanned(unreadable=str(error))

        scans = _scan_all(archive.entries, scan)

    members = {name: scan.member for name, scan in scans.items() if scan.member}
    others = NonBinaries()
    for scanned in scans.values():
        if scanned.others:
            others.add(scanned.others)
    unreadable = {name: scan.unreadable for name, scan in scans.items() if scan.unreadable}
    return Distribution(
        path=path,
        metadata=info.metadata,
        natives=tuple(native for name in sorted(scans) for native in scans[name].natives),
        members=members,
        sources={name: scan.text for name, scan in scans.items() if scan.text is not None},
        defects=info.all_defects(names, members),
        unreadable=unreadable | others.unreadable,
        unjudged=tuple(others.unjudged),
        archived=others.archived,
        contents=ZippedContents(path, members, archive.entries),
    )


def read_member(path: Path, name: str) -> bytes:
    """Return one small member of a wheel, such as its METADATA."""
    with Archive(path) as archive:
        entry = next((entry for entry in archive.entries if entry.filename == name), None)
        if entry is None:
            raise InputError(f"{path} has no member {name}")
        try:
            return archive.read(entry)
        except CorruptMemberError as error:
            raise InputError(f"cannot read {name} in {path}: {error}") from None


def _scan_all(
    entries: Sequence[ZipInfo], scan: Callable[[ZipInfo], _Scanned]
) -> dict[str, _Scanned]:
    # Inflating and hashing release the GIL, so large members go to threads, the largest first.
    # Small ones are mostly interpreter work, which threads would only slow down.
    large = [e for e in entries if e.file_size >= _WORTH_A_THREAD and not is_python(e.filename)]
    with threads.pool(_THREADS) as pool:
        pending = {e: pool.submit(scan, e) for e in sorted(large, key=lambda e: -e.file_size)}
        done = {entry: scan(entry) for entry in entries if entry not in pending}
        done |= {entry: threads.result(future) for entry, future in pending.items()}
        return {entry.filename: done[entry] for entry in entries}


def _is_source(entry: ZipInfo) -> bool:
    return is_python(entry.filename) and entry.file_size <= MAX_TEXT_SIZE


def _scan(
    entry: ZipInfo,
    chunks: Iterator[bytes],
    algorithm: str,
    probes: Sequence[Probe],
    platforms: Set[str],
) -> _Scanned:
    digest = hashlib.new(algorithm)

    def hashed() -> Iterator[bytes]:
        for chunk in _read_ahead(chunks) if entry.file_size > spooling.IN_MEMORY else chunks:
            digest.update(chunk)
            yield chunk

    (head, rest), scanned = spooling.with_head(hashed()), _Scanned()
    if non_binaries.is_machine_code(entry.filename, head):
        with spooling.inflated(chain([head], rest), entry.file_size) as image:
            try:
                scanned.natives = read_natives(entry.filename, image, probes)
            except binary.MalformedError as error:
                scanned.unreadable = str(error)
    elif nested.is_archive(entry.filename, head):
        with spooling.spooled(chain([head], rest)) as file:
            scanned.others = nested.search(entry.filename, file, entry.compress_size)
    else:
        if _is_source(entry):
            scanned.text = b"".join([head, *rest])
        elif is_python(entry.filename):
            scanned.unreadable = non_binaries.HUGE_SOURCE
        for _ in rest:
            pass
        scanned.others = non_binaries.classify(entry.filename, head, platforms)
    spelled = spell_digest(algorithm, digest.digest())
    scanned.member = Member(entry.filename, entry.file_size, spelled)
    return scanned


def _read_ahead(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Yield the chunks while a thread inflates the next ones, so that hashing overlaps it."""
    with threads.pool(1) as pool:
        upcoming = deque(pool.submit(next, chunks, None) for _ in range(_CHUNKS_AHEAD))
        while (chunk := upcoming.popleft().result()) is not None:
            upcoming.append(pool.submit(next, chunks, None))
            yield chunk
