"""The facts of each distribution, kept under its identity for every audit that it is a part of.

A distribution has two entries: the summary that the first scan gives, and the details that audits
have asked for since.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args, get_type_hints

import msgspec

from tvmbuild.binary import Binary
from tvmbuild.cache import codec, entries
from tvmbuild.cache.details import Details
from tvmbuild.dists.distribution import (
    Defect,
    Distribution,
    Member,
    Metadata,
    Native,
    Probe,
    Unjudged,
)
from tvmbuild.dists.located import Located


class _Native(msgspec.Struct):
    member: str
    binary: Binary
    evidence: list[tuple[int, msgspec.Raw]]
    """What the probes found, each with the index of its probe."""


class _Summary(msgspec.Struct):
    """A `Distribution`, less what depends on where it lies."""

    natives: list[_Native]
    sources: list[str]
    installed: bool
    metadata: Metadata | None
    members: Mapping[str, Member]
    defects: tuple[Defect, ...]
    unreadable: Mapping[str, str]
    unjudged: tuple[Unjudged, ...]
    archived: Mapping[str, tuple[Native, ...]]
    links: frozenset[str]


_AS_THEY_ARE = set(_Summary.__struct_fields__) - {"natives", "sources"}


class FactsCache:
    """Reads distributions through the cache, for one run. Safe across threads and processes."""

    def __init__(self, probes: Sequence[Probe]) -> None:
        self._probes = probes
        self._version = entries.tool_version()
        self._read: list[tuple[Located, Path, Details]] = []
        self._has_grown = False
        # A probe's annotation, such as `Traces | None`, tells how to decode what it found.
        self._shapes = [get_type_hints(probe)["return"] for probe in probes]

    def read(self, located: Located) -> Distribution:
        if not (self._version and located.is_worth_keeping and (identity := located.identity)):
            return located.read(self._probes)
        probes = [(probe.__module__, probe.__qualname__) for probe in self._probes]
        entry = entries.named(identity, self._version, probes)
        found = entries.load(entry, lambda data: self._restored(data, located))
        if found is None:
            found = located.read(self._probes)
            located.was_refused = found.is_provisional
            if not located.is_current():
                return found
            entries.save(entry, partial(self._summary, found))
            self._has_grown = True
        entry = entry.with_suffix(".details")
        stored = entries.load(entry, lambda data: codec.decode(data, dict[str, msgspec.Raw]))
        details = Details(identity, stored)
        self._read.append((located, entry, details))
        return replace(found, details=details)

    def keep_details(self) -> None:
        """Store what has been worked out about the distributions since they were read."""
        if self._read and not entries.is_code_unchanged():
            return
        for located, entry, details in self._read:
            if (known := details.to_store()) and located.is_current():
                entries.save(entry, partial(codec.encode, known))
                self._has_grown = True
        if self._has_grown:
            entries.trim()

    def _summary(self, found: Distribution) -> bytes:
        index = {
            kind: i for i, shape in enumerate(self._shapes) for kind in get_args(shape) or [shape]
        }
        natives = [
            _Native(
                native.member,
                native.binary,
                [(index[type(item)], msgspec.Raw(codec.encode(item))) for item in native.evidence],
            )
            for native in found.natives
        ]
        same: dict[str, Any] = {name: getattr(found, name) for name in _AS_THEY_ARE}
        return codec.encode(_Summary(natives, [*found.sources], **same))

    def _restored(self, data: bytes, located: Located) -> Distribution:
        summary: _Summary = codec.decode(data, _Summary)
        natives = tuple(
            Native(
                native.member,
                native.binary,
                tuple(codec.decode(item, self._shapes[index]) for index, item in native.evidence),
            )
            for native in summary.natives
        )
        contents = located.contents(summary.members)
        return Distribution(
            located.path,
            natives=natives,
            sources=contents.texts(summary.sources),
            contents=contents,
            **{name: getattr(summary, name) for name in _AS_THEY_ARE},
        )
