"""Where an object of the C++ runtime is set up by a package's old copy, and used by the machine's.

libstdc++ keeps the layout of its classes, but GCC 10 has changed what `std::random_device` holds in
it. A library that exports an older `_M_init` leaves there what the newer `_M_getval` then calls.
"""

from collections.abc import Iterator
from functools import cache, partial

from tvmbuild.binary import Binary, Symbol, search, strings
from tvmbuild.dists.distribution import Native
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.loader import Binding, Definition, Process
from tvmbuild.linking.machine_code import kept
from tvmbuild.linking.packages import Node, Package

_RUNTIME = "libstdc++.so.6"
_SET_UP = "_ZNSt13random_device7_M_initERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_SET_UP_FOR_OLD_STRINGS = "_ZNSt13random_device7_M_initERKSs"
"""The machine's copy of this one only calls `_SET_UP`, through its own PLT."""
_USE = "_ZNSt13random_device9_M_getvalEv"
_SINCE_GCC_10 = b"unsupported token"
"""Only the newer `_M_init` has this message."""


class RuntimeSplits:
    """Finds the libraries whose `std::random_device` is split between two runtimes."""

    def __init__(self, graph: LinkGraph) -> None:
        self._graph = graph
        libraries = [node for package in graph.packages for node in package.libraries]
        self._users = [node for node in libraries if _USE in node.imports]
        self._old_copies = list(filter(_exports_old_copy, libraries)) if self._users else []
        self._runtime_of = cache(_stand_in)

    def orders(self) -> Iterator[tuple[Package, Package]]:
        """Yield each order of import in which that may happen."""
        for copy in self._old_copies:
            others = (user.package for user in self._users if user.package is not copy.package)
            yield from ((copy.package, other) for other in others)

    def binding_of(self, process: Process, user: Node) -> Binding | None:
        """Return the binding by which a library gets the old `_M_init` alone, if it does."""
        if not self._old_copies or _USE not in user.imports:
            return None
        if process.bind(user, user.imports[_USE][0]):
            return None
        for name in (name for name in (_SET_UP, _SET_UP_FOR_OLD_STRINGS) if name in user.imports):
            symbol = user.imports[name][0]
            bound = process.bind(user, symbol)
            if bound is None and name == _SET_UP_FOR_OLD_STRINGS:
                bound = self._bound_by_runtime(process)
            if bound and bound.library in self._old_copies:
                return Binding(user, Definition(self._runtime_of(user), symbol), bound)
        return None

    def _bound_by_runtime(self, process: Process) -> Definition | None:
        """Return the package's definition that libstdc++ itself gets for `_SET_UP`, if any.

        It is looked up in the scope of whatever first needed libstdc++, even a local one.
        """
        first = next((node for node in process.arrivals if _RUNTIME in node.binary.needed), None)
        if first is None:
            return None
        # A package that this one imports may well have loaded libstdc++ before.
        earlier = self._graph.imported_by(first.package)
        extensions = (n for package in earlier for n in package.libraries if n.is_extension)
        if any(_RUNTIME in node.binary.needed for node in extensions):
            return None
        root = process.arrivals[first].call.library
        return process.look_up(Symbol(_SET_UP), _ahead_of_runtime(process, root))


def is_split(binding: Binding) -> bool:
    """Return whether a binding is one that `RuntimeSplits` has found."""
    return binding.meant.symbol.name in (_SET_UP, _SET_UP_FOR_OLD_STRINGS)


def _ahead_of_runtime(process: Process, root: Node) -> Iterator[Node]:
    """Yield the libraries that come before libstdc++ in a breadth-first search from the root."""
    if root not in process.arrivals:
        return
    yield root
    for user in process.link_map.search_list(root):
        for edge in process.link_map.edges[user]:
            if edge.name == _RUNTIME:
                return
            if edge.library:
                yield edge.library


def _exports_old_copy(library: Node) -> bool:
    if _SET_UP not in library.exports and _SET_UP_FOR_OLD_STRINGS not in library.exports:
        return False
    is_member = library.member in library.package.distribution.members
    return is_member and kept("old runtime", [library], (), bool, partial(_is_old, library))


def _is_old(library: Node) -> bool:
    with library.package.distribution.contents.image(library.member) as image:
        literals = strings.literal_ranges(library.binary, image)
        return not search.present(image, [_SINCE_GCC_10], literals)


def _stand_in(user: Node) -> Node:
    """Return a node that stands for the machine's libstdc++, which is not read."""
    binary = user.binary
    bare = Binary("elf", "library", binary.arch, binary.bits, binary.byte_order, soname=_RUNTIME)
    return Node(user.package, Native(_RUNTIME, bare))
