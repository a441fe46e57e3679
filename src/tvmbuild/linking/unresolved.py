"""The imports that nothing supplies when a package is imported, and who should have."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from tvmbuild.binary import Symbol
from tvmbuild.binary.mangling import owner
from tvmbuild.linking.families import runtimes
from tvmbuild.linking.graph import Edge
from tvmbuild.linking.orders import Processes
from tvmbuild.linking.packages import Node
from tvmbuild.platforms import system_symbols
from tvmbuild.platforms.system_symbols import SystemSymbol

_TWO_WORDS = re.compile(r"_*(?:(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+)\d*_*){2}")


class Unresolved(NamedTuple):
    """An import that no library of the run defines where its user would look."""

    symbol: Symbol
    expected: Node | None = None
    """The library that should have it: the one that the import names, or that has its like."""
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
    needed = [e for node in graph.closure(user) for e in graph.edges(node) if e.library is None]
    if not all(map(is_there, needed)):
        return
    if user not in (process := processes.alone(user.package)).arrivals:
        return
    scope = list(dict.fromkeys(process.scope(user, now=True)))
    external = (edge for node in scope for edge in graph.edges(node) if edge.library is None)
    linked = {edge.name for edge in external} | system_symbols.IN_EVERY_PYTHON
    is_all_known = user.binary.format == "elf" and all(
        system_symbols.is_listed(edge.name) for edge in needed
    )
    nearest = _Nearest([node for node in scope if node is not user])
    is_on_import = process.arrivals[user].call.when == "import"
    for symbol in (*owed, *unlinked):
        if found := process.look_up(symbol, scope):
            is_own = is_on_import and found.library.package is user.package
            if is_own and not process.bind(user, symbol):
                yield Unresolved(symbol, found.library, is_late=True)
            continue
        if symbol.library:
            yield Unresolved(symbol, named[symbol.library])
        elif system := _in_system(symbol.name, user):
            yield Unresolved(symbol, system=system, is_linked=system.library in linked)
        elif user.binary.format != "elf" and runtimes.is_cxx(symbol.name):
            continue
        elif (alike := nearest(symbol.name)) and (is_all_known or alike[0].package != user.package):
            yield Unresolved(symbol, *alike)
        elif is_all_known:
            yield Unresolved(symbol)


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


def _in_common(one: str, other: str) -> int:
    return sum(takewhile(bool, map(str.__eq__, one, other)))


def _stem(name: str) -> str | None:
    """Return `c10` for a name in that namespace, and `aoti_torch_` for `aoti_torch_sum`."""
    if name.startswith("_Z"):
        return owner(name) or (match[0] if (match := re.match(r"_Z\d+\w{1,4}", name)) else None)
    return match[0] if (match := _TWO_WORDS.match(name)) else None
