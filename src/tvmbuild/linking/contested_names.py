"""The few names that can take part in a collision between packages."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from tvmbuild.linking.families import collisions
from tvmbuild.linking.packages import Node, Package

_T = TypeVar("_T")


def find(packages: Sequence[Package], stand_ins: Sequence[Node]) -> set[str]:
    """Return the names that more than one package defines, but for those that can do no harm.

    Equal names have equal hashes, so only the names whose hash two packages share are decoded.
    """
    if len(packages) < 2:
        return set()
    by_package = [
        [
            node.exports
            for node in (*package.libraries, *stand_ins)
            if node.package is package and node.binary.format != "pe"
        ]
        for package in packages
    ]
    hashes = _repeated(set().union(*(table.hashes for table in own)) for own in by_package)
    names = _repeated(
        {symbol.name for table in own for symbol in table.with_hashes(hashes)} for own in by_package
    )
    return set(filter(collisions.matters, names))


def _repeated(groups: Iterable[set[_T]]) -> set[_T]:
    """Return the items that are in more than one group."""
    seen: set[_T] = set()
    found: set[_T] = set()
    for group in groups:
        found |= group & seen
        seen |= group
    return found
