"""`wheel-integrity`: the wheel contradicts its own records, or holds what cannot be read."""

from collections.abc import Iterator, Sequence

from tvmbuild.audit.findings import Finding, Severity, counted
from tvmbuild.audit.fixes import Fix, advice, run
from tvmbuild.audit.rules import provenance
from tvmbuild.audit.subjects import Subject
from tvmbuild.dists.distribution import Defect, is_python
from tvmbuild.dists.wheel.non_binaries import LFS_POINTER, NOT_A_BINARY

_REPACK = advice(
    "download or build the wheel again; to edit one, use 'python -m wheel unpack' and "
    "'python -m wheel pack', which rewrites RECORD"
)
_REBUILD = advice("download or build the wheel again")
_FETCH_LFS = advice("run 'git lfs pull' in the checkout, and build the wheel again")
_NOT_JUDGED = "No other rule could judge it, and what was not read does not pass."
_NEVER_CHECKED = ("altered", "resized", "unlisted", "absent", "unhashed")
"""The defects that pip and uv install without a word: neither holds the members to RECORD."""
# For each kind: what to say of one member and of several, why it matters, and the fix.
_UNJUDGED = {
    "lfs-pointer": (
        "is a Git LFS pointer",
        "are Git LFS pointers",
        "The wheel was built from a checkout that had not fetched its large files.",
        _FETCH_LFS,
    ),
    "webassembly": (
        "is WebAssembly, which tvmbuild does not read",
        "are WebAssembly, which tvmbuild does not read",
        "No rule has judged what they export or need.",
        advice("leave this wheel out of the audit, or add an ignore to the policy"),
    ),
    "unopened-archive": (
        "is an archive that could not be searched",
        "are archives that could not be searched",
        "A library inside would not have been judged.",
        advice("ship the files unpacked; or, if they are only data, add an ignore to the policy"),
    ),
    "archived-libraries": (
        "is an archive that holds libraries",
        "are archives that hold libraries",
        "Their exports were judged. What they need and collide with depends on where they are "
        "unpacked, which is unknown.",
        advice("ship the libraries unpacked, or audit them where they are unpacked"),
    ),
}


def check(subject: Subject) -> Iterator[Finding]:
    yield from _not_read(subject)
    yield from _not_judged(subject)
    wheel = subject.distribution
    for defect in wheel.defects:
        was_read = wheel.metadata is not None and wheel.unreadable.keys().isdisjoint(defect.members)
        only = defect.members[0] if len(defect.members) == 1 else None
        yield subject.finding(
            "wheel-integrity",
            _severity(subject, defect),
            only,
            f"{defect.problem}: {only}" if only else defect.problem,
            key=defect.key,
            detail=(
                "An installer may refuse the wheel, or install something else than was built."
                if defect.fatal
                else "Installers put up with this today, but stricter tools may not."
            ),
            fix=_reinstall(subject) or _REPACK,
            evidence=defect.members,
            waivable=was_read or not defect.fatal,
        )
    for claim in provenance.contradictions(wheel, subject.claims):
        yield subject.finding(
            "wheel-integrity",
            Severity.ERROR,
            claim.members[0] if len(claim.members) == 1 else None,
            claim.problem,
            key=claim.key,
            detail="The wheel was changed after it was built, or its recipe misdescribes it.",
            fix=advice("build it again, with whatever it links statically under `wheel.contains`"),
            evidence=claim.members,
        )


def _severity(subject: Subject, defect: Defect) -> Severity:
    """In an install, a defect counts only if it stops the installer, or takes away code."""
    if defect.key == ("uninstalled",):
        return Severity.WARNING if any(map(is_python, defect.members)) else Severity.NOTE
    if subject.is_in_place and (not defect.fatal or defect.key[0] in _NEVER_CHECKED):
        return Severity.NOTE
    return Severity.ERROR if defect.fatal else Severity.WARNING


def _reinstall(subject: Subject) -> Fix:
    """Return the command that puts an installed package's files back, if it came from an index."""
    metadata = subject.distribution.metadata
    if not (metadata and subject.distribution.installed and subject.is_published):
        return Fix()
    pin = f"{metadata.name}=={metadata.version}"
    return run(("pip", "install", "--force-reinstall", "--no-deps", pin))


def _not_read(subject: Subject) -> Iterator[Finding]:
    """Yield the errors on members that should be machine code, and could not be read as that."""
    wheel = subject.distribution
    impostors = []
    for member, reason in wheel.unreadable.items():
        if reason == NOT_A_BINARY and not wheel.installed:
            impostors.append(member)
            continue
        yield subject.finding(
            "wheel-integrity",
            Severity.ERROR,
            member,
            f"{member} cannot be read: {reason}",
            key=("unreadable", reason),
            detail=_NOT_JUDGED,
            fix=_FETCH_LFS if reason == LFS_POINTER else _reinstall(subject) or _REBUILD,
            waivable=False,
        )
    placeholders = [one.member for one in wheel.unjudged if one.kind == "placeholder"]
    loads = [load for load in subject.package.loads if load.certain] if placeholders else []
    opened = [member for member in placeholders if any(member in one.libraries for one in loads)]
    if impostors or opened:
        yield _impostors(subject, Severity.ERROR, impostors + opened, _NOT_JUDGED)
    if unused := [member for member in placeholders if member not in opened]:
        why = "No call that opens them was found. In a pure wheel or an archive they may be data."
        severity = Severity.NOTE if subject.is_in_place else Severity.WARNING
        yield _impostors(subject, severity, unused, why)


def _impostors(subject: Subject, severity: Severity, members: Sequence[str], why: str) -> Finding:
    only = members[0] if len(members) == 1 else None
    problem = "members are named as libraries but are not ELF, Mach-O or PE files"
    return subject.finding(
        "wheel-integrity",
        severity,
        only,
        f"{problem}: {only}" if only else problem,
        key=("impostors",),
        detail=why,
        fix=_REBUILD,
        evidence=members,
        waivable=severity != Severity.ERROR,
    )


def _not_judged(subject: Subject) -> Iterator[Finding]:
    """Yield a warning for each reason why members that may hold code were not judged in full."""
    causes: dict[tuple[str, str], list[str]] = {}
    for one in subject.distribution.unjudged:
        if one.kind != "placeholder":
            causes.setdefault((one.kind, one.reason), []).append(one.member)
    if archives := [*subject.distribution.archived]:
        causes["archived-libraries", ""] = archives
    for (kind, reason), members in causes.items():
        of_one, of_many, detail, fix = _UNJUDGED[kind]
        only = members[0] if len(members) == 1 else None
        problem = f"{only} {of_one}" if only else f"{counted(len(members), 'member')} {of_many}"
        # No import loads a library from inside an archive, and its exports have been read.
        is_harmless = subject.is_in_place and kind == "archived-libraries"
        yield subject.finding(
            "wheel-integrity",
            Severity.NOTE if is_harmless else Severity.WARNING,
            only,
            f"{problem}: {reason}" if reason else problem,
            key=(kind, reason),
            detail=detail,
            fix=fix,
            evidence=members,
        )
