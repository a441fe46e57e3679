"""What stands between a build and the output folder: the audit, and an import of the wheel."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from tvmbuild import documents
from tvmbuild.audit import Request, Result, Severity, audit
from tvmbuild.audit.policy.settings import Policy
from tvmbuild.dists import unpacking
from tvmbuild.rebuild.recipes.plans import LockedTarget, Plan
from tvmbuild.rebuild.steps import deploy_archive
from tvmbuild.rebuild.toolchain.prefixes import Toolchain
from tvmbuild.running.children import Outcome
from tvmbuild.verify import installed, wheel_sets

# Stricter than the audit's default: in a wheel that we built, a warning is ours to fix.
FAIL_ON = Severity.WARNING


def audit_wheel(name: str, wheel: Path, earlier: Mapping[str, Path], plan: Plan) -> Result:
    """Judge a wheel with each set of the `earlier` ones that it may share a process with.

    Wheels go by distribution name. The result is that of the first set that fails, if any does.
    """
    if plan.jobs[0].is_project:  # The published tvm-ffi is not the project's to answer for.
        published = earlier.values()
        return audit(
            Request(
                [wheel],
                dependencies=[*published],
                target=plan.target.spec,
                policy=plan.policy or Policy(),
            )
        )
    groups = [group for group in plan.together if name in group] or [tuple(earlier)]
    for neighbours in sorted(
        {tuple(earlier[n] for n in group if n in earlier) for group in groups}
    ):
        result = audit(Request([*neighbours, wheel], together=True, target=plan.target.spec))
        if result.exit_status(FAIL_ON):
            break
    return result


def run_wheel(wheel: Path, ffi: Path, project: Path, toolchain: Toolchain) -> tuple[Outcome, ...]:
    """Install a stored wheel beside `ffi`, import it and run its tests. A pass is remembered."""
    tools = toolchain.verify_tools
    if tools.target.macos:
        built, reason = wheel_sets.read(wheel), "run `tvmbuild verify` on a Mac"
        names = [f"{built.name}-imports", *([built.test_name] if built.test else [])]
        return tuple(Outcome(name, "macOS", "skipped", 0, reason) for name in names)
    mark = wheel.with_name(documents.digest("passed", ffi.name, toolchain.target))
    if mark.exists():
        return ()
    others = [] if ffi == wheel else [ffi]
    outcomes = tuple(installed.check(wheel_sets.read(wheel), others, tools, project))
    if all(outcome.status == "passed" for outcome in outcomes):
        mark.touch()
    return outcomes


def audit_deploy(archive: Path, target: LockedTarget) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        unpacking.unpack(archive, Path(scratch))
        binaries = deploy_archive.binaries_in(Path(scratch))
        return audit(Request(binaries, target=target.spec)) if binaries else Result(())
