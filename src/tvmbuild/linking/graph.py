"""The link graph: for each library that a binary needs, the file that the loader takes."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from packaging.utils import canonicalize_name

from tvmbuild.binary import Symbol
from tvmbuild.linking import search_path
from tvmbuild.linking.contested_names import ContestedNames
from tvmbuild.linking.definers import Definers
from tvmbuild.linking.dlopen_calls import DlopenCall, When, dlopen_calls_of
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution
from tvmbuild.linking.packages import Machine, Node, Package, is_from_origin
from tvmbuild.platforms import markers


class Edge(NamedTuple):
    """One needed library of one binary."""

    user: Node
    name: str
    library: Node | None
    preloaded: bool
    """No run path leads to the library, so Python code must have loaded it beforehand."""
    tried: Sequence[str]
    """The paths at which the loader looks for it."""
    displaced: bool = False
    """The user is loaded from outside the environment. See `Package.displaced`."""

    @property
    def is_internal(self) -> bool:
        """Whether the loader finds it, unaided, in the user's own package."""
        library = None if self.preloaded else self.library
        return library is not None and library.package is self.user.package


class LinkGraph:
    """The binaries of the packages of one run, and what holds for them in any order of import."""

    def __init__(self, packages: Sequence[Package], stand_ins: Sequence[Node] = ()) -> None:
        self.packages, self.stand_ins = packages, stand_ins
        """A stand-in is a library that the machine must supply, made up from what is known."""
        self.at: dict[str, list[Node]] = defaultdict(list)
        """By installed path. Two packages can install a file at the same one."""
        self._named: dict[str, list[Node]] = defaultdict(list)
        self._edges: dict[Package, dict[Node, dict[str, Edge]]] = {}
        self._closures: dict[Node, dict[Node, None]] = {}
        self._dlopen_calls: dict[Package, list[DlopenCall]] = {}
        self._prerequisites: dict[Package, list[Package]] = {}
        self._required: dict[Package, list[Package]] = {}
        self._unlinked: dict[Node, list[Symbol]] = {}
        self.search = cache(self._search)
        self.references_to = cache(self._references_to)
        self.supplier = cache(self._supplier)
        self.import_steps = cache(self._import_steps)
        self._projects: dict[str, list[Package]] = defaultdict(list)
        for package in packages:
            if metadata := package.distribution.metadata:
                self._projects[metadata.name].append(package)
        for node in (*(node for package in packages for node in package.loadable), *stand_ins):
            self.at[search_path.location(node.member)].append(node)
            for name in {_key(node, node.member), _key(node, node.name)}:
                self._named[name].append(node)

    def namesakes(self, user: Node, name: str) -> list[Node]:
        """Return the libraries whose file name or soname is the one needed, wherever they lie."""
        return [n for n in self._named.get(_key(user, name), ()) if n.machine == user.machine]

    def of_project(self, name: str) -> list[Package]:
        """Return the packages of the run that are releases of a project, by its normalized name."""
        return self._projects.get(name, [])

    def edges(self, node: Node) -> Iterable[Edge]:
        """Return an edge for each library that a binary needs.

        A library with no run path of its own is sound if it is found by way of a binary that
        needs it: through that one's DT_RPATH, or because that one has loaded it already.
        """
        if node.package not in self._edges:
            self._edges[node.package] = self._resolve(node.package)
        return self._edges[node.package].get(node, {}).values()

    def closure(self, root: Node) -> dict[Node, None]:
        """Return a binary and all that loading it may bring in, nearest first."""
        if root not in self._closures:
            self._closures[root] = _breadth_first(root, self._may_load)
        return self._closures[root]

    def users(self, library: Node) -> list[Node]:
        """Return the binaries of its own package that need a library, directly or not."""
        own = library.package.loadable
        return [node for node in own if node is not library and library in self.closure(node)]

    def _supplier(self, user: Node, name: str) -> Node | None:
        """Return the library that answers a name if the user's package loads it beforehand."""
        ours = user.package
        for node in sorted(self.namesakes(user, name), key=lambda node: node.package is not ours):
            theirs = node.package
            answers = node.known_as == (name.lower() if node.binary.format == "pe" else name) or (
                theirs is not ours and any(name in n.binary.needed for n in theirs.libraries)
            )
            if answers and (theirs is ours or self.depends(ours, theirs)):
                return node
        return None

    def depends(self, package: Package, other: Package) -> bool:
        """Return whether a package can count on another, because it requires or imports it."""
        return (
            other in self.required(package)
            or is_ffi_distribution(other.distribution)
            or not (package.distribution.metadata and other.distribution.metadata)
            or not package.imports.isdisjoint(other.modules)
        )

    def required(self, package: Package) -> list[Package]:
        """Return the packages that its Requires-Dist names, and all that those always require."""
        if package not in self._required:
            found = self._required[package] = [p for p in self.packages if package.requires(p)]
            machine = package.loadable[0].machine if package.loadable else ("elf", "x86_64")
            for other in found:
                metadata = other.distribution.metadata
                for line in metadata.requires if metadata else ():
                    new = [
                        p for p in self.of_project(canonicalize_name(line.name)) if p not in found
                    ]
                    found += new if new and markers.applies_on(line, *machine) else []
        return self._required[package]

    def installers(self, modules: Iterable[str]) -> list[Package]:
        """Return the packages that install these top-level modules."""
        return [package for module in modules for package in self._by_module.get(module, ())]

    def dlopen_calls(self, package: Package) -> list[DlopenCall]:
        """Return the calls of dlopen that using a package can make, in order."""
        if package not in self._dlopen_calls:
            self._dlopen_calls[package] = dlopen_calls_of(package, self)
        return self._dlopen_calls[package]

    @cached_property
    def contested_names(self) -> ContestedNames:
        libraries = (node for package in self.packages for node in package.libraries)
        return ContestedNames(self.definers, (*libraries, *self.stand_ins))

    def can_collide(self, package: Package) -> bool:
        """Return whether a global load of a package's library could take another's references."""
        if len(self.packages) < 2:
            return False
        users = [node for other in self.packages for node in other.libraries]
        loaded = dict.fromkeys(node for own in package.libraries for node in self.closure(own))
        return any(self.contested_names.can_take_over(node, users) for node in loaded)

    def _import_steps(
        self, package: Package, moments: Collection[When]
    ) -> list[Package | DlopenCall]:
        """Return its calls at these moments, each after the packages that it has imported."""
        steps: list[Package | DlopenCall] = []
        modules: set[str] = set()
        for call in self.dlopen_calls(package):
            if call.when in moments:
                new = (
                    [module for module in call.load.after if module not in modules]
                    if call.load
                    else []
                )
                modules.update(new)
                steps += (*self.installers(new), call)
        return steps

    def prerequisites(self, package: Package) -> list[Package]:
        """Return the packages that must be imported before this one, for libraries or symbols."""
        if package not in self._prerequisites:
            edges = (edge for node in package.libraries for edge in self.edges(node))
            found = [edge.library.package for edge in edges if edge.library]
            wanted = {s.name for node in package.libraries for s in self.unlinked_imports(node)}
            found += [p for p in self.global_definers(wanted) if self.depends(package, p)]
            self._prerequisites[package] = [p for p in dict.fromkeys(found) if p is not package]
        return self._prerequisites[package]

    def imported_by(self, package: Package) -> list[Package]:
        """Return the packages that importing this one is sure to import, however indirectly."""
        found = [package]
        for one in found:
            direct = (*self.prerequisites(one), *self.installers(sorted(one.imports)))
            found += [other for other in dict.fromkeys(direct) if other not in found]
        return found[1:]

    def unlinked_imports(self, node: Node) -> list[Symbol]:
        """Return the imports that name no library, and that none of its own libraries defines."""
        if node not in self._unlinked:
            closure = self.closure(node)
            # With no relocation nothing is looked up, as with libstdc++'s `ios_base_library_init`.
            imports = (s for s in node.binary.imports if s.relocated or node.binary.format != "elf")
            found = {s.name: s for s in imports if s.library is None and s.binding != "weak"}
            self._unlinked[node] = [
                symbol
                for name, symbol in found.items()
                if not name.startswith(("Py", "_Py"))
                and not any(n in closure and name in n.exports for n in self.definers.of(name))
            ]
        return self._unlinked[node]

    def global_definers(self, names: set[str]) -> list[Package]:
        """Return the packages that may put a definition of one of the names in the global scope."""
        definers = {
            node
            for name in names
            for node in self.definers.of(name)
            if name in node.exports and node in node.package.libraries
        }
        return [
            package
            for package in self.packages
            if definers
            and any(
                (one.mode.is_global or one.doubt)
                and not definers.isdisjoint(self.closure(one.library))
                for one in self.dlopen_calls(package)
            )
        ]

    @cached_property
    def definers(self) -> Definers:
        loadable = (node for package in self.packages for node in package.loadable)
        return Definers((*loadable, *self.stand_ins))

    @cached_property
    def has_several_machines(self) -> bool:
        return len({node.machine for package in self.packages for node in package.libraries}) > 1

    def _references_to(self, name: str) -> dict[Node, list[Symbol]]:
        """Return the symbols of this name that the loader looks up, for each binary with any."""
        nodes = (node for package in self.packages for node in package.loadable)
        users = (*self.definers.of(name), *(node for node in nodes if name in node.imports))
        return {node: own for node in users if (own := node.references({name}).get(name))}

    @cached_property
    def _by_module(self) -> dict[str, list[Package]]:
        found = defaultdict(list)
        for package in self.packages:
            for module in package.modules:
                found[module].append(package)
        return found

    def _search(
        self, user: Node, inherited: tuple[str, ...]
    ) -> tuple[tuple[str, ...], list[tuple[str, Sequence[str], Node | None]]]:
        """Return the DT_RPATH that a binary hands down, and its search for each needed library.

        A search is the name, the paths that are tried, and the library at the first that has one.
        """
        rpath, folders = search_path.folders(user, [*inherited])
        tried = ((name, search_path.candidates(name, user, folders)) for name in user.binary.needed)
        return tuple(rpath), [(name, paths, self._first_at(paths, user)) for name, paths in tried]

    def _first_at(self, paths: Sequence[str], user: Node) -> Node | None:
        for path in paths:
            if there := [n for n in self.at.get(path, ()) if n.machine == user.machine]:
                return min(there, key=lambda node: node.package is not user.package)
        return None

    def _may_load(self, user: Node) -> Iterable[Node]:
        for edge in self.edges(user):
            found = None if edge.preloaded else edge.library
            yield from [found] if found else self.namesakes(user, edge.name)

    def _resolve(self, package: Package) -> dict[Node, dict[str, Edge]]:
        """Load each binary into a process of its own, starting from those that nothing needs."""
        needed = {posixpath.basename(name) for n in package.loadable for name in n.binary.needed}
        found: dict[Node, dict[str, Edge]] = {}
        reached: set[Node | None] = set()
        for root in sorted(package.loadable, key=lambda n: posixpath.basename(n.member) in needed):
            if root in reached:
                continue
            link_map = LinkMap(self)
            for node in (node for node in link_map.load(root) if node.package is package):
                best = found.setdefault(node, {})
                for edge in link_map.edges[node]:
                    if edge.is_internal:
                        reached.add(edge.library)
                    if edge.name not in best or not best[edge.name].is_internal:
                        best[edge.name] = edge
        return found


class LinkMap:
    """The binaries that are loaded in one process. Only this class follows DT_NEEDED."""

    def __init__(self, graph: LinkGraph) -> None:
        self._graph = graph
        self._loaded_as: dict[tuple[Machine, str], Node] = {}
        self._search_lists: dict[Node, dict[Node, None]] = {}
        self.edges: dict[Node, list[Edge]] = {}
        """Of every loaded binary, in the order of loading."""

    def fork(self) -> "LinkMap":
        child = LinkMap(self._graph)
        child._loaded_as |= self._loaded_as
        child._search_lists |= self._search_lists
        child.edges |= self.edges
        return child

    def load(self, root: Node) -> list[Node]:
        """Load a binary and what it needs, breadth first, and return those that are new."""
        if root in self.edges:
            return []
        queue: list[tuple[Node, tuple[str, ...], bool]] = []
        preloaded: set[Node] = set()

        def enter(node: Node, inherited: tuple[str, ...], displaced: bool) -> None:
            if node not in self.edges:
                self.edges[node] = []
                if node.known_as:
                    self._loaded_as.setdefault((node.machine, node.known_as), node)
                queue.append((node, inherited, displaced or node.member in node.package.displaced))

        enter(root, (), False)
        for user, inherited, displaced in queue:
            rpath, searches = self._graph.search(user, inherited)
            for name, tried, on_path in searches:
                if displaced and on_path and on_path.package is not user.package:
                    on_path = None
                library = self.find(user.machine, name, on_path)
                if library is None and (library := self._graph.supplier(user, name)):
                    preloaded.add(self.find(user.machine, name, library) or library)
                is_preloaded = library in preloaded and library is not on_path
                self.edges[user].append(Edge(user, name, library, is_preloaded, tried, displaced))
                if library and is_preloaded:
                    enter(library, (), False)
                elif library:
                    enter(library, rpath, displaced)
        return [node for node, _, _ in queue]

    def find(self, machine: Machine, name: str, on_path: Node | None) -> Node | None:
        """Return the library that a name gets: one that answers it already, or else `on_path`."""
        key = machine, name.lower() if machine[0] == "pe" else name
        if on_path and not is_from_origin(name):
            self._loaded_as.setdefault(key, on_path)
        return self._loaded_as.get(key, on_path)

    def needs(self, user: Node) -> list[Node]:
        """Return the libraries that a loaded binary got for those that it names."""
        return [edge.library for edge in self.edges[user] if edge.library]

    def search_list(self, root: Node) -> dict[Node, None]:
        """Return a loaded binary and all that it needs, in the order that symbols are sought."""
        if root not in self._search_lists:
            self._search_lists[root] = _breadth_first(root, self.needs)
        return self._search_lists[root]


def _breadth_first(root: Node, needs: Callable[[Node], Iterable[Node]]) -> dict[Node, None]:
    queue, seen = [root], {root: None}
    for user in queue:
        for library in needs(user):
            if library not in seen:
                seen[library] = None
                queue.append(library)
    return seen


def _key(node: Node, name: str) -> str:
    file = posixpath.basename(name)
    return file.lower() if node.binary.format == "pe" else file
