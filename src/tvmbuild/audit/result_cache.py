"""The result of an audit, kept for a request with the same settings and unchanged inputs.

It earns its place beside the cache of facts by sparing the import of the readers and the rules,
which takes longer than all the rest of a repeat audit. A result also depends on the machine's
libraries, so it is kept with each search that it made for one, and those are made again.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import msgspec

from tvmbuild import documents, threads
from tvmbuild.audit.findings import Finding
from tvmbuild.audit.fixes import Fix
from tvmbuild.audit.locating import Inputs
from tvmbuild.audit.request import Request
from tvmbuild.audit.results import Artifact, Result
from tvmbuild.cache import codec, entries
from tvmbuild.dists.located import Located, WheelFile
from tvmbuild.platforms.host_libraries import HostLibraries, LibrarySearch


class _Entry(msgspec.Struct):
    searches: list[tuple[LibrarySearch, bool]]
    artifacts: tuple[Artifact, ...]
    policy_findings: tuple[Finding, ...]
    remedy: Fix | None


@dataclass(frozen=True)
class CachedResult:
    entry: Path
    inputs: Sequence[Located]
    policy: Path | None

    @classmethod
    def of(cls, request: Request, inputs: Inputs) -> Self | None:
        """Return the entry for a request, or None if its result is not one to keep."""
        wants_more = (
            request.baselines or request.with_snapshot or request.with_model or request.confirm
        )
        groups = (inputs.targets, inputs.dependencies, *inputs.environments.values())
        located = [source for source in chain(*groups) if isinstance(source, Located)]
        if not request.cache or wants_more or len(located) < sum(map(len, groups)):
            return None
        try:
            if not any(source.is_worth_keeping for source in located):
                return None
            _hash_at_once([source for source in located if isinstance(source, WheelFile)])
            # A fix quotes a path as it was given.
            identities = [(str(source.path), source.identity) for source in located]
        except OSError:
            return None  # The audit reports it.
        if not (
            all(identity for _, identity in identities) and (version := entries.tool_version())
        ):
            return None
        policy = request.policy
        expired = [ignore.has_expired(policy.today) for ignore in policy.settings.ignore]
        key = (
            version,
            identities,
            [*map(len, groups), request.environment, *inputs.environments],
            documents.digest(policy.settings, expired, request.target),
            (policy.path, request.is_set, request.installation, request.loaded_globally),
            request.rules and sorted(request.rules),
        )
        return cls(entries.named(*key).with_suffix(".result"), located, policy.path)

    def recall(self, host: HostLibraries) -> Result | None:
        kept: _Entry | None = entries.load(self.entry, lambda data: codec.decode(data, _Entry))
        if kept is None or any(host.finds(search) != found for search, found in kept.searches):
            return None
        return Result(kept.artifacts, (), self.policy, kept.policy_findings, remedy=kept.remedy)

    def keep(self, result: Result, host: HostLibraries) -> None:
        """Store the result, unless an input has changed or could not be read.

        A failure to read may be this machine's fault, so the next run must try again.
        """
        is_current = all(source.is_current() for source in self.inputs)
        if is_current and not result.failures and entries.is_code_unchanged():
            searches = [*host.answers.items()]
            kept = _Entry(searches, result.artifacts, result.policy_findings, result.remedy)
            entries.save(self.entry, lambda: codec.encode(kept))
            entries.trim()


def _hash_at_once(wheels: Sequence[WheelFile]) -> None:
    with threads.pool() as pool:
        for hashing in [pool.submit(getattr, wheel, "identity") for wheel in wheels]:
            hashing.result()
