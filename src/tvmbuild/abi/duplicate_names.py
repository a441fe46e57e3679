"""The names that libraries of two packages both register, with tvm-ffi or with pybind11."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from typing import Literal, NamedTuple

from tvmbuild.abi import pybind11_types
from tvmbuild.abi.tvm_ffi import registrations
from tvmbuild.abi.tvm_ffi.registrations import Registration, Registrations
from tvmbuild.binary import search, strings
from tvmbuild.linking.families.tvm_ffi import TVM_RUNTIME, is_ffi_distribution
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.machine_code import MachineCode, code_size, is_readable, kept
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.split_wheels import are_one_release

Kind = Literal["global function", "type key", "pybind11 type"]


class Name(NamedTuple):
    kind: Kind
    text: str
    may_override: tuple[bool | None, bool | None] = (False, False)
    """Whether each library's registration may stand beside or replace an earlier one. None where
    unknown."""


class Overlap(NamedTuple):
    one: Node
    other: Node
    names: Sequence[Name]
    is_complete: bool = True
    """False where the code of either could not be read to the end, so that more may overlap."""


def find(graph: LinkGraph) -> list[Overlap]:
    """Return an overlap for each pair of libraries that register a name in common, or may."""
    libraries = [node for package in graph.packages for node in package.libraries]
    # What tvm-ffi's own libraries do to its users is judged from the records of its releases.
    users = (node for node in libraries if not is_ffi_distribution(node.package.distribution))
    registering = [node for node in users if registrations.may_register(node.binary)]
    # Two TVMs are a duplicate library, and their initialisers take seconds to read.
    tvms = {p for p in {node.package for node in registering} if _has_tvm(p)}
    users_of_ffi = [
        (one, other)
        for one, other in _can_meet(graph, registering)
        if not {one.package, other.package} <= tvms
    ]
    by_key = defaultdict(list)
    for node in libraries:
        if internals := node.native.found(pybind11_types.Internals):
            by_key[internals].append(node)
    extensions = [pair for nodes in by_key.values() for pair in _can_meet(graph, nodes)]
    with MachineCode() as code:
        overlaps = [_with_tvm_ffi(code, pair) for pair in users_of_ffi]
        overlaps += _with_pybind11(code, extensions)
    return [overlap for overlap in overlaps if overlap.names or not overlap.is_complete]


def _has_tvm(package: Package) -> bool:
    return any(node.binary.exports.among(TVM_RUNTIME) for node in package.loadable)


def _can_meet(graph: LinkGraph, libraries: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    """Yield the pairs from different packages of which one process can hold both."""
    for one, other in combinations(libraries, 2):
        if are_one_release(one.package, other.package) or one.machine != other.machine:
            continue
        # The loader reuses a loaded library for a needed name, and one path holds one file.
        is_reused = one.name == other.name and graph.users(one) and graph.users(other)
        is_overwritten = one.native.installed_path == other.native.installed_path
        if not is_reused and (one.package.distribution.loose or not is_overwritten):
            yield one, other


def _with_tvm_ffi(code: MachineCode, pair: tuple[Node, Node]) -> Overlap:
    """Return the names that both libraries register with tvm-ffi.

    Only the smaller library is traced whole. The larger is traced for the names that both hold.
    """
    if not is_readable(pair[0]):
        mentioned = sorted(_possible_names(code, pair[0]) & _possible_names(code, pair[1]))
        names = [Name("global function", text, (None, None)) for text in mentioned]
        return Overlap(*pair, names, is_complete=False)
    small, large = sorted(pair, key=code_size)
    found = {small: _registrations(code, small, None)}
    found[large] = _registrations(
        code, large, sorted(name for _, name in found[small].may_override)
    )
    ours, theirs = (found[node].may_override for node in pair)
    common: list[Registration] = sorted(ours.keys() & theirs.keys())
    names = [Name(*entry, (ours[entry], theirs[entry])) for entry in common]
    return Overlap(*pair, names, found[small].is_complete and found[large].is_complete)


def _registrations(code: MachineCode, library: Node, among: Sequence[str] | None) -> Registrations:
    """Return what a library registers: everything, or what is `among` some names."""

    def trace() -> Registrations:
        if among is None:
            return registrations.find(code.call_graph(library), lambda _: True)
        if wanted := _held(code, library, among):
            return registrations.find(code.call_graph(library), wanted.__contains__)
        return Registrations({}, is_complete=True)

    return kept("registrations", [library], among, Registrations, trace)


def _held(code: MachineCode, library: Node, names: Sequence[str]) -> set[str]:
    """Return the names that are among a library's strings."""
    if not names:
        return set()
    image = code.image(library)
    ranges = strings.data_ranges(library.binary, image)
    # Names come in a few dotted prefixes, and one search rules out all that share one.
    prefixes = {name: "".join(name.partition(".")[:2]).encode() for name in names}
    present = search.present(image, set(prefixes.values()), ranges)
    literals = {f"{name}\0".encode(): name for name in names if prefixes[name] in present}
    return {literals[literal] for literal in search.present(image, literals, ranges)}


def _possible_names(code: MachineCode, library: Node) -> set[str]:
    def read() -> set[str]:
        return registrations.possible_names(library.binary, code.image(library))

    return kept("possible names", [library], (), set[str], read)


def _with_pybind11(code: MachineCode, pairs: Sequence[tuple[Node, Node]]) -> Iterator[Overlap]:
    """Yield the types that both extensions of a pair give to pybind11's `class_`."""

    @cache
    def mentioned(node: Node) -> set[str]:
        def read() -> set[str]:
            return pybind11_types.type_names(node.binary, code.image(node))

        return kept("type names", [node], (), set[str], read)

    @cache
    def registered(node: Node, among: frozenset[str]) -> dict[str, bool | None]:
        """Return whether each of the types that the extension registers is module-local."""

        def trace() -> dict[str, bool | None]:
            internals, found = node.native.found(pybind11_types.Internals), None
            if internals and is_readable(node):
                found = pybind11_types.registered(code.call_graph(node), internals, among)
            # Code that cannot be followed may register any type that it mentions.
            return dict.fromkeys(among) if found is None else found

        return kept("pybind11 types", [node], sorted(among), dict[str, bool | None], trace)

    for pair in pairs:
        common = frozenset(mentioned(pair[0]) & mentioned(pair[1]))
        is_local = {}
        for node in sorted(pair, key=code_size):
            is_local[node] = registered(node, common) if common else {}
            common = frozenset(name for name, local in is_local[node].items() if not local)
        code.release()
        ours, theirs = (is_local[node] for node in pair)
        names = [Name("pybind11 type", f"_ZTI{n}", (ours[n], theirs[n])) for n in sorted(common)]
        yield Overlap(*pair, names)
