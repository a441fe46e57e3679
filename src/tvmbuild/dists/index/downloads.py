"""The download cache. A file lies at `downloads/<sha256>/<name>`, so a name alone finds nothing."""

import hashlib
import tarfile
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

from tvmbuild import storage
from tvmbuild.errors import FetchError


def place(filename: str, sha256: str) -> Path:
    """Return where the cache keeps a file, or the link to a wheel that uv has unpacked."""
    if Path(filename).name != filename or filename[:1] in ("", ".") or not sha256.isalnum():
        raise FetchError(f"{filename!r} with the hash {sha256!r} is not a file's name and hash")
    return storage.cache_dir() / "downloads" / sha256.lower() / filename


def cached(filename: str, sha256: str) -> Path | None:
    """Return the cached file that has this name and, as it is now, this hash."""
    path = place(filename, sha256)
    return path if path.is_file() and storage.sha256_of(path) == sha256.lower() else None


def store(filename: str, hashes: Mapping[str, str], download: Callable[[Path], object]) -> Path:
    """Return the file that `download` writes, once it is checked and in the cache."""
    partial = storage.partial_beside(place(filename, "0").parent)
    partial.parent.mkdir(exist_ok=True)
    try:
        download(partial)
        check(partial, filename, hashes)
        if not hashes and not (zipfile.is_zipfile(partial) or tarfile.is_tarfile(partial)):
            raise FetchError(
                f"what the index sent as {filename} is not an archive",
                "if it is a login page, check the credentials for the index",
            )
        path = place(filename, hashes.get("sha256") or digest(partial, "sha256"))
        path.parent.mkdir(exist_ok=True)
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def check(path: Path, name: str, hashes: Mapping[str, str]) -> None:
    """Raise FetchError if a file contradicts any of these hashes."""
    for algorithm, expected in hashes.items():
        if (actual := digest(path, algorithm)) != expected.lower():
            raise FetchError(
                f"hash mismatch for {name}: expected {algorithm} {expected}, got {actual}"
            )


def digest(path: Path, algorithm: str) -> str:
    with path.open("rb") as file:
        try:
            return hashlib.file_digest(file, algorithm).hexdigest()
        except (ValueError, TypeError):
            raise FetchError(f"cannot check a hash of the unknown kind {algorithm!r}") from None
