"""The result of an audit, kept for a run that has the same bytes and the same settings.

It earns its place beside the cache of facts by sparing the import of the readers and the rules,
which takes longer than all the rest of a repeat audit.
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import msgspec

from tvmbuild import documents
from tvmbuild.audit.findings import Finding
from tvmbuild.audit.fixes import Fix
from tvmbuild.audit.policy.settings import Policy
from tvmbuild.audit.results import Artifact, Installation, Result
from tvmbuild.cache import entries
from tvmbuild.cache.entries import Hashed
from tvmbuild.dists.wheel.folders import wheels_in
from tvmbuild.documents import Table

Kept = tuple[tuple[Artifact, ...], tuple[Finding, ...], Fix | None]


@dataclass(frozen=True)
class CachedResult:
    entry: Path
    version: str
    names: Sequence[str | Path]
    hashes: Mapping[Path, Hashed]
    policy: Path | None

    @classmethod
    def of(
        cls,
        targets: Sequence[str | Path],
        dependencies: Sequence[str | Path],
        policy: Policy,
        target: Table | None,
        *,
        together: bool,
        installation: Installation | None = None,
    ) -> Self | None:
        """Return the cache entry of a run, or None if its inputs are not all local wheels.

        An input that cannot be read also gives None, and the audit then reports it.
        """
        try:
            groups = [_files(targets), _files(dependencies)]
            paths = [path for group in groups for path in group]
            if (
                not all(path.suffix.lower() == ".whl" and path.is_file() for path in paths)
                or all(path.stat().st_size < entries.MIN_WHEEL_SIZE for path in paths)
                or not (version := entries.tool_version())
            ):
                return None
            hashes = _hashed(paths)
            machine = machine_state() if installation and installation.on_this_machine else None
        except (OSError, ValueError):
            return None
        # A fix quotes the path as it was given, and two paths to one file are audited once.
        wheels = [[(str(p), os.path.realpath(p), hashes[p].sha256) for p in g] for g in groups]
        key = (
            wheels,
            version,
            settings_key(policy, target, together=together),
            installation,
            machine,
        )
        entry = entries.named(*key).with_suffix(".result")
        return cls(entry, version, [*targets, *dependencies], hashes, policy.path)

    def recall(self) -> Result | None:
        decoder = msgspec.msgpack.Decoder(Kept, dec_hook=lambda _, text: Path(text))
        kept = entries.load(self.entry, decoder.decode)
        return kept and restored(kept, self.policy)

    def keep(self, result: Result) -> None:
        """Store the result, unless an input has changed or could not be read.

        A failure to read may be this machine's fault, so the next run must try again.
        """
        if result.failures or not self._is_current():
            return
        kept = stored(result)
        entries.save(self.entry, lambda: msgspec.msgpack.encode(kept, enc_hook=os.fspath))
        entries.trim()

    def _is_current(self) -> bool:
        try:
            same_files = self.hashes.keys() == set(_files(self.names))
        except OSError:
            return False
        return (
            same_files
            and all(hashed.is_current() for hashed in self.hashes.values())
            # The rules are imported after the key is made.
            and entries.tool_version() == self.version
        )


def settings_key(policy: Policy, target: Table | None, *, together: bool) -> tuple[str, str]:
    expired = [ignore.has_expired(policy.today) for ignore in policy.settings.ignore]
    settings = documents.digest(policy.settings, expired, target, together)
    return str(policy.path), settings


def stored(result: Result) -> Kept:
    return result.artifacts, result.policy_findings, result.remedy


def restored(kept: Kept, policy: Path | None) -> Result:
    return Result(kept[0], (), policy, kept[1], remedy=kept[2])


def _files(names: Sequence[str | Path]) -> list[Path]:
    """Return the paths that the names stand for, with each folder replaced by its wheels.

    A missing file or an empty folder stays in the list, so that it is not taken for a pass.
    """
    folders = {name: wheels_in(Path(name)) for name in names if name and Path(name).is_dir()}
    return [path for name in names for path in folders.get(name) or [Path(name)]]


def machine_state() -> object:
    from tvmbuild.platforms import host_libraries

    return host_libraries.state()


def _hashed(paths: Sequence[Path]) -> dict[Path, Hashed]:
    if len(paths) == 1:
        return {paths[0]: Hashed.of(paths[0])}
    from tvmbuild import threads

    with threads.pool() as pool:
        return dict(zip(paths, pool.map(Hashed.of, paths), strict=True))
