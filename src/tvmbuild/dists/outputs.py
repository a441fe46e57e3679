"""Keep a wheel or a deploy archive from replacing a file that tvmbuild did not write."""

import filecmp
from contextlib import suppress
from pathlib import Path

from tvmbuild import documents, storage
from tvmbuild.dists.wheel import provenance, provenance_files
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.errors import TvmbuildError, UsageError

REPAIR_RECORD_NAME = "tvmbuild-repair.json"


def require_replaceable(destination: Path, new: Path) -> None:
    """Raise UsageError if writing the file `new` to `destination` would lose someone's file."""
    if not destination.exists() or filecmp.cmp(destination, new, shallow=False):
        return
    if not (_has_record(destination) or _receipt(destination).exists()):
        raise UsageError(
            f"will not replace {destination}: tvmbuild did not write it",
            "delete it, or choose another folder with -w",
        )


def note_copy(destination: Path) -> None:
    """Remember that tvmbuild wrote a wheel which is a plain copy, and so holds no record."""
    with suppress(OSError):
        storage.cache_dir()
        (receipt := _receipt(destination)).parent.mkdir(exist_ok=True)
        receipt.touch()


def _receipt(wheel: Path) -> Path:
    identity = documents.digest(bytes(wheel.resolve()), storage.sha256_of(wheel))
    return storage.cache_location() / "copies" / identity


def _has_record(file: Path) -> bool:
    records = tuple(f".dist-info/{name}" for name in (provenance.RECORD_NAME, REPAIR_RECORD_NAME))
    try:
        if file.suffix != ".whl":
            return provenance_files.of_deploy_archive(file) is not None
        with Archive(file) as archive:
            return any(entry.filename.endswith(records) for entry in archive.entries)
    except TvmbuildError:
        return False
