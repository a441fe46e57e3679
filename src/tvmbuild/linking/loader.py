"""A model of the dynamic loader: what an import brings in, and whose copy each reference gets.

It follows glibc, and dyld and musl where they differ. tests/linking/ compares it with glibc.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from itertools import chain, islice
from typing import NamedTuple

from tvmbuild.binary import Symbol
from tvmbuild.linking.dlopen_calls import DlopenCall, Mode, When, from_python
from tvmbuild.linking.graph import LinkGraph, LinkMap
from tvmbuild.linking.packages import Machine, Node, Package
from tvmbuild.pysource.loads import Load

Names = Mapping[Node, Collection[str]]

_ALWAYS: tuple[When, ...] = ("startup", "import")
_FOR_A_DEPENDENT: tuple[When, ...] = (*_ALWAYS, "extension")
_EVERYTHING: tuple[When, ...] = (*_FOR_A_DEPENDENT, "later", "unseen")


class Definition(NamedTuple):
    library: Node
    symbol: Symbol


class Binding(NamedTuple):
    """A reference that gets another package's definition, not the one that it was linked with."""

    user: Node
    meant: Definition
    bound: Definition


class Arrival(NamedTuple):
    """How a library came into the process, which settles where its symbols are sought."""

    call: DlopenCall
    importer: Package | None
    """The package whose import made that call."""
    group: int
    """The index of that call among the calls of the process."""
    earlier_globals: int
    """How many libraries the global scope held at the time."""


def is_one_per_process(found: Definition) -> bool:
    """STB_GNU_UNIQUE and Mach-O's weak definitions are shared by libraries that are not global."""
    return found.symbol.binding == ("unique" if found.library.binary.format == "elf" else "weak")


class Process:
    """One process, in which libraries are opened and packages are imported.

    `hidden` and `protected` give symbols of some libraries that visibility, as sealing would. With
    `at_worst`, each library that may be opened globally is.
    """

    def __init__(
        self,
        graph: LinkGraph,
        *,
        hidden: Names | None = None,
        protected: Names | None = None,
        at_worst: bool = False,
    ) -> None:
        self._graph, self._at_worst = graph, at_worst
        self._hidden, self._protected = hidden or {}, protected or {}
        self.link_map = LinkMap(graph)
        self.arrivals: dict[Node, Arrival] = {}
        """Of every loaded library, in the order of relocation."""
        self.global_scope: dict[Node, DlopenCall] = {}
        """In the order of lookup, each with the call that put it there."""
        self._groups: list[Collection[Node]] = []
        """For each call so far, the search list of the library that it opened."""
        self._imported: set[tuple[Package, tuple[When, ...]]] = set()
        self._importing: list[Package] = []
        self._made: set[tuple[Node, Mode]] = set()
        self._import_flags: list[tuple[Load, Package]] = []
        """The calls of `sys.setdlopenflags` that were never undone, each with its package."""
        self._unique: dict[tuple[Machine, str], Definition] = {}

    def fork(self) -> "Process":
        """Return a process that has loaded what this one has, and goes on by itself."""
        child = copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | list | set):
                setattr(child, name, copy(value))
        child.link_map = self.link_map.fork()
        return child

    def dlopen(self, library: Node, mode: Mode) -> None:
        self._open(DlopenCall(library, mode, "import"))

    def start(self) -> None:
        """Make the calls of the .pth files, as Python does before it runs anything else."""
        for package in self._graph.packages:
            if package.has_startup_file:
                self._import(package, ("startup",))

    def import_package(self, package: Package) -> None:
        """Open all that a package can open, after the packages that it cannot do without."""
        self._import(package, _EVERYTHING)

    def bind(self, user: Node, symbol: Symbol) -> Definition | None:
        """Return the definition that a reference gets, or None if no loaded library has one.

        A call that is bound lazily is taken to be made now, after everything has been loaded.
        """
        return self._bind(user, symbol, self.scope(user, now=self.is_deferred(user, symbol)))

    def is_deferred(self, user: Node, symbol: Symbol) -> bool:
        """Return whether a library's calls of a symbol are bound only when first made."""
        is_lazy = self.arrivals[user].call.mode.lazy and not user.binary.bind_now
        return is_lazy and symbol.uses != "address" and not user.package.is_musl

    def look_up(self, reference: Symbol, scope: Iterable[Node]) -> Definition | None:
        """Return the first definition in a scope that suits a reference, be it weak or strong."""
        name = reference.name
        for library in filter(self._graph.definers.of(name).__contains__, scope):
            for symbol in library.exports.named(name):
                if _suits(reference, symbol, library) and name not in self._hidden.get(library, ()):
                    return Definition(library, symbol)
        return None

    def _import(self, package: Package, moments: tuple[When, ...]) -> None:
        if package in self._importing or (package, moments) in self._imported:
            return
        self._imported.add((package, moments))
        self._importing.append(package)
        graph = self._graph
        for other in graph.prerequisites(package) if "extension" in moments else ():
            self._import(other, _FOR_A_DEPENDENT)
        for step in graph.import_steps(package, moments):
            if isinstance(step, Package):
                self._import(step, _ALWAYS)
            elif step.when == "extension" and self._import_flags:
                load, setter = self._import_flags[-1]
                self._open(from_python(load, step.library, setter))
            else:
                self._open(step)
        lasting = (load for load in package.lasting_flags if load.when in moments)
        self._import_flags += [(load, package) for load in lasting]
        self._importing.pop()

    def _open(self, call: DlopenCall) -> None:
        root, mode = call.library, call.mode
        if call.doubt and self._at_worst:
            mode = mode._replace(is_global=True)
        if (root, mode) in self._made:
            return
        self._made.add((root, mode))
        if call.load and call.load.by_name:
            root = self.link_map.find(root.machine, root.file, root) or root
        new = self.link_map.load(root)
        group = self.link_map.search_list(root)
        self._groups.append(group)
        importer = self._importing[-1] if self._importing else None
        arrival = Arrival(call, importer, len(self._groups) - 1, len(self.global_scope))
        self.arrivals.update(dict.fromkeys(self._dependencies_first(root, group, new), arrival))
        # dyld hides only the image that is opened locally, and not those that it needs.
        shown = (
            group if mode.is_global else list(group)[1:] if root.binary.format == "macho" else ()
        )
        for library in shown:
            self.global_scope.setdefault(library, call)

    def _dependencies_first(
        self, root: Node, group: Collection[Node], new: Collection[Node]
    ) -> Iterator[Node]:
        """Yield the new libraries in the order in which glibc relocates them."""
        if len(new) < 2:
            yield from new
            return
        waiting = set(new) - {root}
        stack = [(root, iter([*group][::-1]))]
        while stack:
            user, needs = stack[-1]
            if library := next((node for node in needs if node in waiting), None):
                waiting.remove(library)
                stack.append((library, iter(self.link_map.needs(library))))
            else:
                stack.pop()
                yield user

    def scope(self, user: Node, *, now: bool) -> Iterator[Node]:
        """Return the libraries in which its references are sought: now, or while it was opened."""
        arrival = self.arrivals[user]
        first = self._groups[arrival.group]
        shared = islice(self.global_scope, None if now else arrival.earlier_globals)
        if arrival.call.mode.deepbind and not user.package.is_musl:
            scope = chain(first, shared)
        else:
            scope = chain([user] if user.binary.symbolic else (), shared, first)
        if now:
            later = (group for group in self._groups[arrival.group + 1 :] if user in group)
            scope = chain(scope, chain.from_iterable(later))
        if self._graph.has_several_machines or user.binary.kind != "library":
            return (node for node in scope if node.machine == user.machine)
        return scope

    def _bind(self, user: Node, symbol: Symbol, scope: Iterable[Node]) -> Definition | None:
        name = symbol.name
        if symbol in user.exports.named(name) and (
            symbol.visibility != "default"
            or name in self._hidden.get(user, ())
            or name in self._protected.get(user, ())
        ):
            return Definition(user, symbol)
        if symbol.library and user.binary.format == "macho":
            # In a two-level namespace an import names its library.
            edges = self.link_map.edges[user]
            named = (e.library for e in edges if e.library and e.name == symbol.library)
            scope = chain.from_iterable(map(self.link_map.search_list, named))
        found = self.look_up(symbol, scope)
        if found and found.symbol.binding == "unique" and not user.package.is_musl:
            return self.first_unique(user.machine, name) or found
        return found

    def first_unique(self, machine: Machine, name: str) -> Definition | None:
        """Return the first STB_GNU_UNIQUE definition of a name that any lookup has found.

        glibc gives it to every later lookup that finds another. A protected reference keeps its own
        definition, but is looked up all the same, and so can be the first.
        """
        if (machine, name) not in self._unique:
            users = self._graph.references_to(name)
            lookups = (
                self.look_up(symbol, self.scope(user, now=False))
                for user in filter(users.__contains__, self.arrivals)
                if user.machine == machine and name not in self._hidden.get(user, ())
                for symbol in users[user]
            )
            if first := next((d for d in lookups if d and d.symbol.binding == "unique"), None):
                self._unique[machine, name] = first
        return self._unique.get((machine, name))


def _suits(reference: Symbol, definition: Symbol, library: Node) -> bool:
    """Return whether a definition's symbol version suits a reference.

    A definition with no version suits any reference. A reference with no version takes the default
    version, or the library's oldest.
    """
    if definition.version in (None, reference.version):
        return True
    is_oldest = (definition.version,) == library.binary.versions_defined[:1]
    return reference.version is None and (definition.default_version or is_oldest)
