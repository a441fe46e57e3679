"""Work out every change to a wheel, and then write the changed copy."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipInfo

from tvmbuild import __version__, documents, storage
from tvmbuild.audit import Request, audit
from tvmbuild.audit.reading import probes
from tvmbuild.audit.subjects import Subject
from tvmbuild.binary import MalformedError, elf_edit
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.outputs import REPAIR_RECORD_NAME
from tvmbuild.dists.wheel import dist_info, metadata, provenance
from tvmbuild.dists.wheel.archive import Archive
from tvmbuild.dists.wheel.reader import read_member, read_wheel
from tvmbuild.dists.wheel.writer import rewrite_wheel
from tvmbuild.errors import InputError
from tvmbuild.repair import grafting, outcomes, pinning
from tvmbuild.repair.naming import LABEL, WheelName
from tvmbuild.repair.outcomes import Changes, Grafted, Record, RefusalError
from tvmbuild.repair.seals import Seal, plan_seals

# On libraries zlib's level 4 takes half the time of its default, for 3% more bytes.
_LEVEL = 4
_PROVENANCE_FILES = (provenance.RECORD_NAME, provenance.SBOM_NAME)


@dataclass(frozen=True)
class Draft:
    original: Distribution
    current: Distribution
    """The original, or the grafting tool's copy of it."""
    name: WheelName
    metadata: bytes
    seals: tuple[Seal, ...]
    history: tuple[Changes, ...]
    changes: Changes | None
    notes: tuple[str, ...]


def read(path: Path) -> Distribution:
    """Return a wheel's facts. A damaged one is refused, as a new RECORD would hide the damage."""
    wheel = read_wheel(path, probes())
    faults = [f"{member} cannot be read: {why}" for member, why in wheel.unreadable.items()]
    faults += [": ".join([d.problem, *d.members[:1]]) for d in wheel.defects if d.fatal]
    if faults:
        raise InputError(f"{path} is damaged: {faults[0]}", "download or build the wheel again")
    return wheel


def _subject(wheel: Distribution, neighbours: Sequence[Distribution]) -> Subject:
    """Return the wheel as the audit's rules see it."""
    result = audit(Request([wheel], dependencies=neighbours, rules=(), with_model=True))
    return next(iter(result.whole_model().subjects.values()))


def prepare(
    original: Distribution,
    neighbours: Sequence[Distribution],
    scratch: Path,
    *,
    keep: Sequence[str],
    skip: Collection[str],
    library_path: Sequence[Path],
    keep_version: bool,
    toolchain: Callable[[], Path] | None,
) -> Draft:
    assert original.metadata
    (info,) = dist_info.folders(original.members)
    history = _history(original, info)
    name = first_name = WheelName.of(original.path, original.metadata)
    current, grafted = original, None
    subject = _subject(original, neighbours)
    # Grafting comes first, since a bundled library may leak too.
    made = (
        None if "graft" in skip else grafting.graft(subject, name, library_path, scratch, toolchain)
    )
    if made:
        current = read(made[0])
        name = grafting.retagged(name, current)
        grafted = _grafted(made[1], original, current, info, first_name, name)
        subject = _subject(current, neighbours)
    seals, notes = ([], []) if "seal" in skip else plan_seals(subject, keep, _left_visible(history))
    content, pinned = read_member(current.path, f"{info}/METADATA"), list[outcomes.Pinned]()
    if "pin" not in skip:
        content, pinned = pinning.pin(original, content)
    changes = None
    if grafted or pinned or any(seal.changes for seal in seals):
        name = name.rebuilt() if keep_version else name.labelled()
        if first_name.version.local and name.version != first_name.version:
            notes.append(
                f"version {name.version} does not satisfy a pin on =={first_name.version}; "
                "--keep-version leaves the version as it is"
            )
        # The provenance record and SBOM describe the original wheel, so they are moved aside.
        stale = [file for file in _PROVENANCE_FILES if f"{info}/{file}" in original.members]
        changes = Changes(
            tool=f"tvmbuild {__version__}",
            original=first_name.filename,
            original_sha256=storage.sha256_of(original.path),
            sealed=tuple(s.summary for s in seals if s.changes or s.summary.untouched),
            pinned=tuple(pinned),
            grafted=grafted,
            moved={file: f"before-repair/{file}" for file in stale},
        )
    return Draft(original, current, name, content, (*seals,), history, changes, (*notes,))


def write(draft: Draft, scratch: Path) -> Path:
    """Write the repaired wheel and return its path. Unchanged members are not recompressed."""
    assert draft.changes
    original, current = draft.original, draft.current
    (info,) = dist_info.folders(original.members)
    seals = {seal.summary.member: seal for seal in draft.seals if seal.changes}
    changed = {*seals, *(m for m in current.members if _differs(m, original, current))}
    put: dict[str, bytes | Path] = {}
    with Archive(current.path) as archive:
        for number, entry in enumerate(e for e in archive.entries if e.filename in changed):
            put[entry.filename] = file = scratch / f"member-{number}"
            _extract(archive, entry, file)
            if seal := seals.get(entry.filename):
                _apply(seal, file)
    record = Record(1, (*draft.history, draft.changes))
    put[f"{info}/{REPAIR_RECORD_NAME}"] = documents.encode_record(record)
    put[f"{info}/METADATA"] = metadata.with_version(draft.metadata, str(draft.name.version))
    content = unchanged = read_member(original.path, f"{info}/WHEEL")
    if draft.changes.grafted:
        content = metadata.with_tags(content, sorted(map(str, draft.name.tags)))
    if draft.name.build.endswith(LABEL):
        content = metadata.with_build(content, draft.name.build)
    if content != unchanged:
        put[f"{info}/WHEEL"] = content
    drop = original.members.keys() - current.members.keys()
    for old, new in draft.changes.moved.items():
        put[f"{info}/{new}"] = read_member(original.path, f"{info}/{old}")
        drop.add(f"{info}/{old}")
    wheel = scratch / "repaired" / draft.name.filename
    folder = draft.name.dist_info
    rewrite_wheel(original.path, wheel, put, drop=drop, rename_dist_info=folder, level=_LEVEL)
    return wheel


def _apply(seal: Seal, file: Path) -> None:
    try:
        elf_edit.restrict(file, seal.hide, seal.protect, no_delete=seal.summary.no_delete)
    except MalformedError as error:
        raise RefusalError(
            f"cannot seal {seal.summary.member}: {error}",
            "rebuild it with an export list. For the other repairs alone, pass --skip seal",
        ) from None


def _extract(archive: Archive, entry: ZipInfo, file: Path) -> None:
    with file.open("wb") as stream:
        stream.writelines(archive.chunks(entry))
    file.chmod(0o700 if entry.external_attr >> 16 & 0o111 else 0o600)


def _history(wheel: Distribution, info: str) -> tuple[Changes, ...]:
    if (member := f"{info}/{REPAIR_RECORD_NAME}") not in wheel.members:
        return ()
    origin = f"the repair record of {wheel.artifact}"
    content = read_member(wheel.path, member)
    return documents.decode_record(content, Record, origin, "repair the original wheel").repairs


def _left_visible(history: Sequence[Changes]) -> dict[str, frozenset[str]]:
    spared: dict[str, frozenset[str]] = defaultdict(frozenset)
    for sealed in (sealed for changes in history for sealed in changes.sealed):
        for names in (*sealed.protected.values(), *sealed.untouched.values()):
            spared[sealed.member] |= set(names)
    return spared


def _differs(member: str, original: Distribution, current: Distribution) -> bool:
    return original.members.get(member) != current.members[member]


def _grafted(
    tool: str,
    original: Distribution,
    current: Distribution,
    info: str,
    before: WheelName,
    after: WheelName,
) -> Grafted | None:
    differing = sorted(
        member
        for member in current.members
        if _differs(member, original, current) and not member.startswith(f"{info}/")
    )
    if not differing and before.tags == after.tags:
        return None
    return Grafted(
        tool=tool,
        added=tuple(member for member in differing if member not in original.members),
        changed=tuple(member for member in differing if member in original.members),
        platforms_before=before.platforms,
        platforms_after=after.platforms,
    )
