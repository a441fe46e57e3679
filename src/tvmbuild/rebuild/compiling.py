"""From a job to the wheel that its build back end makes. An interrupted build resumes."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import build
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from tvmbuild import documents, storage
from tvmbuild.abi import FFI_DISTRIBUTION
from tvmbuild.dists import unpacking, venvs
from tvmbuild.dists.index import Index
from tvmbuild.errors import BuildError, ConfigError
from tvmbuild.rebuild import crossing, export_lists, sources
from tvmbuild.rebuild.jobs import Job, Plan
from tvmbuild.rebuild.locks import Wheels
from tvmbuild.rebuild.steps import Progress, Step
from tvmbuild.rebuild.toolchain import NATIVE
from tvmbuild.rebuild.workspace import Workspace

_BACKEND_ERRORS = (build.BuildException, build.BuildBackendException, build.FailedProcessError)
_DRIVER = (
    "compiling",
    "crossing",
    "export_lists",
    "old_runtime",
    "sources",
    "toolchain",
    "workspace",
)


def key(plan: Plan, job: Job) -> str:
    """Covers whatever decides the compiled wheel: the job, tvm-ffi's, and how we drive them."""
    here = Path(__file__).parent
    driver = [*sorted(NATIVE.iterdir()), *(here / f"{name}.py" for name in _DRIVER)]
    return documents.digest(job, plan.jobs[0], plan.machine, [*map(storage.sha256_of, driver)])


def compile_wheel(
    plan: Plan, job: Job, workspace: Workspace, ffi_wheel: Path | None, progress: Progress
) -> Path:
    # CMake remembers where its toolchain file is, so another install of tvmbuild starts over.
    mark, wanted = workspace.root / "prepared", f"{key(plan, job)} {NATIVE}"
    if not _is_intact(mark, wanted, workspace.source):
        # Starting over is simpler than knowing what a change invalidates; ccache makes it cheap.
        mark.unlink(missing_ok=True)
        shutil.rmtree(workspace.root, ignore_errors=True)
        for folder in ("home", "tmp", "sdk"):
            (workspace.root / folder).mkdir(parents=True)
        with Index() as index:
            _prepare_source(plan, job, workspace, index, progress)
            _prepare_environment(job, workspace, ffi_wheel, index, progress)
        _write_settings(job, workspace)
        files = [path for path in workspace.source.rglob("*") if not path.is_dir()]
        times = {
            str(path.relative_to(workspace.source)): path.lstat().st_mtime_ns for path in files
        }
        mark.write_text(json.dumps({wanted: times}))
    return _run_backend(job, workspace, progress)


def _is_intact(mark: Path, wanted: str, source: Path) -> bool:
    """An edit to the prepared source would be built, and recorded as the pinned source."""
    try:
        times = json.loads(mark.read_bytes())[wanted]
        return all((source / name).lstat().st_mtime_ns == time for name, time in times.items())
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _prepare_source(
    plan: Plan, job: Job, workspace: Workspace, index: Index, progress: Progress
) -> None:
    step = Step(job.name, "source", workspace.logs, progress)
    tools = workspace.toolchain.tools
    sources.unpack(job, plan.folders[job.name], workspace.source, index)
    step.note(f"unpacked {', '.join(job.source) or job.checkout or job.recipe.source.commit}")
    ffi = plan.jobs[0]
    for name in job.recipe.build.vendored_ffi:
        vendored = workspace.source / name
        if not vendored.parent.resolve().is_relative_to(workspace.source.resolve()):
            raise ConfigError(f"{name}, the `vendored-ffi` of {job.name}, is outside its source")
        if vendored.is_symlink():
            vendored.unlink()
        elif vendored.exists():  # a checkout may lack the submodule
            shutil.rmtree(vendored)
        vendored.parent.mkdir(parents=True, exist_ok=True)
        sources.unpack(ffi, plan.folders[ffi.name], vendored, index)
        sources.apply_patches(ffi.patches, vendored, tools)
        step.note(f"replaced {name} with tvm-ffi {ffi.ffi}")
    for patch in job.patches:
        sources.apply_patches([patch], workspace.source, tools)
        step.note(f"applied {patch.name}")
    for file in job.files:
        added = workspace.source / file.name
        if added.exists() or not added.resolve().is_relative_to(workspace.source.resolve()):
            raise ConfigError(f"{file.name}, one of the `files` of {job.name}, is not a new file")
        added.parent.mkdir(parents=True, exist_ok=True)
        added.write_text(file.text, encoding="utf-8")
        step.note(f"added {file.name}")


def _fetch(wheels: Wheels, index: Index) -> list[Path]:
    return [index.fetch(name.partition("-")[0], name, sha256) for name, sha256 in wheels.items()]


def _prepare_environment(
    job: Job, workspace: Workspace, ffi_wheel: Path | None, index: Index, progress: Progress
) -> None:
    step = Step(job.name, "environment", workspace.logs, progress)
    toolchain, wheels = workspace.toolchain, _fetch(job.requires, index)
    venvs.install_files(venvs.create(workspace.venv, toolchain.python), wheels)
    if ffi_wheel:
        venvs.install_files(workspace.python, [ffi_wheel], toolchain.machine.uv_platform)
    step.note("\n".join(f"installed {wheel.name}" for wheel in (*wheels, ffi_wheel) if wheel))
    if toolchain.machine.cross:
        crossing.prepare(toolchain, workspace.site_packages, workspace.target_python)
    for wheel in _fetch(job.sdks, index):
        unpacking.unpack(wheel, workspace.sdk)
        step.note(f"unpacked {wheel.name}")


def _write_settings(job: Job, workspace: Workspace) -> None:
    """What native/recipe.cmake reads."""
    scripts = {}
    for number, (target, exports) in enumerate(sorted(job.recipe.exports.items())):
        script = workspace.root / f"exports-{number}.map"
        script.write_text(export_lists.version_script(exports))
        scripts[target] = str(script)
    unity, precompiled = job.recipe.build.unity, job.recipe.build.precompiled
    settings = {
        "sealed": list(scripts),
        "scripts": scripts,
        "batched": unity.targets,
        "batch": unity.batch,
        "alone": _patterns(unity.alone),
        "precompiled": list(precompiled),
        "headers": {target: entry.headers for target, entry in precompiled.items()},
        "without": {target: _patterns(entry.without) for target, entry in precompiled.items()},
    }
    workspace.settings.write_text(json.dumps(settings, indent=2))


def _patterns(globs: Iterable[str]) -> list[str]:
    return ["^" + re.escape(glob).replace(r"\*", ".*") + "$" for glob in globs]


def _config_settings(job: Job, workspace: Workspace) -> dict[str, str | list[str]]:
    settings: dict[str, str | list[str]] = {
        "build-dir": str(workspace.build),
        "build.verbose": "false",
    }
    if workspace.toolchain.machine.cross:
        settings |= crossing.config_settings(workspace.toolchain)
    for name, value in job.recipe.build.cmake.items():
        text = value if isinstance(value, str) else ("ON" if value else "OFF")
        settings[f"cmake.define.{name}"] = workspace.expand(text, job)
    for name, setting in job.recipe.build.config_settings.items():
        if isinstance(setting, str):
            settings[name] = workspace.expand(setting, job)
        else:
            settings[name] = [workspace.expand(item, job) for item in setting]
    return settings


def _run_backend(job: Job, workspace: Workspace, progress: Progress) -> Path:
    step = Step(job.name, "compile", workspace.logs, progress)
    (workspace.logs / "ccache.log").unlink(missing_ok=True)
    environment = workspace.environment(job)

    def runner(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        step.run(cmd, {**environment, **(extra_environ or {})}, Path(cwd or workspace.source))

    output = workspace.root / "raw"
    shutil.rmtree(output, ignore_errors=True)
    settings = _config_settings(job, workspace)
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
    python = workspace.toolchain.machine.python
    markers = {"python_version": python, "python_full_version": f"{python}.0"}
    for requirement in map(Requirement, sorted(requirements)):
        if requirement.marker and not requirement.marker.evaluate(markers):
            continue
        version = locked.get(canonicalize_name(requirement.name))
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            raise ConfigError(
                f"the build of {job.name} needs {requirement}, which the lock does not supply",
                "add it to `build.requires` in the recipe, and run `tvmbuild lock`",
            )
