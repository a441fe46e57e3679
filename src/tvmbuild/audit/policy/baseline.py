"""What an earlier audit found, and what its binaries exported, so that only news counts."""

import codecs
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
from msgspec import structs
from packaging.version import InvalidVersion, Version

from tvmbuild import documents
from tvmbuild.audit.findings import Comparison, ExportChange, Finding, Severity
from tvmbuild.audit.policy import fingerprints, sketches
from tvmbuild.audit.policy.sketches import Difference
from tvmbuild.dists.distribution import Distribution
from tvmbuild.documents import Table
from tvmbuild.errors import ConfigError

SCHEMA = 2
_MOST_NAMES = 50
"""A saved file lists so many names. For more it has a sketch, which takes schema 2."""


class SketchedNames(Table, frozen=True):
    """Stands in a saved file for a long list of names."""

    count: int
    sketch: str

    def __post_init__(self) -> None:
        sketches.decode(self.sketch)


Names = tuple[str, ...] | SketchedNames


class SavedFinding(Table, frozen=True):
    """One finding on one member."""

    rule: str
    severity: Severity
    """As the rule gave it, whatever the policy makes of it."""
    cause: str
    message: str
    """For whoever reviews the file. It is not compared."""
    member: str = ""
    names: Names = ()


class Entry(Table, frozen=True):
    artifact: str
    package: str
    platform: str
    abi: str
    findings: tuple[SavedFinding, ...]
    exports: Mapping[str, Names]

    def knows(self, finding: Finding, cause: str) -> list[bool]:
        """Return whether the baseline has each part of a finding, at this severity or a higher."""
        now, seen = _by_member(finding), set()
        for known in self.findings:
            is_same = (known.rule, known.cause) == (finding.rule, cause)
            if is_same and known.severity.rank >= finding.severity.rank:
                names = now.get(known.member, set())
                added = difference(known.names or ("",), names).added
                seen |= {(known.member, name) for name in names.difference(added)}
        return [part in seen for part in _stable_parts(finding)]

    def outdated(
        self, findings: Iterable[tuple[Finding, str]]
    ) -> Iterator[tuple[SavedFinding, Difference | None]]:
        """Yield each entry of which some names are gone, or with None, of which nothing is left."""
        now: dict[tuple[str, str, str], set[str]] = defaultdict(set)
        for finding, cause in findings:
            for member, names in _by_member(finding).items():
                now[finding.rule, cause, member] |= names
        for known in self.findings:
            if not (names := now[known.rule, known.cause, known.member]):
                yield known, None
            elif (changed := difference(known.names or ("",), names)).removed:
                yield known, changed


class Baseline(Table, frozen=True):
    schema: Literal[1, 2]
    artifacts: tuple[Entry, ...]


def difference(earlier: Names, names: Set[str]) -> Difference:
    if isinstance(earlier, SketchedNames):
        return sketches.difference(earlier.sketch, names)
    return Difference(names - set(earlier), len(set(earlier) - names), is_exact=True)


def entry(distribution: Distribution, findings: Iterable[tuple[Finding, str]]) -> Entry:
    """Return a distribution's entry. Each finding comes with the digest of its key."""
    known = []
    for finding, cause in findings:
        known += [
            SavedFinding(
                finding.rule,
                finding.severity,
                cause,
                finding.message,
                member,
                tuple(sorted(own - {""})),
            )
            for member, own in _by_member(finding).items()
        ]
    known.sort(key=lambda finding: (finding.rule, finding.member, finding.cause))
    exports = {member: tuple(sorted(own)) for member, own in sorted(_exports(distribution).items())}
    return Entry(
        distribution.artifact, *fingerprints.series_of(distribution), tuple(known), exports
    )


def counterpart(entries: Sequence[Entry], distribution: Distribution) -> Entry | None:
    """Return the latest entry of the same package and platform, if possible for the same Python."""
    series = fingerprints.series_of(distribution)
    alike = [
        entry
        for entry in entries
        if (entry.package, entry.platform) == (series.package, series.platform)
    ]
    return max(
        reversed(alike), key=lambda entry: (_version(entry), entry.abi == series.abi), default=None
    )


def compare(before: Entry | None, distribution: Distribution) -> Comparison:
    if before is None:
        return Comparison(None)
    now = _exports(distribution)
    spelled = {fingerprints.stable_member(n.member): n.member for n in distribution.loadable()}
    changes = []
    for member in sorted(now.keys() | before.exports.keys()):
        old, new = before.exports.get(member, ()), now.get(member, set())
        changed = difference(old, new)
        if changed.added or changed.removed or not changed.is_exact:
            added = tuple(sorted(changed.added)) if changed.is_exact else ()
            removed = () if isinstance(old, SketchedNames) else tuple(sorted(set(old) - new))
            is_named = changed.is_exact and len(removed) == changed.removed
            counts = (
                (old.count, len(new)) if isinstance(old, SketchedNames) and not is_named else None
            )
            changes.append(ExportChange(spelled.get(member, member), added, removed, counts))
    return Comparison(before.artifact, tuple(changes))


class Reference(NamedTuple):
    """What an audit is compared with."""

    saved: Sequence[Entry]
    audited: Sequence[Entry]
    """Those of earlier wheels."""


def is_saved(source: str | Path) -> bool:
    """Return whether an argument names a saved baseline, and not something to audit."""
    path = Path(source)
    if path.suffix.lower() == ".json" and not path.is_dir():
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(256).removeprefix(codecs.BOM_UTF8).lstrip()
    return head.startswith((b"{", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))


def load(path: Path) -> Baseline:
    data = documents.read_json(path)
    if "passed" in data or "runs" in data:
        raise ConfigError(
            f"{path} is a report, and not a baseline", "write one with --save-baseline FILE"
        )
    documents.check_schema(data, SCHEMA, str(path))
    return documents.convert(data, Baseline, str(path))


def encode(baseline: Baseline) -> str:
    """Return the baseline as JSON, with one name a line in a fixed order, to suit a diff."""
    entries = tuple(map(_shortened, baseline.artifacts))
    saved = Baseline(1 if entries == baseline.artifacts else 2, entries)
    return json.dumps(msgspec.to_builtins(saved), indent=1) + "\n"


def _shortened(whole: Entry) -> Entry:
    def short(names: Names) -> Names:
        if isinstance(names, SketchedNames) or len(names) <= _MOST_NAMES:
            return names
        return SketchedNames(len(names), sketches.sketch(names))

    findings = tuple(
        structs.replace(finding, names=short(finding.names)) for finding in whole.findings
    )
    exports = {member: short(names) for member, names in whole.exports.items()}
    return structs.replace(whole, findings=findings, exports=exports)


def _version(entry: Entry) -> Version:
    """Return the version in an entry's wheel name, or in its installed `NAME VERSION`."""
    try:
        return Version(
            entry.artifact.split("-")[1]
            if entry.artifact.endswith(".whl")
            else entry.artifact.rpartition(" ")[2]
        )
    except (InvalidVersion, IndexError):
        return Version("0")


def _by_member(finding: Finding) -> dict[str, set[str]]:
    names: dict[str, set[str]] = defaultdict(set)
    for member, name in _stable_parts(finding):
        names[member].add(name)
    return names


def _stable_parts(finding: Finding) -> Iterator[tuple[str, str]]:
    for member, name in fingerprints.parts(finding):
        yield fingerprints.stable_member(member or ""), fingerprints.stable_name(name or "")


def _exports(distribution: Distribution) -> dict[str, set[str]]:
    names: dict[str, set[str]] = defaultdict(set)
    for native in distribution.loadable():
        names[fingerprints.stable_member(native.member)].update(
            s.name for s in native.binary.exports
        )
    return names
