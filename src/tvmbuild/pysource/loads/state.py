"""Writes that can be undone, so that both sides of an undecided condition can run and be merged."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from tvmbuild.pysource.loads.facts import Site
from tvmbuild.pysource.loads.values import (
    MISSING,
    Frame,
    Holder,
    Maybe,
    Value,
    bounded,
    clock,
    either,
    item_value,
)

Slot = tuple[Holder, Any]


class Jump(Exception):
    """Control leaves by `return`, `break` or `continue`.

    The kind is "gone" where every path has already left, and is recorded in `Frame.exits`.
    """

    def __init__(self, kind: str, frame: Frame | None = None) -> None:
        self.kind = kind
        self.frame = frame


class Raised(Jump):
    """The evaluated code raises an exception of this name."""

    def __init__(self, name: str) -> None:
        super().__init__("raise")
        self.name = name


@dataclass
class Exit:
    """The state in which one path ended, as the slots that it had changed."""

    kind: str
    changes: dict[Slot, Value]
    time: int
    site: Site | None = None
    """The undecided condition at which it parted from the other paths."""


class State:
    def __init__(self) -> None:
        self.trail: list[tuple[Holder, Any, Value]] = []
        self.site = Site("", 0)
        """The call that is being made, or the condition that is being tested."""
        self.attempts = Holder()
        """What the running top-level statement has tried to load. A slot holds True if every path
        has tried, and otherwise the place of the condition that decides."""
        self.file_tests: dict[Site, set[str]] = defaultdict(set)
        """By place, the stems of the files of other distributions whose existence is tested."""
        self.forks = 0
        """How many undecided conditions the running code is under."""
        self.doubts = 0
        """Counts operations that might raise, to tell whether an `except` clause can run."""
        self.fuel = 0
        """The steps left. Without any, loops run once and most calls return an unknown."""
        self.withheld = 0

    @contextmanager
    def fuel_limit(self, steps: int | None) -> Iterator[None]:
        """Withhold all but so many steps for a while or, with None, release what is withheld."""
        moved = -self.withheld if steps is None else max(self.fuel - steps, 0)
        self.fuel, self.withheld = self.fuel - moved, self.withheld + moved
        try:
            yield
        finally:
            self.fuel, self.withheld = self.fuel + moved, self.withheld - moved

    def write(self, holder: Holder, key: Any, value: Value) -> None:
        self.trail.append((holder, key, holder.slots.get(key, MISSING)))
        _store(holder, key, value)

    def doubt_numbers(self, holder: Holder, keys: Iterable[Any], other: Value) -> None:
        """Let each of these slots that holds a number, such as a mode, hold another value too."""
        for key in keys:
            if isinstance(number := holder.slots.get(key), int):
                self.write(holder, key, either([number, other]))

    def originals(self, mark: int) -> dict[Slot, Value]:
        """Return what each slot held before the writes that follow this point of the trail."""
        self.fuel -= (len(self.trail) - mark) // 8
        return {(holder, key): old for holder, key, old in reversed(self.trail[mark:])}

    def snapshot(self, kind: str, mark: int, site: Site | None = None) -> Exit:
        now = {slot: slot[0].slots.get(slot[1], MISSING) for slot in self.originals(mark)}
        return Exit(kind, now, next(clock), site)

    def undo(self, mark: int, born_before: int) -> None:
        """Take back the writes since the mark, except those to objects that are newer."""
        for holder, key, old in reversed(self.trail[mark:]):
            if holder.born < born_before:
                _store(holder, key, old)
        del self.trail[mark:]

    def join(self, mark: int, exits: list[Exit], *, alive: bool) -> None:
        """Make the state stand for any of these exits, and for the present one if it is alive."""
        originals = self.originals(mark)
        exits = [*exits, self.snapshot("", mark)] if alive else exits
        for slot in {**originals, **{s: None for e in exits for s in e.changes}}:
            holder, key = slot
            before = originals.get(slot, holder.slots.get(key, MISSING))
            self.fuel -= len(exits) // 4
            if ends := [e.changes.get(slot, before) for e in exits if holder.born < e.time]:
                is_attempt = holder is self.attempts
                merged = self._merge_attempts(key[0], ends, exits) if is_attempt else _merge(ends)
                self.write(holder, key, merged)

    def _merge_attempts(self, target: str, ends: list[Value], exits: list[Exit]) -> Value:
        if all(end is ends[0] for end in ends):
            return ends[0]
        parting = next((path.site for path in exits if path.site), self.site)
        without = (path for end, path in zip(ends, exits, strict=True) if end is MISSING)
        sites = [path.site or parting for path in without]
        # That a library exists is no condition, since nobody asks about one that does not.
        sites = [site for site in sites if target not in self.file_tests.get(site, ())]
        return next((site for site in (*sites, *ends) if isinstance(site, Site)), True)

    def fork(self, branches: Iterable[Callable[[], Value]]) -> Value:
        """Run each branch from the present state, merge their effects, and return any's result."""
        mark, started, site = len(self.trail), next(clock), self.site
        ends, results, jumps = [], [], []
        has_written = False
        self.forks += 1
        try:
            for branch in branches:
                try:
                    results.append(branch())
                    changes = self._changes_to_older(mark, started)
                    ends.append(Exit("", changes, next(clock), site))
                except Jump as jump:
                    jumps.append(jump)
                    self.doubts += isinstance(jump, Raised)
                    if jump.frame:
                        jump.frame.exits.append(self.snapshot(jump.kind, jump.frame.mark, site))
                if len(self.trail) > mark:
                    has_written = True
                    self.undo(mark, started)
        finally:
            self.forks -= 1
        if not ends:
            raise jumps[0] if all(isinstance(jump, Raised) for jump in jumps) else Jump("gone")
        if has_written:
            self.join(mark, ends, alive=False)
        return either(results)

    def _changes_to_older(self, mark: int, born_before: int) -> dict[Slot, Value]:
        """Return what the writes since the mark have left in the objects from before a time."""
        self.fuel -= (len(self.trail) - mark) // 8
        return {
            (holder, key): holder.slots.get(key, MISSING)
            for holder, key, _ in reversed(self.trail[mark:])
            if holder.born < born_before
        }

    def perhaps(self, branch: Callable[[], Value]) -> None:
        """Run code that may or may not run."""
        self.fork([branch, lambda: None])


def _store(holder: Holder, key: Any, value: Value) -> None:
    if value is MISSING:
        holder.slots.pop(key, None)
    else:
        holder.slots[key] = value


def _merge(values: list[Value]) -> Value:
    """Return any of the values. The items of a list keep their common start, and the rest may be
    absent, so that n conditional appends make one list and not 2**n."""
    first = values[0]
    if type(first) is not tuple:
        return either(values)
    if all(value is first for value in values):
        return first
    shared = 0
    for column in zip(*values, strict=False):
        if any(item is not column[0] for item in column):
            break
        shared += 1
    rest = dict.fromkeys(item_value(item) for items in values for item in items[shared:])
    return bounded((*first[:shared], *map(Maybe, rest)))
