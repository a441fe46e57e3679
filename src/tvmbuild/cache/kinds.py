"""The kinds of thing in the cache, each known by the names and marks that tvmbuild gives it.

`TVMBUILD_CACHE_DIR` may name a folder that holds other things, so lying in it proves nothing.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tvmbuild import storage

_TEMPORARY = r"[a-z0-9_]{8}"
"""What `tempfile` adds to a prefix."""


@dataclass(frozen=True)
class Kind:
    name: str
    summary: str
    entries: Callable[[Path], Iterator[Path]]
    """Under a cache's root, the files and folders that can each be deleted whole."""
    is_a_tools: bool = False
    """Another program fills it, so it bears no mark of tvmbuild's."""


def lock_of(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.lock")


def work_parents(root: Path) -> list[Path]:
    """`work/<target>/<pin>`, where each recipe has a folder and a lock."""
    return [pin for target in _named(root / "work", ".*") for pin in _named(target, ".*")]


def _named(folder: Path, *patterns: str) -> list[Path]:
    """Links are never followed: what they lead to is someone else's."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    matches = re.compile("|".join(patterns)).fullmatch
    return sorted(p for p in folder.iterdir() if matches(p.name) and not p.is_symlink())


def _facts(root: Path) -> Iterator[Path]:
    names = _named(root / "facts", r"[0-9a-f]{64}(\.[a-z-]+)?", storage.PARTIAL)
    return filter(Path.is_file, names)


def _downloads(root: Path) -> Iterator[Path]:
    folder = root / "downloads"
    yield from _named(folder, storage.PARTIAL)
    # An archive from a URL has a folder, named for the URL. A file from an index has a receipt.
    yield from filter(Path.is_dir, _named(folder, "[0-9a-f]{16}"))
    for receipt in [] if folder.is_symlink() else _named(folder / ".sha256", ".*"):
        if (file := folder / receipt.name).is_file() and not file.is_symlink():
            yield file
        yield receipt


def _git(root: Path) -> Iterator[Path]:
    folder = root / "git"
    yield from _named(folder, storage.PARTIAL)
    yield from (p for p in _named(folder, "[0-9a-f]{40,64}") if lock_of(p).exists())
    yield from (p for p in _named(folder, f"tmp{_TEMPORARY}") if (p / "tree" / ".git").exists())


def _toolchains(root: Path) -> Iterator[Path]:
    folder = root / "toolchains"
    yield from _named(folder, storage.PARTIAL)
    for prefix in _named(folder, "[0-9a-f]{16}"):
        if lock_of(prefix).exists() or (prefix / ".complete").exists():
            yield prefix


def _work(root: Path) -> Iterator[Path]:
    for parent in work_parents(root):
        yield from _named(parent, storage.PARTIAL)
        for folder in _named(parent, r"[^.].*"):
            if lock_of(folder).exists() and (folder / "logs").is_dir():
                yield folder


def _wheels(root: Path) -> Iterator[Path]:
    folder = root / "wheels"
    yield from _named(folder, storage.PARTIAL)
    yield from (p for p in _named(folder, "[0-9a-f]{32}") if p.is_dir())


def _scratch(root: Path) -> Iterator[Path]:
    yield from _named(root, storage.PARTIAL)
    yield from _named(root / "verify", storage.PARTIAL)
    if storage.is_own(root):
        yield from _named(root, f"from-{_TEMPORARY}")
        yield from _named(root / "verify", f"tmp{_TEMPORARY}")


def _of_a_tool(name: str, summary: str) -> Kind:
    # In a shared folder such as ~/.cache, nothing tells it from the user's own `uv` or `ccache`.
    def entries(root: Path) -> Iterator[Path]:
        return iter(_named(root, name) if storage.is_own(root) else [])

    return Kind(name, summary, entries, is_a_tools=True)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("facts", "what audits have read and found in wheels", _facts),
        Kind("downloads", "wheels and source archives", _downloads),
        Kind("git", "checkouts of pinned commits", _git),
        Kind("toolchains", "installed compilers and Pythons", _toolchains),
        _of_a_tool("conda", "the packages that toolchains are installed from"),
        _of_a_tool("uv", "the packages that environments are installed from"),
        Kind("work", "build folders and their logs", _work),
        _of_a_tool("ccache", "compiled objects"),
        Kind("wheels", "finished builds", _wheels),
        Kind("scratch", "temporary folders, and what killed runs left", _scratch),
    )
}
