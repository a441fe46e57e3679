"""Run the project's PEP 517 back end to make a raw wheel. An interrupted build resumes."""

import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import build
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from tvmbuild import documents
from tvmbuild.errors import BuildError, ConfigError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.platforms import markers
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes import sources
from tvmbuild.rebuild.recipes.plans import Job, Plan
from tvmbuild.rebuild.steps import backend_settings, linux_twin, prepare
from tvmbuild.rebuild.steps.runner import Step
from tvmbuild.rebuild.steps.workspace import Options, Workspace

_BACKEND_ERRORS = (build.BuildException, build.BuildBackendException, build.FailedProcessError)


def cache_key(plan: Plan, job: Job, workspace: Workspace) -> str:
    """Return a digest of all that the back end is given: locks, patches, files and environment."""
    neutral = replace(workspace, options=Options(jobs=1))
    locked = (job, plan.jobs[0], plan.target, sources.PATCH_OPTIONS)
    left_out = prepare.untracked_files(plan, job).fingerprint()
    files = prepare.generated_files(job, workspace)
    return documents.digest(
        locked,
        left_out,
        files,
        neutral.environment(job),
        backend_settings.config_settings(job, neutral),
    )


def compile_wheel(
    plan: Plan, job: Job, workspace: Workspace, ffi_wheel: Path | None, progress: Progress
) -> Path:
    key = cache_key(plan, job, workspace)
    if not prepare.is_intact(workspace, key):
        prepare.fill(plan, job, workspace, ffi_wheel, progress)
        prepare.mark(workspace, key)
    if linux_twin.is_needed(job, workspace):
        progress.warn(f"{job.name} is built for Linux first, to generate its Python stubs")
        twin_plan, twin = linux_twin.of(plan, workspace)
        compile_wheel(twin_plan, job, twin, None, progress)
    return _run_backend(job, workspace, progress)


def hook_environment() -> dict[str, str]:
    """Return the variables by which the link hook finds tvmbuild.

    They change no wheel, so they are not in the cache key.
    """
    search = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    return {"TVMBUILD_PYTHON": sys.executable, "TVMBUILD_PYTHONPATH": search}


def _run_backend(job: Job, workspace: Workspace, progress: Progress) -> Path:
    step = Step(job.name, "compile", workspace.logs, progress)
    (workspace.logs / "ccache.log").unlink(missing_ok=True)
    environment = workspace.environment(job) | hook_environment()

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        step.run(cmd, {**environment, **(extra_environ or {})}, Path(cwd or workspace.source))

    output = workspace.root / "raw"
    shutil.rmtree(output, ignore_errors=True)
    settings = backend_settings.config_settings(job, workspace)
    try:
        builder = build.ProjectBuilder(workspace.source, os.fspath(workspace.python), runner)
        _check_locked(builder.build_system_requires, job, workspace)
        _check_locked(builder.get_requires_for_build("wheel", settings), job, workspace)
        return Path(builder.build("wheel", output, settings))
    except _BACKEND_ERRORS as error:
        if isinstance(cause := getattr(error, "exception", None), BuildError | OSError):
            raise cause from None
        raise BuildError(f"{job.name}: compile failed: {error}\n  log: {step.log}") from None


def _check_locked(requirements: Iterable[str], job: Job, workspace: Workspace) -> None:
    locked = {name: str(version) for name, version, *_ in map(parse_wheel_filename, job.requires)}
    locked[canonicalize_name(FFI_DISTRIBUTION)] = job.ffi
    python = workspace.toolchain.target.python
    environment = {"python_version": python, "python_full_version": f"{python}.0"}
    for requirement in map(Requirement, sorted(requirements)):
        if not markers.applies(requirement, environment):
            continue
        version = locked.get(canonicalize_name(requirement.name))
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            raise ConfigError(
                f"the build of {job.name} needs {requirement}, which the lock does not supply",
                "add it to `build-system.requires` in pyproject.toml"
                if job.is_project
                else "add it to `build.requires` in the recipe, and run `tvmbuild lock`",
            )
