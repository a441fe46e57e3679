"""`duplicate-library`: two packages bring what a process, or a folder, can hold only once."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import records
from tvmbuild.audit.findings import Finding, Key, Severity, counted
from tvmbuild.audit.fixes import advice
from tvmbuild.audit.rules.sets import pip_advice
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION, TVM_RUNTIME, is_ffi_distribution
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.scopes import import_name
from tvmbuild.linking.substitutions import Substitution

_ONLY_IN_TVM = re.compile(r"_ZNK?3tvm(?!3ffi)|TVM(?!FFI)")
_GRAFTED = re.compile(r"-[0-9a-f]{8}[.-]")
_VERSIONED = re.compile(r"\.so\.\d|\.\d+\.dylib$")
_FOREIGN_CODE = "The name promises no stable ABI, so the other package runs foreign code."
_RENAME = "give one a name of its own, as auditwheel does, or keep them in separate environments"


class _Duplicate(NamedTuple):
    severity: Severity
    one: Node
    other: Node
    key: Key
    what: str
    why: str
    fix: str
    evidence: Sequence[str] = ()


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Return one finding for a pair of packages: two TVMs share many names, and have one cure."""
    libraries = [node for package in run.graph.packages for node in package.libraries]
    pairs: dict[frozenset[Package], list[_Duplicate]] = defaultdict(list)
    for found in (*_second_ffi(libraries), *_same_name(run, libraries), *_two_tvms(libraries)):
        pairs[frozenset((found.one.package, found.other.package))].append(found)
    for pair, causes in pairs.items():
        if not any(run.subjects[package].judged for package in pair):
            continue
        worst = max(causes, key=lambda cause: (cause.severity.rank, bool(cause.evidence)))
        one, other, (kind, *values) = worst.one, worst.other, worst.key
        blamed, rest = (other, one) if run.subjects[other.package].judged else (one, other)
        also = {cause.other.member for cause in causes} - {other.member}
        subject, fix = run.subjects[blamed.package], advice(worst.fix)
        if worst.severity == Severity.ERROR and any(p.distribution.installed for p in pair):
            fix = pip_advice.removal_of_either(run.graph, one.package, other.package) | fix
        finding = subject.finding(
            "duplicate-library",
            worst.severity,
            blamed.member,
            f"{one.package} ({one.member}) and {other.package} ({other.member}) {worst.what}",
            key=(kind, str(one.package), one.member, str(other.package), other.member, *values),
            detail=worst.why + (f" Also duplicated: {', '.join(sorted(also))}." if also else ""),
            fix=fix,
            evidence=worst.evidence,
            related=[rest.package],
        )
        yield subject, finding


def are_one_tvm_library(one: Node, other: Node) -> bool:
    """Whether they are two builds of the same part of TVM."""
    return one.name == other.name and _is_part_of_tvm(one) and _is_part_of_tvm(other)


def _is_part_of_tvm(library: Node) -> bool:
    # Any user of TVM's headers exports some of their inline code, which is weak.
    symbols = library.exports.containing("3tvm", "TVM")
    return any(s.binding == "global" and _ONLY_IN_TVM.match(s.name) for s in symbols)


def _rivals(libraries: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    for one, other in combinations(libraries, 2):
        if one.package is not other.package and one.machine == other.machine:
            yield one, other


def _definers(libraries: Sequence[Node], names: frozenset[str]) -> dict[Node, set[str]]:
    found = {node: node.exports.among(names) for node in libraries}
    return {node: own for node, own in found.items() if own}


def _second_ffi(libraries: Sequence[Node]) -> Iterator[_Duplicate]:
    # The records tell its API from the inline helpers of c_api.h, which any user may export.
    api = frozenset(
        name
        for release in records.releases()
        for group in release.exports
        for name in group.names
        if name.startswith("TVMFFI")
    )
    definers = _definers(libraries, api)
    ordered = sorted(definers, key=lambda x: not is_ffi_distribution(x.package.distribution))
    for one, other in _rivals(ordered):
        if shared := definers[one] & definers[other]:
            yield _Duplicate(
                Severity.ERROR,
                one,
                other,
                ("ffi", counted(len(shared), "function")),
                f"both define tvm-ffi's C API ({counted(len(shared), 'function')})",
                "A process can have one tvm-ffi. Each copy has its own tables of types and "
                "functions, so an object made by one has the wrong type in the other.",
                f"link {other.package} to the libtvm_ffi of {FFI_DISTRIBUTION}, and bundle no copy",
                sorted(shared),
            )


def _two_tvms(libraries: Sequence[Node]) -> Iterator[_Duplicate]:
    definers = _definers(libraries, TVM_RUNTIME)
    for one, other in _rivals([x for x, names in definers.items() if names == TVM_RUNTIME]):
        if not _identical(one, other):
            yield _Duplicate(
                Severity.ERROR,
                one,
                other,
                ("tvm",),
                "each hold a TVM",
                "Both register the same types and functions and define the same symbols, so "
                "whichever is imported second aborts, or runs on the first one's code.",
                "keep them in separate environments, or build one on the other's TVM",
            )


def _same_name(run: Run, libraries: Sequence[Node]) -> Iterator[_Duplicate]:
    for nodes in run.graph.at.values():
        for one, other in _rivals([node for node in nodes if node.binary.kind == "library"]):
            if not one.package.distribution.loose and _overwritten(one, other):
                yield _Duplicate(
                    Severity.ERROR,
                    one,
                    other,
                    ("path",),
                    "install different files at one path",
                    "Whichever is installed last overwrites the other's library.",
                    "keep them in separate environments",
                )
    assert run.interpositions
    swaps = [swap for swap in run.interpositions.substitutions if swap.own]
    yield from filter(None, (_substituted(run, swap) for swap in swaps))
    named = defaultdict(list)
    for node in libraries:
        named[node.name].append(node)
    for name, nodes in named.items():
        # Other libraries that are only ever opened by their paths can share a name in peace.
        for one, other in _rivals(nodes):
            if are_one_tvm_library(one, other) and not _identical(one, other):
                yield _Duplicate(Severity.ERROR, one, other, *_named(name), _FOREIGN_CODE, _RENAME)


def _named(name: str) -> tuple[Key, str]:
    return ("name", name), f"are different libraries named {name}"


def _substituted(run: Run, swap: Substitution) -> _Duplicate | None:
    graph, name, taken, own = run.graph, swap.name, swap.taken, swap.own
    if own is None or own.package is taken.package or _identical(taken, own):
        return None
    one, other = sorted((taken, own), key=lambda node: graph.packages.index(node.package))
    lacking = [(user, symbol) for user, symbol in swap.lacking if not graph.is_idle(user)]
    names: list[str] = []
    if graph.is_idle(taken) or all(map(graph.is_idle, swap.users)):
        severity, why = Severity.NOTE, "No import is seen to load both."
    elif lacking:
        one, other, user = taken, own, lacking[0][0]
        names = sorted({symbol.name for needer, symbol in lacking if needer is user})
        severity, why = (
            Severity.ERROR,
            (
                f"After import {import_name(taken)}, {user.member} gets that one, which lacks "
                f"{counted(len(names), 'symbol')} that it needs, and fails with 'undefined symbol'."
            ),
        )
    elif taken.binary.format != "pe" and not _VERSIONED.search(name):
        severity, why = Severity.ERROR, _FOREIGN_CODE
    else:
        severity = Severity.WARNING
        why = "Each has every symbol that is asked of the other, but may behave otherwise."
    why = f"The loader keeps one {name} in a process: the first. {why}"
    return _Duplicate(severity, one, other, *_named(name), why, _RENAME, names)


def _overwritten(one: Node, other: Node) -> bool:
    """Return whether two packages install different files at one path.

    In an environment only one of the files is left, but both RECORDs tell what was there.
    """
    digests = [x.package.distribution.members[x.member].digest for x in (one, other)]
    algorithms = {digest.partition("=")[0] for digest in digests}
    return all(digests) and digests[0] != digests[1] if len(algorithms) == 1 else False


def _identical(one: Node, other: Node) -> bool:
    # auditwheel names a library for its hash, and then gives each copy its own run path.
    if one.name == other.name and _GRAFTED.search(one.name):
        return one.exports.has_same_sizes(other.exports)
    may_be_same = one.size == other.size or None in (one.size, other.size)
    return may_be_same and one.digest == other.digest
