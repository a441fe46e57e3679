"""Run a deploy plan, and copy the archive to the output folder if it passes the audit."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import msgspec

from tvmbuild import __version__, documents, storage
from tvmbuild.audit import Severity
from tvmbuild.dists import checkouts
from tvmbuild.dists.index.files import Index
from tvmbuild.dists.wheel.provenance import Provenance
from tvmbuild.rebuild import pipeline
from tvmbuild.rebuild.deploy import published
from tvmbuild.rebuild.deploy.plans import DeployPlan
from tvmbuild.rebuild.pipeline import Built
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes import sources
from tvmbuild.rebuild.recipes.plans import Plan
from tvmbuild.rebuild.steps import (
    backend,
    backend_settings,
    deploy_archive,
    gate,
    prepare,
    untracked,
)
from tvmbuild.rebuild.steps.runner import Step
from tvmbuild.rebuild.steps.workspace import Options, Workspace
from tvmbuild.rebuild.toolchain import prefixes

STACK = "deploy-for"
"""What the provenance record of such an archive gives as its stack."""


def build(plan: DeployPlan, output: Path, options: Options, progress: Progress) -> Built:
    record, target = plan.record, plan.record.target
    pipeline.require_usable_folders(options)
    checkouts.require_outside(output, [plan.paths[j.name] for j in record.jobs if j.checkout])
    output.mkdir(parents=True, exist_ok=True)
    progress.step(f"{target.name}: toolchain")
    work_root = options.work_root or storage.cache_dir() / "work"
    root = work_root / target.name / record.ffi / STACK
    workspace = Workspace(root, prefixes.install(target), options)
    with pipeline.folder_lock(root, progress), tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, f"{record.archive}-{target.name}")
        (_compile if record.jobs else _assemble)(plan, tree, workspace, progress)
        jobs = tuple(job.without_secrets() for job in record.jobs)
        claims = Provenance(
            *(1, f"tvmbuild {__version__}", STACK, record.ffi, ()),
            binaries={},
            contains={},
            build=msgspec.to_builtins(msgspec.structs.replace(record, jobs=jobs)),
        )
        archive = deploy_archive.write(tree, documents.encode_record(claims))
        archive = Path(shutil.move(archive, root / archive.name))
        progress.step(f"{STACK}: audit")
        # A warning about a published library is its publisher's to fix, and no reason to stop.
        fail_on = gate.FAIL_ON if record.jobs else Severity.ERROR
        built = Built(STACK, archive, False, gate.audit_deploy(archive, target), fail_on=fail_on)
        if not built.passed:
            return built
        built = replace(built, file=pipeline.publish(archive, output, progress))
    if record.client:
        file = deploy_archive.write_client_requirements(record.client, output)
        progress.warn(f"the machine that calls {target.name} needs: pip install -r {file}")
    return built


def _assemble(plan: DeployPlan, tree: Path, workspace: Workspace, progress: Progress) -> None:
    """Fill `tree` from the published wheels of TVM and tvm-ffi."""
    step, wheels = Step(STACK, "server", workspace.logs, progress), []
    with Index() as index:
        for name, sha256 in plan.record.wheels.items():
            own = plan.paths.get(name)
            wheels += [own] if own else sources.fetch_wheels({name: sha256}, index)
    # A record's keys are sorted, and tvm-ffi's wheel must come last.
    wheels.sort(key=lambda wheel: wheel.name.startswith("apache_tvm_ffi-"))
    published.lay_out(tree, wheels, plan.record.files, workspace.toolchain, step)


def _compile(plan: DeployPlan, tree: Path, workspace: Workspace, progress: Progress) -> None:
    """Fill `tree` from source. CMake is called directly, since the back end would make a wheel."""
    jobs = Plan(STACK, plan.record.target, plan.record.jobs, (), plan.paths)
    job, key = jobs.jobs[-1], backend.cache_key(jobs, jobs.jobs[-1], workspace)
    assert job.recipe.deploy and job.recipe.deploy.alone
    if not prepare.is_intact(workspace, key):
        prepare.fill(jobs, job, workspace, None, progress)
        prepare.mark(workspace, key)
    step = Step(job.name, "compile", workspace.logs, progress)
    options = {"CMAKE_BUILD_TYPE": "Release", **job.recipe.build.cmake}
    defines = backend_settings.cmake_defines(options, job, workspace)
    configure = ["-S", str(workspace.source), "-B", str(workspace.build)]
    configure += [f"-D{name}={value}" for name, value in defines.items()]
    make = ["--build", str(workspace.build), "--target", job.recipe.deploy.alone.cmake_target]
    environment = workspace.environment(job) | backend.hook_environment()
    for arguments in (configure, make):
        step.run(["cmake", *arguments], environment, workspace.root)
    deploy_archive.install(tree, job, workspace, step)
    untracked.remove_ignored(prepare.untracked_files(jobs, job), workspace.source)
