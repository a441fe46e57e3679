"""What stands between a build and the output folder: the audit, and an import of the wheel."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tvmbuild import documents
from tvmbuild.audit import Request, Result, Severity, audit
from tvmbuild.audit.policy.settings import Policy
from tvmbuild.dists import unpacking
from tvmbuild.dists.index.files import Index
from tvmbuild.rebuild.recipes import sources
from tvmbuild.rebuild.recipes.plans import Job, LockedTarget, Plan
from tvmbuild.rebuild.steps import deploy_archive
from tvmbuild.rebuild.toolchain.prefixes import Toolchain
from tvmbuild.running.children import Outcome
from tvmbuild.verify import installed, wheel_sets

# Stricter than the audit's default: in a wheel that we built, a warning is ours to fix.
FAIL_ON = Severity.WARNING


def audit_wheel(name: str, wheel: Path, earlier: Mapping[str, Path], plan: Plan) -> Result:
    """Return a wheel's audit with each set of `earlier` wheels that may share its process.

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


def run_wheel(
    wheel: Path, ffi: Path, job: Job, folder: Path, toolchain: Toolchain
) -> tuple[Outcome, ...]:
    """Install a stored wheel beside `ffi`, import it and run its tests. A pass is remembered.

    `folder` is as in `Plan.folders`.
    """
    tools = toolchain.verify_tools
    if tools.target.macos:
        built, reason = wheel_sets.read(wheel), "run `tvmbuild verify` on a Mac"
        names = [f"{built.name}-imports", *([built.test_name] if built.test else [])]
        return tuple(Outcome(name, "macOS", "skipped", 0, reason) for name in names)
    mark = wheel.with_name(documents.digest("passed", ffi.name, toolchain.target))
    if mark.exists():
        return ()
    others = [] if ffi == wheel else [ffi]
    with _source_with_tests(job, folder, toolchain) as project:
        outcomes = tuple(installed.check(wheel_sets.read(wheel), others, tools, project))
    if all(outcome.status == "passed" for outcome in outcomes):
        mark.touch()
    return outcomes


@contextmanager
def _source_with_tests(job: Job, folder: Path, toolchain: Toolchain) -> Iterator[Path]:
    """Yield the tree for the job's test command: the user's checkout, or the recipe's source."""
    if job.checkout or not job.recipe.test:
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch, Index() as index:
        sources.unpack(job, folder, tree := Path(scratch, "source"), index)
        # A patch for the vendored tvm-ffi applies only to the copy that a build puts there.
        for patch in job.patches:
            if sources.applies(patch, tree, toolchain.tools):
                sources.apply_patches([patch], tree, toolchain.tools)
        yield tree


def audit_deploy(archive: Path, target: LockedTarget) -> Result:
    with tempfile.TemporaryDirectory() as scratch:
        unpacking.unpack(archive, Path(scratch))
        binaries = deploy_archive.binaries_in(Path(scratch))
        return audit(Request(binaries, target=target.spec)) if binaries else Result(())
