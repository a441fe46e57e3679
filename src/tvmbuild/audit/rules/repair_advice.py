"""The `tvmbuild repair` command that ends a finding."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.fixes import Command, Fix, run
from tvmbuild.audit.rules import ffi, llvm, runtime_export
from tvmbuild.audit.subjects import Subject
from tvmbuild.dists.distribution import Distribution
from tvmbuild.linking.packages import Package
from tvmbuild.sealing.obstacles import obstacle_to_sealing

_SEALED = ("llvm-export", "runtime-export")
_FOLDER = "fixed/"


def as_argument(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def unsealable_errors(subject: Subject) -> dict[Finding, str]:
    """Return the errors that sealing is for and cannot end, each with why. Repair refuses them."""
    # A program has a process of its own, so its exports are no reason to withhold the rest.
    libraries = (node for node in subject.package.nodes if node.binary.kind == "library")
    obstacles = {node.member: why for node in libraries if (why := obstacle_to_sealing(node))}
    return {
        finding: obstacles[finding.member]
        for finding in (
            [*llvm.exports(subject), *runtime_export.check(subject)] if obstacles else ()
        )
        if finding.severity == Severity.ERROR and finding.member in obstacles
    }


def with_commands(subject: Subject, findings: list[Finding]) -> list[Finding]:
    """Return the findings with the repair command put first in each fix that it serves."""
    wheel = subject.distribution
    if (
        subject.is_in_place
        or not _is_a_sound_wheel(wheel)
        or not any(f.repairable for f in findings)
    ):
        return [replace(finding, repairable=False) for finding in findings]
    if "seal" in (skipped := _refused_steps(subject)):
        findings = [replace(f, repairable=False) if f.rule in _SEALED else f for f in findings]
    supplied = (other.distribution for other in subject.run.subjects.values() if not other.judged)
    command = run(_command(_as_input(wheel), map(_as_input, supplied), skipped))
    return [replace(f, fix=command | f.fix) if f.repairable else f for f in findings]


def sealing_fix(subject: Subject, neighbours: Sequence[Package]) -> Fix:
    """Return the commands that seal one package of a set, and in an install put it in place."""
    wheel = subject.distribution
    name, *others = map(_as_input, (wheel, *(other.distribution for other in neighbours)))
    if not (name and all(others) and _is_a_sound_wheel(wheel)):
        return Fix()
    if "seal" in (skipped := _refused_steps(subject)):
        return Fix()
    if not subject.is_in_place:
        return run(_command(name, others, skipped))
    # Its libraries and its tvm-ffi are in place, and other packages count on them as they are.
    options = ("--upgrade", "--no-deps", "--no-index", "--find-links", _FOLDER)
    install = ("pip", "install", *options, subject.package.project)
    return run(_command(name, others, ["graft", "pin"]), install)


def _as_input(wheel: Distribution) -> str:
    """Return what names it to repair, or "" for a package that did not come from an index."""
    if not wheel.installed:
        return as_argument(wheel.path)
    is_direct = any(member.endswith(".dist-info/direct_url.json") for member in wheel.members)
    if is_direct or wheel.path.suffix != ".dist-info" or wheel.metadata is None:
        return ""
    return f"{wheel.metadata.name}=={wheel.metadata.version}"


def _is_a_sound_wheel(wheel: Distribution) -> bool:
    return not (wheel.loose or wheel.unreadable or any(defect.fatal for defect in wheel.defects))


def _refused_steps(subject: Subject) -> list[str]:
    """Return the steps that repair would refuse, which the printed command must skip."""
    cannot_pin = any(not finding.repairable for finding in ffi.admitted_range(subject))
    return ["seal"] * bool(unsealable_errors(subject)) + ["pin"] * cannot_pin


def _command(wheel: str, neighbours: Iterable[str], skipped: Iterable[str]) -> Command:
    options = [("--with", name) for name in neighbours] + [("--skip", step) for step in skipped]
    return "tvmbuild", "repair", wheel, "-w", _FOLDER, *chain(*options)
