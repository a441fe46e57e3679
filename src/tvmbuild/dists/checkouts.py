"""A user's own source tree, which a build identifies by a digest and copies, but never edits."""

import os
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

from tvmbuild import documents, storage
from tvmbuild.dists.wheel import provenance_files
from tvmbuild.errors import TvmbuildError, UsageError

_OUTPUT = "dist"
_NOT_SOURCE = {"CMakeCache.txt", "pyvenv.cfg", storage.TAG}


def digest(checkout: Path) -> str:
    entries = []
    for name in sorted(files(checkout)):
        path = checkout / name
        content = str(path.readlink()) if path.is_symlink() else storage.sha256_of(path)
        entries.append((os.fsencode(name), content, bool(path.lstat().st_mode & 0o100)))
    return documents.digest(entries)


def copy(checkout: Path, names: Iterable[Path], destination: Path) -> None:
    """Copy these files of the checkout into a new folder."""
    destination.mkdir()
    for name in names:
        (destination / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(checkout / name, destination / name, follow_symlinks=False)


def is_project(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("pyproject.toml", "setup.py"))


def require_project(checkout: Path) -> None:
    if not checkout.is_dir():
        raise UsageError(f"the source {checkout} is not a folder")
    if not is_project(checkout):
        raise UsageError(f"the source {checkout} has neither pyproject.toml nor setup.py")


def require_outside(output: Path, checkouts: Iterable[Path]) -> None:
    """Refuse an output folder inside a checkout: each build would change the checkout's digest."""
    output = output.resolve()
    for checkout in map(Path.resolve, checkouts):
        if output.is_relative_to(checkout) and not output.is_relative_to(checkout / _OUTPUT):
            raise UsageError(
                f"the output folder {output} is inside the source",
                f"choose one outside it, or in its {_OUTPUT}/",
            )


def files(checkout: Path) -> Iterator[Path]:
    """Yield the checkout's files, without version control and what earlier builds left."""
    for parent, folders, names in os.walk(checkout):
        here = Path(parent)
        if here == checkout / _OUTPUT or (here != checkout and _NOT_SOURCE.intersection(names)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if name not in (".git", "__pycache__")]
        links = [name for name in folders if (here / name).is_symlink()]
        # A socket or a pipe has no content, and reading a pipe would never end.
        kept = [name for name in names if (here / name).is_file() or (here / name).is_symlink()]
        kept = [name for name in kept if name != ".git" and not _is_our_wheel(here / name)]
        yield from (here.relative_to(checkout) / name for name in kept + links)


def _is_our_wheel(path: Path) -> bool:
    try:
        return path.suffix == ".whl" and provenance_files.read(path) is not None
    except TvmbuildError:
        return False
