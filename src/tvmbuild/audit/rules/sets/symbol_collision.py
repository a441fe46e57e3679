"""`symbol-collision`: an order of imports in which one package gets another's different copy."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import Fix, advice
from tvmbuild.audit.rules import repair_advice
from tvmbuild.audit.rules.export_wording import hiding_advice, most_telling_first
from tvmbuild.audit.rules.sets import pip_advice
from tvmbuild.audit.rules.sets.duplicate_library import are_one_tvm_library
from tvmbuild.audit.rules.sets.harm import Harm, gravest
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.linking import loader, scopes
from tvmbuild.linking.cross_package_bindings import BindingFinder, CrossPackageBindings
from tvmbuild.linking.families import registries
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.order_search import Interpositions
from tvmbuild.linking.orders import Order, last_first
from tvmbuild.linking.packages import Node, Package
from tvmbuild.sealing import leaks
from tvmbuild.sealing.obstacles import obstacle_to_sealing
from tvmbuild.sealing.plan import Planner


class _Collision(NamedTuple):
    stray: CrossPackageBindings
    harm: Harm

    @property
    def pair(self) -> frozenset[Package]:
        return frozenset((self.stray.user.package, self.stray.winner.package))

    @property
    def rank(self) -> int:
        return self.harm.severity.rank


class _Cause(NamedTuple):
    """The worst collision of a pair of packages."""

    collision: _Collision
    orders: set[Order]
    """Each order in which the pair collides."""
    other_order: str
    """A sentence on what importing the harmed package first would do."""
    reorder: Fix


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Yield one finding for a pair of packages, with the shortest order that does most harm."""
    for cause in _causes(run):
        yield _finding(run, cause, repair=Fix())


def with_trial_repair(run: Run, finding: Finding) -> Finding:
    """Return the finding with the command that seals either side, if the model shows it to help."""
    for cause in _causes(run):
        involved = {package.distribution.artifact for package in cause.collision.pair}
        is_candidate = involved <= {finding.artifact, *finding.related}
        if is_candidate and _finding(run, cause, Fix())[1].key == finding.key:
            _, mended = _finding(run, cause, _sealing(run, cause))
            return replace(finding, fix=mended.fix, repairable=mended.repairable)
    return finding


def _causes(run: Run) -> list[_Cause]:
    return run.memo(_causes, lambda: _find_causes(run))


def _find_causes(run: Run) -> list[_Cause]:
    known = run.interpositions
    assert known
    by_order = {order: _collisions(run, own) for order, own in known.by_order.items()}
    by_pair: dict[frozenset[Package], list[_Collision]] = defaultdict(list)
    for collision in (collision for found in by_order.values() for collision in found):
        by_pair[collision.pair].append(collision)

    def worst_first(collision: _Collision) -> tuple[int, ...]:
        order, first = collision.stray.order, collision.stray.winner.package
        place, count = known.graph.packages.index(first), len(collision.harm.bindings)
        return -collision.rank, len(order) > 2, -count, order[0] is not first, place

    worst = [min(found, key=worst_first) for found in by_pair.values()]
    return [
        _Cause(
            collision,
            {other.stray.order for other in by_pair[collision.pair]},
            *_other_order(known.graph, collision, by_order, worst),
        )
        for collision in worst
        if any(run.subjects[package].judged for package in collision.pair)
    ]


def safe_order(run: Run) -> list[str]:
    """Return the modules in an order of import that brings on no error, if there is one."""
    known = run.interpositions
    assert known
    found = (one for own in known.by_order.values() for one in _collisions(run, own))
    harmful = [one.stray.order for one in found if one.harm.severity == Severity.ERROR]
    sorter = TopologicalSorter[Package]()
    for order in harmful:
        sorter.add(order[0], order[-1])
    try:
        safe = tuple(sorter.static_order())
    except CycleError:
        return []
    is_imported_early = any(order[0] in known.graph.imported_by(order[-1]) for order in harmful)
    left = (one.harm.severity for one in _collisions(run, known.play(safe)))
    return [] if is_imported_early or Severity.ERROR in left else [*map(scopes.main_module, safe)]


def _collisions(run: Run, strays: Iterable[CrossPackageBindings]) -> list[_Collision]:
    found = []
    for stray in strays:
        user = stray.user
        # Two RECORDs can list one installed file, which `duplicate-library` reports.
        is_one_file = user.member == stray.winner.member and _is_installed(user, stray.winner)
        if is_one_file or _are_one_tvm_library(run, user, stray.winner):
            continue
        judge = partial(gravest, run, stray.bindings, linked=stray.linked)
        if harm := run.memo((gravest, stray.bindings, stray.linked), judge):
            # An error needs evidence that both libraries are loaded, and loaded so.
            if run.graph.is_idle(user):
                why = f"{harm.why} No Python source is seen to open {user.member}, though."
                harm = harm._replace(severity=Severity.WARNING, why=why)
            elif not stray.is_sure or (not stray.cause and run.graph.is_idle(stray.winner)):
                harm = harm._replace(severity=Severity.WARNING)
            elif not stray.cause and user.binary.format == "elf" and harm.family == "llvm":
                # Two local LLVMs share no code this way, only some constants and counters.
                harm = harm._replace(severity=Severity.WARNING)
            found.append(_Collision(stray, harm))
    return found


def _is_installed(*libraries: Node) -> bool:
    return all(library.package.distribution.installed for library in libraries)


def _are_one_tvm_library(run: Run, *pair: Node) -> bool:
    return run.memo((are_one_tvm_library, pair), partial(are_one_tvm_library, *pair))


def _other_order(
    graph: LinkGraph,
    collision: _Collision,
    by_order: Mapping[Order, Sequence[_Collision]],
    everything: Sequence[_Collision],
) -> tuple[str, Fix]:
    """Return what importing the harmed package first would do, and that advice if it helps."""
    order = collision.stray.order
    early, *_, late = _imports(collision.stray)
    cause = collision.stray.cause
    if cause and cause.when == "startup":
        return "That comes before every import, so no order avoids it.", Fix()
    alone = [one for one in by_order.get(order[-1:], ()) if one.pair == collision.pair]
    if any(one.rank >= collision.rank for one in alone) or order[0] in graph.imported_by(order[-1]):
        return f"{late} cannot be loaded without {early}.", Fix()
    left = [one.rank for one in by_order.get(last_first(order), ()) if one.pair == collision.pair]
    if any(rank >= collision.rank for rank in left):
        return "The other order is no better.", Fix()
    if _is_circular(graph, collision, everything):
        return "The other order brings on another collision in this set.", Fix()
    verdict = "is less dangerous" if left else "avoids it"
    return f"The other order {verdict}.", advice(f"import {late} before {early}")


def _is_circular(graph: LinkGraph, collision: _Collision, everything: Sequence[_Collision]) -> bool:
    """Return whether the set's other collisions need the two packages in the harmful order."""
    grave = [one.stray.order for one in everything if one.rank >= collision.rank]
    order = collision.stray.order
    earlier = [order[-1]]
    for package in earlier:
        needed = [*graph.imported_by(package), *(o[-1] for o in grave if o[0] is package)]
        earlier += [other for other in dict.fromkeys(needed) if other not in earlier]
    return order[0] in earlier


def _neighbours(graph: LinkGraph, package: Package) -> list[Package]:
    """Return the packages that a repair of this one must be told of."""
    # What other packages import from it must stay visible.
    found = [other for other in graph.packages if package in graph.prerequisites(other)]
    if not package.distribution.installed:
        found += [other for other in graph.prerequisites(package) if other not in found]
    return found


def _plan(known: Interpositions, package: Package, all_looked_up: bool | None) -> BindingFinder:
    """Return the model of the set after a repair of one package."""
    seen_by_repair = LinkGraph([package, *_neighbours(known.graph, package)])
    decisions = Planner(seen_by_repair, all_looked_up=all_looked_up).decide(package)
    hidden = {node: decision.hidden for node, decision in decisions.items()}
    protected = {node: decision.protected for node, decision in decisions.items()}
    return known.sealed(hidden, protected)


def _is_ended(run: Run, cause: _Cause, package: Package, all_looked_up: bool | None) -> bool:
    """Return whether a repair of the package ends the harm."""
    known, collision = run.interpositions, cause.collision
    assert known
    plan = partial(_plan, known, package, all_looked_up)
    sealed = run.memo((_plan, package, all_looked_up), plan)
    for order in cause.orders | set(map(last_first, cause.orders)):
        left = _collisions(run, sealed.play(order, of=collision.pair))
        if any(other.pair == collision.pair and other.rank >= collision.rank for other in left):
            return False
    return True


def _sealing(run: Run, cause: _Cause) -> Fix:
    """Return the command that seals either side so that the harm ends, if there is one."""
    assert run.interpositions
    graph, collision = run.interpositions.graph, cause.collision
    for library in (collision.stray.winner, collision.stray.user):
        if library in graph.stand_ins or obstacle_to_sealing(library):
            continue
        # Planning is slow, and in vain unless these very symbols have leaked.
        leaked = run.memo((leaks.find, library), partial(leaks.find, library.native)).sources
        if not any(binding.meant.symbol.name in leaked for binding in collision.harm.bindings):
            continue
        ours = library.package
        fix = repair_advice.sealing_fix(run.subjects[ours], _neighbours(graph, ours))
        is_ended = partial(_is_ended, run, cause, ours)
        # Which names are looked up matters only if the two extremes disagree.
        if fix and is_ended(False) and (is_ended(True) or is_ended(None)):
            return fix
    return Fix()


def _culprit(run: Run, harm: Harm, first: Package, then: Package) -> Package:
    """Return the package that leaks; of two with different tvm-ffi headers, the older."""
    rows = {package: run.subjects[package].compatibility for package in (first, then)}
    if harm.family != "tvm-ffi":
        return first
    ages = {p: row.consumer.headers.releases[-1].version for p, row in rows.items() if row}
    return min(ages, key=ages.__getitem__, default=first)


def _imports(stray: CrossPackageBindings) -> list[str]:
    """Return the modules whose import, in this order, brings a stray about."""
    libraries: dict[Package, Node] = {n.package: n for n in (stray.winner, stray.user)}
    order = stray.order if stray.order[1:] else (stray.winner.package, stray.user.package)
    return [
        scopes.import_name(libraries[p]) if p in libraries else scopes.main_module(p) for p in order
    ]


def _how(stray: CrossPackageBindings, harm: Harm) -> str:
    """Return the sentences that say why the winner's definition is the one that is found."""
    winner, cause = stray.winner, stray.cause
    if all(loader.is_one_per_process(binding.bound) for binding in harm.bindings):
        return "The loader keeps one copy of these in a process, however they were loaded."
    if cause is None:
        return f"{winner.member} comes first among the libraries that are loaded with it."
    said = f"{scopes.describe(cause, winner, winner.member)}."
    if not stray.is_sure:
        said += " To settle that, run the imports under `tvmbuild diagnose -- python ...`."
    return said


def _finding(run: Run, cause: _Cause, repair: Fix) -> tuple[Subject, Finding]:
    (stray, harm), _, order, reorder = cause
    user, winner, meant = stray.user, stray.winner, harm.bindings[0].meant.library
    first, then = winner.package, user.package
    names = most_telling_first(
        {b.meant.symbol.name: b.meant.symbol for b in harm.bindings}.values()
    )
    culprit = _culprit(run, harm, first, then)
    cure = pip_advice.known_cure(culprit, harm.family)
    if not (then.distribution.installed or first.distribution.installed):
        is_shared = winner not in first.nodes
        hide = "link LLVM statically" if is_shared else hiding_advice(winner.binary)
        fix = repair | cure | reorder | advice(f"in {first}, {hide}")
    elif cure:
        fix = cure | repair | reorder
    else:
        other = then if culprit is first else first
        removal = pip_advice.removal_of_either(run.graph, other, culprit)
        spare = culprit if culprit.distribution.installed else other
        fix = repair | removal | pip_advice.upgrade(spare) | reorder
    why = harm.why
    if family := registries.family_of(names):
        why, fix = f"{why} {family.symptom}", fix | advice(family.advice)
    blamed = user if run.subjects[then].judged else winner
    involved = dict.fromkeys((first, then, *stray.order))
    subject, is_own = run.subjects[blamed.package], meant is user
    ends = scopes.import_name(winner), scopes.import_name(user)
    return subject, subject.finding(
        "symbol-collision",
        harm.severity,
        blamed.member,
        f"import {', then '.join(_imports(stray))}: {user.member} "
        f"{'binds' if stray.is_sure else 'may bind'} {counted(len(names), 'symbol')} to "
        f"{winner.member}, not to {'its own' if is_own else meant.member}",
        key=("own" if is_own else "linked", *ends, user.member, winner.member, meant.member),
        detail=f"{_how(stray, harm)} {why} {order}",
        fix=fix,
        evidence=names,
        repairable=bool(repair) and fix.alternatives[0] in repair.alternatives,
        related=[package for package in involved if package is not blamed.package],
        culprit=culprit,
    )
