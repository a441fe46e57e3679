"""The bindings that a plan to seal would change, found by loading the package before and after."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from tvmbuild.binary import Symbol
from tvmbuild.linking import interposition
from tvmbuild.linking.dlopen_calls import Mode
from tvmbuild.linking.families import collisions
from tvmbuild.linking.families.llvm import FEW
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.loader import Binding, Definition, Names, Process
from tvmbuild.linking.machine_code import MachineCode
from tvmbuild.linking.packages import Node, Package
from tvmbuild.sealing import leaks
from tvmbuild.sealing.leaks import Leaks


class Rebinding(NamedTuple):
    user: Node
    name: str
    before: Definition
    after: Definition | None
    """None where it would go to a library of the system, or nowhere."""


def changes(
    graph: LinkGraph, package: Package, hidden: Names, protected: Names
) -> Iterator[Rebinding]:
    """Yield each reference of the package's binaries that would get another definition."""
    asked = _rebindable_references(
        graph, package, set().union(*hidden.values(), *protected.values())
    )
    if not asked:
        return
    seen: set[tuple[Node, str, Node]] = set()
    for at_worst, load in _load_orders(graph, package):
        before = Process(graph, at_worst=at_worst)
        after = Process(graph, at_worst=at_worst, hidden=hidden, protected=protected)
        load(before)
        load(after)
        for user in (node for node in before.arrivals if node in asked):
            for symbol in asked[user]:
                old, new = before.bind(user, symbol), after.bind(user, symbol)
                if old and old != new and (key := (user, symbol.name, old.library)) not in seen:
                    seen.add(key)
                    yield Rebinding(user, symbol.name, old, new)


def _rebindable_references(
    graph: LinkGraph, package: Package, names: set[str]
) -> dict[Node, list[Symbol]]:
    """Return each binary's references to these names that another library could answer.

    Left out is the standard library's inline code, whose copies can always take each other's place.
    """
    definers: dict[str, list[Node]] = defaultdict(list)
    for node in (node for other in graph.packages for node in other.loadable):
        for name in node.exports.among(names):
            definers[name].append(node)

    @cache
    def is_standard(name: str) -> bool:
        copies = (node.exports[name] for node in definers[name])
        is_inline = all(s.binding == "weak" and not leaks.has_identity(s) for s in copies)
        return is_inline and not collisions.matters(name)

    found = {
        user: [
            symbol
            for name, symbols in sorted(user.references(names).items())
            if definers[name] != [user] and not (name in user.exports and is_standard(name))
            for symbol in symbols
        ]
        for user in package.loadable
    }
    return {user: symbols for user, symbols in found.items() if symbols}


def unwanted(changed: list[Rebinding], leaks_of: Callable[[Node], Leaks]) -> list[Rebinding]:
    """Return the changes that are not of a kind that sealing sets out to make."""
    crossing = Counter((change.user, change.before.library) for change in changed)

    def is_meant(change: Rebinding, code: MachineCode) -> bool:
        user, name, before, after = change
        if after is None or after.library is not user:
            return False
        winner, source = before.library, leaks_of(user).sources.get(name)
        is_foreign = winner.package is not user.package
        is_inline = before.symbol.binding == after.symbol.binding == "weak"
        if source == leaks.FFI:
            return is_inline or is_foreign or winner.promotes_inline_code
        if is_inline and not (leaks.has_identity(before.symbol) or collisions.matters(name)):
            return True
        if source in (leaks.LLVM, leaks.LINKED_WITH_LLVM):
            # Two whole LLVMs cannot have worked as one.
            is_whole = leaks_of(user).has_llvm and leaks_of(winner).has_llvm
            if is_whole and (is_foreign or crossing[user, winner] > FEW):
                return True
        elif source and is_foreign:
            return True  # A dependency's static runtime was never meant for this library.
        return is_inline and interposition.is_interchangeable(code, Binding(user, after, before))

    with MachineCode() as code:
        return [change for change in changed if not is_meant(change, code)]


def _load_orders(
    graph: LinkGraph, package: Package
) -> Iterator[tuple[bool, Callable[[Process], None]]]:
    """Yield each order of loading, with whether it takes loads of unknown mode to be global."""

    def imported(process: Process) -> None:
        process.start()
        for imported_package in (*graph.imported_by(package)[::-1], package):
            process.import_package(imported_package)

    dlopen_calls = graph.dlopen_calls(package)
    yield False, imported
    if any(call.doubt for call in dlopen_calls):
        yield True, imported
    # The functions that load can be called in any order.
    yield False, partial(_open, [(call.library, call.mode) for call in reversed(dlopen_calls)])
    for node in (node for node in package.loadable if len(graph.closure(node)) > 1):
        yield False, partial(_open, [(node, Mode(is_global=node.binary.kind == "executable"))])


def _open(calls: list[tuple[Node, Mode]], process: Process) -> None:
    for library, mode in calls:
        process.dlopen(library, mode)
