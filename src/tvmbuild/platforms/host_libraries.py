"""The libraries of the machine, or the container, that an audited environment is installed on."""

import mmap
import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from fnmatch import fnmatch
from functools import cache
from itertools import chain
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
    """It may end in `*`, which stands for any version."""
    format: str
    run_path: tuple[str, ...]
    site: str | None
    """The folder of installed packages, if the user is loaded into its interpreter."""
    inherits: bool
    """The interpreter's DT_RPATH is searched too, as it is unless the user has a DT_RUNPATH."""
    root: str
    processor: bytes | None
    """What `_processor` gives for a binary that the library must go with. None for any."""
    version: str | None = None
    """A symbol version that the library which is found must define."""


class _Interpreter(NamedTuple):
    rpath: tuple[str, ...] = ()
    """conda's Python has the environment's `lib` there."""
    needed: tuple[str, ...] = ()
    """These libraries, such as a shared libpython, are in the process from its start."""


class HostLibraries:
    """The machine, as one audit finds it."""

    def __init__(self) -> None:
        self.answers: dict[LibrarySearch, bool] = {}
        """Each search so far, which is all that the audit knows of the machine."""
        self._processor = cache(_processor)
        self._interpreter = cache(_interpreter)
        self._binaries = cache(_binaries)
        self._system_folders = cache(_system_folders)
        self._loader_cache = cache(_loader_cache)
        self._places = cache(_places)

    def has(
        self, name: str, user: Binary, location: Path, site: Path, version: str | None = None
    ) -> bool:
        """Return whether the loader finds a needed library for the binary that lies at `location`.

        `site` is the folder of installed packages, which leads to the interpreter.
        """
        location, _ = self._places(location)
        folders = tuple(_expanded(folder, location) for folder in (*user.rpath, *user.runpath))
        return self._has(_expanded(name, location), user, folders, location, site, version)

    def has_before_install(self, name: str, user: Binary, version: str | None = None) -> bool:
        """Return whether this machine has a needed library for a binary that is in its wheel."""
        folders = tuple(folder for folder in (*user.rpath, *user.runpath) if folder.startswith("/"))
        site = Path(sysconfig.get_path("purelib"))
        return self._has(name, user, folders, Path(sys.executable), site, version)

    def may_have(self, pattern: str, site: Path | None) -> bool:
        """Return whether Python's `dlopen` or `find_library` may find a library by a bare name.

        `site` is the folder of installed packages, by default this Python's. Only a machine with
        glibc is known well enough to say no. conda's `find_library` also looks in its own `lib`.
        """
        site = (site or Path(sysconfig.get_path("purelib"))).absolute()
        folders, root = tuple(map(str, site.parents[1:2])), self._places(site)[1]
        searches = (
            LibrarySearch(name, "elf", folders, str(site), True, root, None)
            for name in ("libc.so.6", pattern)
        )
        has_glibc, is_found = map(self.finds, searches)
        return is_found or not has_glibc

    def _has(
        self,
        name: str,
        user: Binary,
        folders: tuple[str, ...],
        sample: Path,
        site: Path,
        version: str | None,
    ) -> bool:
        """Make the search on the machine that has `sample`, a binary for the user's processor."""
        sample, root = self._places(sample)
        process = str(site.absolute()) if user.kind == "library" else None, not user.runpath
        machine = root, self._processor(sample)
        return self.finds(LibrarySearch(name, user.format, folders, *process, *machine, version))

    def finds(self, search: LibrarySearch) -> bool:
        if search not in self.answers:
            file = self._first_file(search)
            if search.version:
                parts = self._binaries(file) if file else ()
                is_found = any(search.version in part.versions_defined for part in parts)
            else:
                is_found = bool(file) or search.name in self._interpreter(search.site).needed
            self.answers[search] = is_found
        return self.answers[search]

    def _first_file(self, search: LibrarySearch) -> Path | None:
        root = Path(search.root)
        paths: Iterable[str] = self._paths(search, root)
        # Most do not exist. Outside a container's root, one call each rules them out.
        if root == root.parent:
            paths = filter(os.path.lexists, paths)
        places = (roots.as_seen_from(root, Path(path).absolute()) for path in paths)
        for file in filter(os.path.isfile, map(roots.followed, places)):
            # The ELF loader passes over a library for another processor, and searches on.
            if search.format != "elf" or search.processor in (None, self._processor(file)):
                return file
        return None

    def _paths(self, search: LibrarySearch, root: Path) -> list[str]:
        """Return the paths that the loader tries, in order."""
        name = search.name
        if "/" in name and not name.startswith("@rpath/"):
            return [name]
        inherited = self._interpreter(search.site).rpath if search.inherits else ()
        variable = os.environ.get("PATH" if search.format == "pe" else "LD_LIBRARY_PATH", "")
        folders = (*search.run_path, *inherited, *variable.split(os.pathsep))
        folders += self._system_folders(root)
        if name.endswith("*"):
            places = (roots.as_seen_from(root, folder) for folder in folders if folder)
            cached = (
                paths for file, paths in self._loader_cache(root).items() if fnmatch(file, name)
            )
            return [*(str(path) for place in places for path in place.glob(name)), *chain(*cached)]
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


def _interpreter(site: str | None) -> _Interpreter:
    """Return what the Python of a folder of installed packages adds to a search."""
    prefixes = Path(site or "").parents
    if len(prefixes) < 3:
        return _Interpreter()
    program = roots.followed(prefixes[2] / "bin/python3")
    parts = _binaries(program)
    return _Interpreter(
        tuple(_expanded(folder, program.resolve()) for part in parts for folder in part.rpath),
        tuple(name for part in parts for name in part.needed),
    )


def _binaries(path: Path) -> tuple[Binary, ...]:
    """Return the facts of a file of the machine, or none if it cannot be read as a binary."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image:
            return binary.read(image)
    except (OSError, ValueError, binary.MalformedError):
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
