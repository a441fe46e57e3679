"""Judge a consumer against every tvm-ffi release, and derive a pin from the verdicts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

from tvmbuild.abi.tvm_ffi import pins, records
from tvmbuild.abi.tvm_ffi.consumers import Consumer
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Judgement, Reason, Verdict, judge


@dataclass(frozen=True)
class Compatibility:
    consumer: Consumer
    releases: tuple[Release, ...]
    judgements: Mapping[str, Judgement]
    """The judgement for each of `releases`, by its name."""

    def admitted(self, *verdicts: Verdict) -> list[Release]:
        """Return the releases with these verdicts that Requires-Dist admits."""
        return [r for r in self._judged(*verdicts) if self.consumer.declared.admits(r)]

    @property
    def usable(self) -> list[Release]:
        """Return the admitted `ok` and `risky` releases, which its authors may have tested.
        If there are none, return all `ok` releases, and failing that all `risky` ones.
        """
        for choice in (
            self.admitted(Verdict.OK, Verdict.RISKY),
            self._judged(Verdict.OK),
            self._judged(Verdict.RISKY),
        ):
            if installable := [release for release in choice if not release.yanked]:
                return installable
        return []

    @property
    def not_judged(self) -> list[Release]:
        """Return the `unknown` releases: those that are admitted, if there are any."""
        return self.admitted(Verdict.UNKNOWN) or self._judged(Verdict.UNKNOWN)

    @property
    def recommended(self) -> str | None:
        """Return the widest specifier that admits no `broken` or `unknown` release."""
        return _specifier(self.usable, [self])

    @property
    def strict(self) -> str | None:
        """Return the widest specifier that admits only `ok` releases."""
        ok = self.admitted(Verdict.OK) or self._judged(Verdict.OK)
        return _specifier(ok, [self])

    @property
    def on_old_systems(self) -> dict[str, Reason]:
        """By admitted release, why the wheel fails with it on a system that its tag promises."""
        return {
            release.name: reason
            for release in self.admitted(Verdict.OK, Verdict.RISKY, Verdict.UNKNOWN)
            for reason in self.judgements[release.name].reasons
            if (reason.verdict, reason.kind) == (Verdict.OK, "leaked-symbol")
        }

    @property
    def is_default_unportable(self) -> bool:
        """Whether the release that an installer takes is one of `on_old_systems`."""
        return any(release.name in self.on_old_systems for release in self.admitted(*Verdict)[-1:])

    @property
    def portable(self) -> str | None:
        """Return `recommended`, less the releases of `on_old_systems`."""
        releases, unportable = self.usable or self.not_judged, self.on_old_systems
        return _specifier([r for r in releases if r.name not in unportable], [self])

    @property
    def to_declare(self) -> str | None:
        """Return the specifier for Requires-Dist, which must hold on every system of the tag."""
        narrowed = self.portable if self.is_default_unportable else None
        return narrowed or self.recommended

    def _judged(self, *verdicts: Verdict) -> list[Release]:
        return [r for r in self.releases if self.judgements[r.name].verdict in verdicts]


def columns(also: Iterable[Release] = ()) -> tuple[Release, ...]:
    """Return the recorded releases and `also`, which replace recorded ones of the same name."""
    by_name = {release.name: release for release in (*records.releases(), *also)}
    return tuple(sorted(by_name.values(), key=lambda release: release.version))


def assess(consumer: Consumer, also: Iterable[Release] = ()) -> Compatibility:
    releases = columns(also)
    return Compatibility(consumer, releases, {r.name: judge(consumer, r) for r in releases})


def common_pin(rows: Sequence[Compatibility]) -> str | None:
    """Return the specifier that suits every consumer, or None if no release does."""
    shared = set.intersection(*_choices(rows))
    return _specifier([release for release in rows[0].releases if release.name in shared], rows)


def conflict(rows: Sequence[Compatibility]) -> tuple[Compatibility, ...]:
    """Return the smallest group of consumers that no release suits; empty if one suits all."""
    choices = _choices(rows)
    if set.intersection(*choices):
        return ()
    # Ranges with no holes conflict in pairs. If no group of three conflicts, name them all.
    for size in (1, 2, 3):
        for group in combinations(range(len(rows)), size):
            if not set.intersection(*(choices[index] for index in group)):
                return tuple(rows[index] for index in group)
    return tuple(rows)


def _choices(rows: Sequence[Compatibility]) -> list[set[str]]:
    """Return, for each consumer, the names of the releases that it can go with.

    Beside consumers that could be judged, one that could not rules out only what breaks it, or what
    it does not admit. A compiled model, whose headers leave no trace, is such a consumer.
    """
    choices = [row.usable for row in rows]
    if any(choices):
        choices = [usable or row.not_judged for usable, row in zip(choices, rows, strict=True)]
    return [{release.name for release in releases} for releases in choices]


def _specifier(chosen: Sequence[Release], rows: Sequence[Compatibility]) -> str | None:
    known = rows[0].releases
    # No installer picks a yanked release from a range, so one needs a `!=` only if it is broken.
    yanked = {
        release.name
        for release in known
        if release.yanked
        and all(row.judgements[release.name].verdict != Verdict.BROKEN for row in rows)
    }
    return pins.specifier_for({release.name for release in chosen} | yanked, known)
