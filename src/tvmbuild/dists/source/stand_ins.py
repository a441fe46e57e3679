"""What uv is shown in place of the metadata that it could get only from a build."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from tvmbuild.dists.source import metadata
from tvmbuild.dists.source.metadata import MALFORMED, table

_MARKS_A_TREE = {"PKG-INFO", "pyproject.toml", "setup.py"}


class Overlay:
    """A view of the file system, made of links, whose files and locks can be replaced."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def open(self, folder: Path) -> Path:
        """Return the view of a folder. It is a real folder, as is each one above it."""
        for real in (*reversed(folder.parents), folder):
            view = self._root / real.relative_to(real.anchor)
            if view.is_symlink():
                view.unlink()
            if not view.exists():
                view.mkdir()
                # A folder above the project may be closed to listing.
                children = list(real.iterdir()) if os.access(real, os.R_OK) else []
                for child in children:
                    if child.suffix != ".lock":
                        (view / child.name).symlink_to(child)
                    elif child.is_file():  # uv would write a lock through a link.
                        with suppress(OSError):
                            shutil.copyfile(child, view / child.name)
        return view

    def replace(self, file: Path, text: str) -> Path:
        """Return the view of a file, which now holds this text."""
        view = self.open(file.parent) / file.name
        view.unlink(missing_ok=True)
        view.write_text(text, "utf-8")
        return view

    def view(self, path: Path) -> Path:
        """Return the view of a path if anything has been replaced, and otherwise the path."""
        return self.open(path) if self._root.exists() else path

    def real(self, path: Path) -> Path:
        """Return the path that one in the view stands for. Any other is returned as it is."""
        path = Path(os.path.normpath(path))
        is_view = path.is_relative_to(self._root)
        return Path(path.anchor, path.relative_to(self._root)) if is_view else path

    def make_static(self, folders: Iterable[Path], pins: Mapping[Path, Sequence[str]] = {}) -> None:
        """Give each of these trees, and each that they lead to, a static pyproject.toml.

        `pins` holds further constraints for the projects in some folders.
        """
        import tomlkit

        for folder in local_trees(folders):
            stated, original = metadata.read(folder), metadata.read_pyproject(folder)
            edited, uv = dict(original), table(original, "tool", "uv")
            only_groups = "project" not in original and not stated.is_complete
            only_groups &= "workspace" in uv or "dependency-groups" in original
            if not (stated.is_static or only_groups):
                # What the project states stays as it is spelled, which can sway uv's choices.
                edited["project"] = _static_project(stated) | table(original, "project")
                edited["project"]["dynamic"] = []
            if pins.get(folder):
                constraints = [*uv.get("constraint-dependencies", ()), *pins[folder]]
                uv = uv | {"constraint-dependencies": constraints}
                edited["tool"] = table(original, "tool") | {"uv": uv}
            if edited != original:
                self.replace(folder / "pyproject.toml", tomlkit.dumps(edited))


def workspace_of(folder: Path) -> list[Path]:
    """Return the root and the members of the uv workspace that a folder is in, or else just it."""
    for root in (folder, *folder.parents):
        with suppress(*MALFORMED, NotImplementedError):
            patterns = table(metadata.read_pyproject(root), "tool", "uv", "workspace")["members"]
            files = (
                path for pattern in patterns for path in root.glob(f"{pattern}/pyproject.toml")
            )
            if folder in (members := [root, *(path.parent.resolve() for path in files)]):
                return members
    return [folder]


def local_trees(folders: Iterable[Path]) -> list[Path]:
    """Return these trees with their workspaces, and the trees that their uv sources name."""
    found = [*dict.fromkeys(folders)]
    for folder in found:  # The list grows.
        paths = workspace_of(folder)
        for source in table(metadata.read_pyproject(folder), "tool", "uv", "sources").values():
            with suppress(*MALFORMED):
                entries = source if isinstance(source, list) else [source]
                paths += [
                    (folder / entry["path"]).resolve() for entry in entries if "path" in entry
                ]
        found += [path for path in dict.fromkeys(paths) if path not in found and path.is_dir()]
    return found


def dependency_metadata(cache: Path) -> Iterator[dict[str, Any]]:
    """Yield an entry of uv's setting `dependency-metadata` for each source unpacked in a folder."""
    for parent, children, names in os.walk(cache):
        if any(name.endswith(".dist-info") for name in children):
            children.clear()
        elif _MARKS_A_TREE.intersection(names):
            children.clear()
            stated = metadata.read(Path(parent))
            yield {
                "name": stated.name,
                "version": stated.version,
                "requires-dist": [*stated.requires],
                "provides-extra": [*stated.extras],
            }


def _static_project(stated: metadata.SourceMetadata) -> dict[str, Any]:
    lists: dict[str, list[str]] = {extra: [] for extra in ("", *stated.extras)}
    for line in stated.requires:
        extra = next((name for name in stated.extras if f'extra == "{name}"' in line), "")
        # The list that holds the line now says which extra it is for.
        line = re.sub(f'(;| and) extra == "{re.escape(extra)}"$', "", line)
        lists[extra].append(line.replace(f'extra == "{extra}"', 'python_version >= "3"'))
    return {
        "name": stated.name,
        "version": stated.version,
        "dependencies": lists.pop(""),
        "optional-dependencies": lists,
    }
