"""The bindings between packages that do harm, each with how surely an import brings it about."""

from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from tvmbuild.audit.findings import Severity
from tvmbuild.audit.rules.sets import steps
from tvmbuild.audit.rules.sets.duplicate_library import are_one_tvm_library
from tvmbuild.audit.rules.sets.harm import Harm, gravest
from tvmbuild.audit.rules.sets.steps import LoadStep
from tvmbuild.audit.subjects import Run
from tvmbuild.linking.cross_package_bindings import CrossPackageBindings
from tvmbuild.linking.packages import Node, Package


class Collision(NamedTuple):
    stray: CrossPackageBindings
    harm: Harm
    loads: tuple[LoadStep, LoadStep]
    """How the winner is loaded, and then how the library that is harmed is."""

    @property
    def pair(self) -> frozenset[Package]:
        return frozenset((self.stray.user.package, self.stray.winner.package))

    @property
    def severity(self) -> Severity:
        return steps.graded(self.harm.severity, self.loads)[0]

    @property
    def rank(self) -> int:
        return self.severity.rank


def among(run: Run, strays: Iterable[CrossPackageBindings]) -> list[Collision]:
    """Return a collision for each group of bindings that is worth a finding."""
    found = []
    for stray in strays:
        if _is_duplicate_library(run, stray.user, stray.winner):
            continue
        judge = partial(gravest, run, stray.bindings, linked=stray.linked)
        if not (harm := run.memo((gravest, stray.bindings, stray.linked), judge)):
            continue
        if not stray.cause and stray.user.binary.format == "elf" and harm.family == "llvm":
            # Two local LLVMs share no code this way, only some constants and counters.
            harm = harm._replace(severity=Severity.WARNING)
        loads = _load_of_winner(run, stray), steps.load_of(run, stray.user, stray.order)
        found.append(Collision(stray, harm, loads))
    return found


def _load_of_winner(run: Run, stray: CrossPackageBindings) -> LoadStep:
    if stray.cause:
        return steps.global_load_of(run, stray.winner, stray.cause)
    by_order = steps.load_of(run, stray.winner, stray.order)
    return by_order if by_order.module else steps.load_of(run, stray.winner)


def _is_duplicate_library(run: Run, *pair: Node) -> bool:
    """Return whether `duplicate-library` reports the two: as one installed file, or as two TVMs."""
    is_installed = all(library.package.distribution.installed for library in pair)
    if is_installed and pair[0].member == pair[1].member:
        return True
    return run.memo((are_one_tvm_library, pair), partial(are_one_tvm_library, *pair))
