"""Which scenarios apply to a set of wheels. scenarios/scenarios.toml lists them."""

import dataclasses
import fnmatch
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from tvmbuild import documents, processes
from tvmbuild.documents import Table
from tvmbuild.errors import UsageError
from tvmbuild.running import children
from tvmbuild.running.children import Outcome
from tvmbuild.verify.wheel_sets import Wheel

PROGRAMS = Path(__file__).parent / "scenarios"
_STEPS, _FINISHED = "steps.py", "all steps are done"


class Scenario(Table, frozen=True):
    name: str
    program: str = _STEPS
    arguments: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    """Top-level modules that the wheels must provide."""
    installs: tuple[str, ...] = ()
    opt_in: str | None = None
    only_on: Literal["linux", "darwin"] | None = None
    each_module: bool = False
    """Run once for every module that no other scenario knows, put in place of `{module}`."""

    def run(self, python: Path, label: str, timeout: float = children.TIMEOUT) -> Outcome:
        """Run the scenario in the environment of `python`, which `label` describes."""
        arguments = [str(PROGRAMS / self.program), *self.arguments]
        child = partial(children.run_python, python, arguments, timeout)
        return self.outcome_of(child, label)

    def outcome_of(self, child: Callable[[], processes.Exit], label: str) -> Outcome:
        """Return the outcome of `child`, which runs the scenario. An early exit 0 fails."""

        def whole() -> processes.Exit:
            done = child()
            output = tuple(line for line in done.tail if not line.endswith(_FINISHED))
            if self.program != _STEPS or done.status or output != done.tail:
                return dataclasses.replace(done, tail=output)
            return processes.Exit(1, (*done.tail, "the process ended before its last step"))

        return children.timed(self.name, label, whole)


class _Listing(Table, frozen=True):
    schema: Literal[1]
    scenario: tuple[Scenario, ...]


class OnTarget(_Listing, frozen=True):
    """scenarios/on_target.toml, which explains each key."""

    not_emulated: tuple[str, ...]
    no_driver: tuple[str, ...]
    kernel_compiler: tuple[str, ...]


@cache
def on_target() -> OnTarget:
    return documents.load(PROGRAMS / "on_target.toml", OnTarget)


def listed_in(name: str) -> tuple[Scenario, ...]:
    return documents.load(PROGRAMS / name, _Listing).scenario


def applicable(wheels: Sequence[Wheel], opt_in: Collection[str]) -> list[Scenario]:
    listed = listed_in("scenarios.toml")
    offered = sorted({scenario.opt_in for scenario in listed if scenario.opt_in})
    if unknown := sorted(set(opt_in).difference(offered)):
        raise UsageError(f"there is no opt-in named {unknown[0]!r}; there is {', '.join(offered)}")
    present = {module for wheel in wheels for module in wheel.modules}
    # Nothing else would touch a wheel that holds only libraries.
    loads = [
        Scenario(f"{wheel.name}-loads", arguments=(f"load:{wheel.name}",))
        for wheel in wheels
        if wheel.contents.libraries and not wheel.modules
    ]
    return loads + [
        scenario
        for scenario in _expand(listed, present)
        if present.issuperset(scenario.needs) and scenario.opt_in in (None, *opt_in)
        if scenario.only_on in (None, sys.platform)
    ]


def matching(names: Collection[str], patterns: Collection[str]) -> set[str]:
    """Return the names that match, or all if there is no pattern. Each pattern must match."""
    chosen: set[str] = set()
    for pattern in patterns:
        if not (found := fnmatch.filter(names, pattern)):
            raise UsageError(
                f"no scenario matches {pattern!r}; for these wheels and options there are "
                f"{', '.join(names) or 'none'}"
            )
        chosen.update(found)
    return chosen or set(names)


def _expand(listed: Sequence[Scenario], present: set[str]) -> Iterator[Scenario]:
    unknown = sorted(present.difference(*(scenario.needs for scenario in listed)))
    for scenario in listed:
        if not scenario.each_module:
            yield scenario
            continue
        for module in unknown:
            yield replace(
                scenario,
                name=scenario.name.format(module=module),
                arguments=tuple(word.format(module=module) for word in scenario.arguments),
            )
