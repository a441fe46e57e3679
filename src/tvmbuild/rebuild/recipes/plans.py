"""Gather recipes and locks from the catalog into a plan, and refuse a lock that is stale.

A plan has one job for each wheel. A job is the recipe with its patches and locked files, and a
wheel's provenance record holds it whole.
"""

import hashlib
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name, parse_wheel_filename

from tvmbuild import documents, storage
from tvmbuild.audit.policy.settings import Policy
from tvmbuild.dists import checkouts
from tvmbuild.documents import Table
from tvmbuild.errors import ConfigError, UsageError
from tvmbuild.platforms.targets import Target, normal
from tvmbuild.rebuild.recipes import locks
from tvmbuild.rebuild.recipes.catalog import Catalog
from tvmbuild.rebuild.recipes.locks import (
    AnyLock,
    CondaPackages,
    FileName,
    RecipeLock,
    StackLock,
    TargetLock,
    Wheels,
)
from tvmbuild.rebuild.recipes.schema import FFI_RECIPE, Name, Recipe, Sha256, Stack
from tvmbuild.redaction import map_strings, redacted

# From this Python on, tvm-ffi uses the stable ABI, so a stack built for it serves newer ones too.
_STABLE_ABI = 12
_RELOCK = "run `tvmbuild lock` with the same --stack, --target and --recipes"


class Patch(Table, frozen=True):
    """A patch, or a file that the recipe adds to the source."""

    name: str
    sha256: Sha256
    text: str


class LockedTarget(Table, frozen=True):
    """A target with its locked toolchain, for one Python."""

    name: Name
    spec: Target = msgspec.field(name="target")
    python: str
    tools: CondaPackages
    interpreter: CondaPackages
    system: CondaPackages = {}
    """The target's own Python and libraries, when the tools run on another architecture."""
    wheels: Wheels = {}

    @property
    def cross(self) -> bool:
        return bool(self.system)

    @property
    def uv_platform(self) -> str:
        return f"{self.spec.arch}-{'apple-darwin' if self.spec.macos else self.spec.policy}"


class Job(Table, frozen=True):
    name: Name
    recipe: Recipe
    ffi: Name
    patches: tuple[Patch, ...]
    source: dict[FileName, Sha256]
    sdks: Wheels
    requires: Wheels
    checkout: Sha256 | None = None
    """The digest of the user's own tree, when that stands in for the source."""
    files: tuple[Patch, ...] = ()
    conda_sdks: CondaPackages = {}
    tools: CondaPackages = {}
    cuda: Wheels = {}
    published_ffi: Wheels = {}
    """The tvm-ffi wheel that a project is built on. A stack builds its own, in its first job."""

    @property
    def is_project(self) -> bool:
        """Whether the job builds a project that has no recipe of its own, and is in no stack."""
        return bool(self.published_ffi)

    @property
    def backend(self) -> Literal["scikit-build-core", "meson-python", "other"]:
        names = {parse_wheel_filename(file)[0] for file in self.requires}
        if "scikit-build-core" in names:
            return "scikit-build-core"
        return "meson-python" if "meson-python" in names else "other"

    @property
    def wrapped(self) -> bool:
        """Whether the compilers are called through scripts, which any back end obeys.

        Otherwise CMake is told of the export lists and the compiler cache.
        """
        lists = bool(self.recipe.exports) and self.backend != "scikit-build-core"
        return self.recipe.build.seal or bool(self.cuda) or lists

    @property
    def label(self) -> str:
        """The local version label. That of a wheel built from a checkout ends in its digest."""
        return self.recipe.wheel.label + (f".src{self.checkout[:8]}" if self.checkout else "")

    def without_secrets(self) -> "Job":
        """Return the job as provenance records it, with the secrets in its recipe masked."""
        masked = map_strings(redacted, msgspec.to_builtins(self.recipe))
        return msgspec.structs.replace(self, recipe=msgspec.convert(masked, Recipe))


@dataclass(frozen=True)
class Plan:
    stack: str
    target: LockedTarget
    jobs: tuple[Job, ...]
    """A project alone, or a stack's recipes in build order, tvm-ffi first."""
    together: tuple[tuple[str, ...], ...]
    """Distributions that install together. Empty when all do."""
    folders: Mapping[str, Path]
    """By recipe: the user's checkout if the job has one, else the recipe's own folder."""
    policy: Policy | None = None
    """A project's own audit policy, which the gate obeys."""


def load_target(
    catalog: Catalog, name: str, python: str | None = None, lock: TargetLock | None = None
) -> LockedTarget:
    """Return the target with the toolchain of its lock in the catalog, or of the `lock` given."""
    name, spec = catalog.target_name(name), catalog.target(name)
    lock_name = catalog.target_lock_name(name)
    # A newer tvmbuild may change its own targets, and must not undo what a user has locked.
    kept = lock is not None or catalog.user_locks_shipped_target(name)
    lock = lock or _require_lock(catalog, lock_name, TargetLock)
    python = python or nearest_python(spec.python, _STABLE_ABI)
    if python not in spec.python:
        raise UsageError(f"the target {name} builds for Python {', '.join(spec.python)}")
    if not (kept or lock.inputs == locks.target_inputs(spec)) or python not in lock.python:
        raise _stale(lock_name, f"the target {name} has changed")
    system = lock.system.get(python, {})
    return LockedTarget(name, spec, python, lock.tools, lock.python[python], system, lock.wheels)


def load_targets(catalog: Catalog, name: str, pythons: Sequence[str]) -> list[LockedTarget]:
    """Return the target for each of the Pythons, oldest first, or for the default one."""
    loaded = [load_target(catalog, name, python) for python in sorted(set(pythons))]
    return loaded or [load_target(catalog, name)]


def locked_job(name: str, recipe: Recipe, ffi: str, entry: RecipeLock, python: str) -> Job:
    """Return the job of a recipe that has no patches, files or checkout."""
    return Job(
        *(name, recipe, ffi, (), entry.source, entry.sdks, entry.requires[python]),
        conda_sdks=entry.conda_sdks,
        tools=entry.tools,
        cuda=entry.cuda,
        published_ffi=entry.published_ffi.get(python, {}),
    )


def plan(
    catalog: Catalog,
    stack_name: str,
    target: LockedTarget,
    wanted: Sequence[str] = (),
    sources: Mapping[str, Path] | None = None,
    resolved: tuple[Stack, StackLock] | None = None,
) -> Plan:
    """Return the plan of a stack. `resolved` stands in for the stack's file and its lock."""
    stack = resolved[0] if resolved else catalog.stack(stack_name)
    own = {normal(name): path for name, path in (sources or {}).items()}
    possible = catalog.stack_for(stack, target.spec)
    chosen = {FFI_RECIPE, *map(normal, wanted or possible)}
    if name := min(chosen.intersection(stack.order).difference(possible), default=""):
        raise UsageError(f"{name} is built only for Linux; {target.name} has {', '.join(possible)}")
    if unknown := chosen.union(own).difference(stack.order):
        known = ", ".join(stack.order)
        raise UsageError(f"the stack {stack_name} has no recipe {min(unknown)!r}; it has {known}")
    if name := min(own.keys() - chosen, default=""):
        raise UsageError(f"--source names {name}, which is not among the recipes to build")
    for checkout in own.values():
        checkouts.require_project(checkout)
    recipes = {name: catalog.recipe(name) for name in stack.order}
    wheel_names = {name: canonicalize_name(recipe.wheel.name) for name, recipe in recipes.items()}
    _require_distinct(wheel_names)

    lock_name = stack_name if resolved else catalog.stack_lock_name(stack_name, target.name)
    lock = resolved[1] if resolved else _require_lock(catalog, lock_name, StackLock)
    jobs = []
    for name in (name for name in stack.order if name in chosen):
        recipe, folder, entry = recipes[name], catalog.recipe_folder(name), lock.recipes.get(name)
        if not recipe.pythons([target.python]):
            raise UsageError(
                f"{name} requires Python {recipe.requires_python}, not {target.python}",
                "choose another --python, or name the other recipes",
            )
        if entry is None or not locks.is_current(entry, recipe, target.spec, stack.tvm_ffi):
            raise _stale(lock_name, f"the source or requirements of {name} have changed")
        if target.python not in entry.requires:
            raise _stale(lock_name, f"it has no requirements for Python {target.python}")
        if name not in own and archive_changed(recipe, folder, entry):
            raise _stale(lock_name, f"hash mismatch for {recipe.source.path}")
        job = replace(
            locked_job(name, recipe, stack.tvm_ffi, entry, target.python),
            patches=read_texts(folder, recipe.patches),
            source={} if name in own else entry.source,
            checkout=checkouts.digest(own[name]) if name in own else None,
            files=added_files(catalog, name),
        )
        jobs.append(job)
    folders = {job.name: catalog.recipe_folder(job.name) for job in jobs} | own
    name = stack_name if resolved else catalog.stack_file(stack_name).stem
    return Plan(name, target, tuple(jobs), _together(stack, wheel_names), folders)


def archive_changed(recipe: Recipe, folder: Path, entry: RecipeLock) -> bool:
    """Return whether an archive in the recipe's folder is no longer the one that was locked."""
    if recipe.source.path is None:
        return False
    archive = folder / recipe.source.path
    return archive.is_file() and storage.sha256_of(archive) not in entry.source.values()


def added_files(catalog: Catalog, name: str) -> tuple[Patch, ...]:
    """Return the files that a recipe adds to its source: its own, and those that it shares."""
    recipe = catalog.recipe(name)
    shared = (file for each in recipe.shared_files for file in shared_files(catalog, each))
    return (*read_texts(catalog.recipe_folder(name), recipe.files), *shared)


def shared_files(catalog: Catalog, name: str) -> list[Patch]:
    paths = sorted(filter(Path.is_file, catalog.shared_folder(name).iterdir()))
    return [text_file(f"tvmbuild/{name}/{path.name}", _read_patch(path)) for path in paths]


def read_texts(folder: Path, names: Sequence[str]) -> tuple[Patch, ...]:
    return tuple(text_file(name, _read_patch(folder / name)) for name in dict.fromkeys(names))


def text_file(name: str, text: str) -> Patch:
    return Patch(name, hashlib.sha256(text.encode()).hexdigest(), text)


def _read_patch(path: Path) -> str:
    # If the hunk headers end in LF, a CR belongs to the patched file. If not, an editor added it.
    text = documents.read_text(path, keep_crlf=True)
    return text if re.search(r"^@@ [^\r\n]*\n", text, re.MULTILINE) else text.replace("\r\n", "\n")


def _require_distinct(wheel_names: Mapping[str, str]) -> None:
    recipes: dict[str, str] = {}
    for name, made in wheel_names.items():
        if recipes.setdefault(made, name) != name:
            raise ConfigError(f"{recipes[made]} and {name} both build {made}", "use two stacks")


def _together(stack: Stack, wheel_names: Mapping[str, str]) -> tuple[tuple[str, ...], ...]:
    grouped = {FFI_RECIPE, *(normal(name) for group in stack.together for name in group)}
    alone = [(name,) for name in stack.order if stack.together and name not in grouped]
    groups = [[FFI_RECIPE, *group] for group in (*stack.together, *alone)]
    return tuple(tuple(sorted({wheel_names[normal(name)] for name in group})) for group in groups)


def nearest_python(versions: Sequence[str], newest_minor: int = 99) -> str:
    """Return the newest of the versions up to the running Python, or failing that the oldest."""
    by_minor = {int(version.split(".")[1]): version for version in versions}
    older = [minor for minor in by_minor if minor <= min(sys.version_info.minor, newest_minor)]
    return by_minor[max(older, default=min(by_minor))]


def _require_lock(catalog: Catalog, name: str, shape: type[AnyLock]) -> AnyLock:
    if (lock := catalog.lock(name, shape)) is None:
        raise ConfigError(f"there is no lock {name}", _RELOCK)
    return lock


def _stale(lock: str, cause: str) -> ConfigError:
    return ConfigError(f"the lock {lock} is stale: {cause}", _RELOCK)
