"""The names that several packages define, found by hash and decoded only where they meet."""

from collections.abc import Iterable
from functools import cache

from tvmbuild.binary import Symbol
from tvmbuild.binary.symbols import gnu_hash
from tvmbuild.linking.definers import Definers
from tvmbuild.linking.families import collisions
from tvmbuild.linking.packages import Node


class ContestedNames:
    """The names that more than one package defines, and whose copies can harm each other.

    Equal names have equal hashes, so sets of hashes tell which libraries can meet. Two different
    names seldom have one hash, and that only makes a needless candidate. Each answer is kept.
    """

    def __init__(self, definers: Definers, libraries: Iterable[Node]) -> None:
        self._matters = cache(collisions.matters)
        self._definers = definers.by_hash
        can_meet = {node for node in libraries if node.binary.format != "pe"}
        is_contested = cache(lambda nodes: len({node.package for node in nodes & can_meet}) > 1)
        self._hashes = {key for key in definers.repeated if is_contested(self._definers[key])}
        self.defined_by = cache(self._defined_by)
        self.unique_in = cache(self._unique_in)
        self.referred_to_by = cache(self._referred_to_by)
        self.rivals_for = cache(self._rivals_for)
        self.between = cache(self._between)
        self._all_defined_by = cache(self._hashes_defined_by)

    def can_take_over(self, library: Node, users: Iterable[Node]) -> bool:
        """Return whether a library defines any that a user in another package looks up."""
        hashes = self._all_defined_by(library)
        foreign = [user for user in users if hashes and user.package is not library.package]
        wanted = set[int]().union(*(hashes & self.referred_to_by(user) for user in foreign))
        # Two large libraries nearly always have some hash in common, so the names must agree too.
        names = set(filter(self._matters, (s.name for s in library.exports.with_hashes(wanted))))
        return bool(names) and any(user.references(names) for user in foreign)

    def _defined_by(self, library: Node) -> frozenset[int]:
        """Return the hashes of those that a library defines."""
        symbols = library.exports.with_hashes(self._all_defined_by(library))
        return frozenset(gnu_hash(s.name) for s in symbols if self._matters(s.name))

    def _unique_in(self, library: Node) -> dict[int, str]:
        """Return, by their hashes, those that a library defines as STB_GNU_UNIQUE."""
        names = {gnu_hash(symbol.name): symbol.name for symbol in library.exports.unique()}
        return {key: names[key] for key in names.keys() & self._hashes if self._matters(names[key])}

    def _referred_to_by(self, user: Node) -> set[int]:
        """Return the hashes of those that the loader may look up for a library."""
        if user.binary.format == "pe":
            return set()
        found = self._hashes.intersection(user.exports.relocated_hashes())
        return found | self._hashes.intersection(map(gnu_hash, user.imports))

    def _rivals_for(self, user: Node) -> frozenset[Node]:
        """Return the libraries that may define any of those that are looked up for a library."""
        groups = set(map(self._definers.__getitem__, self.referred_to_by(user)))
        return frozenset[Node]().union(*groups)

    def _between(self, user: Node, library: Node) -> dict[str, list[Symbol]]:
        """Return, by name, the user's references to those that another library defines."""
        hashes = self.referred_to_by(user) & self._all_defined_by(library)
        names = {symbol.name for symbol in library.exports.with_hashes(hashes)}
        return user.references(set(filter(self._matters, names)))

    def _hashes_defined_by(self, library: Node) -> set[int]:
        return self._hashes.intersection(library.exports.hashes)
