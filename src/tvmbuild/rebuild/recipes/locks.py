"""The formats that `tvmbuild lock` writes. They name files and hashes, and never an address."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec

from tvmbuild import documents, storage
from tvmbuild.documents import Table
from tvmbuild.errors import UsageError
from tvmbuild.platforms.targets import Target
from tvmbuild.rebuild.recipes.schema import Recipe, Sha256

_HEADER = "# Written by `tvmbuild lock`. Do not edit."

FileName = Annotated[str, msgspec.Meta(pattern=r"^\w[^/\\]*$")]
CondaPath = Annotated[str, msgspec.Meta(pattern=r"^[\w-]+/\w[^/\\]*-[^/\\-]+-[^/\\-]+$")]

Wheels = dict[FileName, Sha256]
CondaPackages = dict[CondaPath, Sha256]


class RecipeLock(Table, frozen=True):
    inputs: Sha256
    """A digest of what the entry was resolved from. When that changes, the entry is stale."""
    source: dict[FileName, Sha256] = {}
    """The archive. Empty for git, where the recipe's commit is the hash."""
    sdks: Wheels = {}
    requires: dict[str, Wheels] = {}
    """By Python version."""
    conda_sdks: CondaPackages = {}
    tools: CondaPackages = {}
    cuda: Wheels = {}
    published_ffi: dict[str, Wheels] = {}
    """For a project, by Python version: the tvm-ffi wheel for the target."""


class StackLock(Table, frozen=True):
    schema: Literal[1]
    recipes: dict[str, RecipeLock]


class TargetLock(Table, frozen=True):
    schema: Literal[1]
    inputs: Sha256
    tools: CondaPackages
    python: dict[str, CondaPackages]
    system: dict[str, CondaPackages] = {}
    """For a cross build, by Python version: the target's own Python and system libraries."""
    wheels: Wheels = {}
    """For macOS: the wheel with the C headers."""


class ProjectTarget(Table, frozen=True):
    toolchain: TargetLock
    project: RecipeLock


class ProjectLock(Table, frozen=True):
    """tvmbuild.lock, beside a project's pyproject.toml."""

    schema: Literal[1]
    tvm_ffi: str
    targets: dict[str, ProjectTarget]


AnyLock = TypeVar("AnyLock", StackLock, TargetLock)


def recipe_inputs(recipe: Recipe, target: Target, ffi: str, pythons: Iterable[str]) -> str:
    build = recipe.build
    # Left out when unused, so that locks from before these keys existed stay current.
    later = (build.conda_sdks, build.tools, build.cuda)
    needs = (recipe.source, build.requires, build.sdks, *(later if any(later) else ()))
    return documents.digest(needs, ffi, target.platform_tag, tuple(pythons))


def is_current(entry: RecipeLock, recipe: Recipe, target: Target, ffi: str) -> bool:
    """Return whether the entry holds for the Pythons that it has. The target may have more."""
    return entry.inputs == recipe_inputs(recipe, target, ffi, entry.requires)


def target_inputs(target: Target) -> str:
    cross = filter(None, (target.emulation, target.apple))
    return documents.digest(target.arch, target.tools, target.python, *cross)


def write(path: Path, lock: StackLock | TargetLock | ProjectLock) -> None:
    """Write a lock, and keep the comment lines that someone has added to an earlier one."""
    import tomlkit

    earlier = documents.read_text(path) if path.exists() else ""
    lines = earlier.splitlines()
    if earlier.strip() and _HEADER not in lines and "schema = 1" not in lines:
        raise UsageError(f"will not replace {path}: it is not a lock of tvmbuild's", "move it away")
    comments = [line for line in lines if line.lstrip().startswith("#") and line != _HEADER]
    data: dict[str, Any] = msgspec.to_builtins(lock)
    with storage.whole_file(path) as partial:
        partial.write_text("\n".join([_HEADER, *comments, tomlkit.dumps(data)]), encoding="utf-8")
