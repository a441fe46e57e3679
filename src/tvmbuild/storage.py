"""Where files are kept between runs, and how they come to be there whole or not at all."""

import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs


def cache_dir() -> Path:
    """The per-user cache: downloads, toolchains, work folders and the compiler cache."""
    chosen = os.environ.get("TVMBUILD_CACHE_DIR")
    return (
        Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("tvmbuild")
    )


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def whole_file(destination: Path) -> Iterator[Path]:
    """Yield a path to write; it becomes `destination` only if the block succeeds."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    # Beside the destination, because a rename is atomic only within one file system.
    partial = destination.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        yield partial
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)
