"""Tell a back end which files git leaves out, since the copy that it builds has no repository.

Under pip, a back end can read every file of the checkout, and asks git only which of them to pack.
So the copy has the ignored files too, and each back end gets git's answer in a file that it reads.
"""

import os
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from tvmbuild import documents
from tvmbuild.dists import checkouts


@dataclass(frozen=True)
class Untracked:
    """Paths in a checkout."""

    unlisted: tuple[str, ...] = ()
    """What `git archive` would leave out. A name that ends in a slash is a whole folder."""
    ignored: tuple[str, ...] = ()
    ignored_from_outside: tuple[str, ...] = ()
    """What a rule outside the checkout ignores, as in `.git/info/exclude` or a parent folder."""

    def fingerprint(self) -> str:
        return documents.digest(ascii(self))


def of(checkout: Path) -> Untracked:
    """Return the files that git does not track. Without git or a repository there are none."""
    listing = ("ls-files", "-z", "--recurse-submodules", "--", ".", ":(exclude,attr:export-ignore)")
    if (tracked := _git(checkout, *listing)) is None:
        return Untracked()
    files = {*checkouts.files(checkout)}
    unlisted = _outermost(files, {*map(Path, tracked)})
    if not tracked:  # It only lies inside another project's repository.
        return Untracked(unlisted)
    found = _git(checkout, "ls-files", "-z", "-oi", "--exclude-standard") or []
    ignored = [name for name in found if Path(name) in files]
    return Untracked(unlisted, tuple(ignored), _ignored_from_outside(checkout, ignored))


def tell_back_ends(untracked: Untracked, tree: Path) -> None:
    """Edit the copy's MANIFEST.in, .gitignore and pyproject.toml, as far as there is need."""
    # setuptools-scm takes a tree with this file for an archive, and lists all that is in it.
    if untracked.unlisted and (tree / ".git_archival.txt").exists():
        # The project's own lines come last, so that they can still include an untracked file.
        lines = "".join(map(_manifest_line, untracked.unlisted)).encode()
        _replace(tree / "MANIFEST.in", lines + _content(tree / "MANIFEST.in"))
    if untracked.ignored_from_outside:  # for hatchling and scikit-build-core
        rules = (re.sub(r"[^\w./-]", "?", name) for name in untracked.ignored_from_outside)
        lines = "".join(f"\n/{rule}" for rule in rules).encode()
        _replace(tree / ".gitignore", _content(tree / ".gitignore") + lines + b"\n")
    if untracked.ignored and b"poetry.core" in _content(tree / "pyproject.toml"):
        _exclude_for_poetry(untracked.ignored, tree)


def remove_ignored(untracked: Untracked, tree: Path) -> None:
    """Delete the copies of ignored files after a build: they may hold secrets."""
    for path in _files(tree, untracked.ignored):
        path.unlink()


def _files(tree: Path, names: Iterable[str]) -> list[Path]:
    """Return those of the named files that are in the tree, and not behind a link."""
    paths = [tree / name for name in names]
    return [p for p in paths if p.is_file() and p.resolve().is_relative_to(tree.resolve())]


def _manifest_line(name: str) -> str:
    pattern = re.sub(r"[^A-Za-z0-9_./-]", "?", name.removesuffix("/"))  # It has no quoting.
    return f"{'prune' if name.endswith('/') else 'exclude'} {pattern}\n"


def _exclude_for_poetry(ignored: Sequence[str], tree: Path) -> None:
    import tomlkit

    document = documents.read_toml(tree / "pyproject.toml")
    poetry = document.setdefault("tool", {}).setdefault("poetry", {})
    globs = [item if isinstance(item, str) else item["path"] for item in poetry.get("include", ())]
    included = {path for pattern in globs for path in tree.glob(pattern)}
    for path in _files(tree, ignored):
        if included.isdisjoint((path, *path.parents)):
            poetry.setdefault("exclude", []).append(path.relative_to(tree).as_posix())
    _replace(tree / "pyproject.toml", tomlkit.dumps(document).encode())


def _outermost(files: Iterable[Path], tracked: set[Path]) -> tuple[str, ...]:
    """Return the files that are not tracked, with one entry for a folder that has no other."""
    has_tracked = {folder for file in tracked for folder in file.parents} | {Path()}
    names = set()
    for file in (file for file in files if file not in tracked):
        folder = next((f for f in reversed(file.parents) if f not in has_tracked), None)
        names.add(f"{folder.as_posix()}/" if folder else file.as_posix())
    return tuple(sorted(names))


def _ignored_from_outside(checkout: Path, ignored: Sequence[str]) -> tuple[str, ...]:
    prefix = "".join(_git(checkout, "rev-parse", "--show-prefix") or ()).removesuffix("\n")
    fields = _git(checkout, "check-ignore", "-vz", "--stdin", names=ignored) or []
    # Each answer is the rule's file, its line, its pattern, and the path.
    return tuple(
        name
        for source, name in zip(fields[::4], fields[3::4], strict=True)
        if Path(source).is_absolute()
        or not (source.startswith(prefix) and Path(source).name == ".gitignore")
    )


def _git(checkout: Path, *arguments: str, names: Iterable[str] = ()) -> list[str] | None:
    """Return the fields of git's output, which end in NUL, or None if git cannot say."""
    given = b"".join(os.fsencode(name) + b"\0" for name in names)
    try:
        done = subprocess.run(
            ["git", *arguments], cwd=checkout, input=given, capture_output=True, check=True
        )
    except (OSError, subprocess.CalledProcessError):
        return None
    return [os.fsdecode(field) for field in done.stdout.split(b"\0") if field]


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _replace(path: Path, content: bytes) -> None:
    path.unlink(missing_ok=True)  # It may be a link that leads out of the copy.
    path.write_bytes(content)
