"""Fill a work folder: the patched source, the build environment and the recipe's settings."""

import json
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from tvmbuild.dists import unpacking
from tvmbuild.dists.index import venvs
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import ConfigError
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes import sources
from tvmbuild.rebuild.recipes.plans import Job, Plan
from tvmbuild.rebuild.steps import (
    backend_settings,
    linux_twin,
    untracked,
    vendored_ffi,
    version_scripts,
    wrappers,
)
from tvmbuild.rebuild.steps.runner import Step
from tvmbuild.rebuild.steps.workspace import Workspace
from tvmbuild.rebuild.toolchain import cross_compile, cuda

_NATIVE = Path(__file__).parent / "native"
_MARK = "prepared"


def fill(
    plan: Plan, job: Job, workspace: Workspace, ffi_wheel: Path | None, progress: Progress
) -> None:
    # Starting over is simpler than knowing what a change invalidates; ccache makes it cheap.
    (workspace.root / _MARK).unlink(missing_ok=True)
    shutil.rmtree(workspace.root, ignore_errors=True)
    for folder in ("home", "tmp", "sdk"):
        (workspace.root / folder).mkdir(parents=True)
    with Index() as index:
        _prepare_source(plan, job, workspace, index, progress)
        _prepare_environment(job, workspace, ffi_wheel, index, progress)
    for name, text in generated_files(job, workspace).items():
        path = workspace.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755 if text.startswith("#!") else 0o644)


def mark(workspace: Workspace, key: str) -> None:
    files = [path for path in workspace.source.rglob("*") if not path.is_dir()]
    times = {str(path.relative_to(workspace.source)): path.lstat().st_mtime_ns for path in files}
    (workspace.root / _MARK).write_text(json.dumps({key: times}))


def is_intact(workspace: Workspace, key: str) -> bool:
    """Return whether the folder was prepared under this key, and its source not edited since."""
    try:
        times = json.loads((workspace.root / _MARK).read_bytes())[key]
        return all((workspace.source / name).lstat().st_mtime_ns == times[name] for name in times)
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
        vendored = vendored_ffi.emptied(workspace.source, name, job)
        if job.is_project:
            continue  # filled once the wheel is installed
        sources.unpack(ffi, plan.folders[ffi.name], vendored, index)
        sources.apply_patches(ffi.patches, vendored, tools)
        step.note(f"replaced {name} with tvm-ffi {ffi.ffi}")
    for patch in job.patches:
        optional = job.checkout and patch.name in job.recipe.optional_patches
        if optional and not sources.applies(patch, workspace.source, tools):
            progress.warn(f"{job.name}: skipped {patch.name}, which does not apply to this tree")
            continue
        sources.apply_patches([patch], workspace.source, tools)
        step.note(f"applied {patch.name}")
    for file in job.files:
        added = workspace.source / file.name
        is_taken = added.exists() and not job.is_project  # which may have git's template of it
        if is_taken or not added.resolve().is_relative_to(workspace.source.resolve()):
            raise ConfigError(f"{file.name}, one of the `files` of {job.name}, is not a new file")
        added.parent.mkdir(parents=True, exist_ok=True)
        added.write_text(file.text, encoding="utf-8")
        step.note(f"added {file.name}")
    untracked.tell_back_ends(untracked_files(plan, job), workspace.source)


def untracked_files(plan: Plan, job: Job) -> untracked.Untracked:
    """Return what git leaves out of the user's tree, if the job builds one."""
    return untracked.of(plan.folders[job.name]) if job.checkout else untracked.Untracked()


def _prepare_environment(
    job: Job, workspace: Workspace, ffi_wheel: Path | None, index: Index, progress: Progress
) -> None:
    step = Step(job.name, "environment", workspace.logs, progress)
    toolchain, wheels = workspace.toolchain, sources.fetch_wheels(job.requires, index)
    python = venvs.create(workspace.venv, toolchain.python)
    if wheels:
        venvs.install_files(python, wheels)
    if ffi_wheel and toolchain.target.spec.macos:
        unpacking.unpack(ffi_wheel, workspace.ffi_site(job))
    elif ffi_wheel:
        venvs.install_files(workspace.python, [ffi_wheel], toolchain.target.uv_platform)
    step.note("\n".join(f"installed {wheel.name}" for wheel in (*wheels, ffi_wheel) if wheel))
    if toolchain.target.cross:
        sites = (workspace.ffi_site(job), workspace.site_packages)
        cross_compile.prepare(toolchain, sites, workspace.target_python)
        for wheel in sources.fetch_wheels(job.published_ffi, index):
            unpacking.unpack(wheel, sites[0])
    if job.is_project:
        package = workspace.ffi_site(job) / "tvm_ffi"
        for name in job.recipe.build.vendored_ffi:
            vendored_ffi.fill_from_wheel(workspace.source / name, package)
            step.note(f"replaced {name} with the headers of tvm-ffi {job.ffi}")
    if job.cuda:
        cuda.link_into(workspace.root / "cuda", cuda.install(job.cuda, toolchain))
    for wheel in sources.fetch_wheels(job.sdks, index):
        unpacking.unpack(wheel, workspace.sdk)
        step.note(f"unpacked {wheel.name}")


def generated_files(job: Job, workspace: Workspace) -> dict[str, str]:
    """Return the files that a work folder gets beside the source, by name."""
    files = {path.name: path.read_text() for path in _NATIVE.iterdir()}
    scripts, lists = {}, {} if job.wrapped else job.recipe.exports
    if job.wrapped:
        files |= wrappers.files(job, workspace) | backend_settings.files(job, workspace)
    spell = version_scripts.version_script
    if workspace.toolchain.target.spec.macos:
        files |= wrappers.linker(job, workspace)
        files[workspace.target_python.name] = linux_twin.launcher(workspace)
        spell = version_scripts.exported_symbols_list
    for number, (cmake_target, exports) in enumerate(sorted(lists.items())):
        files[f"exports-{number}.map"] = spell(exports)
        scripts[cmake_target] = str(workspace.root / f"exports-{number}.map")
    unity, precompiled = job.recipe.build.unity, job.recipe.build.precompiled
    settings = {
        "targets": {"seal": [*scripts], "batch": unity.targets, "precompile": [*precompiled]},
        "scripts": scripts,
        "batch": unity.batch,
        "alone": _patterns(unity.alone),
        "headers": {name: entry.headers for name, entry in precompiled.items()},
        "without": {name: _patterns(entry.without) for name, entry in precompiled.items()},
    }
    return files | {"settings.json": json.dumps(settings, indent=2)}


def _patterns(globs: Iterable[str]) -> list[str]:
    return ["^" + re.escape(glob).replace(r"\*", ".*") + "$" for glob in globs]
