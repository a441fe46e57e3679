"""The files that are imported from outside any RECORD: editable installs, links and copies."""

import ast
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import urlsplit

from tvmbuild.dists.disk import is_file, read_file
from tvmbuild.dists.installed import site_folders
from tvmbuild.dists.wheel.non_binaries import LIBRARY_NAME
from tvmbuild.errors import InputError
from tvmbuild.platforms import roots
from tvmbuild.pysource import parsing

_BUILD_FOLDERS = ("lib", "build", "build/lib")
"""Where TVM and the projects built on it look for their libraries in a source tree."""


def project_of(info: Path) -> Path | None:
    """Return the source tree of an editable install, or None for any other install."""
    file = info / "direct_url.json"
    if not is_file(file):
        return None
    try:
        origin = json.loads(read_file(file))
        if not origin.get("dir_info", {}).get("editable"):
            return None
        from urllib.request import url2pathname  # slow to import, and seldom needed

        project = roots.as_seen_from(info, url2pathname(urlsplit(origin["url"]).path))
    except (ValueError, KeyError, AttributeError, TypeError):
        raise InputError(f"{file} is not a record of where a package came from") from None
    if not project.is_dir():
        raise InputError(
            f"{info.name} is an editable install of {project}, which is gone",
            "install it again, or uninstall it",
        )
    return project


def sources(project: Path, recorded: Mapping[str, Path]) -> dict[str, Path]:
    """Return the files that an install's `.pth` files and import hooks add, by member name."""
    files: dict[str, Path] = {}
    for name, path in recorded.items():
        if "/" in name or not is_file(path):
            continue
        if name.endswith(".pth"):
            for folder in site_folders.path_entries(path):
                files |= packages_in(folder)
        elif name.endswith(".py") and "editable" in name:
            for module, target in _redirections(path):
                files |= _module(module.replace(".", "/"), target)
    return files | built_in(project)


def built_in(project: Path) -> dict[str, Path]:
    return {
        f"{folder}/{path.name}": path
        for folder in _BUILD_FOLDERS
        for path in _children(project / folder)
        if LIBRARY_NAME.search(path.name)
    }


def _children(folder: Path) -> list[Path]:
    """Return what a folder holds, if it exists. `glob` would also hide a lack of permission."""
    try:
        return sorted(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def packages_in(folder: Path) -> dict[str, Path]:
    """Return the files of regular packages and modules only: the folder may be a checkout."""
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if is_importable(path):
            files |= tree(path.name, path)
    return files


def is_importable(path: Path) -> bool:
    return path.suffix in (".py", ".so", ".pyd") or is_file(path / "__init__.py")


def tree(name: str, root: Path) -> dict[str, Path]:
    """Return a file, or every file below a folder. Links are followed, each folder once."""
    if not root.is_dir():
        return {name: root}

    def refuse(error: OSError) -> None:
        raise error

    files, seen = {}, set()
    for folder, folders, names in os.walk(root, onerror=refuse, followlinks=True):
        here = Path(folder)
        if (real := here.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(f for f in folders if f != "__pycache__" and not f.startswith("."))
        for file in sorted(names):
            files[(name / here.relative_to(root) / file).as_posix()] = here / file
    return files


def _redirections(hook: Path) -> Iterator[tuple[str, Path]]:
    """Yield the modules and paths in a setuptools, scikit-build-core or hatchling import hook."""
    module = parsing.parse(read_file(hook))
    if module is None:
        return
    for node in ast.walk(module):
        pairs: list[tuple[ast.expr | None, ast.expr]] = []
        if isinstance(node, ast.Dict):
            pairs += zip(node.keys, node.values, strict=True)
        elif isinstance(node, ast.Call) and len(node.args) == 2:
            pairs.append((node.args[0], node.args[1]))
        for pair in pairs:
            match pair:
                case ast.Constant(str(name)), ast.Constant(str(path)) if Path(path).is_absolute():
                    yield name, roots.as_seen_from(hook.parent, path)


def _module(name: str, target: Path) -> dict[str, Path]:
    if target.is_dir():
        return tree(name, target)
    if target.name == "__init__.py":
        # A package's tree holds its subpackages, which scikit-build-core lists as well.
        return {f"{name}/__init__.py": target} if "/" in name else tree(name, target.parent)
    # setuptools leaves the suffix off a module's path.
    found = [target] if is_file(target) else sorted(target.parent.glob(f"{target.name}.*"))
    return {Path(name).with_name(path.name).as_posix(): path for path in found}
