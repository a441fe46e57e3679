"""`symbol-collision`: an order of imports in which one package gets another's different copy."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import combinations

from tvmbuild.audit import copies, duplicates, pip_commands
from tvmbuild.audit.copies import Harm
from tvmbuild.audit.exports import hiding_advice, most_telling_first
from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.loader import Binding, Library, Members, Process
from tvmbuild.audit.subject import Subject


def collisions(members: Members) -> Iterator[tuple[Subject, Finding]]:
    sharing = members.contest(copies.matters)
    for one, other in combinations(members.subjects, 2):
        if (one, other) not in sharing or not (one.judged or other.judged):
            continue
        harms = [_harm(members, one, other), _harm(members, other, one)]
        found = sorted(filter(None, harms), key=lambda h: (-h.severity.rank, -len(h.bindings)))
        if found:
            yield _finding(members, found[0], found[1] if found[1:] else None)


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
    if then.distribution.installed or first.distribution.installed:
        cures[:0] = pip_commands.for_collision(harm, first, then)
    else:
        cures.insert(0, pip_commands.known_cure(harm, first, then))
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
        related=[first if blamed is then else then],
    )
