"""The libraries of the machine, or the container, that an audited environment is installed on."""

import mmap
import os
import re
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tvmbuild import binary
from tvmbuild.binary import Binary
from tvmbuild.platforms import roots

_FOLDERS = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_ORIGIN = re.compile(r"\$ORIGIN|\$\{ORIGIN\}|@loader_path")


class LibrarySearch(NamedTuple):
    """The loader's search for one needed library, less what is the same for a whole machine."""

    name: str
    format: str
    run_path: tuple[str, ...]
    site: str | None
    """The folder of installed packages, if the DT_RPATH of its interpreter is searched too."""
    root: str
    processor: bytes | None
    """What `_processor` gives for a binary that the library must go with."""


class HostLibraries:
    """The machine, as one audit finds it."""

    def __init__(self) -> None:
        self.answers: dict[LibrarySearch, bool] = {}
        """Each search so far, which is all that the audit knows of the machine."""
        self._processor = cache(_processor)
        self._interpreter_rpath = cache(_interpreter_rpath)
        self._system_folders = cache(_system_folders)
        self._loader_cache = cache(_loader_cache)
        self._places = cache(_places)

    def has(self, name: str, user: Binary, location: Path, site: Path) -> bool:
        """Return whether the loader finds a needed library for the binary that lies at `location`.

        `site` is the folder of installed packages, which leads to the interpreter.
        """
        location, root = self._places(location)
        folders = tuple(_expanded(folder, location) for folder in (*user.rpath, *user.runpath))
        # The executable's DT_RPATH serves every library in its process that has no DT_RUNPATH.
        inherits = str(site.absolute()) if user.kind == "library" and not user.runpath else None
        machine = root, self._processor(location)
        name = _expanded(name, location)
        return self.finds(LibrarySearch(name, user.format, folders, inherits, *machine))

    def has_before_install(self, name: str, user: Binary) -> bool:
        """Return whether this machine has a needed library for a binary that is in its wheel."""
        folders = tuple(folder for folder in (*user.rpath, *user.runpath) if folder.startswith("/"))
        python, root = self._places(Path(sys.executable))
        machine = root, self._processor(python)
        return self.finds(LibrarySearch(name, user.format, folders, None, *machine))

    def finds(self, search: LibrarySearch) -> bool:
        if search not in self.answers:
            root = Path(search.root)
            paths: Iterable[str] = self._paths(search, root)
            # Most do not exist. Outside a container's root, one call each rules them out.
            if root == root.parent:
                paths = filter(os.path.lexists, paths)
            places = (roots.as_seen_from(root, Path(path).absolute()) for path in paths)
            files = filter(os.path.isfile, map(roots.followed, places))
            # The ELF loader passes over a library for another processor, and searches on.
            self.answers[search] = any(
                search.format != "elf" or self._processor(file) == search.processor
                for file in files
            )
        return self.answers[search]

    def _paths(self, search: LibrarySearch, root: Path) -> list[str]:
        """Return the paths that the loader tries, in order."""
        name = search.name
        if "/" in name and not name.startswith("@rpath/"):
            return [name]
        inherited = self._interpreter_rpath(search.site) if search.site else ()
        variable = os.environ.get("PATH" if search.format == "pe" else "LD_LIBRARY_PATH", "")
        folders = (*search.run_path, *inherited, *variable.split(os.pathsep))
        folders += self._system_folders(root)
        paths = [f"{folder}/{name.removeprefix('@rpath/')}" for folder in folders if folder]
        return paths + self._loader_cache(root).get(name, [])


def _places(binary_file: Path) -> tuple[Path, str]:
    """Return a file's absolute path, and the root folder of the system that it is in."""
    return binary_file.absolute(), str(roots.root_of(binary_file.parent))


def _system_folders(root: Path) -> tuple[str, ...]:
    """Return the default folders. Debian's loader also has one for each processor."""
    return (*_FOLDERS, *map(str, sorted((root / "usr/lib").glob("*-linux-*"))))


def _expanded(path: str, location: Path) -> str:
    """Return a run path or a needed name as it reads for the binary that lies at `location`."""
    return _ORIGIN.sub(lambda _: str(location.parent), path)


def _processor(path: Path) -> bytes | None:
    """Return the magic, class, byte order and processor from a file's ELF header."""
    try:
        with path.open("rb") as file:
            header = file.read(20)
    except OSError:
        return None
    return header[:6] + header[18:]


def _interpreter_rpath(site: str) -> tuple[str, ...]:
    """Return the folders of DT_RPATH, which conda's Python has for the environment's `lib`."""
    for program in (prefix / "bin/python3" for prefix in Path(site).parents[2:3]):
        try:
            with roots.followed(program).open("rb") as file:
                image = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with image:
                folders = [folder for part in binary.read(image) for folder in part.rpath]
            return tuple(_expanded(folder, roots.followed(program).resolve()) for folder in folders)
        except (OSError, ValueError, binary.MalformedError):
            pass
    return ()


def _loader_cache(root: Path) -> dict[str, list[str]]:
    """Return the paths in ldconfig's cache, by file name."""
    found: dict[str, list[str]] = {}
    try:
        paths = re.findall(rb"/[^\0]+", (root / "etc/ld.so.cache").read_bytes())
    except OSError:
        return found
    for path in map(os.fsdecode, paths):
        found.setdefault(path.rpartition("/")[2], []).append(path)
    return found
