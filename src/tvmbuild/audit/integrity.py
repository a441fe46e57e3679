"""`wheel-integrity`: the wheel contradicts its own records, or holds what cannot be read."""

from collections.abc import Iterator

from tvmbuild.audit import claims
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.subject import Subject

_REPACK = (
    "download or build the wheel again; to edit one, use 'python -m wheel unpack' and "
    "'python -m wheel pack', which rewrites RECORD"
)


def defects(subject: Subject) -> Iterator[Finding]:
    for member, reason in subject.distribution.unreadable.items():
        yield subject.finding(
            "wheel-integrity",
            Severity.ERROR,
            member,
            f"{member} cannot be read: {reason}",
            detail="No other rule could judge it, and what was not read does not pass.",
            fix="download or build the wheel again",
        )
    for defect in subject.distribution.defects:
        only = defect.members[0] if len(defect.members) == 1 else None
        yield subject.finding(
            "wheel-integrity",
            Severity.ERROR if defect.fatal else Severity.WARNING,
            only,
            f"{defect.problem}: {only}" if only else defect.problem,
            detail=(
                "An installer may refuse the wheel, or install something else than was built."
                if defect.fatal
                else "Installers put up with this today, but stricter tools may not."
            ),
            fix=_REPACK,
            evidence=defect.members,
        )
    for claim in claims.contradictions(subject.distribution):
        yield subject.finding(
            "wheel-integrity",
            Severity.ERROR,
            claim.members[0] if len(claim.members) == 1 else None,
            claim.problem,
            detail="The wheel was changed after it was built, or its recipe misdescribes it.",
            fix="build it again, with whatever it links statically under `wheel.contains`",
            evidence=claim.members,
        )
