"""Plan which symbols to hide in each library of a wheel, or refuse if they cannot be hidden."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tvmbuild.audit.rules import repair_advice
from tvmbuild.audit.subjects import Subject
from tvmbuild.binary import symbol_patterns
from tvmbuild.cache.details import purely
from tvmbuild.errors import UsageError
from tvmbuild.linking.packages import Node
from tvmbuild.repair.outcomes import RefusalError, Sealed
from tvmbuild.sealing.obstacles import obstacle_to_sealing
from tvmbuild.sealing.plan import Decision, Planner


@dataclass(frozen=True)
class Seal:
    summary: Sealed
    hide: frozenset[str]
    protect: frozenset[str]

    @property
    def changes(self) -> bool:
        return bool(self.hide or self.protect)


def plan_seals(
    subject: Subject, keep: Sequence[str], earlier: Mapping[str, frozenset[str]]
) -> tuple[list[Seal], list[str]]:
    """Return a seal for each library that leaks, and a note for each that cannot be sealed.

    `earlier` has, by member, the names that a previous repair left visible. They stay visible.
    """
    planner = Planner(subject.run.graph, _exports_to_keep(subject, keep), earlier)
    seals = [_seal(*planned) for planned in planner.decide(subject.package).items()]
    obstacles = {
        node.member: obstacle
        for node in subject.package.loadable
        if node.binary.format != "pe" and (obstacle := obstacle_to_sealing(node))
        if planner.leaks_of(node).sources
    }
    if obstacles:
        _refuse_unsealable_errors(subject)
    notes = [f"{member} is not sealed: {obstacle}" for member, obstacle in obstacles.items()]
    return seals, notes + planner.notes


def _refuse_unsealable_errors(subject: Subject) -> None:
    """Raise RefusalError if an export error would remain in a wheel labelled as repaired."""
    if obstacles := purely(lambda: repair_advice.unsealable_errors(subject)):
        finding, obstacle = next(iter(obstacles.items()))
        raise RefusalError(
            f"{finding.message}, and cannot be sealed: {obstacle}",
            f"rebuild it from source: {finding.fix}. For the other repairs alone, pass --skip seal",
        )


def _exports_to_keep(subject: Subject, keep: Sequence[str]) -> dict[str, str]:
    """Return each export that a `--keep` pattern matches, with the pattern."""
    kept: dict[str, str] = {}
    for pattern in sorted(keep):
        names = (symbol.name for node in subject.package.loadable for symbol in node.exports)
        if not (matched := [n for n in names if symbol_patterns.matches_shell(pattern, n)]):
            raise UsageError(
                f"--keep {pattern} matches no export of {subject.distribution.artifact}",
                "give a whole name or a shell pattern, such as 'LLVMGet*' or 'llvm::sys::*'",
            )
        kept |= dict.fromkeys(matched, pattern)
    return kept


def _seal(node: Node, decision: Decision) -> Seal:
    hidden, protected, untouched = decision
    symbols = node.exports
    # glibc never unloads a library whose unique symbol it has bound. Code that registers
    # callbacks relies on that unawares, and a hidden symbol is never looked up.
    no_delete = any(symbols[n].binding == "unique" and symbols[n].relocated for n in hidden)
    summary = Sealed(
        member=node.member,
        hidden=dict(sorted(Counter(hidden.values()).items())),
        protected=_by_reason(protected),
        untouched=_by_reason(untouched),
        no_delete=no_delete,
    )
    fresh = frozenset(name for name in protected if symbols[name].visibility != "protected")
    return Seal(summary, frozenset(hidden), fresh)


def _by_reason(reasons: dict[str, str]) -> dict[str, tuple[str, ...]]:
    groups = defaultdict(list)
    for name, reason in sorted(reasons.items()):
        groups[reason].append(name)
    return {reason: tuple(groups[reason]) for reason in sorted(groups)}
