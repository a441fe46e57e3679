"""Read the inputs of an audit as distributions, through the cache of facts."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from tvmbuild import threads
from tvmbuild.abi.tvm_ffi import header_match
from tvmbuild.audit import locating
from tvmbuild.audit.locating import Failures, Input
from tvmbuild.audit.registry import RULES
from tvmbuild.audit.request import Progress, Request
from tvmbuild.binary.code import dlopen_arguments
from tvmbuild.dists.distribution import Distribution, Probe
from tvmbuild.dists.facts_cache import FactsCache
from tvmbuild.dists.installed.packages import InstalledPackage
from tvmbuild.dists.located import Located, WheelFile
from tvmbuild.platforms.targets import Target

_MOST_AT_ONCE = 4
"""Parsing holds the GIL, so more wheels at a time would cost memory and save no time."""


def probes(target: Target | None = None) -> tuple[Probe, ...]:
    """Return what the rules need from a binary's code and data, beyond its facts."""
    wanted = (None, "set", "target") if target and target.gpu else (None, "set")
    own = (rule.imported("probe") for rule in RULES.values() if rule.needs in wanted)
    return tuple(dict.fromkeys([header_match.probe, dlopen_arguments.probe, *filter(None, own)]))


class Reader:
    """Use it in a `with` block, at whose end the details that have been worked out are kept."""

    def __init__(
        self,
        request: Request,
        failures: Failures,
        progress: Progress,
        more_probes: Sequence[Probe] = (),
    ) -> None:
        self.failures, self.progress, self._request = failures, progress, request
        self._probes = (*probes(request.target), *more_probes)
        self._facts = FactsCache(self._probes) if request.cache else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if self._facts and not error:
            self._facts.keep_details()

    def named(self, names: Iterable[str | Path]) -> list[Distribution]:
        """Return the distributions that these files, folders and requirements stand for."""
        found = locating.files_of(names, self._request, self.failures, self.progress, set())
        return self.read(found)

    def installed(
        self, packages: Iterable[InstalledPackage], replaced_by: Iterable[Distribution]
    ) -> list[Distribution]:
        replaced = {wheel.metadata.name for wheel in replaced_by if wheel.metadata}
        return self.read([p for p in packages if not (p.metadata and p.metadata.name in replaced)])

    def read(self, inputs: Sequence[Input]) -> list[Distribution]:
        """Return those that can be read, in the order given. Wheels inflate several at a time."""
        wheels: list[Located] = [wheel for wheel in inputs if isinstance(wheel, WheelFile)]
        found = []
        with threads.pool(min(_cores(), _MOST_AT_ONCE)) as pool:
            pending = {wheel: pool.submit(self._read, wheel) for wheel in wheels if wheels[1:]}
            for source in inputs:
                if isinstance(source, Distribution):
                    found.append(source)
                    continue
                self.progress(f"reading {source.path.name}")
                with self.failures.of(source.path):
                    reading = pending.get(source)
                    found.append(threads.result(reading) if reading else self._read(source))
        return found

    def _read(self, located: Located) -> Distribution:
        return self._facts.read(located) if self._facts else located.read(self._probes)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
