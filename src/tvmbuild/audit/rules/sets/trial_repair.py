"""Whether `tvmbuild repair` ends a collision, as tried on the model of the loader."""

from functools import partial

from tvmbuild.audit.fixes import Fix
from tvmbuild.audit.rules import repair_advice
from tvmbuild.audit.rules.sets import collisions
from tvmbuild.audit.rules.sets.collisions import Collision
from tvmbuild.audit.subjects import Run
from tvmbuild.linking.cross_package_bindings import BindingFinder
from tvmbuild.linking.graph import LinkGraph
from tvmbuild.linking.order_search import Interpositions
from tvmbuild.linking.orders import Order, last_first
from tvmbuild.linking.packages import Package
from tvmbuild.sealing import leaks
from tvmbuild.sealing.obstacles import obstacle_to_sealing
from tvmbuild.sealing.plan import Planner


def sealing_fix(run: Run, collision: Collision, orders: set[Order]) -> Fix:
    """Return the command that seals either side so that the harm ends in these orders, if any."""
    assert run.interpositions
    graph = run.interpositions.graph
    for library in (collision.stray.winner, collision.stray.user):
        if library in graph.stand_ins or obstacle_to_sealing(library):
            continue
        # Planning is slow, and in vain unless these very symbols have leaked.
        leaked = run.memo((leaks.find, library), partial(leaks.find, library.native)).sources
        if not any(binding.meant.symbol.name in leaked for binding in collision.harm.bindings):
            continue
        ours = library.package
        fix = repair_advice.sealing_fix(run.subjects[ours], _neighbours(graph, ours))
        is_ended = partial(_is_ended, run, collision, orders, ours)
        # Which names are looked up matters only if the two extremes disagree.
        if fix and is_ended(False) and (is_ended(True) or is_ended(None)):
            return fix
    return Fix()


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


def _is_ended(
    run: Run, collision: Collision, orders: set[Order], package: Package, all_looked_up: bool | None
) -> bool:
    """Return whether a repair of the package ends the harm."""
    known = run.interpositions
    assert known
    plan = partial(_plan, known, package, all_looked_up)
    sealed = run.memo((_plan, package, all_looked_up), plan)
    for order in orders | set(map(last_first, orders)):
        left = collisions.among(run, sealed.play(order, of=collision.pair))
        if any(other.pair == collision.pair and other.rank >= collision.rank for other in left):
            return False
    return True
