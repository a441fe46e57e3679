"""`duplicate-library`: two packages bring what a process, or a folder, can hold only once."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from tvmbuild.abi.tvm_ffi import records
from tvmbuild.audit import fixes
from tvmbuild.audit.findings import Finding, Key, Severity, counted
from tvmbuild.audit.fixes import Fix, advice, for_author
from tvmbuild.audit.rules.sets import pip_advice, steps
from tvmbuild.audit.rules.sets.steps import LoadStep
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.linking import entry_points
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION, TVM_RUNTIME, is_ffi_distribution
from tvmbuild.linking.packages import Node, Package
from tvmbuild.linking.replacements import abi_name, is_grafted
from tvmbuild.linking.substitutions import Substitution

_ONLY_IN_TVM = re.compile(r"_ZNK?3tvm(?!3ffi)|TVM(?!FFI)")
_MOST_LISTED = 5
_FOREIGN_CODE = "The name promises no stable ABI, so the other package runs foreign code."
_RENAME = for_author("give one a name of its own, as auditwheel does")


class _Duplicate(NamedTuple):
    harm: Severity
    """The severity that it has if all its `loads` are established."""
    one: Node
    other: Node
    key: Key
    what: str
    why: str
    fix: Fix
    loads: Sequence[LoadStep]
    evidence: Sequence[str] = ()
    is_ordered: bool = False
    """It takes the `loads` in their order."""

    @property
    def rank(self) -> tuple[int, int, bool, float, int]:
        """The duplicate that most surely does harm, on the plainest imports, is the greatest."""
        severity, _ = steps.graded(self.harm, self.loads)
        effort = sum(sum(step.effort) if step.module else math.inf for step in self.loads)
        return severity.rank, self.harm.rank, bool(self.evidence), -effort, len(self.evidence)


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Return one finding for a pair of packages: two TVMs share many names, and have one cure."""
    libraries = [node for package in run.graph.packages for node in package.libraries]
    pairs: dict[frozenset[Package], list[_Duplicate]] = defaultdict(list)
    for find in (_second_ffi, _same_name, _two_tvms):
        for found in find(run, libraries):
            pairs[frozenset((found.one.package, found.other.package))].append(found)
    return steps.one_warning_per_unknown(
        _finding(run, causes)
        for pair, causes in pairs.items()
        if any(run.subjects[package].judged for package in pair)
    )


def _finding(run: Run, causes: list[_Duplicate]) -> tuple[Subject, Finding, Sequence[LoadStep]]:
    """Return the finding that is headed by the worst of a pair's duplicates, and its loads."""
    worst = max(causes, key=lambda cause: cause.rank)
    one, other, (kind, *values) = worst.one, worst.other, worst.key
    blamed, rest = (other, one) if run.subjects[other.package].judged else (one, other)
    also = sorted({cause.other.file for cause in causes} - {other.file})
    severity, unknown = steps.graded(worst.harm, worst.loads)
    subject = run.subjects[blamed.package]
    reorder = _other_order(worst, causes) if severity == Severity.ERROR else Fix()
    fix = separation(run, severity, one.package, other.package) | reorder | worst.fix
    finding = subject.finding(
        "duplicate-library",
        severity,
        blamed.member,
        f"{one.package} ({one.member}) and {other.package} ({other.member}) {worst.what}",
        key=(kind, str(one.package), one.member, str(other.package), other.member, *values),
        detail=worst.why + unknown + (f" Also duplicated: {_listed(also)}." if also else ""),
        fix=fix,
        evidence=worst.evidence,
        related=[rest.package],
        scenario=steps.scenario_of(worst.loads),
    )
    return subject, finding, worst.loads


def separation(run: Run, severity: Severity, one: Package, other: Package) -> Fix:
    """Return the way to part two packages: for an error in an install, to uninstall either."""
    is_in_place = any(run.subjects[package].is_in_place for package in (one, other))
    if severity == Severity.ERROR and is_in_place:
        return pip_advice.removal_of_either(run.graph, one, other)
    return advice("keep them in separate environments")


def _other_order(worst: _Duplicate, causes: Sequence[_Duplicate]) -> Fix:
    """Return the advice to swap two imports, if only this order leaves a symbol undefined."""
    early, late = worst.loads
    harmful = (cause for cause in causes if cause.harm == Severity.ERROR)
    if all(cause.is_ordered and cause.loads[0].package is early.package for cause in harmful):
        return advice(f"import {late.module} before {early.module}")
    return Fix()


def _listed(files: Sequence[str]) -> str:
    more = len(files) - _MOST_LISTED
    return ", ".join(files[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def are_one_tvm_library(one: Node, other: Node) -> bool:
    """Return whether they are two builds of the same part of TVM."""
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


def _second_ffi(run: Run, libraries: Sequence[Node]) -> Iterator[_Duplicate]:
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
                for_author(
                    f"link {other.package} to the libtvm_ffi of {FFI_DISTRIBUTION}, and bundle "
                    "no copy"
                ),
                _loads(run, one, other),
                sorted(shared),
            )


def _two_tvms(run: Run, libraries: Sequence[Node]) -> Iterator[_Duplicate]:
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
                for_author("build one on the other's TVM"),
                _loads(run, one, other),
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
                    _reinstall(run, one, other),
                    _loads(run, one, other),
                )
    assert run.interpositions
    for swap in run.interpositions.substitutions:
        yield from _substituted(run, swap)
    named = defaultdict(list)
    for node in libraries:
        named[node.name].append(node)
    for name, nodes in named.items():
        # Other libraries that are only ever opened by their paths can share a name in peace.
        for one, other in _rivals(nodes):
            if are_one_tvm_library(one, other) and not _identical(one, other):
                loads = _loads(run, one, other)
                yield _Duplicate(
                    Severity.ERROR, one, other, *_named(name), _FOREIGN_CODE, _RENAME, loads
                )


def _loads(run: Run, *libraries: Node) -> list[LoadStep]:
    """Return the loads of libraries that their packages exist to load, such as a TVM.

    Such a load counts as established, unless the library lies unused beside others that are used.
    """
    found = [steps.load_of(run, library) for library in libraries]
    return [
        step
        if entry_points.is_unused(run.graph, step.library)
        else step._replace(module=step.module or entry_points.main_module(step.package), unknown="")
        for step in found
    ]


def _named(name: str) -> tuple[Key, str]:
    return ("name", name), f"are different libraries named {name}"


def _substituted(run: Run, swap: Substitution) -> Iterator[_Duplicate]:
    """Yield what comes of a package being given another's library: for each user that fails."""
    name, taken, own = swap.name, swap.taken, swap.own
    if own is None or own.package is taken.package or swap.is_same_code or _identical(taken, own):
        return
    first = steps.load_of(run, taken, swap.order[:1])
    kept = f"The loader keeps one {name} in a process: the first."
    lacking: dict[Node, set[str]] = defaultdict(set)
    for user, symbol in swap.lacking:
        lacking[user].add(symbol.name)
    for user, names in lacking.items():
        why = (
            f"{kept} After import {first.module or entry_points.main_module(first.package)}, "
            f"{user.member} gets that one, which lacks {counted(len(names), 'symbol')} that it "
            "needs, and fails with 'undefined symbol'."
        )
        harm, loads = Severity.ERROR, (first, steps.load_of(run, user, swap.order[1:]))
        if loads[1].is_caught:
            harm, why = Severity.NOTE, f"{why} The code that loads it catches that, and goes on."
        yield _Duplicate(
            harm,
            taken,
            own,
            *_named(name),
            why,
            _RENAME,
            loads,
            sorted(names),
            is_ordered=True,
        )
    sound = [steps.load_of(run, user, swap.order[1:]) for user in swap.users if user not in lacking]
    if sound:
        one, other = sorted((taken, own), key=lambda node: run.graph.packages.index(node.package))
        harm, why = _harm_with_all_symbols(swap, own)
        loads = first, min(sound, key=lambda step: step.rank)
        yield _Duplicate(harm, one, other, *_named(name), f"{kept} {why}", _RENAME, loads)


def _harm_with_all_symbols(swap: Substitution, own: Node) -> tuple[Severity, str]:
    """Return the harm in getting another build that has every symbol which is asked of it."""
    imports = [symbol for user in swap.users for symbol in user.binary.imports]
    defined = own.exports.among({symbol.name for symbol in imports})
    asked = [symbol for symbol in imports if symbol.name in defined]
    has_symbol_versions = bool(asked) and all(symbol.version for symbol in asked)
    is_windows = own.binary.format == "pe"
    if not (is_windows or abi_name(swap.name) or has_symbol_versions):
        return Severity.ERROR, _FOREIGN_CODE
    # The name of a C++ function does not change when the layout of its class does.
    is_promised = all(symbol.version or not symbol.name.startswith("_Z") for symbol in asked)
    if not is_windows and (is_promised or own.exports.has_same_sizes(swap.taken.exports)):
        return Severity.NOTE, "That one has the same ABI version, and every symbol that is asked."
    return Severity.WARNING, (
        "That one has every symbol that is asked, but it is unknown whether the two builds lay out "
        "their data alike."
    )


def _overwritten(one: Node, other: Node) -> bool:
    """Return whether two packages install different files at one path.

    In an environment only one of the files is left, but both RECORDs tell what was there.
    """
    digests = [x.package.distribution.members[x.member].digest for x in (one, other)]
    algorithms = {digest.partition("=")[0] for digest in digests}
    return all(digests) and digests[0] != digests[1] if len(algorithms) == 1 else False


def _reinstall(run: Run, one: Node, other: Node) -> Fix:
    """Return the command that puts back the file which is overwritten.

    Before an install it is not known which that will be, so the larger file is chosen.
    """

    def is_missed(node: Node) -> tuple[bool, int]:
        recorded = node.package.distribution.members[node.member]
        return node.digest != recorded.digest, recorded.size

    lost = max(one, other, key=is_missed).package
    if not (run.subjects[lost].is_in_place and (metadata := lost.distribution.metadata)):
        return Fix()
    pin = f"{metadata.name}=={metadata.version}"
    return fixes.run((*fixes.INSTALL, "--force-reinstall", "--no-deps", pin))


def _identical(one: Node, other: Node) -> bool:
    # auditwheel names a library for its hash, and then gives each copy its own run path.
    if one.name == other.name and is_grafted(one.name):
        return one.exports.has_same_sizes(other.exports)
    may_be_same = one.size == other.size or None in (one.size, other.size)
    return may_be_same and one.digest == other.digest
