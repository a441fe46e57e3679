"""The location and lock of the cache, and atomic writing of files."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

if sys.platform != "win32":
    import fcntl

TAG, IN_USE = "CACHEDIR.TAG", ".in-use"
PARTIAL = r"\.[0-9a-f]{16}\.partial"
"""Matches the temporary name of a file that is being written or deleted."""

_TAG_TEXT = b"Signature: 8a477f597d28d172789f06886806bc55\n# This folder is tvmbuild's cache.\n"
_held: set[Path] = set()


def expanded(path: str) -> Path:
    """Return the path with `~` expanded. `Path.expanduser` would raise for an unknown user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_location() -> Path:
    """Return the cache's path without creating or locking it. To use it, call `cache_dir`."""
    chosen = os.environ.get("TVMBUILD_CACHE_DIR")
    if not chosen:
        return platformdirs.user_cache_path("tvmbuild")
    return Path(os.path.realpath(expanded(chosen)))


def cache_dir(*, hold: bool = True) -> Path:
    """Return the per-user cache of downloads, toolchains, work folders and compiled objects.

    It is marked as in use until this process ends, so that a prune deletes nothing it needs.
    """
    root = cache_location()
    # A read-only cache is still usable. Code that must write to it reports its own error.
    with suppress(OSError):
        root.mkdir(parents=True, exist_ok=True)
        if not any(root.iterdir()):
            (root / TAG).write_bytes(_TAG_TEXT)
        if hold and root not in _held and sys.platform != "win32":
            _held.add(root)
            fcntl.flock(os.open(root / IN_USE, os.O_RDONLY | os.O_CREAT, 0o666), fcntl.LOCK_SH)
    return root


def is_own(root: Path) -> bool:
    """Return whether tvmbuild created the folder, rather than sharing an existing one."""
    with suppress(OSError):
        return (root / TAG).read_bytes() == _TAG_TEXT
    return root == platformdirs.user_cache_path("tvmbuild")


@contextmanager
def if_unused(root: Path) -> Iterator[bool]:
    """Yield whether no process is using the cache. If so, new ones wait for the block to end."""
    if sys.platform == "win32":
        yield True  # Nothing is built there, and an open file cannot be deleted.
        return
    with (root / IN_USE).open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            unused = True
        except BlockingIOError:
            unused = False
        yield unused


def partial_beside(path: Path) -> Path:
    """Return a temporary name in `path`'s folder: a rename is atomic only on one file system."""
    return path.with_name(f".{os.urandom(8).hex()}.partial")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def whole_file(destination: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `destination` only if the block succeeds.

    A file that is replaced passes on its permissions.
    """
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_beside(destination)
    try:
        yield partial
        with suppress(OSError):
            partial.chmod(destination.stat().st_mode & 0o777)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
