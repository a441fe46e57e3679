"""Put the `tvmbuild repair` command into the findings that it fixes."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tvmbuild.audit.exports import obstacle_to_sealing
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.subject import Subject

_SEALED = ("llvm-export", "runtime-export")


def repair_command(wheel: Path) -> str:
    return shlex.join(["tvmbuild", "repair", _argument(wheel)])


def out_of_sealing_reach(subject: Subject, findings: Sequence[Finding]) -> dict[Finding, str]:
    """The errors that sealing is for and cannot end, each with why. Repair refuses such a wheel."""
    # A program has a process of its own, so its exports are no reason to withhold the rest.
    libraries = (n for n in subject.distribution.natives if n.binary.kind == "library")
    obstacles = {native.member: obstacle_to_sealing(native) for native in libraries}
    return {
        finding: obstacle
        for finding in findings
        if finding.rule in _SEALED
        and finding.severity == Severity.ERROR
        and (obstacle := obstacles.get(finding.member or ""))
    }


def with_commands(
    subject: Subject, findings: Sequence[Finding], dependencies: Sequence[Path]
) -> list[Finding]:
    """The command must work as it is printed, so a wheel that repair would refuse gets none."""
    wheel = subject.distribution
    is_unsound = wheel.unreadable or any(defect.fatal for defect in wheel.defects)
    if wheel.loose or wheel.installed or is_unsound:
        return [replace(finding, repairable=False) for finding in findings]
    options = ["-w", "fixed/", *(w for path in dependencies for w in ("--with", _argument(path)))]
    if out_of_sealing_reach(subject, findings):
        options += ["--skip", "seal"]
        findings = [replace(f, repairable=False) if f.rule in _SEALED else f for f in findings]
    command = f"{repair_command(wheel.path)} {shlex.join(options)}"
    return [replace(f, fix=f"{command}  # or {f.fix}") if f.repairable else f for f in findings]


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
