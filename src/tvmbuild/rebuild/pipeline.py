"""Run a plan: build what is not in the cache, and let out only what passes the gate."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock, Timeout
from packaging.utils import canonicalize_name, parse_wheel_filename

from tvmbuild import __version__, documents, storage
from tvmbuild.audit import Result, Severity
from tvmbuild.dists import checkouts, outputs
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import UsageError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.platforms.targets import wheel_tags
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes import sources
from tvmbuild.rebuild.recipes.catalog import host_target
from tvmbuild.rebuild.recipes.plans import Job, LockedTarget, Plan
from tvmbuild.rebuild.steps import (
    backend,
    deploy_archive,
    finalize,
    gate,
    platform_repair,
    prepare,
    sbom,
    untracked,
)
from tvmbuild.rebuild.steps.workspace import Options, Workspace
from tvmbuild.rebuild.toolchain import build_servers, prefixes
from tvmbuild.running.children import Outcome


@dataclass(frozen=True)
class Built:
    recipe: str
    file: Path
    """A wheel or a deploy archive. In the output folder if it passed; else in the cache."""
    reused: bool
    audit: Result
    runs: tuple[Outcome, ...] = ()
    """The outcomes of importing a wheel that passed the audit, and of its test command."""
    fail_on: Severity = gate.FAIL_ON

    @property
    def passed(self) -> bool:
        ran = all(run.status != "failed" for run in self.runs)
        return ran and self.audit.exit_status(self.fail_on) == 0


def build(
    plans: Sequence[Plan], output: Path, options: Options, progress: Progress
) -> Iterator[Built]:
    """Yield each file as it is done, and stop after one that the gate refuses.

    The plans differ in their Python, oldest first. A wheel that suits several is built once.
    """
    require_usable_folders(options)
    # What can fail should fail now, and not after an hour.
    jobs, folders = plans[0].jobs, plans[0].folders
    own = [folders[job.name] for job in jobs if job.checkout and not job.is_project]
    checkouts.require_outside(output, own)
    for job in jobs:
        sbom.components(job, jobs[0], plans[0].target)
    output.mkdir(parents=True, exist_ok=True)
    made: dict[str, list[Path]] = {}
    for plan in plans:
        if options.servers.workers:
            plan = build_servers.without_precompiled_headers(plan)
        for built in _build_plan(plan, made, output, options, progress):
            yield built
            if not built.passed:
                return


def require_usable_folders(options: Options) -> None:
    for folder in (storage.cache_dir(), options.work_root):
        if folder and any(character.isspace() or character in ":;," for character in str(folder)):
            raise UsageError(
                f"cannot build in {folder}: configure scripts split paths at spaces and at :;,",
                "set TVMBUILD_CACHE_DIR to a folder without them",
            )


def _build_plan(
    plan: Plan, made: dict[str, list[Path]], output: Path, options: Options, progress: Progress
) -> Iterator[Built]:
    """Yield each job's build, and record its stored files in `made`."""
    progress.step(f"{plan.target.name}: toolchain")
    toolchain = prefixes.install(plan.target)
    work_root = options.work_root or storage.cache_dir() / "work"
    with Index() as index:
        published = sources.fetch_wheels(plan.jobs[0].published_ffi, index)
    passed: dict[str, Path] = dict(zip([FFI_DISTRIBUTION], published, strict=False))
    for job in plan.jobs:
        is_new = reused = job.name not in made or not _suits(made[job.name][0], plan.target)
        if is_new:
            # Stacks with the same pin share their builds.
            root = work_root / plan.target.name / job.ffi / job.name
            ffi = None if job.is_project else passed.get(FFI_DISTRIBUTION)
            workspace = Workspace(root, toolchain, options)
            made[job.name], reused = _files(plan, job, workspace, ffi, progress)
        name, (wheel, *archives) = canonicalize_name(job.recipe.wheel.name), made[job.name]
        progress.step(f"{job.name}: audit")
        judged = [Built(job.name, wheel, reused, gate.audit_wheel(name, wheel, passed, plan))]
        judged += [Built(job.name, f, reused, gate.audit_deploy(f, plan.target)) for f in archives]
        passed[name] = wheel
        if options.imports and all(built.passed for built in judged):
            progress.step(f"{job.name}: import on Python {plan.target.python}")
            runs = gate.run_wheel(
                wheel, passed[FFI_DISTRIBUTION], job, plan.folders[job.name], toolchain
            )
            judged[0] = replace(judged[0], runs=runs)
        if refused := [built for built in judged if not built.passed]:
            yield refused[0]
            return
        if not is_new:
            continue
        for built in judged:
            yield replace(built, file=publish(built.file, output, progress))
        if job.recipe.deploy and plan.target.name != host_target():
            file = deploy_archive.write_host_requirements(plan, job, wheel, output)
            progress.warn(f"the machine that calls {plan.target.name} needs the wheels in {file}")


def _suits(wheel: Path, target: LockedTarget) -> bool:
    accepted = wheel_tags(target.python, [target.spec.platform_tag])
    return not parse_wheel_filename(wheel.name)[3].isdisjoint(accepted)


def _files(
    plan: Plan, job: Job, workspace: Workspace, ffi: Path | None, progress: Progress
) -> tuple[list[Path], bool]:
    """Return the job's stored wheel and any archive, and whether they were there before."""
    # `build --from` has a private work root. It must really compile, so its store is private too.
    store = (workspace.options.work_root or storage.cache_dir()) / "wheels"
    entry = store / cache_key(plan, job, workspace)[:32]
    with folder_lock(workspace.root, progress):
        if files := _stored(entry):
            return files, True
        raw = backend.compile_wheel(plan, job, workspace, ffi, progress)
        with tempfile.TemporaryDirectory(dir=workspace.root / "tmp") as scratch:
            files = [finalize.finish(raw, plan, job, workspace, Path(scratch), progress)]
            if job.recipe.deploy:
                files.append(deploy_archive.pack(files[0], job, workspace, progress))
            untracked.remove_ignored(prepare.untracked_files(plan, job), workspace.source)
            return _store(files, entry), False


def cache_key(plan: Plan, job: Job, workspace: Workspace) -> str:
    """Return a digest of the compile's inputs, the later commands, and what provenance adds."""
    commands = (
        platform_repair.options(job, workspace),
        deploy_archive.install_command(job, workspace),
    )
    recorded = (plan.stack, plan.together, __version__)
    return documents.digest(backend.cache_key(plan, job, workspace), commands, recorded)


def folder_lock(root: Path, progress: Progress) -> FileLock:
    root.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(root.with_name(f"{root.name}.lock"))
    try:
        with lock.acquire(timeout=0):
            pass
    except Timeout:
        progress.step(f"{root.name}: wait for another build of it")
    return lock


def _stored(entry: Path) -> list[Path]:
    """Return the cached wheel and any archive, or nothing if one changed since it was stored."""
    files = [*entry.glob("*.whl"), *entry.glob("*.tar.gz")]
    return files if files and _checksum_file(files).exists() else []


def _store(files: list[Path], entry: Path) -> list[Path]:
    for file in files:
        with storage.whole_file(entry / file.name) as partial:
            shutil.copyfile(file, partial)
    stored = [entry / file.name for file in files]
    _checksum_file(stored).touch()
    return stored


def _checksum_file(files: list[Path]) -> Path:
    return files[0].with_name(documents.digest([*map(storage.sha256_of, files)]))


def publish(file: Path, output: Path, progress: Progress) -> Path:
    outputs.require_replaceable(output / file.name, file)
    with storage.whole_file(output / file.name) as partial:
        shutil.copyfile(file, partial)
    # Wheels of one version for several Pythons belong together.
    parts = 2 if file.suffix == ".whl" else None
    for other in output.glob(f"{file.name.partition('-')[0]}-*{file.suffix}"):
        if other.name.split("-")[:parts] != file.name.split("-")[:parts]:
            progress.warn(f"{output} also holds {other.name}; only one of the two can be installed")
    return output / file.name
