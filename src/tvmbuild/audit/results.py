"""The outcome of a whole audit."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tvmbuild.audit.findings import Comparison, Finding, Severity, Waiver
from tvmbuild.audit.fixes import Fix
from tvmbuild.errors import InputError

if TYPE_CHECKING:
    from tvmbuild.audit.policy.baseline import Baseline
    from tvmbuild.audit.subjects import Run


@dataclass(frozen=True)
class FromSource:
    """A package that an install would build, and so has no wheel to read."""

    name: str
    doubt: str | None
    """Why it counts as not read. None if it is plainly pure Python."""
    is_own: bool = False
    """It is the project under audit, or a member of its workspace."""
    hides_requirements: bool = False


@dataclass(frozen=True)
class Installation:
    """Says that an audit's wheels are all that an install would give."""

    on_this_machine: bool
    from_source: tuple[FromSource, ...] = ()
    named: tuple[str, ...] = ()
    """The projects that the user's files name."""
    python: str = "{}.{}".format(*sys.version_info)


@dataclass(frozen=True)
class Origin:
    """Why an install has a package."""

    file: Path | None
    """The file that names it, or names what brings it in. None for the command line."""
    line: int
    required_by: tuple[str, ...] = ()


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
    origin: Origin | None = None
    """None unless it is part of an install that has been resolved."""
    environment: Path | None = None
    """The environment that it is in, where several were audited."""

    @property
    def is_one_of_many(self) -> bool:
        """Whether it came with an environment or an install, and so is shown only with news."""
        return self.installed or self.origin is not None


@dataclass(frozen=True)
class Failure:
    """An input that could not be audited."""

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
    remedy: Fix | None = None
    """For a set that has errors, the command that mends them all, or why there is none."""
    model: "Run | None" = field(default=None, repr=False, compare=False)
    """What the rules saw, if that was asked for, and there was one process to judge."""
    resolution_note: str | None = None
    """How an install was worked out, where that is not simply the user's installer's answer."""

    @property
    def findings(self) -> tuple[Finding, ...]:
        own = (finding for artifact in self.artifacts for finding in artifact.findings)
        return (*own, *self.policy_findings)

    def with_fixes(self, edit: Callable[[Fix], Fix]) -> "Result":
        """Return the result with every fix edited: the remedy and those of waived findings too."""

        def edited(finding: Finding) -> Finding:
            return replace(finding, fix=edit(finding.fix))

        artifacts = tuple(
            replace(
                artifact,
                findings=tuple(map(edited, artifact.findings)),
                waived=tuple(replace(w, finding=edited(w.finding)) for w in artifact.waived),
            )
            for artifact in self.artifacts
        )
        return replace(self, artifacts=artifacts, remedy=self.remedy and edit(self.remedy))

    def whole_model(self) -> "Run":
        """Return the `model`. Raises InputError if any part of it could not be made."""
        if self.failures:
            raise InputError(self.failures[0].message, self.failures[0].remedy)
        assert self.model
        return self.model

    @property
    def unread(self) -> list[str]:
        """The packages of an install that were not read, whether or not the policy accepts that."""
        waived = (waiver.finding for artifact in self.artifacts for waiver in artifact.waived)
        return sorted(f.artifact for f in (*self.findings, *waived) if f.rule == "not-audited")

    def exit_status(self, fail_on: Severity = Severity.ERROR) -> int:
        """0 passed, 1 findings at or above `fail_on`, 2 something could not be read."""
        if self.failures:
            return 2
        return int(any(finding.severity.rank >= fail_on.rank for finding in self.findings))
