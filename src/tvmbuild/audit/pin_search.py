"""Search for the fewest pins under which an install resolves and passes the audit.

It is a branch and bound. Any solution must end every failing finding, so each branch pins one
package that has a part in one of them, resolves again, and audits what the installer then gives.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.installs import Auditor
from tvmbuild.audit.results import Result
from tvmbuild.dists.index.installer import UnresolvableError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION

MAX_RELEASES = 10
"""How many releases of a package are tried for one finding, not counting any that do not resolve.
"""
MAX_AUDITS = 40
MAX_RESOLUTIONS = 200


class Pin(NamedTuple):
    name: str
    requirement: str
    ends: Finding


@dataclass(frozen=True)
class Outcome:
    pins: tuple[Pin, ...] | None
    """None if no pins were found under which the install passes."""
    result: Result
    """The audit under those pins, or else of the plain install."""
    tried: int = 0
    """How many sets of pins were tried."""
    hit_a_limit: bool = False


class _Cause(NamedTuple):
    """What identifies a finding while the releases change."""

    rule: str
    packages: frozenset[str]


class _Trial(NamedTuple):
    result: Result
    versions: Mapping[str, Version]
    causes: Mapping[_Cause, Finding]


def search(
    auditor: Auditor, fail_on: Severity, progress: Callable[[str], None], kept: Sequence[str] = ()
) -> Outcome:
    """Return the fewest pins to add to the constraints that are `kept`."""
    state = _Search(auditor, fail_on, progress, kept)
    plain = state.trials[frozenset()] = state.audited(())
    if plain.result.failures or any(cause.rule == "not-audited" for cause in plain.causes):
        return Outcome(None, plain.result)
    state.explore((), plain)
    if state.best is None:
        return Outcome(None, plain.result, len(state.trials) - 1, state.hit_a_limit)
    pins, passing = state.best
    # A pin also moves the packages around it, which can leave an earlier pin with nothing to do.
    for pin in pins:
        fewer = tuple(other for other in pins if other is not pin)
        if (trial := state.trial(fewer)) and not trial.causes:
            pins, passing = fewer, trial
    return Outcome(pins, passing.result, len(state.trials) - 1, state.hit_a_limit)


@dataclass
class _Search:
    auditor: Auditor
    fail_on: Severity
    progress: Callable[[str], None]
    kept: Sequence[str]
    trials: dict[frozenset[str], _Trial | None] = field(default_factory=dict)
    best: tuple[tuple[Pin, ...], _Trial] | None = None
    hit_a_limit: bool = False
    audits: int = 0

    def explore(self, pins: tuple[Pin, ...], current: _Trial) -> None:
        if not current.causes:
            self.best = pins, current
            return
        # A finding that no release can end is then met at once, and not under every other pin.
        cause = min(current.causes, key=lambda c: sum(len(self._others(n, current)) for n in c[1]))
        finding = current.causes[cause]
        advised = _advised(finding)
        shared = Counter(name for other in current.causes for name in other.packages)
        free = (cause.packages | advised.keys()) - {pin.name for pin in pins}
        culprit = next(
            (a.package for a in current.result.artifacts if a.name == finding.culprit), ""
        )
        detours = []
        for name in sorted(free, key=lambda n: (n not in advised, -shared[n], n != culprit, n)):
            needed = len(pins) + 1 + _unrelated([c for c in current.causes if name not in c[1]])
            audited = 0
            for requirement in self._choices(name, advised, current):
                if self.best and needed >= len(self.best[0]):
                    break
                if audited == MAX_RELEASES or self._is_spent:
                    self.hit_a_limit = True
                    break
                more = (*pins, Pin(name, requirement, finding))
                if trial := self.trial(more):
                    audited += 1
                    if cause in trial.causes:
                        continue
                    if len(trial.causes) >= len(current.causes):
                        detours.append((more, trial))
                    elif self._could_improve(more, trial):
                        self.explore(more, trial)
        # A pin that only trades one finding for another can lead far, so it comes last.
        for more, trial in detours:
            if self._could_improve(more, trial):
                self.explore(more, trial)

    def trial(self, pins: Sequence[Pin]) -> _Trial | None:
        """Return the audit under these pins, or None if they do not give an install to trust."""
        lines = [pin.requirement for pin in pins]
        if (key := frozenset(lines)) not in self.trials:
            self.progress(f"trying {' '.join(lines)}")
            try:
                trial = self.audited(lines)
            except UnresolvableError:
                self.trials[key] = None
            else:
                plain = self.trials[frozenset()]
                # A release that has only source would pass by not being read.
                hides = plain is not None and {*trial.result.unread} - {*plain.result.unread}
                self.trials[key] = None if hides or trial.result.failures else trial
        return self.trials[key]

    def audited(self, lines: Sequence[str]) -> _Trial:
        install = self.auditor.resolver.install([*self.kept, *lines])
        result = self.auditor.judge(install)
        self.audits += 1
        names = {artifact.name: artifact.package for artifact in result.artifacts}
        causes: dict[_Cause, Finding] = {}
        for finding in sorted(result.findings, key=lambda finding: -finding.severity.rank):
            if finding.severity.rank >= self.fail_on.rank:
                packages = {names[a] for a in (finding.artifact, *finding.related) if a in names}
                packages |= {FFI_DISTRIBUTION} if finding.rule == "ffi-mismatch" else set()
                causes.setdefault(_Cause(finding.rule, frozenset(packages)), finding)
        wheels = (package for package in install.packages if package.kind == "wheel")
        return _Trial(result, {p.name: p.version for p in wheels if p.version}, causes)

    @property
    def _is_spent(self) -> bool:
        return self.audits > MAX_AUDITS or len(self.trials) > MAX_RESOLUTIONS

    def _could_improve(self, pins: Sequence[Pin], trial: _Trial) -> bool:
        return not self.best or len(pins) + _unrelated([*trial.causes]) < len(self.best[0])

    def _choices(self, name: str, advised: Mapping[str, str], current: _Trial) -> Iterator[str]:
        """Yield the range that the finding's fix names, then each other release, newest first."""
        if self.auditor.resolver.is_fixed:
            return
        if name in advised:
            yield advised[name]
        yield from (f"{name}=={version}" for version in self._others(name, current))

    def _others(self, name: str, current: _Trial) -> list[Version]:
        """Return the releases that could take a package's place. One that was not read has none."""
        releases = self.auditor.resolver.releases(name) if name in current.versions else ()
        return [version for version in releases if version != current.versions[name]]


def _advised(finding: Finding) -> dict[str, str]:
    """Return, by name, each requirement that the finding's fix installs with a plain command."""
    advised: dict[str, str] = {}
    for command in (c for way in finding.fix.alternatives for c in way.commands):
        if command[:2] == ("pip", "install") and len(command) == 3:
            try:
                requirement = Requirement(command[2])
            except InvalidRequirement:
                continue
            if requirement.specifier:
                advised.setdefault(canonicalize_name(requirement.name), command[2])
    return advised


def _unrelated(causes: Sequence[_Cause]) -> int:
    """Return a number of causes that share no package, and so each need a pin of their own."""
    taken: set[str] = set()
    count = 0
    for cause in causes:
        if taken.isdisjoint(cause.packages):
            taken |= cause.packages
            count += 1
    return count
