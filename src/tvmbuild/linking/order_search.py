"""The shortest orders of import in which one package gets the definitions of another.

A set of N packages has N! orders, but a reference goes astray only to a definition that an earlier
import has exposed: made global, or entered as the one copy of a unique symbol. So an index of the
exposed names gives the few short orders that are worth playing.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, product
from typing import NamedTuple

from tvmbuild.binary import Binary, Exports, Symbol
from tvmbuild.binary.symbols import gnu_hash
from tvmbuild.dists.distribution import Native
from tvmbuild.linking import interposition, substitutions
from tvmbuild.linking.cross_package_bindings import BindingFinder, CrossPackageBindings
from tvmbuild.linking.families.llvm import exported_by, is_shared_llvm
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.loader import Names
from tvmbuild.linking.orders import Order, Processes, last_first, loaded_by
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.split_runtime import RuntimeSplits, is_split


class _Exposure(NamedTuple):
    library: Node
    is_global: bool
    """If not, it exposes only its unique symbols."""


class OrderSearch:
    """Finds and plays the orders in which the definition of a contested name can change hands."""

    def __init__(self, graph: LinkGraph) -> None:
        self.graph, self._contested = graph, graph.contested_names
        self.processes = Processes(graph)
        self.substitutions = substitutions.find(self.processes)
        self._splits = RuntimeSplits(graph)
        self._finder = BindingFinder(self.processes, self._contested, self._splits)

    def candidates(self) -> list[Order]:
        """Return the orders in which a reference may get another package's definition."""
        packages = self.processes.loading
        # What an import exposes can hang on one before it, whose library it is given for its own,
        # or which has changed the flags of all later imports.
        flagging = (package for package in self.graph.packages if package.lasting_flags)
        starts: list[Order] = [(package,) for package in packages]
        starts += dict.fromkeys(substitution.order for substitution in self.substitutions)
        starts += [(first, other) for first in flagging for other in packages if first is not other]
        exposures = {start: self._newly_exposed(start) for start in starts}
        referred = self._referred_to(set[int]().union(*exposures.values()))
        found = dict.fromkeys(starts)
        for start, exposed in exposures.items():
            victims = (p for p in packages if p not in start and referred[p] & exposed)
            found |= dict.fromkeys((*start, victim) for victim in victims)
        # An unknown load gives one warning, which an order of two packages finds.
        sure = {p: self._names(self._exposed((p,), at_worst=False)) for p in packages}
        for first, second in dict.fromkeys(swap.order for swap in self.substitutions):
            # The library that stands in is loaded already, so a third import comes in between.
            thirds = (p for p in packages if sure[p] & referred[second])
            found |= dict.fromkeys((first, p, second) for p in thirds if p not in (first, second))
        found |= dict.fromkeys(self._through_unique_copies(referred))
        found |= dict.fromkeys(self._splits.orders())
        return sorted(found, key=len)

    def _referred_to(self, hashes: set[int]) -> dict[Package, set[int]]:
        """Return those of the hashes that are looked up when each package is imported alone."""
        found: dict[Package, set[int]] = {package: set() for package in self.processes.loading}
        if not hashes:
            return found
        for package, own in found.items():
            for library in loaded_by(self.processes.alone(package), [package]):
                own |= hashes & self._contested.referred_to_by(library)
        return found

    def _through_unique_copies(self, referred: Mapping[Package, set[int]]) -> Iterator[Order]:
        """Yield the orders of three packages in which a unique symbol can do harm.

        A lookup that finds one package's global unique symbol gets the copy that came first.
        """
        holders: dict[str, dict[Package, bool]] = defaultdict(dict)
        for package in self.processes.loading:
            process = self.processes.alone(package)
            for node in loaded_by(process, [package]):
                for name in self._contested.unique_in(node).values():
                    is_global = holders[name].get(package) or node in process.global_scope
                    holders[name][package] = is_global
        for name, own in sorted(holders.items()):
            if not (global_holders := [package for package in own if own[package]]):
                continue
            users = [package for package in referred if gnu_hash(name) in referred[package]]
            all_unique = {p for p in (*users, *global_holders) if _is_all_unique(p, name)}
            for shown in global_holders:
                for first, victim in product(dict.fromkeys([*own, *users]), users):
                    # A copy that nothing has looked up yet is not the first.
                    is_paired = victim in all_unique and shown in all_unique
                    if len({first, shown, victim}) == 3 and not (is_paired and shown in users):
                        yield from ((first, shown, victim), (shown, first, victim))

    def play(self, order: Order) -> list[CrossPackageBindings]:
        """Import these packages, and return the bindings that go astray."""
        return self._finder.play(order)

    def sealed(self, hidden: Names, protected: Names) -> BindingFinder:
        """Return what plays orders on the same model, as if some libraries had been sealed."""
        return BindingFinder(self.processes, self._contested, self._splits, hidden, protected)

    def _newly_exposed(self, order: Order) -> set[int]:
        """Return the hashes of the names that these imports expose, and none of them does alone."""
        exposed = self._exposed(order)
        if len(order) > 1:
            exposed = exposed.difference(*(self._exposed((package,)) for package in order))
        return self._names(exposed)

    def _exposed(self, order: Order, *, at_worst: bool = True) -> set[_Exposure]:
        """Return the libraries that these imports put in the way of later lookups."""
        process = self.processes.after(order, at_worst=at_worst)
        found = {_Exposure(node, is_global=False) for node in loaded_by(process, order)}
        for node, call in process.global_scope.items():
            if call.caller in order or process.arrivals[node].importer in order:
                found.add(_Exposure(node, is_global=True))
        return found

    def _names(self, exposures: Iterable[_Exposure]) -> set[int]:
        """Return the hashes of the contested names that these libraries expose."""
        names = self._contested
        return set[int]().union(
            *(
                names.defined_by(n) if is_global else names.unique_in(n)
                for n, is_global in exposures
            )
        )


class Interpositions(OrderSearch):
    """The search for the names that several packages define, with its results."""

    def __init__(self, graph: LinkGraph) -> None:
        if stand_ins := _machine_llvms(graph):
            graph = LinkGraph(graph.packages, stand_ins)
        super().__init__(graph)
        self.by_order = {order: self.play(order) for order in self.candidates()}
        """Of each candidate order and, where it has any, of that order with its last one first."""
        others = {last_first(order): None for order, found in self.by_order.items() if found}
        self.by_order |= {o: self.play(o) for o in others if o not in self.by_order}
        everything = chain.from_iterable(self.by_order.values())
        to_read = (found for found in everything if not is_split(found.bindings[0]))
        groups = dict.fromkeys((found.bindings, found.linked) for found in to_read)
        self.evidence = interposition.compare(groups)


def _is_all_unique(package: Package, name: str) -> bool:
    """Such a package gets the first copy with no third package's help."""
    references = (s for node in package.libraries for s in node.references({name}).get(name, ()))
    return all(symbol.binding == "unique" for symbol in references)


def _machine_llvms(graph: LinkGraph) -> list[Node]:
    """Return a stand-in for each shared LLVM that a package needs from the machine.

    Such a library cannot be read, but it is sure to export all of LLVM.
    """
    libraries = [n for p in graph.packages for n in p.libraries if n.binary.format == "elf"]
    edges = (edge for node in libraries for edge in graph.edges(node) if edge.library is None)
    users = {(e.user.package, e.name): e.user.binary for e in edges if is_shared_llvm(e.name)}
    symbols = (symbol for node in libraries if users for symbol in exported_by(node.binary))
    names = {s.name for s in symbols if s.relocated and s.version is None}
    stand_ins = []
    for (package, name), user in users.items():
        bare = Binary("elf", "library", user.arch, user.bits, user.byte_order, soname=name)
        native = Native(name, replace(bare, exports=Exports(tuple(map(Symbol, names)))))
        stand_ins.append(Node(package, native))
    return stand_ins
