"""The kinds of thing in the cache, each known by the names and marks that tvmbuild gives it.

`TVMBUILD_CACHE_DIR` may name a folder that holds other things, so a location alone proves nothing.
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
    is_external: bool = False
    """True if another program, such as uv, fills it, so that it has no marks of tvmbuild's."""


def lock_of(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.lock")


def work_parents(root: Path) -> list[Path]:
    """Return the `work/<target>/<pin>` folders, which hold each recipe's folder and lock."""
    return [pin for target in _matching(root / "work", ".*") for pin in _matching(target, ".*")]


def _matching(folder: Path, *patterns: str) -> list[Path]:
    """Return the children whose names match, without links, which may lead out of the cache."""
    if folder.is_symlink() or not folder.is_dir():
        return []
    matches = re.compile("|".join(patterns)).fullmatch
    return sorted(p for p in folder.iterdir() if matches(p.name) and not p.is_symlink())


def _facts(root: Path) -> Iterator[Path]:
    names = _matching(root / "facts", r"[0-9a-f]{64}(\.[a-z-]+)?", storage.PARTIAL)
    return filter(Path.is_file, names)


def _downloads(root: Path) -> Iterator[Path]:
    folder = root / "downloads"
    yield from _matching(folder, storage.PARTIAL)
    # A recipe's archive has a folder named for its URL, and any other file one named for its hash.
    yield from filter(Path.is_dir, _matching(folder, "[0-9a-f]{16}", "[0-9a-f]{64}"))


def _git(root: Path) -> Iterator[Path]:
    folder = root / "git"
    yield from _matching(folder, storage.PARTIAL)
    yield from (p for p in _matching(folder, "[0-9a-f]{40,64}") if lock_of(p).exists())
    yield from (p for p in _matching(folder, f"tmp{_TEMPORARY}") if (p / "tree" / ".git").exists())


def _toolchains(root: Path) -> Iterator[Path]:
    folder = root / "toolchains"
    yield from _matching(folder, storage.PARTIAL)
    for prefix in _matching(folder, "[0-9a-f]{16}"):
        if lock_of(prefix).exists() or (prefix / ".complete").exists():
            yield prefix


def _work(root: Path) -> Iterator[Path]:
    for parent in work_parents(root):
        yield from _matching(parent, storage.PARTIAL)
        for folder in _matching(parent, r"[^.].*"):
            if lock_of(folder).exists() and (folder / "logs").is_dir():
                yield folder


def _wheels(root: Path) -> Iterator[Path]:
    folder = root / "wheels"
    yield from _matching(folder, storage.PARTIAL)
    yield from (p for p in _matching(folder, "[0-9a-f]{32}") if p.is_dir())


def _resolved(root: Path) -> Iterator[Path]:
    return filter(Path.is_file, _matching(root / "resolved", "[0-9a-f]{64}", storage.PARTIAL))


def _copies(root: Path) -> Iterator[Path]:
    return filter(Path.is_file, _matching(root / "copies", "[0-9a-f]{64}"))


def _scratch(root: Path) -> Iterator[Path]:
    yield from _matching(root, storage.PARTIAL)
    yield from _matching(root / "verify", storage.PARTIAL)
    if storage.is_own(root):
        yield from _matching(root, f"from-{_TEMPORARY}")
        yield from _matching(root / "verify", f"tmp{_TEMPORARY}")


def _tool_cache(name: str, summary: str) -> Kind:
    # In a shared folder such as ~/.cache, nothing tells it from the user's own `uv` or `ccache`.
    def entries(root: Path) -> Iterator[Path]:
        return iter(_matching(root, name) if storage.is_own(root) else [])

    return Kind(name, summary, entries, is_external=True)


KINDS = {
    kind.name: kind
    for kind in (
        Kind("facts", "what audits have read and found in wheels", _facts),
        Kind("downloads", "wheels and source archives", _downloads),
        Kind("git", "checkouts of pinned commits", _git),
        Kind("toolchains", "installed compilers and Pythons", _toolchains),
        _tool_cache("conda", "the packages that toolchains are installed from"),
        _tool_cache("uv", "the packages that environments are installed from"),
        Kind("resolved", "the requirements of builds that have no lock", _resolved),
        Kind("work", "build folders and their logs", _work),
        _tool_cache("ccache", "compiled objects"),
        Kind("wheels", "finished builds", _wheels),
        Kind("copies", "receipts for the wheels that repair copied unchanged", _copies),
        Kind("scratch", "temporary folders, and what killed runs left", _scratch),
    )
}
