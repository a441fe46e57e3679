"""The binaries that rely on a library's exports, which sealing must not take from them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from tvmbuild.binary import Symbol
from tvmbuild.linking.families.runtimes import Runtime
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.packages import Node


class Import(NamedTuple):
    user: Node
    symbol: Symbol
    linked: bool
    """The user needs the library, directly or not. Otherwise it counts on a global load."""

    def borrows(self, runtime: Runtime) -> bool:
        """Return whether the user has nowhere else to get this name of a runtime."""
        user = self.user.binary
        # An object file is given a runtime by whatever links or loads it.
        if user.kind == "object" or self.symbol.binding == "weak":
            return False
        return self.linked or not any(re.match(runtime.shared, name) for name in user.needed)


def siblings(graph: LinkGraph, node: Node) -> list[Node]:
    """Return the other binaries, objects included, that could be in a process with this one."""
    nodes = (other for package in graph.packages for other in package.nodes)
    return [other for other in nodes if other is not node and other.machine == node.machine]


def imports_from(graph: LinkGraph, library: Node) -> Iterator[Import]:
    """Return the imports of other binaries that rely on this library to define them."""
    others = siblings(graph, library)
    objects = [node.binary for node in others if node.binary.kind == "object"]
    in_objects = {symbol.name for binary in objects for symbol in (*binary.exports, *binary.hidden)}
    for user in others:
        linked = library in graph.closure(user)
        if user.binary.kind == "executable" and not linked:
            continue
        for symbol in user.binary.imports:
            if symbol.name not in library.exports:
                continue
            if symbol.library and library not in graph.namesakes(user, symbol.library):
                continue
            if linked or not (
                (user.binary.kind == "object" and symbol.name in in_objects)
                or any(symbol.name in node.exports for node in graph.closure(user))
            ):
                yield Import(user, symbol, linked)


def borrower(graph: LinkGraph, library: Node, runtime: Runtime) -> Node | None:
    """Return a binary that runs on this library's copy of a runtime that cannot be split."""
    if not runtime.fatal:
        return None
    # Any library exports instances of templates, and importing one borrows no runtime.
    names = {s.name for s in runtime.exports_of(library.binary) if s.binding == "global"}
    uses = imports_from(graph, library)
    return next(
        (use.user for use in uses if use.symbol.name in names and use.borrows(runtime)), None
    )
