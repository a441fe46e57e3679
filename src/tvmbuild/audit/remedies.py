"""Put the `tvmbuild repair` command into the findings that it fixes."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tvmbuild.audit import ffi, llvm, runtimes
from tvmbuild.audit.exports import obstacle_to_sealing
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.subject import Subject

_SEALED = ("llvm-export", "runtime-export")
_FOLDER = "fixed/"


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
    """The command must work as it is printed, so it skips the steps that repair would refuse."""
    if subject.distribution.installed or not _is_a_sound_wheel(subject):
        return [replace(finding, repairable=False) for finding in findings]
    skipped = _refused_steps(subject, findings)
    if "seal" in skipped:
        findings = [replace(f, repairable=False) if f.rule in _SEALED else f for f in findings]
    command = _command(_argument(subject.distribution.path), map(_argument, dependencies), skipped)
    return [replace(f, fix=f"{command}  # or {f.fix}") if f.repairable else f for f in findings]


def sealing_command(subject: Subject, neighbours: Sequence[Subject]) -> str | None:
    """The command that seals a member of a set and, in an environment, installs the result."""
    names = [_as_input(one) for one in (subject, *neighbours)]
    if not (names[0] and all(names) and _is_a_sound_wheel(subject)):
        return None
    findings = [*llvm.exports(subject), *runtimes.exports(subject), *ffi.admitted_range(subject)]
    skipped = _refused_steps(subject, findings)
    if "seal" in skipped:
        return None
    if not subject.distribution.installed:
        return _command(names[0], names[1:], skipped)
    # Its libraries and its tvm-ffi are in place, and other packages count on them as they are.
    command = _command(names[0], names[1:], ["graft", "pin"])
    options = ["--upgrade", "--no-deps", "--no-index", "--find-links", _FOLDER]
    return f"{command} && {shlex.join(['pip', 'install', *options, names[0].partition('=')[0]])}"


def _as_input(subject: Subject) -> str:
    """What names it to repair. Empty for a package that did not come from an index."""
    wheel = subject.distribution
    if not wheel.installed:
        return _argument(wheel.path)
    is_from_index = wheel.path.suffix == ".dist-info" and not any(
        member.endswith(".dist-info/direct_url.json") for member in wheel.members
    )
    return (
        f"{wheel.metadata.name}=={wheel.metadata.version}"
        if wheel.metadata and is_from_index
        else ""
    )


def _is_a_sound_wheel(subject: Subject) -> bool:
    wheel = subject.distribution
    return not (wheel.loose or wheel.unreadable or any(defect.fatal for defect in wheel.defects))


def _refused_steps(subject: Subject, findings: Sequence[Finding]) -> list[str]:
    refused = {
        "seal": bool(out_of_sealing_reach(subject, findings)),
        "pin": any(f.rule == "ffi-range" and not f.repairable for f in findings),
    }
    return [step for step, is_refused in refused.items() if is_refused]


def _command(wheel: str, neighbours: Iterable[str], skipped: Iterable[str]) -> str:
    options = [("--with", name) for name in neighbours] + [("--skip", step) for step in skipped]
    return shlex.join(["tvmbuild", "repair", wheel, "-w", _FOLDER, *chain(*options)])


def _argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)
