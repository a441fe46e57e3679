"""A package is a distribution as the loader meets it: binaries, and the Python that opens them."""

import posixpath
import sys
from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property

from tvmbuild.binary import Binary, Exports, Symbol
from tvmbuild.binary.mangling import owner
from tvmbuild.dists.distribution import Distribution, Native, installed_path
from tvmbuild.pysource.index import SourceIndex, index_sources
from tvmbuild.pysource.loaders import System
from tvmbuild.pysource.loads import (
    Load,
    Route,
    Tree,
    find_loads,
    find_route,
    imported_from_the_top,
    imported_packages,
)
from tvmbuild.pysource.public_names import is_public, module_name

_LARGEST_DATA = 64 << 10

Machine = tuple[str, str]
"""A binary format and an architecture. Only binaries of one machine can share a process."""


@dataclass(frozen=True, eq=False)
class Package:
    distribution: Distribution
    seen_global: Collection[str] | None = field(default=None, repr=False)
    """The members that a real run put in the global scope. None if no run was watched."""

    def __str__(self) -> str:
        metadata = self.distribution.metadata
        return f"{metadata.name} {metadata.version}" if metadata else self.distribution.artifact

    @property
    def project(self) -> str:
        metadata = self.distribution.metadata
        return metadata.name if metadata else self.distribution.artifact

    def requires(self, other: "Package") -> bool:
        """Return whether Requires-Dist names the other package, under any marker."""
        ours, theirs = self.distribution.metadata, other.distribution.metadata
        return ours is not None and theirs is not None and bool(ours.requires_on(theirs.name))

    @cached_property
    def nodes(self) -> list["Node"]:
        return [Node(self, native) for native in self.distribution.natives]

    @cached_property
    def loadable(self) -> list["Node"]:
        """Its libraries and executables, without the object files."""
        return [node for node in self.nodes if node.binary.kind != "object"]

    @cached_property
    def libraries(self) -> list["Node"]:
        """The binaries that can be in Python's process. A package's programs cannot."""
        return [n for n in self.loadable if n.binary.kind == "library" or self.distribution.loose]

    @cached_property
    def loads(self) -> Sequence[Load]:
        """The calls in its Python source that load a library. They are found on first use."""
        return self.distribution.details.get("loads", list[Load], lambda: find_loads(self.tree))

    @property
    def source_index(self) -> SourceIndex:
        sources = self.distribution.sources
        return self.distribution.details.get("index", SourceIndex, lambda: index_sources(sources))

    @property
    def tree(self) -> Tree:
        distribution = self.distribution
        placeholders = (file.member for file in distribution.unjudged if file.kind == "placeholder")
        arches = {node.binary.arch for node in self.libraries}
        return Tree(
            distribution.sources,
            set(distribution.members),
            {*(node.member for node in self.libraries), *placeholders},
            self.extensions,
            self._system,
            index=self.source_index,
            arch=arches.pop() if len(arches) == 1 else "",
            read_data=self._read_data,
        )

    @property
    def _system(self) -> System:
        """The binary format of the system that its Python runs on.

        A wheel may carry libraries for several. Its extensions then tell, or else its tags, and a
        wheel for any platform is taken to run here.
        """
        formats = {node.binary.format for node in self.libraries}
        if len(formats) > 1:
            formats = {node.binary.format for node in self.libraries if node.is_extension}
        if len(formats) == 1 or not self.libraries:
            return min(formats, default="elf")
        metadata = self.distribution.metadata
        platform = min((metadata.platforms if metadata else set()) - {"any"}, default=sys.platform)
        if platform.startswith(("macosx", "darwin")):
            return "macho"
        return "pe" if platform.startswith("win") else "elf"

    def _read_data(self, member: str) -> bytes:
        found = self.distribution.members.get(member)
        if found is None or found.size > _LARGEST_DATA:
            return b""
        return self.distribution.contents.texts([member])[member]

    def route_to(self, member: str) -> Route | None:
        """Return how a public module's import leads to a module or an extension, if any does."""
        details, name = self.distribution.details, module_name(installed_path(member))
        if "." not in name and is_public(name):
            return Route(name)
        if member in self.extensions:
            from_the_top = details.get(
                "extensions from the top",
                dict[str, str],
                lambda: imported_from_the_top(self.tree, self.extensions),
            )
            if member in from_the_top:
                return Route(from_the_top[member])
        found = details.get(
            ("route", member), list[Route], lambda: [*filter(None, [find_route(self.tree, member)])]
        )
        return found[0] if found else None

    @cached_property
    def extensions(self) -> frozenset[str]:
        """The members that are extension modules."""
        return frozenset(node.member for node in self.libraries if node.is_extension)

    @cached_property
    def lasting_flags(self) -> list[Load]:
        """Its calls of `sys.setdlopenflags` that stay in force for whoever imports next."""
        if self.seen_global is not None or not self.source_index.sets_import_flags:
            return []
        return [load for load in self.loads if "*" in load.names]

    @cached_property
    def has_startup_file(self) -> bool:
        return any(member.endswith(".pth") for member in self.distribution.sources)

    @cached_property
    def imports(self) -> frozenset[str]:
        """The top-level modules of other packages that importing this one is sure to import."""
        sources = self.distribution.sources
        details = self.distribution.details
        return frozenset(details.get("imports", list[str], lambda: imported_packages(sources)))

    @cached_property
    def python_modules(self) -> frozenset[str]:
        """The top-level modules that it has Python source for."""
        sources = (name for name in self.distribution.sources if not name.endswith(".pth"))
        return frozenset(map(top_level_module, sources))

    @cached_property
    def modules(self) -> frozenset[str]:
        """The top-level modules that it installs."""
        return self.python_modules | {top_level_module(node.member) for node in self.libraries}

    @cached_property
    def displaced(self) -> frozenset[str]:
        """The libraries that are installed as links into a store, and opened where they really lie.

        Their $ORIGIN is in the store, which has a folder for each wheel, so their run paths lead
        to no other package. uv's symlink mode installs this way.
        """
        links = self.distribution.links & {node.member for node in self.libraries}
        resolving = (load for load in self.loads if load.resolves_links) if links else ()
        return frozenset(m for load in resolving for m in load.libraries if m in links)

    @cached_property
    def is_musl(self) -> bool:
        metadata = self.distribution.metadata
        tags = metadata.tags if metadata else ()
        return any(tag.platform.startswith("musllinux") for tag in tags) or any(
            name.startswith("libc.musl-") for node in self.loadable for name in node.binary.needed
        )

    @cached_property
    def top_level(self) -> frozenset[str]:
        """What it puts directly into site-packages."""
        return frozenset(installed_path(m).partition("/")[0] for m in self.distribution.members)


@dataclass(eq=False)
class Node:
    """One binary of a package, as a node of the link graph."""

    package: Package
    native: Native
    _strong_exports: dict[str, list[str]] = field(default_factory=dict, repr=False)

    @property
    def member(self) -> str:
        return self.native.member

    @property
    def binary(self) -> Binary:
        return self.native.binary

    @cached_property
    def machine(self) -> Machine:
        return self.binary.format, self.binary.arch

    @property
    def file(self) -> str:
        return posixpath.basename(self.member)

    @property
    def size(self) -> int | None:
        """The size of its file. None for a loose file, which is no member of anything."""
        member = self.package.distribution.members.get(self.member)
        return member.size if member else None

    @property
    def digest(self) -> str:
        """The hash of its file."""
        distribution, member = self.package.distribution, self.member
        key = ("digest", member)
        return distribution.details.get(key, str, lambda: distribution.contents.digest(member))

    @property
    def name(self) -> str:
        """What other binaries call it in their list of needed libraries."""
        return self.file.lower() if self.binary.format == "pe" else self.binary.soname or self.file

    @property
    def known_as(self) -> str | None:
        """The needed name that it answers once it has been opened by its path, if there is one.

        A library that a search has found also answers the name that was searched for.
        """
        if self.binary.format == "pe":
            return self.name
        soname = self.binary.soname
        # musl takes no notice of sonames.
        return None if self.package.is_musl or is_from_origin(soname or "") else soname

    @property
    def module(self) -> str:
        return self.file.partition(".")[0]

    @cached_property
    def is_extension(self) -> bool:
        """Whether Python can import it under its file's name."""
        module = self.module
        if module == "__init__":
            module = posixpath.basename(posixpath.dirname(self.member))
        return f"PyInit_{module}" in self.exports or f"PyModExport_{module}" in self.exports

    @cached_property
    def promotes_inline_code(self) -> bool:
        """Link-time optimisation makes inline copies strong. Those of `std` give that away."""
        return any(s.binding == "global" and owner(s.name) == "std" for s in self.exports)

    @cached_property
    def exports(self) -> Exports:
        return self.binary.exports

    @cached_property
    def imports(self) -> dict[str, list[Symbol]]:
        """By name, the imports that the loader looks up for it."""
        binary = self.binary
        found: dict[str, list[Symbol]] = {}
        for symbol in binary.imports:
            if symbol.relocated or binary.format == "macho":
                found.setdefault(symbol.name, []).append(symbol)
        return found

    def strong_exports(self, part: str) -> list[str]:
        """Return, sorted, the strong exports that hold a text, such as a namespace's name."""
        if part not in self._strong_exports:
            # Mangling abbreviates `std`.
            symbols = self.exports if part == "std" else self.exports.containing(part)
            self._strong_exports[part] = sorted(s.name for s in symbols if s.binding == "global")
        return self._strong_exports[part]

    def references(self, names: Set[str]) -> dict[str, list[Symbol]]:
        """Return the symbols of these names that the loader looks up for it, by name.

        They are its imports, and the exports that it uses through a relocation.
        """
        found: dict[str, list[Symbol]] = {}
        if self.binary.format != "pe":
            for name in self.exports.among(names):
                if own := [symbol for symbol in self.exports.named(name) if symbol.relocated]:
                    found[name] = own
            for name in self.imports.keys() & names:
                found[name] = [*found.get(name, ()), *self.imports[name]]
        return found


def top_level_module(member: str) -> str:
    return installed_path(member).partition("/")[0].partition(".")[0]


def is_from_origin(name: str) -> bool:
    """Return whether a needed name is a path from its user, and so names another file for each."""
    return name.startswith(("$ORIGIN", "${ORIGIN}", "@loader_path", "@executable_path"))
