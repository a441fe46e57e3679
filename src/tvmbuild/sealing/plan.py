"""Decide, for each leaked export, whether it is hidden, bound to its own library, or left alone.

Repair carries the decision out. The audit asks for it too, to tell what a repair would end.
"""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node, Package
from tvmbuild.sealing import importers, leaks, proof
from tvmbuild.sealing.leaks import Leaks
from tvmbuild.sealing.lookups import Lookups, unsearched
from tvmbuild.sealing.obstacles import obstacle_to_sealing

_TYPEINFO = ("_ZTI", "_ZTS")


class Decision(NamedTuple):
    hidden: dict[str, str]
    """Each name with where it comes from."""
    protected: dict[str, str]
    untouched: dict[str, str]
    """Each name of these two with the reason."""


class Planner:
    """`kept` has names with their `--keep` pattern; `earlier`, by member, those spared before.

    Finding the names that code looks up is slow. To learn the least and the most that sealing can
    do, `all_looked_up` takes it that every name is, or that none is.
    """

    def __init__(
        self,
        graph: LinkGraph,
        kept: Mapping[str, str] | None = None,
        earlier: Mapping[str, frozenset[str]] | None = None,
        *,
        all_looked_up: bool | None = None,
    ) -> None:
        self.graph = graph
        self.kept, self.earlier = kept or {}, earlier or {}
        self._all_looked_up = all_looked_up
        self._lookups = [Lookups(package) for package in graph.packages]
        self.notes: list[str] = []
        self._leaks: dict[Node, Leaks] = {}

    def leaks_of(self, node: Node) -> Leaks:
        if node not in self._leaks:
            self._leaks[node] = leaks.find(node.native)
        return self._leaks[node]

    def decide(self, package: Package) -> dict[Node, Decision]:
        """Return a decision for each library that leaks and can be sealed.

        The decisions are proved on the model of the loader: a binding of the package's binaries
        changes only where sealing sets out to cut it.
        """
        sealable = (node for node in package.loadable if not obstacle_to_sealing(node))
        found = {node: self._decide(node) for node in sealable if self.leaks_of(node).sources}
        if found:
            self.notes += unsearched(package)
        everywhere = False
        while True:
            hidden = {node: decision.hidden for node, decision in found.items()}
            protected = {node: decision.protected for node, decision in found.items()}
            changes = list(proof.changes(self.graph, package, hidden, protected))
            if not (unwanted := proof.unwanted(changes, self.leaks_of)):
                return found
            for change in unwanted:
                self._preserve(change, found, everywhere=everywhere)
            # A name that is sealed nowhere binds as it did, so this comes to an end.
            everywhere = True

    def _preserve(
        self, change: proof.Rebinding, found: dict[Node, Decision], *, everywhere: bool
    ) -> None:
        """Take from the decisions what would change a binding."""
        user, name, (winner, _), _ = change
        why = f"{user.member} binds it to the copy in {winner.member}"
        for node in list(found) if everywhere else {user, winner} & found.keys():
            hidden, protected, untouched = found[node]
            source = self.leaks_of(node).sources.get(name)
            is_whole = any(r.fatal and r.name == source for r in self.leaks_of(node).runtimes)
            if is_whole and (name in hidden or name in protected):
                self.notes.append(
                    f"{node.member} still exports {source}: {user.member} and {winner.member} run "
                    "on one copy, and an exception could not pass between two"
                )
                for other in (n for n, of in self.leaks_of(node).sources.items() if of == source):
                    hidden.pop(other, None)
                    protected.pop(other, None)
            elif node is winner and node is not user and name in hidden and not everywhere:
                del hidden[name]
                protected[name] = why
            elif (everywhere or node is user) and (hidden.pop(name, "") or protected.pop(name, "")):
                untouched[name] = why

    def _decide(self, node: Node) -> Decision:
        sources = self._sealable(node)
        wanted = dict(self._wanted(node, sources))
        untouched = dict(self._shared(node, sources))
        for name in self.earlier.get(node.member, frozenset()) & sources.keys():
            untouched.setdefault(name, "spared by an earlier repair")
        protect = {name: why for name, why in wanted.items() if name not in untouched}
        hide = sources.keys() - wanted.keys() - untouched.keys()
        return Decision({name: sources[name] for name in hide}, protect, untouched)

    def _sealable(self, node: Node) -> dict[str, str]:
        found = self.leaks_of(node)
        sources = found.sources
        for runtime in found.runtimes:
            if borrower := importers.borrower(self.graph, node, runtime):
                self.notes.append(
                    f"{node.member} still exports {runtime.name}: {borrower.member} has none of "
                    "its own, and a part of one in the loader's reach is worse than the whole"
                )
                sources = {name: of for name, of in sources.items() if of != runtime.name}
        return sources

    def _wanted(self, node: Node, sources: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Yield each leaked name that must stay visible, with the reason. A later reason wins."""
        for name in self.kept.keys() & sources.keys():
            yield name, f"kept by --keep {self.kept[name]}"
        if self._all_looked_up is None:
            for lookups in self._lookups:
                yield from lookups.among(set(sources)).items()
        elif self._all_looked_up:
            yield from dict.fromkeys(sources, "it may be looked up").items()
        by_name = {runtime.name: runtime for runtime in self.leaks_of(node).runtimes}
        for use in importers.imports_from(self.graph, node):
            source = sources.get(use.symbol.name)
            if source and (source not in by_name or use.borrows(by_name[source])):
                yield use.symbol.name, f"imported by {use.user.member}"

    def _shared(self, node: Node, sources: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Yield the leaked names for which a library must go on binding to another's copy."""
        ours = node.exports
        others = importers.siblings(self.graph, node)
        for other in others:
            binary = other.binary
            if binary.kind == "executable" and node in self.graph.closure(other):
                # A copy relocation moves a variable into the executable, and a program that is
                # not position-independent gives a function the address of its own stub.
                copied = (s for s in binary.exports if s.relocated and s.type == "data")
                for symbol in (*copied, *(s for s in binary.imports if s.address)):
                    if symbol.name in sources:
                        yield symbol.name, f"addressed in {other.member}"
            if binary.kind == "object":
                continue
            common = other.exports.among(sources)
            if not (both := [ours[name] for name in common if leaks.has_identity(ours[name])]):
                continue
            related = any({node, other} <= self.graph.closure(n).keys() for n in (node, *others))
            # Two whole copies of LLVM or of a runtime do better apart than half merged.
            apart = {runtime.name for runtime in self.leaks_of(node).runtimes}
            if self.leaks_of(node).has_llvm and self.leaks_of(other).has_llvm:
                apart.add(leaks.LLVM)
            for symbol in both:
                source = sources[symbol.name]
                if symbol.name.startswith(_TYPEINFO):
                    # libc++ compares the addresses when it matches an exception to a handler.
                    must_share = related
                elif source == leaks.LINKED_WITH_LLVM and leaks.LLVM in apart:
                    inline = symbol.binding != "global" and not leaks.involves_llvm(symbol.name)
                    must_share = inline and (related or symbol.binding == "unique")
                else:
                    must_share = source not in apart and (related or symbol.binding == "unique")
                if must_share:
                    yield symbol.name, f"one object with the copy in {other.member}"
