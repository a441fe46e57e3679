"""`symbol-collision`: an order of imports in which one package gets another's different copy."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from tvmbuild.audit import copies, duplicates, pip_commands, remedies
from tvmbuild.audit.copies import Harm
from tvmbuild.audit.exports import hiding_advice, most_telling_first, obstacle_to_sealing
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.loader import Binding, Library, Members, Process
from tvmbuild.audit.seals import Planner
from tvmbuild.audit.subject import Subject


def collisions(members: Members) -> Iterator[tuple[Subject, Finding]]:
    sharing = members.contest(copies.matters)
    for one, other in combinations(members.subjects, 2):
        if (one, other) not in sharing or not (one.judged or other.judged):
            continue
        if found := _harms(members, one, other):
            yield _finding(members, found[0], found[1] if found[1:] else None)


def _harms(members: Members, one: Subject, other: Subject) -> list[Harm]:
    """For both orders, the worse first."""
    harms = [_harm(members, one, other), _harm(members, other, one)]
    return sorted(filter(None, harms), key=lambda h: (-h.severity.rank, -len(h.bindings)))


def _harm(members: Members, first: Subject, then: Subject) -> Harm | None:
    process = Process(members)
    process.import_package(first)
    groups: dict[tuple[Library, Library], list[Binding]] = defaultdict(list)
    for binding in process.import_package(then):
        winner = binding.bound.library
        if winner.subject is first and not duplicates.are_one_tvm_library(winner, binding.user):
            groups[binding.user, winner].append(binding)
    harms = (
        copies.gravest(bindings, linked=winner in process.closure(user))
        for (user, winner), bindings in groups.items()
    )
    return max(
        map(_as_far_as_known, filter(None, harms)),
        key=lambda harm: (harm.severity.rank, len(harm.bindings)),
        default=None,
    )


def _is_merged(harm: Harm) -> bool:
    """Whether the loader would bind these so in any mode."""
    merges = "unique" if harm.bindings[0].user.binary.format == "elf" else "weak"
    return all(binding.bound.symbol.binding == merges for binding in harm.bindings)


def _as_far_as_known(harm: Harm) -> Harm:
    """An error needs evidence that both libraries are loaded, and loaded so."""
    user, winner = harm.bindings[0].user, harm.bindings[0].bound.library
    first, then = winner.subject, user.subject
    if not then.is_opened(user.native) and any(map(then.is_opened, then.distribution.loadable())):
        why = f"{harm.why} No Python source is seen to open {user.native.member}, though."
        return harm._replace(severity=Severity.WARNING, why=why)
    if _is_merged(harm):
        # Two local LLVMs share no code this way, only some constants and counters.
        is_doubtful = winner.binary.format == "elf" and harm.cause == "llvm"
    else:
        is_doubtful = first.loading(winner.native).scope != "global" and any(
            map(first.unexplained_site, first.distribution.loadable())
        )
    return harm._replace(severity=Severity.WARNING) if is_doubtful else harm


def _repair(members: Members, harm: Harm) -> str:
    """The command that seals either side so that the harm ends. Empty if there is none."""
    user, _, bound = harm.bindings[0]
    first, then = bound.library.subject, user.subject
    for library in (bound.library, user):
        if not library.at_hand or obstacle_to_sealing(library.native):
            continue
        ours, links = library.subject, members.imported_first
        # What other packages import from it must stay visible.
        neighbours = [other for other in members.subjects if ours in links[other]]
        if not ours.distribution.installed:
            neighbours += [other for other in links[ours] if other not in neighbours]
        around = [subject.distribution for subject in (ours, *neighbours)]
        planner = Planner(Subject(ours.distribution, around))
        if not planner.leaks_of(library.native).sources:
            continue
        decisions = {
            own: planner.decide(own.native)
            for own in members.libraries[ours]
            if own.at_hand and own.contested and not obstacle_to_sealing(own.native)
        }
        with members.sealed(decisions):
            left = _harms(members, first, then)
        ends = all(other.severity.rank < harm.severity.rank for other in left)
        if ends and (command := remedies.sealing_command(ours, neighbours)):
            return command
    return ""


def _finding(members: Members, harm: Harm, reverse: Harm | None) -> tuple[Subject, Finding]:
    user, meant, bound = harm.bindings[0]
    winner, first, then = bound.library, bound.library.subject, user.subject
    names = most_telling_first(
        {b.meant.symbol.name: b.meant.symbol for b in harm.bindings}.values()
    )
    early, late = first.import_name(winner.native), then.import_name(user.native)
    if _is_merged(harm):
        how = "The loader keeps one copy of these in a process, however they were loaded"
    elif first.distribution.loose:
        how = f"{winner.native.member} is a loose file, so it is taken to be loaded globally"
    else:
        how = first.loading(winner.native).account.replace("It", winner.native.member, 1)

    cures = []
    if first in members.imported_first[then]:
        order = f"{late} cannot be loaded without {early}."
    elif reverse and reverse.severity.rank >= harm.severity.rank:
        order = "The other order is no better."
    else:
        order = f"The other order {'is less dangerous' if reverse else 'avoids it'}."
        cures.append(f"import {late} before {early}")
    repair = _repair(members, harm)
    if then.distribution.installed or first.distribution.installed:
        cures[:0] = pip_commands.for_collision(harm, first, then, repair)
    else:
        cures[:0] = [repair, pip_commands.known_cure(harm, first, then)]
        advice = hiding_advice(winner.binary) if winner.at_hand else "link LLVM statically"
        cures.append(f"in {first}, {advice}")
    blamed, member = (then, user) if then.judged else (first, winner)
    return blamed, blamed.finding(
        "symbol-collision",
        harm.severity,
        member.native.member,
        f"import {early}, then {late}: {user.native.member} binds "
        f"{counted(len(names), 'symbol')} to {winner.native.member}, "
        f"not to {'its own' if meant.library is user else meant.library.native.member}",
        detail=f"{how}. {harm.why} {order}",
        fix=pip_commands.alternatives(cures),
        evidence=names,
        repairable=bool(repair) and cures[0] == repair,
        related=[first if blamed is then else then],
    )
