"""The references that get another package's definition, after one order of imports."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from tvmbuild.binary import Symbol
from tvmbuild.linking.contested_names import ContestedNames
from tvmbuild.linking.dlopen_calls import DlopenCall
from tvmbuild.linking.loader import Binding, Definition, Names, Process
from tvmbuild.linking.orders import Order, Processes, loaded_by
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.split_runtime import RuntimeSplits
from tvmbuild.linking.split_wheels import are_one_release


class Bindings(tuple[Binding, ...]):
    """Those from one library to one other. Many orders give the same, so the hash is kept."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()


class CrossPackageBindings(NamedTuple):
    """The references of one library that get the definitions of one library of another package."""

    order: Order
    bindings: Bindings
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


class BindingFinder:
    """Plays orders of import. `hidden` and `protected` try what sealing would do.

    A library's bindings depend only on how the libraries that define its names stand in its scopes.
    That is the same in most orders, so they are worked out once for each such situation.
    """

    def __init__(
        self,
        processes: Processes,
        contested: ContestedNames,
        splits: RuntimeSplits,
        hidden: Names | None = None,
        protected: Names | None = None,
    ) -> None:
        self._processes, self._contested, self._splits = processes, contested, splits
        self._hidden, self._protected = hidden, protected
        self._by_situation: dict[Hashable, Sequence[Bindings]] = {}
        self._is_one_release = cache(are_one_release)
        self._interned: dict[Bindings, Bindings] = {}

    def play(self, order: Order, of: Collection[Package] = ()) -> list[CrossPackageBindings]:
        """Import the packages, and return the bindings that go astray: all, or those `of` some."""

        def after(*, at_worst: bool) -> Process:
            return self._processes.after(
                order, at_worst=at_worst, hidden=self._hidden, protected=self._protected
            )

        worst = after(at_worst=True)
        if not any(call.doubt for call in worst.global_scope.values()):
            return list(self._find(worst, order, of, is_sure=True))
        sure = list(self._find(after(at_worst=False), order, of, is_sure=True))
        known = {(found.user, found.winner) for found in sure}
        maybe = self._find(worst, order, of, is_sure=False)
        return sure + [found for found in maybe if (found.user, found.winner) not in known]

    def _find(
        self, process: Process, order: Order, of: Collection[Package], *, is_sure: bool
    ) -> Iterator[CrossPackageBindings]:
        if len({node.package for node in process.arrivals}) < 2:
            return
        with_unique = {node for node in process.arrivals if self._contested.unique_in(node)}
        needs = process.link_map.search_list
        for user in loaded_by(process, order):
            if of and user.package not in of:
                continue
            for bindings in self._of_library(process, user, with_unique):
                winner = bindings[0].bound.library
                linked = winner in needs(user) or user in needs(winner)
                cause = process.global_scope.get(winner)
                yield CrossPackageBindings(order, bindings, linked, cause, is_sure)
            split = self._splits.binding_of(process, user)
            if split and split.bound.library.package is not user.package:
                cause = process.global_scope.get(split.bound.library)
                yield CrossPackageBindings(order, Bindings([split]), False, cause, is_sure)

    def _of_library(
        self, process: Process, user: Node, with_unique: set[Node]
    ) -> Sequence[Bindings]:
        contested, ours = self._contested, user.package
        if not (rivals := contested.rivals_for(user)):
            return ()
        arrival = process.arrivals[user]
        is_lazy = arrival.call.mode.lazy
        in_scope = tuple(filter(rivals.__contains__, process.scope(user, now=is_lazy)))
        foreign = {node for node in in_scope if not self._is_one_release(node.package, ours)}
        # The first copy of a unique symbol wins, whether or not it is in the scope.
        unique: set[str] = set()
        for library in with_unique & rivals:
            names = contested.unique_in(library)
            unique.update(names[key] for key in names.keys() & contested.referred_to_by(user))
        firsts = [process.first_unique(user.machine, name) for name in sorted(unique)]
        foreign_firsts = {
            d.symbol.name for d in firsts if d and not self._is_one_release(d.library.package, ours)
        }
        if not (foreign or foreign_firsts):
            return ()
        situation = (
            (user, arrival.importer, is_lazy),
            in_scope,
            is_lazy and tuple(filter(rivals.__contains__, process.scope(user, now=False))),
            tuple(filter(rivals.__contains__, process.link_map.search_list(user))),
            tuple(first.library if first else None for first in firsts),
        )
        if situation not in self._by_situation:
            at_risk = user.references(foreign_firsts)
            for library in foreign:
                at_risk |= contested.between(user, library)
            symbols = (symbol for name in sorted(at_risk) for symbol in at_risk[name])
            self._by_situation[situation] = self._bind(process, user, symbols)
        return self._by_situation[situation]

    def _bind(self, process: Process, user: Node, symbols: Iterator[Symbol]) -> list[Bindings]:
        """Return the bindings of these references that go astray, by the library that wins."""
        by_winner: dict[Node, list[Binding]] = defaultdict(list)
        for symbol in symbols:
            bound = process.bind(user, symbol)
            if not bound or self._is_one_release(bound.library.package, user.package):
                continue
            meant = self._meant(process, user, symbol)
            if not meant or self._is_one_release(meant.library.package, bound.library.package):
                continue
            if not self._stands_in(process, user, symbol, bound.library):
                by_winner[bound.library].append(Binding(user, meant, bound))
        return [self._interned.setdefault(own, own) for own in map(Bindings, by_winner.values())]

    def _meant(self, process: Process, user: Node, symbol: Symbol) -> Definition | None:
        """Return the definition in the library or those it needs, or the one it gets alone."""
        if symbol in user.exports.named(symbol.name):
            return Definition(user, symbol)
        if linked := process.look_up(symbol, process.link_map.search_list(user)):
            return linked
        return self._bound_alone(process, user, symbol)

    def _stands_in(self, process: Process, user: Node, symbol: Symbol, winner: Node) -> bool:
        """Return whether the package also makes this binding alone, to its own file of that name.

        The winner has then only taken that file's place, which is for `duplicate-library` to judge.
        """
        if not winner.known_as or len(self._processes.graph.namesakes(user, winner.name)) < 2:
            return False
        usual = self._bound_alone(process, user, symbol)
        if usual is None or usual.library in (user, winner):
            return False
        return usual.library.known_as == winner.known_as

    def _bound_alone(self, process: Process, user: Node, symbol: Symbol) -> Definition | None:
        """Return the definition that a reference gets if no other package is imported first."""
        alone = self._processes.alone(process.arrivals[user].importer or user.package)
        return alone.bind(user, symbol) if user in alone.arrivals else None
