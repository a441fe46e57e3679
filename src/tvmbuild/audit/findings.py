"""What an audit says."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path


class Severity(StrEnum):
    NOTE = "note"
    WARNING = "warning"
    ERROR = "error"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass(frozen=True)
class Finding:
    """One cause, however many symbols show it. Its text may come from the wheel: escape it."""

    rule: str
    severity: Severity
    artifact: str
    member: str | None
    message: str
    """What and where, in one line."""
    detail: str
    """Why it hurts."""
    fix: str
    evidence: tuple[str, ...] = field(default=(), repr=False)
    """Every symbol (still mangled), library or member concerned, the most telling first."""
    repairable: bool = False
    """`tvmbuild repair` ends it, and `fix` begins with that command."""
    related: tuple[str, ...] = ()
    """In a set, the other artifacts that have a part in it."""

    @property
    def count(self) -> int:
        return len(self.evidence) or 1


@dataclass(frozen=True)
class Artifact:
    name: str
    path: Path
    binaries: int
    findings: tuple[Finding, ...]
    installed: bool = False
    """It is a package of an environment, and `path` is its `.dist-info` or its own folder."""


@dataclass(frozen=True)
class Failure:
    """A target that could not be audited."""

    target: str
    message: str
    remedy: str | None = None


@dataclass(frozen=True)
class Result:
    artifacts: tuple[Artifact, ...]
    failures: tuple[Failure, ...] = ()

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for artifact in self.artifacts for finding in artifact.findings)

    def exit_status(self, fail_on: Severity = Severity.ERROR) -> int:
        """0 passed, 1 findings at or above `fail_on`, 2 something could not be read."""
        if self.failures:
            return 2
        return int(any(finding.severity.rank >= fail_on.rank for finding in self.findings))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
