"""The file formats of recipes and stacks, which docs/reference/recipes.md describes."""

import re
from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Literal
from urllib.parse import urlsplit

from msgspec import Meta
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tvmbuild.dists.wheel.provenance import TestCommand
from tvmbuild.documents import Table
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.platforms.targets import normal

FFI_RECIPE = "tvm-ffi"

Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Name = Annotated[str, Meta(pattern="^[A-Za-z0-9][A-Za-z0-9._-]*$")]


def _check_inside(paths: Iterable[str]) -> None:
    for path in paths:
        parts = PurePosixPath(path).parts
        if not parts or parts[0] == "/" or ".." in parts or "\\" in path:
            raise ValueError(f"{path!r} must be a relative path, with forward slashes and no `..`")


def _check_requirements(requirements: Iterable[str]) -> None:
    for text in requirements:
        try:
            Requirement(text)
        except ValueError:
            raise ValueError(f"{text!r} is not a requirement such as `name==1.0`") from None


class Source(Table, frozen=True):
    sdist: str | None = None
    url: str | None = None
    path: str | None = None
    git: str | None = None
    commit: Annotated[str, Meta(pattern="^[0-9a-f]{40}$")] | None = None
    folder: str | None = None

    def __post_init__(self) -> None:
        if sum(kind is not None for kind in (self.sdist, self.url, self.path, self.git)) != 1:
            raise ValueError("a source is exactly one of `sdist`, `url`, `path` and `git`")
        if (self.git is None) != (self.commit is None):
            raise ValueError("`git` and `commit` go together")
        if self.url is not None and not urlsplit(self.url).scheme:
            raise ValueError(f"{self.url!r} is not a URL")
        _check_requirements([self.sdist.replace("{ffi}", "0")] if self.sdist else [])
        _check_inside(filter(None, [self.folder, self.path]))


class Unity(Table, frozen=True):
    targets: tuple[str, ...] = ()
    batch: Annotated[int, Meta(ge=2)] = 16
    alone: tuple[str, ...] = ()


class Precompiled(Table, frozen=True):
    headers: Annotated[tuple[str, ...], Meta(min_length=1)]
    without: tuple[str, ...] = ()


class Build(Table, frozen=True):
    requires: tuple[str, ...] = ()
    sdks: tuple[str, ...] = ()
    vendored_ffi: tuple[str, ...] = ()
    flags: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    config_settings: dict[str, str | tuple[str, ...]] = {}
    cmake: dict[str, str | bool] = {}
    unity: Unity = Unity()
    precompiled: dict[str, Precompiled] = {}
    conda_sdks: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    cuda: Annotated[str, Meta(pattern=r"^(1[3-9]|[2-9]\d)\.\d+(\.\d+)?$")] | bool | None = None
    """The CUDA toolkit whose nvcc compiles .cu files. True stands for tvmbuild's default."""
    cuda_architectures: tuple[str, ...] = ()
    seal: bool = False
    """Hide what is not the project's own in each library that has no export list."""

    def __post_init__(self) -> None:
        _check_requirements(self.requires + self.sdks)
        _check_inside(self.vendored_ffi)
        for name in self.cuda_architectures:
            if not re.fullmatch(r"sm_[1-9]\d{1,2}[af]?", name):
                raise ValueError(f"{name!r} is not a CUDA architecture such as sm_90 or sm_100a")


class Exports(Table, frozen=True):
    namespaces: tuple[Annotated[str, Meta(pattern=r"^\w+(::\w+)*$")], ...] = ()
    symbols: tuple[Annotated[str, Meta(pattern=r"^[\w*?\[\]!.$-]+$")], ...] = ()


class Component(Table, frozen=True):
    """Something linked statically or compiled in, for the SBOM."""

    name: str
    version: str | None = None
    package: str | None = None
    """The locked package that supplies it, and so gives its version."""
    license: str | None = None


class WheelSpec(Table, frozen=True):
    name: Name
    libraries: Annotated[tuple[str, ...], Meta(min_length=1)]
    label: Annotated[str, Meta(pattern=r"^[a-z0-9]+(\.[a-z0-9]+)*$")] = "tvmbuild"
    external: tuple[str, ...] = ()
    requires: tuple[str, ...] = ()
    contains: tuple[Component, ...] = ()

    def __post_init__(self) -> None:
        _check_requirements(self.requires)


class DeployAlone(Table, frozen=True):
    """How `--deploy-for` makes the archive without the wheel."""

    cmake_target: Name
    patches: tuple[str, ...] = ()
    sdks: tuple[str, ...] = ()
    """`patches` and `sdks` take the place of the recipe's own."""
    cmake: dict[str, str | bool] = {}
    """Set on top of the recipe's own."""

    def __post_init__(self) -> None:
        _check_inside(self.patches)
        _check_requirements(self.sdks)


class Deploy(Table, frozen=True):
    """An archive of one of the project's CMake install components, made beside the wheel."""

    name: Name
    component: Name
    alone: DeployAlone | None = None


class Trees(Table, frozen=True):
    """The checkouts that a recipe can build, by the version that a checkout declares."""

    version_file: str
    version_pattern: str
    versions: str
    other_recipes: tuple[Name, ...] = ()
    """The recipes that build other versions of the same project."""

    def __post_init__(self) -> None:
        _check_inside([self.version_file])
        SpecifierSet(self.versions)
        try:
            groups = re.compile(self.version_pattern).groups
        except re.error:
            groups = 0
        if groups != 1:
            raise ValueError("`version-pattern` is a regular expression with one group")


class Recipe(Table, frozen=True):
    schema: Literal[1]
    source: Source
    wheel: WheelSpec
    patches: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    build: Build = Build()
    exports: dict[str, Exports] = {}
    deploy: Deploy | None = None
    optional_patches: tuple[str, ...] = ()
    """Those of `patches` that a checkout may not need. Each is skipped where it does not apply."""
    trees: Trees | None = None
    test: TestCommand | None = None
    requires_python: str = ""
    linux_only: bool = False
    shared_files: tuple[Name, ...] = ()
    """Folders of `shared/`, beside the recipes, whose files are added under `tvmbuild/`."""

    def __post_init__(self) -> None:
        SpecifierSet(self.requires_python)
        _check_inside(self.patches + self.files)
        if name := min(set(self.optional_patches).difference(self.patches), default=None):
            raise ValueError(f"`optional-patches` names {name!r}, which is not in `patches`")

    def pythons(self, offered: Iterable[str]) -> list[str]:
        """Return those of the versions, such as "3.12", that the recipe can be built for."""
        # `>=3.10.2` admits 3.10, of which the toolchain has a late release.
        suits = SpecifierSet(self.requires_python).contains
        return [python for python in offered if suits(f"{python}.0") or suits(f"{python}.99")]

    @property
    def is_ffi(self) -> bool:
        return canonicalize_name(self.wheel.name) == FFI_DISTRIBUTION


class Stack(Table, frozen=True):
    schema: Literal[1]
    tvm_ffi: str
    recipes: tuple[Name, ...] = ()
    together: tuple[tuple[Name, ...], ...] = ()

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\d+(\.\d+)+((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?", self.tvm_ffi):
            raise ValueError(f"`tvm-ffi` is {self.tvm_ffi!r}, not a version such as 0.1.11")
        known = {normal(name) for name in (FFI_RECIPE, *self.recipes)}
        for name in (name for group in self.together for name in group):
            if normal(name) not in known:
                raise ValueError(f"`together` names {name!r}, which is not in `recipes`")

    @property
    def order(self) -> tuple[str, ...]:
        """The recipes in build order: tvm-ffi first, since it is all that the others need."""
        return tuple(dict.fromkeys(map(normal, (FFI_RECIPE, *self.recipes))))
