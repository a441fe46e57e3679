"""Turn a project into plans, under its own lock if it has one, and write that lock."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.version import Version

from tvmbuild import documents
from tvmbuild.abi.tvm_ffi import records
from tvmbuild.audit.policy import settings
from tvmbuild.dists import checkouts
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import ConfigError, UsageError
from tvmbuild.platforms.targets import Target
from tvmbuild.rebuild import ffi_upgrade, requirements, resolver
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes import locks, plans, projects
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.locks import ProjectLock, ProjectTarget, RecipeLock
from tvmbuild.rebuild.recipes.plans import Plan
from tvmbuild.rebuild.recipes.projects import Project

LOCK_NAME = "tvmbuild.lock"


def plan(
    project: Project,
    catalog: Catalog,
    target_name: str,
    pythons: Sequence[str],
    ffi: str | None,
    progress: Progress,
) -> list[Plan]:
    """Return a plan for each Python. With no lock, requirements are resolved into the cache."""
    spec, stem = catalog.target(target_name), catalog.lock_stem(target_name)
    admitted = _pythons(project, spec, target_name, pythons)
    pythons = admitted if pythons else [plans.nearest_python(admitted)]
    if lock := _read_lock(project):
        relock = f"tvmbuild lock {project.folder} --target {catalog.target_name(target_name)}"
        if ffi and Version(ffi_upgrade.valid_version(ffi)) != Version(lock.tvm_ffi):
            raise UsageError(f"{LOCK_NAME} pins tvm-ffi {lock.tvm_ffi}", f"{relock} --ffi {ffi}")
        if (locked := lock.targets.get(stem)) is None:
            raise ConfigError(f"{LOCK_NAME} has nothing for the target {target_name}", relock)
        ffi, entry, toolchain = lock.tvm_ffi, locked.project, locked.toolchain
        if not locks.is_current(entry, project.recipe, spec, ffi):
            raise ConfigError(f"{LOCK_NAME} is stale: the build's requirements changed", relock)
        if missing := set(pythons) - (entry.requires.keys() & entry.published_ffi.keys()):
            raise ConfigError(f"{LOCK_NAME} has nothing for Python {min(missing)}", relock)
    else:
        ffi, toolchain = _release(project, ffi, progress), None
        entry = requirements.remembered(
            (locks.recipe_inputs(project.recipe, spec, ffi, pythons), stem),
            lambda: _resolve(project, ffi, spec, pythons, None, progress),
        )
    archival = projects.git_archival(project)
    files = (plans.text_file(".git_archival.txt", archival),) if archival else ()
    checkout, policy = checkouts.digest(project.folder), settings.in_folder(project.folder)
    planned = []
    for python in pythons:
        target = plans.load_target(catalog, target_name, python, toolchain)
        job = plans.locked_job(project.name, project.recipe, ffi, entry, python)
        job = replace(job, checkout=checkout, files=files)
        planned.append(Plan(project.name, target, (job,), (), {job.name: project.folder}, policy))
    return planned


def lock(
    project: Project,
    catalog: Catalog,
    target_name: str,
    ffi: str | None,
    progress: Progress,
    *,
    upgrade: bool,
) -> list[Path]:
    """Add the target to the project's lock, or refresh it. Return the file, if it changed."""
    spec, stem = catalog.target(target_name), catalog.lock_stem(target_name)
    old = _read_lock(project)
    if old and not upgrade and not ffi and project.admitted_ffi.contains(old.tvm_ffi, True):
        ffi = old.tvm_ffi
    ffi = _release(project, ffi, progress)
    targets = dict(old.targets) if old else {}
    before = None if upgrade else targets.get(stem)
    is_current = before and locks.is_current(before.project, project.recipe, spec, ffi)
    kept = before.project if before and is_current else None
    pythons = _pythons(project, spec, target_name, ())
    toolchain = before.toolchain if before else None
    if not toolchain or not toolchain.python.keys() >= set(pythons):
        toolchain = resolver.toolchain(catalog, target_name, progress)
    entry = _resolve(project, ffi, spec, pythons, kept, progress)
    targets[stem] = ProjectTarget(toolchain, entry)
    new = ProjectLock(1, ffi, dict(sorted(targets.items())))
    if new == old:
        return []
    locks.write(project.folder / LOCK_NAME, new)
    if old and (old.tvm_ffi != ffi or (before and not kept)):
        for other in sorted(targets.keys() - {stem}):
            progress.warn(f"{other} may now be stale: run `tvmbuild lock` with its --target")
    return [project.folder / LOCK_NAME]


def _read_lock(project: Project) -> ProjectLock | None:
    path = project.folder / LOCK_NAME
    return documents.load(path, ProjectLock) if path.exists() else None


def _pythons(project: Project, target: Target, name: str, wanted: Sequence[str]) -> list[str]:
    """Return the `wanted` Pythons, oldest first, or all that suit the project and the target."""
    if others := set(wanted).difference(target.python):
        raise UsageError(
            f"the target {name} builds for Python {', '.join(target.python)}, not {min(others)}"
        )
    admitted = project.recipe.pythons(wanted or target.python)
    if not admitted or set(wanted).difference(admitted):
        refused = ", ".join(v for v in wanted or target.python if v not in admitted)
        required = project.recipe.requires_python
        raise UsageError(f"{project.name} requires Python {required}, not {refused}")
    return sorted(set(admitted), key=Version)


def _release(project: Project, wanted: str | None, progress: Progress) -> str:
    """Return the tvm-ffi to build on. The default has a record, so that the gate can judge it."""
    declared = f"{project.name} requires apache-tvm-ffi{project.admitted_ffi}"
    if wanted:
        wanted = ffi_upgrade.valid_version(wanted)
        if not project.admitted_ffi.contains(wanted, prereleases=True):
            progress.warn(f"{declared}, and is built on {wanted} instead")
        return wanted
    known = records.releases()
    if admitted := [r for r in known if project.admitted_ffi.contains(r.version)]:
        return max(admitted, key=lambda release: (not release.yanked, release.version)).name
    raise UsageError(
        f"{declared}, and tvmbuild has records of {known[0].name} to {known[-1].name}",
        "choose a release with --ffi VERSION",
    )


def _resolve(
    project: Project,
    ffi: str,
    target: Target,
    pythons: Sequence[str],
    kept: RecipeLock | None,
    progress: Progress,
) -> RecipeLock:
    progress.step(f"{project.name}: resolve the requirements, on tvm-ffi {ffi}")
    with Index() as index:
        entry = requirements.resolve(project.recipe, (), ffi, target, pythons, index, kept)
        return requirements.with_published_ffi(entry, ffi, target, index)
