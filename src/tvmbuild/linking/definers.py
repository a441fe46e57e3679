"""Which binaries of a run may define a name: an index of all their exports, by hash."""

from collections.abc import Iterable

from tvmbuild.binary.symbols import gnu_hash
from tvmbuild.linking.packages import Node

_NONE: frozenset[Node] = frozenset()


class Definers:
    """No name is decoded to make it. Two names seldom have one hash, so check what it returns."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.by_hash: dict[int, frozenset[Node]] = {}
        """Hashes with the same definers share one set."""
        self.repeated: set[int] = set()
        """The hashes that more than one binary has."""
        for node in nodes:
            hashes = node.exports.hashes
            known = list(filter(self.by_hash.__contains__, hashes))
            earlier = [self.by_hash[key] for key in known]
            extended = {definers: definers | {node} for definers in set(earlier)}
            self.by_hash.update(dict.fromkeys(hashes, frozenset([node])))
            self.by_hash.update(zip(known, map(extended.__getitem__, earlier), strict=True))
            self.repeated.update(known)

    def of(self, name: str) -> frozenset[Node]:
        return self.by_hash.get(gnu_hash(name), _NONE)
