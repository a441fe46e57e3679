"""`symbol-collision`: an order of imports in which one package gets another's different copy."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import Fix, advice, for_author
from tvmbuild.audit.rules.export_wording import hiding_advice, most_telling_first
from tvmbuild.audit.rules.sets import collisions, pip_advice, steps, trial_repair
from tvmbuild.audit.rules.sets.collisions import Collision
from tvmbuild.audit.rules.sets.harm import Harm
from tvmbuild.audit.subjects import Run, Subject
from tvmbuild.linking import entry_points, loader, scopes
from tvmbuild.linking.cross_package_bindings import CrossPackageBindings
from tvmbuild.linking.families import registries
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.orders import Order, last_first
from tvmbuild.linking.packages import Package
from tvmbuild.linking.split_runtime import is_split


class _Cause(NamedTuple):
    """The worst collision of a pair of packages."""

    collision: Collision
    orders: set[Order]
    """Each order in which the pair collides."""
    other_order: str
    """A sentence on what importing the harmed package first would do."""
    reorder: Fix


def check(run: Run) -> Iterator[tuple[Subject, Finding]]:
    """Yield one finding for a pair of packages, with the shortest order that does most harm."""
    findings = [_finding(run, cause, repair=Fix()) for cause in _causes(run)]
    yield from steps.one_warning_per_unknown(
        (subject, finding, cause.collision.loads)
        for (subject, finding), cause in zip(findings, _causes(run), strict=True)
    )


def with_trial_repair(run: Run, finding: Finding) -> Finding:
    """Return an error with the command that seals either side, if the model shows it to help."""
    if finding.severity != Severity.ERROR:
        return finding
    for cause in _causes(run):
        involved = {package.distribution.artifact for package in cause.collision.pair}
        is_candidate = involved <= {finding.artifact, *finding.related}
        if is_candidate and _finding(run, cause, Fix())[1].key == finding.key:
            repair = trial_repair.sealing_fix(run, cause.collision, cause.orders)
            _, mended = _finding(run, cause, repair)
            return replace(finding, fix=mended.fix, repairable=mended.repairable)
    return finding


def _causes(run: Run) -> list[_Cause]:
    return run.memo(_causes, lambda: _find_causes(run))


def _find_causes(run: Run) -> list[_Cause]:
    known = run.interpositions
    assert known
    by_order = {order: collisions.among(run, own) for order, own in known.by_order.items()}
    by_pair: dict[frozenset[Package], list[Collision]] = defaultdict(list)
    for collision in (collision for found in by_order.values() for collision in found):
        by_pair[collision.pair].append(collision)

    def worst_first(collision: Collision) -> tuple[int, ...]:
        order, first = collision.stray.order, collision.stray.winner.package
        place, count = known.graph.packages.index(first), len(collision.harm.bindings)
        return (
            -collision.rank,
            -collision.harm.severity.rank,
            len(order) > 2,
            -count,
            order[0] is not first,
            place,
        )

    worst = sorted((min(found, key=worst_first) for found in by_pair.values()), key=worst_first)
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
    """Return the modules in an order that brings on no error, and if possible no warning."""
    known = run.interpositions
    assert known
    found = [c for own in known.by_order.values() for c in collisions.among(run, own)]
    errors = [collision for collision in found if collision.severity == Severity.ERROR]
    harmful = [collision.stray.order for collision in errors]
    involved = {package for order in harmful for package in order}
    warned = (
        collision.stray.order for collision in found if collision.severity == Severity.WARNING
    )
    doubtful = [o for o in warned if involved.issuperset(o) and last_first(o) not in harmful]
    if not (safe := _avoiding(harmful + doubtful) or _avoiding(harmful)):
        return []
    is_imported_early = any(order[0] in known.graph.imported_by(order[-1]) for order in harmful)
    left = (collision.severity for collision in collisions.among(run, known.play(safe)))
    if is_imported_early or Severity.ERROR in left:
        return []
    loads = [step for collision in errors for step in collision.loads if step.package in safe]
    return list(steps.modules_of(loads, safe))


def _avoiding(orders: Sequence[Order]) -> Order:
    """Return an order of import in which none of these occurs, or nothing if there is none."""
    sorter = TopologicalSorter[Package]()
    for order in orders:
        sorter.add(order[0], order[-1])
    try:
        return tuple(sorter.static_order())
    except CycleError:
        return ()


def _other_order(
    graph: LinkGraph,
    collision: Collision,
    by_order: Mapping[Order, Sequence[Collision]],
    everything: Sequence[Collision],
) -> tuple[str, Fix]:
    """Return what importing the harmed package first would do, and that advice if it helps."""
    order = collision.stray.order
    early, *_, late = _imports(collision)
    cause = collision.stray.cause
    if cause and cause.when == "startup":
        return "That comes before every import, so no order avoids it.", Fix()
    alone = [other.rank for other in by_order.get(order[-1:], ()) if other.pair == collision.pair]
    if any(rank >= collision.rank for rank in alone) or order[0] in graph.imported_by(order[-1]):
        return f"{late} cannot be loaded without {early}.", Fix()
    left = [c.rank for c in by_order.get(last_first(order), ()) if c.pair == collision.pair]
    if any(rank >= collision.rank for rank in left):
        return "The other order is no better.", Fix()
    if _is_circular(graph, collision, everything):
        return "The other order brings on another collision in this set.", Fix()
    verdict = "is less dangerous" if left else "avoids it"
    return f"The other order {verdict}.", advice(f"import {late} before {early}")


def _is_circular(graph: LinkGraph, collision: Collision, everything: Sequence[Collision]) -> bool:
    """Return whether the set's other collisions need the two packages in the harmful order."""
    grave = [other.stray.order for other in everything if other.rank >= collision.rank]
    order = collision.stray.order
    earlier = [order[-1]]
    for package in earlier:
        needed = [*graph.imported_by(package), *(o[-1] for o in grave if o[0] is package)]
        earlier += [other for other in dict.fromkeys(needed) if other not in earlier]
    return order[0] in earlier


def _culprit(run: Run, harm: Harm, first: Package, then: Package) -> Package:
    """Return the package that leaks; of two with different tvm-ffi headers, the older."""
    rows = {package: run.subjects[package].compatibility for package in (first, then)}
    if harm.family != "tvm-ffi":
        return first
    ages = {p: row.consumer.headers.releases[-1].version for p, row in rows.items() if row}
    return min(ages, key=ages.__getitem__, default=first)


def _imports(collision: Collision) -> tuple[str, ...]:
    """Return the modules whose import, in this order, brings a collision about: at least two."""
    stray = collision.stray
    modules = steps.modules_of(collision.loads, stray.order)
    return modules if modules[1:] else (entry_points.main_module(stray.winner.package), *modules)


def _how(stray: CrossPackageBindings, harm: Harm) -> str:
    """Return the sentences that say why the winner's definition is the one that is found."""
    winner, cause = stray.winner, stray.cause
    if all(loader.is_one_per_process(binding.bound) for binding in harm.bindings):
        return "The loader keeps one copy of these in a process, however they were loaded."
    if cause is None:
        return f"{winner.member} comes first among the libraries that are loaded with it."
    # What is unknown of the load is said once, with the other unknown steps.
    if cause.doubt:
        return f"{winner.member} may be loaded RTLD_GLOBAL."
    return f"{scopes.describe(cause, winner, winner.member)}."


def _finding(run: Run, cause: _Cause, repair: Fix) -> tuple[Subject, Finding]:
    (stray, harm, loads), _, order, reorder = cause
    severity, unknown = steps.graded(harm.severity, loads)
    user, winner, meant = stray.user, stray.winner, harm.bindings[0].meant.library
    first, then = winner.package, user.package
    names = most_telling_first(
        {b.meant.symbol.name: b.meant.symbol for b in harm.bindings}.values()
    )
    culprit = _culprit(run, harm, first, then)
    cure = pip_advice.known_cure(culprit, harm.family)
    hide = hiding_advice(winner.binary) if winner in first.nodes else "link LLVM statically"
    if not (run.subjects[then].is_in_place or run.subjects[first].is_in_place):
        fix = repair | cure | reorder | for_author(f"in {first}, {hide}")
    elif cure:
        fix = cure | repair | reorder
    else:
        other = then if culprit is first else first
        spare = culprit if run.subjects[culprit].is_in_place else other
        fix = repair
        if severity == Severity.ERROR:
            fix |= pip_advice.removal_of_either(run.graph, other, culprit)
        fix |= reorder | pip_advice.upgrade(spare)
    why = harm.why
    if family := registries.family_of(names):
        why, fix = f"{why} {family.symptom}", fix | advice(family.advice)
    blamed = user if run.subjects[then].judged else winner
    involved = dict.fromkeys((first, then, *stray.order))
    subject, is_own = run.subjects[blamed.package], meant is user
    ends = scopes.import_name(winner), scopes.import_name(user)
    # Where the runtime is split, it may be the machine's libstdc++ that makes the binding.
    watched = None if is_split(harm.bindings[0]) else (user, winner)
    return subject, subject.finding(
        "symbol-collision",
        severity,
        blamed.member,
        f"import {', then '.join(_imports(cause.collision))}: {user.member} "
        f"{'binds' if stray.is_sure else 'may bind'} {counted(len(names), 'symbol')} to "
        f"{winner.member}, not to {'its own' if is_own else meant.member}",
        key=("own" if is_own else "linked", *ends, user.member, winner.member, meant.member),
        detail=f"{_how(stray, harm)} {why}{unknown} {order}",
        fix=fix,
        evidence=names,
        repairable=bool(repair) and fix.alternatives[0] in repair.alternatives,
        related=[package for package in involved if package is not blamed.package],
        culprit=culprit,
        scenario=steps.scenario_of(loads, stray.order, watched),
    )
