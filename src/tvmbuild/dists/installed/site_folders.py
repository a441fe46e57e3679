"""The folders that an environment's Python would import from, found without running it."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from tvmbuild.dists.disk import read_file
from tvmbuild.errors import InputError
from tvmbuild.platforms import roots

_LAYOUTS = (
    "lib/python*/site-packages",
    "lib64/python*/site-packages",
    "lib/pypy*/site-packages",
    "local/lib/python*/dist-packages",
    "lib/python*/dist-packages",
    "Lib/site-packages",
)


def site_folders(environment: Path) -> list[Path]:
    """Return the import folders of an environment, an interpreter or a site-packages folder."""
    prefix = environment.absolute()
    if prefix.is_file() and prefix.name.lower().startswith(("python", "pypy")):
        prefix = prefix.parent.parent if prefix.parent.name in ("bin", "Scripts") else prefix.parent
    if not prefix.is_dir():
        raise InputError(
            f"{environment}: {'not a folder' if prefix.exists() else 'no such folder'}",
            "give --env a virtual environment, a conda environment or a site-packages folder",
        )
    settings = _settings(prefix / "pyvenv.cfg")
    version = re.match(r"\d+\.\d+", settings.get("version") or settings.get("version_info", ""))
    folders = _under(prefix, version[0] if version else None)
    if not folders and any(prefix.glob("*.*-info")):
        folders = [prefix]
    if not folders:
        raise InputError(
            f"{environment} is not a Python environment: it has no site-packages folder",
            "to judge a folder of wheels as one process, use --together"
            if any(prefix.glob("*.whl"))
            else "give --env the folder that holds bin/python",
        )
    if settings.get("include-system-site-packages", "").lower() == "true" and "home" in settings:
        home = roots.as_seen_from(prefix, settings["home"])
        folders += _under(home.parent if home.name == "bin" else home, version and version[0])
    return folders


def is_environment(path: Path) -> bool:
    """Return whether a path is plainly an environment, its Python or its site-packages folder."""
    if path.is_file():
        return re.fullmatch(r"(?:python|pypy)[\d.]*(?:\.exe)?", path.name.lower()) is not None
    signs = ("pyvenv.cfg", "conda-meta", "*.dist-info/INSTALLER", *_LAYOUTS)
    return path.name.endswith("-packages") or any(any(path.glob(sign)) for sign in signs)


def path_entries(file: Path) -> Iterator[Path]:
    """Return the folders that a `.pth` file adds, by path or by a call of `addsitedir`."""
    return filter(os.path.isdir, named_by(file))  # which is false for any unusable name


def named_by(file: Path) -> Iterator[Path]:
    """Yield the folders that a `.pth` file would add if they existed."""
    for line in os.fsdecode(read_file(file).removeprefix(b"\xef\xbb\xbf")).splitlines():
        if line.startswith(("import ", "import\t")):
            names = re.findall(r"""addsitedir\(r?["']([^"']+)["']""", line)
        else:
            names = [] if line.startswith("#") else [line.rstrip()]
        for name in filter(None, names):
            yield Path(os.path.normpath(roots.as_seen_from(file.parent, name)))


def _settings(file: Path) -> dict[str, str]:
    if not file.is_file():
        return {}
    lines = read_file(file).decode("utf-8-sig", "replace").splitlines()
    pairs = (line.partition("=") for line in lines)
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _under(prefix: Path, version: str | None) -> list[Path]:
    # lib64 is often a link to lib, and conda links python3.1 to python3.11.
    found = {p.resolve(): p for layout in reversed(_LAYOUTS) for p in sorted(prefix.glob(layout))}
    by_version = {
        path: named[0] if (named := re.search(r"\d+\.\d+", real.parent.name)) else None
        for real, path in reversed(found.items())
        if real.is_dir()
    }
    versions = set(filter(None, by_version.values()))
    if version is None and len(versions) > 1:
        raise InputError(
            f"{prefix} has packages for several Pythons: {', '.join(sorted(versions))}",
            "give --env one of their site-packages folders",
        )
    chosen = version if version in versions or len(versions) > 1 else None
    return [path for path, own in by_version.items() if chosen is None or own in (chosen, None)]
