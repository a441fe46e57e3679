"""Give the back end's raw wheel its platform tag, tvm-ffi pin, label, provenance and SBOM."""

import fnmatch
import re
from dataclasses import replace
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from tvmbuild import __version__, documents
from tvmbuild.abi.tvm_ffi import compatibility, consumers, header_match
from tvmbuild.abi.tvm_ffi.pins import Declared
from tvmbuild.dists.distribution import Distribution, Metadata
from tvmbuild.dists.wheel import dist_info, metadata, provenance
from tvmbuild.dists.wheel.provenance import Provenance
from tvmbuild.dists.wheel.reader import read_member, read_wheel
from tvmbuild.dists.wheel.writer import rewrite_wheel
from tvmbuild.documents import Table
from tvmbuild.errors import BuildError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION, is_ffi_library
from tvmbuild.rebuild.progress import Progress
from tvmbuild.rebuild.recipes.plans import Job, LockedTarget, Plan
from tvmbuild.rebuild.steps import platform_repair, run_paths, sbom, wrappers
from tvmbuild.rebuild.steps.runner import Step
from tvmbuild.rebuild.steps.workspace import Workspace


class BuildRecord(Table, frozen=True):
    """The `build` part of a provenance record: enough to build the wheel again."""

    target: LockedTarget = msgspec.field(name="machine")
    jobs: tuple[Job, ...]
    """The wheel's own last. Before it, in a stack, comes tvm-ffi's."""


def finish(
    raw: Path, plan: Plan, job: Job, workspace: Workspace, folder: Path, progress: Progress
) -> Path:
    """Write the finished wheel into `folder`, and return its path."""
    step = Step(job.name, "finish", workspace.logs, progress)
    check_contents(raw, job)
    _check_lists_were_used(job, workspace)
    tagged = platform_repair.run(raw, job, workspace, step)
    if job.recipe.build.seal or (plan.target.spec.macos and not job.recipe.is_ffi):
        tagged = run_paths.relocated(tagged, job, workspace, step)
    wheel = read_wheel(tagged, [header_match.probe])
    assert wheel.metadata
    name = wheel.metadata.name
    version = wheel.metadata.version.public
    if not job.is_project:  # An index takes no local label.
        version += f"+{_label(job, plan.target)}"
    (info,) = dist_info.folders(wheel.members)
    ffi = plan.jobs[0]
    found = provenance.linked_in(wheel) if job.is_project else {}
    contained = sbom.components(job, ffi, plan.target, found)
    specifier = None if job.recipe.is_ffi else _ffi_specifier(wheel, job, progress)
    jobs = (ffi,) if job is ffi else (ffi, job)
    recorded = BuildRecord(plan.target, tuple(map(Job.without_secrets, jobs)))
    record = Provenance(
        schema=1,
        tool=f"tvmbuild {__version__}",
        stack=plan.stack,
        tvm_ffi=job.ffi,
        together=plan.together,
        binaries={native.member: wheel.members[native.member].digest for native in wheel.natives},
        contains={component["name"]: component["version"] for component in contained},
        build=msgspec.to_builtins(recorded),
        test=job.recipe.test,
    )
    fields = metadata.with_version(read_member(tagged, f"{info}/METADATA"), version)
    if specifier:
        fields = _pinned(fields, wheel.metadata, specifier)
    if job.is_project:
        specifiers = (str(SpecifierSet(specifier)),) if specifier else ()
        record = msgspec.structs.replace(record, ffi_specifiers=specifiers)
    for requirement in job.recipe.wheel.requires:
        fields = metadata.with_requirement(fields, requirement)
    project, _, *build_tag, python, abi, _ = tagged.stem.split("-")
    platform = plan.target.spec.platform_tag
    tags = sorted({f"{tag.interpreter}-{tag.abi}-{platform}" for tag in wheel.metadata.tags})
    put = {
        f"{info}/METADATA": fields,
        f"{info}/WHEEL": metadata.with_tags(read_member(tagged, f"{info}/WHEEL"), tags),
        f"{info}/{provenance.RECORD_NAME}": documents.encode_record(record),
        f"{info}/{provenance.SBOM_NAME}": sbom.document(name, version, __version__, contained),
    }
    finished = folder / "-".join([project, version, *build_tag, python, abi, f"{platform}.whl"])
    rewrite_wheel(tagged, finished, put, rename_dist_info=f"{project}-{version}.dist-info")
    step.note(f"wrote {finished.name}")
    return finished


def _label(job: Job, target: LockedTarget) -> str:
    """Return the local version label. It names a target with a `cpu`, which no tag can do."""
    own = re.findall("[a-z0-9]+", target.name) if target.spec.cpu else []
    return ".".join([job.label, *own])


def check_contents(path: Path, job: Job) -> None:
    """Refuse a wheel of another project, or one that lacks a library or bundles libtvm_ffi."""
    wheel, wanted = read_wheel(path), job.recipe.wheel
    name = wheel.metadata and wheel.metadata.name
    if wheel.metadata is None or not (job.is_project or name == canonicalize_name(wanted.name)):
        raise BuildError(f"{job.name}: the build made {path.name}, not a wheel of {wanted.name}")
    if job.recipe.is_ffi and Version(wheel.metadata.version.public) != Version(job.ffi):
        raise BuildError(f"{job.name}: the build made {path.name}, but the stack pins {job.ffi}")
    # A recipe names its libraries as they are called on Linux.
    members = [re.sub(r"\.dylib$", ".so", native.member) for native in wheel.loadable()]
    if job.is_project and not members:
        raise BuildError(f"{job.name}: {path.name} holds no library; is its install rule missing?")
    if absent := [name for name in wanted.libraries if not fnmatch.filter(members, name)]:
        raise BuildError(
            f"{job.name}: {path.name} lacks {', '.join(absent)}, which the recipe names; "
            f"its binaries are: {', '.join(members) or 'none'}"
        )
    if not job.recipe.is_ffi:
        for native in wheel.loadable():
            if is_ffi_library(native.binary):
                raise BuildError(
                    f"{job.name}: {native.member} is a second libtvm_ffi",
                    "link the shared libtvm_ffi, and keep it out of the project's install rules",
                )


def _check_lists_were_used(job: Job, workspace: Workspace) -> None:
    log = workspace.root / wrappers.USED_LISTS
    used = log.read_text().splitlines() if log.exists() else []
    if job.wrapped and (unused := job.recipe.exports.keys() - used):
        raise BuildError(
            f"{job.name}: the export list {min(unused)!r} names no library that the build linked",
            "name a list for its file: `foo` stands for libfoo.so, foo.so and foo.abi3.so",
        )


def _ffi_specifier(wheel: Distribution, job: Job, progress: Progress) -> str | None:
    """Return what the wheel is to require of tvm-ffi, or None if it does not use tvm-ffi.

    A stack's wheel requires exactly its release. A project's also admits the later ones that the
    project admits and on which `compat` finds the wheel sound.
    """
    exact = f"=={job.ffi}"
    if not job.is_project:
        return exact
    if (consumer := consumers.of_distribution(wheel)) is None:
        return None
    declared = consumer.declared.specifiers or (SpecifierSet(),)
    later = Declared(tuple(specifier & f">={job.ffi}" for specifier in declared))
    sound = compatibility.assess(replace(consumer, declared=later)).strict
    is_admitted = any(specifier.contains(job.ffi, prereleases=True) for specifier in declared)
    if not is_admitted:
        progress.warn(f"{job.name}: its wheel requires tvm-ffi {job.ffi}, not {consumer.declared}")
    return sound if is_admitted and sound and job.ffi in SpecifierSet(sound) else exact


def _pinned(content: bytes, declared: Metadata, specifier: str) -> bytes:
    """Return METADATA that requires this tvm-ffi, whatever the source allows or omits."""
    content = metadata.with_specifier(content, FFI_DISTRIBUTION, lambda _: specifier)
    if any(not line.marker for line in declared.requires_on(FFI_DISTRIBUTION)):
        return content
    return metadata.with_requirement(content, FFI_DISTRIBUTION + specifier)
