"""What an audit says."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tvmbuild.audit.baseline import Baseline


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
    fingerprint: str = field(default="", compare=False, repr=False)
    """The same for the same cause in the next release. The audit fills it in; rules do not."""

    @property
    def count(self) -> int:
        return len(self.evidence) or 1


@dataclass(frozen=True)
class Waiver:
    """A finding, or the part of one, that does not count."""

    finding: Finding
    by: Literal["ignore", "baseline"]
    reason: str | None = None
    partial: bool = False
    """Its evidence is only some of what its message counts."""


@dataclass(frozen=True)
class ExportChange:
    """How a binary's exports differ from the baseline's. The names are mangled."""

    member: str
    added: tuple[str, ...]
    removed: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    against: str | None
    """The baseline's artifact. None if it has none for this package and platform."""
    exports: tuple[ExportChange, ...] = ()


@dataclass(frozen=True)
class Artifact:
    name: str
    path: Path
    binaries: int
    findings: tuple[Finding, ...]
    installed: bool = False
    """It is a package of an environment, and `path` is its `.dist-info` or its own folder."""
    waived: tuple[Waiver, ...] = ()
    comparison: Comparison | None = None
    """None unless there is a baseline."""
    package: str = ""
    """Its name without the version or tags."""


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
    policy: Path | None = None
    policy_findings: tuple[Finding, ...] = ()
    """What is wrong with the policy itself, such as a stale ignore."""
    snapshot: "Baseline | None" = field(default=None, repr=False)
    """This audit as the baseline of later ones, if that was asked for."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        own = (finding for artifact in self.artifacts for finding in artifact.findings)
        return (*own, *self.policy_findings)

    def exit_status(self, fail_on: Severity = Severity.ERROR) -> int:
        """0 passed, 1 findings at or above `fail_on`, 2 something could not be read."""
        if self.failures:
            return 2
        return int(any(finding.severity.rank >= fail_on.rank for finding in self.findings))


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
