"""The bindings that cross from one package to another, and the shortest import order for each.

A set of N packages has N! orders, but a reference goes astray only to a definition that an earlier
import has exposed: made global, or entered as the one copy of a unique symbol. So an index of the
exposed names gives the few short orders that are worth playing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, TypeVar

from tvmbuild.binary import Binary, Exports, Symbol
from tvmbuild.dists.distribution import Native
from tvmbuild.linking import interposition, substitutions
from tvmbuild.linking.dlopen_calls import DlopenCall
from tvmbuild.linking.families.llvm import is_llvm, is_shared_llvm
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.loader import Binding, Definition, Names, Process
from tvmbuild.linking.orders import Order, Processes, brought, last_first
from tvmbuild.linking.packages import Node, Package

_T = TypeVar("_T")


class Crossing(NamedTuple):
    """The references of one library that get the definitions of one library of another package."""

    order: Order
    bindings: Sequence[Binding]
    linked: bool
    """One of the two libraries needs the other, so they were built to share definitions."""
    cause: DlopenCall | None
    """The call that made the winner global. None if it wins without that."""
    is_sure: bool
    """False if it takes a load of unknown mode to be global."""

    @property
    def user(self) -> Node:
        return self.bindings[0].user

    @property
    def winner(self) -> Node:
        return self.bindings[0].bound.library


class Search:
    """Finds and plays the orders in which the definition of a watched name can change hands."""

    def __init__(self, graph: LinkGraph, watched: set[str]) -> None:
        self.graph, self._watched = graph, watched
        self.processes = Processes(graph)
        self.substitutions = substitutions.find(self.processes)
        self._contested: dict[Node, set[str]] = {}
        self._references: dict[Node, dict[str, list[Symbol]]] = {}

    def contested(self, library: Node) -> set[str]:
        """Return the watched names that a library defines."""
        if library not in self._contested:
            self._contested[library] = library.exports.among(self._watched)
        return self._contested[library]

    def references(self, library: Node) -> dict[str, list[Symbol]]:
        """Return the symbols of watched names that the loader looks up for a library."""
        if library not in self._references:
            self._references[library] = library.references(self._watched)
        return self._references[library]

    def candidates(self) -> list[Order]:
        """Return the orders in which a reference may get another package's definition."""
        packages = self.processes.loading
        referrers: dict[str, list[Package]] = defaultdict(list)
        for package in packages:
            libraries = brought(self.processes.alone(package), [package])
            for name in set().union(*map(self.references, libraries)):
                referrers[name].append(package)

        # What an import exposes can hang on one before it, whose library it is given for its own,
        # or which has changed the flags of all later imports.
        flagging = (package for package in self.graph.packages if package.lasting_flags)
        starts: list[Order] = [(package,) for package in packages]
        starts += dict.fromkeys(substitution.order for substitution in self.substitutions)
        starts += [(one, other) for one in flagging for other in packages if one is not other]
        exposures = {start: self._exposed(start) for start in starts}
        found = dict.fromkeys(starts)
        for start, exposed in exposures.items():
            new = exposed - exposures.get(start[:-1], set())
            victims = {package for name in new for package in referrers.get(name, ())} - {*start}
            found |= dict.fromkeys((*start, package) for package in packages if package in victims)
        for first, second in (substitution.order for substitution in self.substitutions):
            # The library that stands in is loaded already, so a third import comes in between.
            asked = {name for name, own in referrers.items() if second in own}
            thirds = (p for p in packages if p not in (first, second) and exposures[p,] & asked)
            found |= dict.fromkeys((first, third, second) for third in thirds)
        found |= dict.fromkeys(self._through_unique_copies(referrers))
        return sorted(found, key=len)

    def _through_unique_copies(self, referrers: dict[str, list[Package]]) -> Iterator[Order]:
        """Yield the orders of three packages in which a unique symbol can do harm.

        A lookup that finds one package's global unique symbol gets the copy that came first.
        """
        holders: dict[str, dict[Package, bool]] = defaultdict(dict)
        for package in self.processes.loading:
            process = self.processes.alone(package)
            for node in brought(process, [package]):
                for name in (
                    n for n in self.contested(node) if node.exports[n].binding == "unique"
                ):
                    is_global = holders[name].get(package) or node in process.global_scope
                    holders[name][package] = is_global
        for name, own in sorted(holders.items()):
            for shown in (package for package, is_global in own.items() if is_global):
                users = referrers.get(name, [])
                for first, victim in product(dict.fromkeys([*own, *users]), users):
                    # A copy that nothing has looked up yet is not the first.
                    is_paired = _is_all_unique(victim, name) and _is_all_unique(shown, name)
                    if len({first, shown, victim}) == 3 and not (is_paired and shown in users):
                        yield from ((first, shown, victim), (shown, first, victim))

    def play(
        self, order: Order, hidden: Names | None = None, protected: Names | None = None
    ) -> list[Crossing]:
        """Import these packages, and return the bindings that go astray, by pair of libraries."""
        worst = self.processes.after(order, hidden=hidden, protected=protected)
        if not any(call.doubt for call in worst.global_scope.values()):
            return list(self._crossings(worst, order, is_sure=True))
        best = self.processes.after(order, at_worst=False, hidden=hidden, protected=protected)
        sure = list(self._crossings(best, order, is_sure=True))
        known = {(crossing.user, crossing.winner) for crossing in sure}
        maybe = self._crossings(worst, order, is_sure=False)
        return sure + [one for one in maybe if (one.user, one.winner) not in known]

    def _crossings(self, process: Process, order: Order, is_sure: bool) -> Iterator[Crossing]:
        defined: dict[Package, set[str]] = defaultdict(set)
        for node in process.arrivals:
            defined[node.package] |= self.contested(node)
        foreign: dict[Package, set[str]] = {}
        for user in brought(process, order) if len(defined) > 1 else ():
            if (ours := user.package) not in foreign:
                foreign[ours] = set().union(*(own for p, own in defined.items() if p is not ours))
            groups: dict[Node, list[Binding]] = defaultdict(list)
            for name in sorted(foreign[ours] & self.references(user).keys()):
                for symbol in self.references(user)[name]:
                    bound = process.bind(user, symbol)
                    if bound and bound.library.package is not ours:
                        meant = self._meant(process, user, symbol)
                        if meant and meant.library.package is not bound.library.package:
                            groups[bound.library].append(Binding(user, meant, bound))
            needs = process.link_map.search_list
            for winner, bindings in groups.items():
                linked = winner in needs(user) or user in needs(winner)
                yield Crossing(order, bindings, linked, process.global_scope.get(winner), is_sure)

    def _meant(self, process: Process, user: Node, symbol: Symbol) -> Definition | None:
        """Return the definition in the library or those it needs, or the one it gets alone."""
        if symbol in user.exports.named(symbol.name):
            return Definition(user, symbol)
        if linked := process.look_up(symbol, process.link_map.search_list(user)):
            return linked
        alone = self.processes.alone(process.arrivals[user].importer or user.package)
        return alone.bind(user, symbol) if user in alone.arrivals else None

    def _exposed(self, order: Order) -> set[str]:
        """Return the watched names that these imports put in the way of later lookups."""
        process, found = self.processes.after(order), set()
        libraries = brought(process, order)
        calls = {call for package in order for call in self.graph.dlopen_calls(package)}
        for node, call in process.global_scope.items():
            if call in calls or process.arrivals[node].importer in order:
                found |= self.contested(node)
        for node in libraries:
            found.update(n for n in self.contested(node) if node.exports[n].binding == "unique")
        return found


class Interpositions(Search):
    """The search for the names that several packages define, with its results."""

    def __init__(self, graph: LinkGraph) -> None:
        if stand_ins := _machine_llvms(graph):
            graph = LinkGraph(graph.packages, stand_ins)
        super().__init__(graph, set(filter(interposition.matters, _defined_twice(graph))))
        self.crossings = {order: self.play(order) for order in self.candidates()}
        """Of each candidate order and, where it has any, of that order with its last one first."""
        others = {last_first(order): None for order, found in self.crossings.items() if found}
        self.crossings |= {o: self.play(o) for o in others if o not in self.crossings}
        everything = (crossing for found in self.crossings.values() for crossing in found)
        groups = dict.fromkeys((tuple(one.bindings), one.linked) for one in everything)
        self.evidence = interposition.compare(groups)


def _is_all_unique(package: Package, name: str) -> bool:
    """Such a package gets the first copy with no third package's help."""
    references = (s for node in package.libraries for s in node.references({name}).get(name, ()))
    return all(symbol.binding == "unique" for symbol in references)


def _defined_twice(graph: LinkGraph) -> set[str]:
    """Return the names that more than one package defines.

    Equal names have equal hashes, so only the names whose hash two packages share are decoded.
    """
    by_package = [
        [
            node.exports
            for node in (*package.libraries, *graph.stand_ins)
            if node.package is package and node.binary.format != "pe"
        ]
        for package in graph.packages
    ]
    hashes = _repeated(set().union(*(table.hashes for table in own)) for own in by_package)
    return _repeated(
        {symbol.name for table in own for symbol in table.with_hashes(hashes)} for own in by_package
    )


def _repeated(groups: Iterable[set[_T]]) -> set[_T]:
    """Return the items that are in more than one group."""
    seen: set[_T] = set()
    found: set[_T] = set()
    for group in groups:
        found |= group & seen
        seen |= group
    return found


def _machine_llvms(graph: LinkGraph) -> list[Node]:
    """Return a stand-in for each shared LLVM that a package needs from the machine.

    Such a library cannot be read, but it is sure to export all of LLVM.
    """
    libraries = [n for p in graph.packages for n in p.libraries if n.binary.format == "elf"]
    edges = (edge for node in libraries for edge in graph.edges(node) if edge.library is None)
    users = {(e.user.package, e.name): e.user.binary for e in edges if is_shared_llvm(e.name)}
    symbols = (symbol for node in libraries if users for symbol in node.binary.exports)
    names = {s.name for s in symbols if s.relocated and s.version is None and is_llvm(s.name)}
    stand_ins = []
    for (package, name), user in users.items():
        bare = Binary("elf", "library", user.arch, user.bits, user.byte_order, soname=name)
        native = Native(name, replace(bare, exports=Exports(tuple(map(Symbol, names)))))
        stand_ins.append(Node(package, native))
    return stand_ins
