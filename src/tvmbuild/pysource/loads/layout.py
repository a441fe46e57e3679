"""Where a distribution's files lie once it is installed, and which file an import finds."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from packaging.utils import canonicalize_name

from tvmbuild.pysource.loads.facts import Tree
from tvmbuild.pysource.mentions import plain_text

PREFIX = "/<prefix>"
RESOLVED_PREFIX = "/<resolved>"
"""Stands for `PREFIX` in a path whose links were resolved, so the fact survives string editing."""
SITE = f"{PREFIX}/lib/python3/site-packages"

_KEPT_BYTES, _LARGEST_KEPT = 24 << 20, 48 << 10
_SCHEME = re.compile(r"[^/]+\.data/(platlib|purelib|data|scripts)/(.*)", re.S)
_SCHEME_FOLDERS = {"platlib": SITE, "purelib": SITE, "data": PREFIX, "scripts": f"{PREFIX}/bin"}


def installed_path(member: str) -> str:
    """Return the absolute path of a member in an imaginary environment."""
    if scheme := _SCHEME.fullmatch(member):
        return f"{_SCHEME_FOLDERS[scheme[1]]}/{scheme[2]}"
    return posixpath.normpath(f"{SITE}/{member}") if ".." in member else f"{SITE}/{member}"


def module_key(member: str) -> str:
    """Return the key of a module or an extension: its path, without a suffix or `/__init__`."""
    folder, _, file = installed_path(member).rpartition("/")
    stem = file.removesuffix(".py") if file.endswith(".py") else file.partition(".")[0]
    return folder if stem == "__init__" else f"{folder}/{stem}"


def normal(path: str) -> str:
    """Return the one spelling of a path under which `SiteLayout` knows it."""
    return posixpath.normpath(path.replace(RESOLVED_PREFIX, PREFIX).replace("\\", "/"))


def by_depth(key: str) -> tuple[int, str]:
    """Return the sort key that puts the shallowest modules first."""
    return key.count("/"), key


class SiteLayout:
    """A module is known by its key: its installed path without a suffix or `/__init__`."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.libraries = {installed_path(member): member for member in sorted(tree.libraries)}
        self.modules: dict[str, str] = {}
        """The member of each module. As in Python, a package wins, then an extension,
        and then source."""
        self.extensions = set(tree.extensions)
        self.packages: set[str] = set()
        self._texts: dict[str, bytes] = {}
        self._room = _KEPT_BYTES
        compiled = sorted(member for member in tree.sources if member.endswith(".pyc"))
        scripts = sorted(member for member in tree.sources if member.endswith(".py"))
        for member in (*compiled, *scripts, *sorted(tree.extensions)):
            key = module_key(member)
            if member.rpartition("/")[2].startswith("__init__."):
                self.packages.add(key)
                self.modules[key] = member
            elif key not in self.packages:
                self.modules[key] = member
        self.module_folders = {SITE}
        for key in self.modules:
            while (key := key.rpartition("/")[0]) and key not in self.module_folders:
                self.module_folders.add(key)

    def text(self, member: str) -> bytes:
        """Return what `read` does, and keep it."""
        if member not in self._texts:
            self._texts[member] = self.read(member)
        return self._texts[member]

    def read(self, member: str) -> bytes:
        """Return a member's source with plain line ends, or nothing for an extension."""
        if member in self._texts:
            return self._texts[member]
        return b"" if member in self.extensions else plain_text(self.tree.sources[member])

    def all_texts(self) -> Iterator[tuple[str, bytes]]:
        """Yield each module's key and source. Only so much is kept for the next pass."""
        for key, member in self.modules.items():
            text = self.read(member)
            if member not in self._texts and len(text) <= min(self._room, _LARGEST_KEPT):
                self._texts[member], self._room = text, self._room - len(text)
            yield key, text

    def forget_texts(self) -> None:
        self._texts.clear()

    def source(self, key: str) -> bytes:
        """Return the source of a module, or nothing if the key names none."""
        return self.text(self.modules[key]) if key in self.modules else b""

    @cached_property
    def folders(self) -> dict[str, set[str]]:
        """The names in each folder."""
        found: dict[str, set[str]] = defaultdict(set)
        for member in {*self.tree.files, *self.tree.sources, *self.tree.libraries}:
            path = installed_path(member).rstrip("/")
            while path:
                path, _, name = path.rpartition("/")
                if name in found[path]:
                    break
                found[path].add(name)
        return dict(found)

    def exists(self, path: str) -> bool | None:
        """Return whether a normal path exists, or None if that depends on what else is there."""
        folder, _, name = path.rpartition("/")
        if name in self.folders.get(folder, ()):
            return True
        if path.startswith(f"{SITE}/"):
            top = f"{SITE}/{path[len(SITE) + 1 :].partition('/')[0]}"
            # The folders above a package are where a checkout would have its build.
            ours = top in self.packages or top.endswith((".libs", "/build", "/lib"))
            return False if ours or (folder == SITE and "." in name) else None
        return False if path.startswith(PREFIX) and folder != f"{PREFIX}/lib" else None

    def is_named(self, distribution: str) -> bool:
        """Return whether this may be the distribution of that name."""
        names = [name for name in self.folders.get(SITE, ()) if name.endswith(".dist-info")]
        wanted = canonicalize_name(distribution)
        return not names or any(canonicalize_name(n.partition("-")[0]) == wanted for n in names)

    @cached_property
    def top_level(self) -> list[str]:
        """The outermost modules and packages, looking through namespace packages."""
        found = []
        for key in self.modules:
            above = key.rpartition("/")[0]
            while len(above) > len(SITE) and above not in self.packages:
                above = above.rpartition("/")[0]
            if above == SITE and all(map(str.isidentifier, key[len(SITE) + 1 :].split("/"))):
                found.append(key)
        return sorted(found, key=by_depth)

    @cached_property
    def startup_files(self) -> list[str]:
        """The .pth members that `site` reads, in its order."""
        members = (member for member in self.tree.sources if member.endswith(".pth"))
        return sorted(m for m in members if installed_path(m).rpartition("/")[0] == SITE)

    @cached_property
    def _added_folders(self) -> list[str]:
        """The distribution's own folders that its .pth files put on `sys.path`."""
        texts = (self.text(member).decode("utf-8", "replace") for member in self.startup_files)
        folders = (normal(f"{SITE}/{line.strip()}") for text in texts for line in text.split("\n"))
        return [folder for folder in folders if folder != SITE and folder in self.module_folders]

    @cached_property
    def _vendored(self) -> dict[str, str]:
        """Packages that lie in a plain folder of a package that edits `sys.path`, by name."""
        found: dict[str, str] = {}
        for key in sorted(self.packages, key=by_depth):
            folder, _, name = key.rpartition("/")
            if folder != SITE and folder not in self.packages:
                found.setdefault(name, key)
        if not found:
            return {}
        editors = {
            f"{key if key in self.packages else key.rpartition('/')[0]}/"
            for key, member in self.modules.items()
            if member.count("/") == 1 and b"sys.path." in self.text(member)
        }
        return {name: key for name, key in found.items() if key.startswith(tuple(editors))}

    def has(self, key: str) -> bool:
        """Return whether a key names a module, or a folder that can be imported as a package."""
        return key in self.modules or key in self.module_folders

    def find_top(self, name: str, importer: str, search_path: list[str]) -> str | None:
        """Return the key of a top-level name, or None if it is not this distribution's."""
        for folder in (*search_path, SITE, *self._added_folders):
            if self.has(key := f"{folder}/{name}"):
                return key
        outermost = self._outermost_package(importer)
        return outermost if outermost.endswith(f"/{name}") else self._vendored.get(name)

    def _outermost_package(self, key: str) -> str:
        while (above := key.rpartition("/")[0]) in self.packages:
            key = above
        return key if key in self._vendored.values() else ""

    def name(self, key: str) -> str:
        """Return the dotted name under which a module is imported."""
        root = self._outermost_package(key).rpartition("/")[0] or SITE
        return key.removeprefix(f"{root}/").replace("/", ".")

    def public_name(self, key: str) -> str:
        """Return the dotted name under which a new process finds a module."""
        root = next((f for f in self._added_folders if key.startswith(f"{f}/")), SITE)
        return key.removeprefix(f"{root}/").replace("/", ".")

    def with_parents(self, key: str) -> list[str]:
        """Return the keys that importing a module imports: its packages, and then its own."""
        keys = [key]
        while (key := key.rpartition("/")[0]) in self.packages:
            keys.append(key)
        return keys[::-1]

    def package_of(self, key: str, level: int = 1) -> str:
        """Return the key that a relative import with so many dots starts from."""
        for _ in range(level - (key in self.packages)):
            key = key.rpartition("/")[0]
        return key
