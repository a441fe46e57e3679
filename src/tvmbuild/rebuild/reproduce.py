"""Build a wheel or a deploy archive again from its provenance record alone, and compare the two."""

import hashlib
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from tvmbuild import documents, redaction, storage
from tvmbuild.audit.policy import settings
from tvmbuild.dists import checkouts, unpacking
from tvmbuild.dists.wheel import provenance_files
from tvmbuild.dists.wheel.reader import read_wheel
from tvmbuild.errors import ConfigError, InputError, UsageError
from tvmbuild.platforms.targets import normal
from tvmbuild.rebuild import pipeline
from tvmbuild.rebuild.deploy import pipeline as deploy_pipeline
from tvmbuild.rebuild.deploy.plans import DeployPlan, DeployRecord
from tvmbuild.rebuild.pipeline import Built
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes import projects
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.plans import Job, Plan
from tvmbuild.rebuild.recipes.schema import Recipe
from tvmbuild.rebuild.steps import deploy_archive
from tvmbuild.rebuild.steps.finalize import BuildRecord
from tvmbuild.rebuild.steps.workspace import Options


@dataclass(frozen=True)
class Comparison:
    original: str
    rebuilt: str
    """The sha256 of each."""
    members: Mapping[str, str]
    """The members that differ, each with the way in which it does."""

    @property
    def passed(self) -> bool:
        return self.original == self.rebuilt


def plan_from(original: Path, catalog: Catalog, own: dict[str, Path]) -> Plan | DeployPlan:
    """Return the recorded plan. Local archives come from `catalog`, and checkouts from `own`."""
    is_archive = original.name.endswith(deploy_archive.SUFFIX)
    record = (provenance_files.of_deploy_archive if is_archive else provenance_files.read)(original)
    if record is None:
        raise InputError(f"{original.name} has no provenance record: tvmbuild did not build it")
    origin = f"the provenance record of {original.name}"
    recorded: BuildRecord | DeployRecord
    if is_archive and record.stack == deploy_pipeline.STACK:
        recorded = documents.convert(record.build, DeployRecord, origin)
    else:
        recorded = documents.convert(record.build, BuildRecord, origin)
        if not recorded.jobs or not (recorded.jobs[0].recipe.is_ffi or recorded.jobs[0].is_project):
            raise ConfigError(f"{origin} does not start with the build of tvm-ffi")
    for patch in (patch for job in recorded.jobs for patch in (*job.patches, *job.files)):
        if hashlib.sha256(patch.text.encode()).hexdigest() != patch.sha256:
            raise ConfigError(f"{origin}: {patch.name} does not have its recorded hash")
    own = {normal(name): path for name, path in own.items()}
    folders = {job.name: _folder(job, catalog, own) for job in recorded.jobs}
    jobs = tuple(_with_secrets(job, catalog, folders[job.name]) for job in recorded.jobs)
    recorded = msgspec.structs.replace(recorded, jobs=jobs)
    if isinstance(recorded, DeployRecord):
        return DeployPlan(recorded, folders)
    first = recorded.jobs[0]
    policy = settings.in_folder(folders[first.name]) if first.is_project else None
    return Plan(record.stack, recorded.target, recorded.jobs, record.together, folders, policy)


def rebuild(
    original: Path,
    plan: Plan | DeployPlan,
    output: Path | None,
    options: Options,
    progress: Progress,
) -> Iterator[Built | Comparison]:
    """Yield each file that is kept or refused, and last how the new wheel compares."""
    if output and output.resolve() == original.resolve().parent:
        raise UsageError(f"the rebuilt file would replace {original}", "choose another -w DIR")
    # The folder stays if the build fails, with the log or the refused wheel that the error names.
    scratch = Path(tempfile.mkdtemp(dir=storage.cache_dir(), prefix="from-"))
    # A wheel that is only compared is not imported, which would need its unlocked dependencies.
    fresh = replace(options, work_root=scratch, imports=output is not None)
    folder = output or scratch / "output"
    try:
        for built in (
            [deploy_pipeline.build(plan, folder, fresh, progress)]
            if isinstance(plan, DeployPlan)
            else pipeline.build([plan], folder, fresh, progress)
        ):
            if output or not built.passed:
                yield built
            if not built.passed:
                return
            if (built.file.suffix == ".whl") != original.name.endswith(deploy_archive.SUFFIX):
                rebuilt = built.file
    except KeyboardInterrupt:
        shutil.rmtree(scratch, ignore_errors=True)
        raise
    before, after = storage.sha256_of(original), storage.sha256_of(rebuilt)
    differences = {} if before == after else _differences(original, rebuilt)
    shutil.rmtree(scratch)
    yield Comparison(before, after, differences)


def _differences(original: Path, rebuilt: Path) -> dict[str, str]:
    before, after = _members(original), _members(rebuilt)
    found = dict.fromkeys(before.keys() - after.keys(), "only in the original")
    found |= dict.fromkeys(after.keys() - before.keys(), "only in the rebuilt file")
    found |= {name: "differs" for name in before if name in after and before[name] != after[name]}
    return dict(sorted(found.items()))


def _members(file: Path) -> Mapping[str, object]:
    if not file.name.endswith(deploy_archive.SUFFIX):
        return read_wheel(file).members
    with tempfile.TemporaryDirectory() as scratch:
        unpacking.unpack(file, Path(scratch))
        paths = filter(Path.is_file, Path(scratch).rglob("*"))
        return {str(path.relative_to(scratch)): storage.sha256_of(path) for path in paths}


def _with_secrets(job: Job, catalog: Catalog, folder: Path) -> Job:
    """Return the job with each masked address as the user's own copy of its recipe has it."""
    recorded = msgspec.to_builtins(job.recipe)
    if redaction.MASK not in str(recorded):
        return job
    if not job.is_project and job.name not in catalog.recipe_folders():
        raise UsageError(
            f"the recipe {job.name} has an address with credentials, which the record leaves out",
            "pass --recipes DIR",
        )
    own = projects.read(folder).recipe if job.is_project else catalog.recipe(job.name)
    unmasked: dict[str, str] = {}
    redaction.map_strings(
        lambda text: unmasked.setdefault(redaction.redacted(text), text), msgspec.to_builtins(own)
    )
    restored = redaction.map_strings(lambda text: unmasked.get(text, text), recorded)
    return msgspec.structs.replace(job, recipe=msgspec.convert(restored, Recipe))


def _folder(job: Job, catalog: Catalog, own: dict[str, Path]) -> Path:
    if job.checkout is None:
        return catalog.recipe_folder(job.name) if job.recipe.source.path else Path()
    if job.name not in own:
        raise UsageError(
            f"{job.name} was built from a checkout, which the record names only by its hash",
            f"pass --source {job.name}=PATH",
        )
    if checkouts.digest(own[job.name]) != job.checkout:
        raise UsageError(f"{own[job.name]} is not the tree that {job.name} was built from")
    return own[job.name]
