"""Where a package gets another's library, because one of that name is in the process already."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tvmbuild.binary import Symbol
from tvmbuild.linking.loader import Process
from tvmbuild.linking.orders import Processes, loaded_by
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.replacements import abi_name, have_same_code
from tvmbuild.linking.split_wheels import are_one_release


class Substitution(NamedTuple):
    order: tuple[Package, Package]
    name: str
    taken: Node
    """The library that the first package loads, and that the second package is given."""
    own: Node | None
    """The library that the second would have found by itself. None if that is the machine's."""
    users: Sequence[Node]
    """The libraries that ask for it by name."""
    lacking: Sequence[tuple[Node, Symbol]]
    """The imports that are left with no definition, each with its library."""
    is_same_code: bool = False
    """The two libraries have the same code. It is read only if their name has no ABI version."""


def find(processes: Processes) -> list[Substitution]:
    """Return each library that stands in for another, in each pair of packages."""
    answers: dict[str, dict[tuple[Package, Node], None]] = defaultdict(dict)
    asks: dict[tuple[Package, str, Node | None], list[Node]] = defaultdict(list)
    for package in processes.loading:
        process = processes.alone(package)
        for node in loaded_by(process, [package]):
            if node.known_as:
                answers[node.known_as][package, node] = None
            for name, library in _asked_for(processes, process, node):
                asks[package, name, library].append(node)
                arrival = library and process.arrivals.get(library)
                if library and arrival and arrival.importer is package:
                    answers[name][package, library] = None

    by_order = defaultdict(list)
    for (package, name, own), users in asks.items():
        for first, taken in answers.get(name, ()):
            is_other = taken is not own and taken.machine == users[0].machine
            if is_other and not are_one_release(first, package):
                by_order[first, package].append((name, taken, own, users))
    found = []
    for order, candidates in by_order.items():
        process = processes.after(order)
        for name, taken, own, users in candidates:
            if process.link_map.find(taken.machine, name, None) is taken:
                lacking = list(_lacking(process, order[1], name, taken, own))
                is_same = own is not None and not abi_name(name) and have_same_code(taken, own)
                found.append(Substitution(order, name, taken, own, users, lacking, is_same))
    return found


def _asked_for(
    processes: Processes, process: Process, node: Node
) -> Iterator[tuple[str, Node | None]]:
    """Yield each name that is searched for on a library's account, with the library meant."""
    is_windows = node.binary.format == "pe"
    for edge in processes.graph.edges(node):
        yield edge.name.lower() if is_windows else edge.name, edge.library
    call = process.arrivals[node].call
    if call.library is node and call.load and call.load.by_name:
        yield node.file, node


def _lacking(
    process: Process, package: Package, name: str, taken: Node, own: Node | None
) -> Iterator[tuple[Node, Symbol]]:
    """Yield the imports that the package's own library defines and its substitute does not."""
    for user in loaded_by(process, [package]):
        if taken not in process.link_map.search_list(user):
            continue
        for symbol in user.binary.imports:
            is_owed = symbol.name in own.exports if own else symbol.library == name
            if (
                is_owed
                and symbol.binding != "weak"
                and not _is_supplied(process, user, symbol, taken)
            ):
                yield user, symbol


def _is_supplied(process: Process, user: Node, symbol: Symbol, taken: Node) -> bool:
    if user.binary.format == "pe":
        return symbol.name in taken.exports
    return process.bind(user, symbol) is not None
