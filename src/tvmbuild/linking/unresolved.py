"""The imports that nothing supplies when a package is imported, and who should have."""

import re
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import owner
from tvmbuild.linking import suppliers
from tvmbuild.linking.families import runtimes
from tvmbuild.linking.graph import Edge
from tvmbuild.linking.orders import Processes
from tvmbuild.linking.packages import Node
from tvmbuild.platforms import system_symbols
from tvmbuild.platforms.system_symbols import SystemSymbol

_TWO_WORDS = re.compile(r"_*(?:(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)\d*_*){2}")
_FIRST_WORD = re.compile(r"_*([A-Z]+(?![a-z])|[A-Z]?[a-z]+\d*)")


class Unresolved(NamedTuple):
    """An import that no library of the run defines where its user would look."""

    symbol: Symbol
    expected: Node | None = None
    """The library that should define it: the one that its version requirement names, or else one
    that exports the same namespace."""
    nearest: str = ""
    """The export of `expected` whose name is most alike."""
    system: SystemSymbol | None = None
    """The system's library that has it."""
    is_linked: bool = True
    """False if nothing brings that system library into the process."""
    is_late: bool = False
    """`expected` has it, but is loaded only after the library that needs it."""


def find(
    processes: Processes, user: Node, is_there: Callable[[Edge], bool]
) -> Iterator[Unresolved]:
    """Yield the imports of a library that are left to the system, or to nobody.

    `is_there` tells whether the machine has a library that the run lacks. What such a library
    exports is mostly unknown, so beside one only an import that another library owes is yielded.
    """
    graph = processes.graph

    def is_left_to_machine(edge: Edge) -> bool:
        """A neighbour's stub has the driver's soname, and stands in only if it has been loaded."""
        if edge.library is None:
            return True
        return edge.preloaded and is_there(edge) and not suppliers.is_preloaded(graph, edge)

    named = {edge.name: edge.library for edge in graph.edges(user)}
    owed = [
        symbol
        for symbol in user.binary.imports
        if symbol.binding != "weak"
        and (symbol.relocated or user.binary.format != "elf")
        and (library := named.get(symbol.library or ""))
        and not any(own.version == symbol.version for own in library.exports.named(symbol.name))
    ]
    unlinked = graph.unlinked_imports(user) if user.binary.format != "pe" else []
    if user.binary.format == "pe":
        yield from (Unresolved(symbol, named[symbol.library or ""]) for symbol in owed)
        return
    # These tests come first, since playing the import evaluates the package's Python.
    if not (owed or unlinked):
        return
    needed = [e for node in graph.closure(user) for e in graph.edges(node) if is_left_to_machine(e)]
    if not all(map(is_there, needed)):
        return
    if user not in (process := processes.alone(user.package)).arrivals:
        return
    scope = list(dict.fromkeys(process.scope(user, now=True)))
    external = (edge for node in scope for edge in graph.edges(node) if edge.library is None)
    linked = {edge.name for edge in external} | system_symbols.IN_EVERY_PYTHON
    unlisted = {edge.name for edge in needed if not system_symbols.is_listed(edge.name)}
    is_all_known = user.binary.format == "elf" and not unlisted
    nearest = _Nearest([node for node in scope if node is not user])
    is_on_import = process.arrivals[user].call.when == "import"
    for symbol in (*owed, *unlinked):
        if found := process.look_up(symbol, scope):
            is_own = is_on_import and found.library.package is user.package
            if is_own and not process.bind(user, symbol):
                yield Unresolved(symbol, found.library, is_late=True)
            continue
        if symbol.library:
            if symbol.library not in unlisted:
                yield Unresolved(symbol, named[symbol.library])
        elif system := _in_system(symbol.name, user):
            yield Unresolved(symbol, system=system, is_linked=system.library in linked)
        elif user.binary.format != "elf" and runtimes.is_cxx(symbol.name):
            continue
        elif is_all_known:
            expected, like = nearest(symbol.name) or (None, "")
            yield Unresolved(symbol, expected, like)
        elif (alike := nearest(symbol.name)) and alike[0].package is not user.package:
            is_linked = alike[0] in graph.closure(user) or user.binary.format != "elf"
            if not _may_be_the_machines(symbol.name, unlisted, is_linked=is_linked):
                yield Unresolved(symbol, *alike)


def _may_be_the_machines(name: str, libraries: Collection[str], *, is_linked: bool) -> bool:
    """Return whether one of the machine's libraries may have a name that is like a neighbour's.

    A stub or a static copy gives a neighbour names like the driver's. So a library that is named
    for the symbol, as libcuda is for `cuInit`, comes first; and a C name, which has no namespace to
    tell its owner, is asked only of a neighbour that the user links.
    """
    if not libraries:
        return False
    is_cxx = name.startswith("_Z")
    match = _FIRST_WORD.match((owner(name) or "") if is_cxx else name)
    stems = (library.lower().removeprefix("lib").removeprefix("open") for library in libraries)
    if match and any(stem.startswith(match[1].lower()) for stem in stems):
        return True
    return not (is_cxx or is_linked)


def _in_system(name: str, user: Node) -> SystemSymbol | None:
    if user.binary.format != "elf":
        return None
    of_cxx = SystemSymbol("libstdc++.so.6", "any") if runtimes.is_cxx(name) else None
    return system_symbols.find(name) or of_cxx


class _Nearest:
    """Finds the export that is most like a name, among those of its namespace or its C prefix."""

    def __init__(self, libraries: Sequence[Node]) -> None:
        self._libraries = libraries

    def __call__(self, name: str) -> tuple[Node, str] | None:
        if not (stem := _stem(name)):
            return None
        alike = []
        for library in self._libraries:
            names = library.strong_exports(stem)
            place = bisect_left(names, name)
            alike += [
                (library, n) for n in names[max(place - 1, 0) : place + 1] if _stem(n) == stem
            ]
        return max(alike, key=lambda found: _in_common(found[1], name), default=None)


def _in_common(first: str, second: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _stem(name: str) -> str | None:
    """Return `c10` for a name in that namespace, and `aoti_torch_` for `aoti_torch_sum`."""
    if name.startswith("_Z"):
        return owner(name) or (match[0] if (match := re.match(r"_Z\d+\w{1,4}", name)) else None)
    return match[0] if (match := _TWO_WORDS.match(name)) else None
