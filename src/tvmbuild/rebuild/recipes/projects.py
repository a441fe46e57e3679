"""Read a project's checkout or sdist, and derive the recipe that it does not have."""

import platform
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from email.parser import HeaderParser
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import asdict
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from tvmbuild import documents
from tvmbuild.abi.generate import headers
from tvmbuild.dists import checkouts, unpacking
from tvmbuild.dists.wheel.provenance import TestCommand
from tvmbuild.errors import ConfigError, InputError, UsageError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.platforms import markers
from tvmbuild.rebuild.known_names import KNOWN
from tvmbuild.rebuild.recipes.schema import Build, Component, Exports, Recipe, Source, WheelSpec

_BUILD_FILE = re.compile(r"CMakeLists\.txt|.*\.cmake|meson\.build|setup\.py|Makefile|.*\.toml")
_COMPILES_CUDA = re.compile(rb"\.cu\b|\bnvcc\b|\b(?:enable_language|project)\s*\([^)]{0,500}\bCUDA")


class ProjectBuild(Build, frozen=True):
    """`[tool.tvmbuild.build]`: a recipe's `build` table, with what else a project may say."""

    seal: bool = True
    exports: dict[str, Exports] = {}
    external: tuple[str, ...] = ()
    contains: tuple[Component, ...] = ()
    test: TestCommand | None = None


class _TvmbuildTable(msgspec.Struct):
    schema: int = 1
    build: ProjectBuild = ProjectBuild()


class _Tools(msgspec.Struct):
    tvmbuild: _TvmbuildTable = msgspec.field(default_factory=_TvmbuildTable)


class _BuildSystem(msgspec.Struct):
    requires: tuple[str, ...] = ("setuptools>=40.8.0",)  # the default of PEP 517


class _Metadata(msgspec.Struct, rename="kebab"):
    name: str = ""
    requires_python: str = ""
    dependencies: tuple[str, ...] = ()


class _BuildRequirements(msgspec.Struct, rename="kebab"):
    build_system: _BuildSystem = msgspec.field(default_factory=_BuildSystem)


class _Pyproject(_BuildRequirements):
    project: _Metadata = msgspec.field(default_factory=_Metadata)
    tool: _Tools = msgspec.field(default_factory=_Tools)


@dataclass(frozen=True)
class Project:
    folder: Path
    recipe: Recipe
    admitted_ffi: SpecifierSet

    @property
    def name(self) -> str:
        return self.recipe.wheel.name


@contextmanager
def opened(path: Path) -> Iterator[Project]:
    """Yield the project in a folder or an sdist. An sdist stays unpacked until the block ends."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if path.name.lower() in ("pyproject.toml", "setup.py"):
        path = path.parent
    if path.is_dir():
        yield read(path.resolve())
        return
    if path.suffix == ".whl":
        raise UsageError(f"{path} is a wheel, not a source", f"tvmbuild repair {path}")
    with tempfile.TemporaryDirectory() as scratch:
        unpacking.unpack(path, Path(scratch))
        entries = list(Path(scratch).iterdir())
        folder = entries[0] if len(entries) == 1 else Path(scratch)
        if not checkouts.is_project(folder):
            raise InputError(f"{path} has neither pyproject.toml nor setup.py")
        yield read(folder)


def read(folder: Path) -> Project:
    checkouts.require_project(folder)
    path = folder / "pyproject.toml"
    data = documents.read_toml(path) if path.is_file() else {}
    pyproject = documents.convert(data, _Pyproject, str(path))
    documents.check_schema({"schema": pyproject.tool.tvmbuild.schema}, 1, str(path))
    settings, metadata = pyproject.tool.tvmbuild.build, _metadata(folder, pyproject.project)
    # A setup.py tells its name only when it runs.
    name = canonicalize_name(re.sub(r"[^A-Za-z0-9]+", "-", metadata.name or folder.name).strip("-"))
    if name == FFI_DISTRIBUTION:
        raise UsageError(
            f"{folder} is tvm-ffi itself, which has a recipe",
            f"tvmbuild build tvm-ffi --source tvm-ffi={folder}",
        )
    requires = _parsed([*pyproject.build_system.requires, *settings.requires], path)
    if "scikit_build_core.metadata.setuptools_scm" in str(data.get("tool")):
        requires.append(Requirement("setuptools-scm"))  # the back end asks for it once it runs
    files = list(checkouts.files(folder))
    vendored = settings.vendored_ffi or _vendored_ffi(folder, files)
    own = [file for file in files if not any(map(file.is_relative_to, vendored))]
    has_cuda = bool(settings.cuda_architectures) or _compiles_cuda(folder, own)
    build: dict[str, Any] = {k: v for k, v in asdict(settings).items() if hasattr(Build, k)}
    build |= {
        "requires": tuple(str(line) for line in requires if not _is_ffi(line)),
        "vendored_ffi": vendored,
        "cuda": has_cuda if settings.cuda is None else settings.cuda,
    }
    wheel = WheelSpec(
        name or "project", ("*",), external=settings.external, contains=settings.contains
    )
    source = Source(sdist=wheel.name)
    try:
        recipe = Recipe(
            *(1, source, wheel),
            build=Build(**build),
            exports=settings.exports,
            test=settings.test,
            requires_python=metadata.requires_python,
        )
    except InvalidSpecifier as error:
        raise ConfigError(f"{path}: `requires-python` is invalid: {error}") from None
    on_ffi = filter(_is_ffi, [*requires, *_parsed(metadata.dependencies, path)])
    applying = [line for line in on_ffi if markers.applies_on(line, "elf", platform.machine())]
    admitted = SpecifierSet(",".join(str(line.specifier) for line in applying))
    return Project(folder, recipe, admitted)


def build_requirements(tree: Path, name: str) -> Sequence[str]:
    """Return the build requirements that a recipe's source declares."""
    if not checkouts.is_project(tree):
        raise ConfigError(f"the source of {name} has neither pyproject.toml nor setup.py")
    path = tree / "pyproject.toml"
    data = documents.read_toml(path) if path.is_file() else {}
    origin = f"the pyproject.toml of {name}"
    return documents.convert(data, _BuildRequirements, origin).build_system.requires


def git_archival(project: Project) -> str | None:
    """Return a .git_archival.txt for a version that comes from git, whose history is not copied."""
    plugins = {canonicalize_name(Requirement(line).name) for line in project.recipe.build.requires}
    if not plugins & KNOWN.version_from_git or (project.folder / "PKG-INFO").exists():
        return None
    if not shutil.which("git"):
        return None
    layout = "node: %H%nnode-date: %cI%ndescribe-name: %(describe:tags=true,match=*[0-9]*)"
    command = ["git", "log", "-1", "--no-show-signature", f"--format={layout}"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    return None if done.returncode else done.stdout


def _metadata(folder: Path, declared: _Metadata) -> _Metadata:
    """Return `[project]`, completed from an sdist's PKG-INFO, which has the dynamic fields too."""
    path = folder / "PKG-INFO"
    fields = HeaderParser().parsestr(path.read_text("utf-8", "replace") if path.is_file() else "")
    return _Metadata(
        declared.name or fields.get("Name", ""),
        declared.requires_python or fields.get("Requires-Python", ""),
        declared.dependencies or tuple(fields.get_all("Requires-Dist", ())),
    )


def _parsed(lines: Iterable[str], origin: Path) -> list[Requirement]:
    try:
        return [Requirement(line) for line in lines]
    except InvalidRequirement as error:
        raise ConfigError(f"{origin} has an invalid requirement: {error}") from None


def _is_ffi(requirement: Requirement) -> bool:
    return canonicalize_name(requirement.name) == FFI_DISTRIBUTION


def _vendored_ffi(folder: Path, files: Sequence[Path]) -> tuple[str, ...]:
    """Return the copies of tvm-ffi: whole trees, headers alone, and submodules not checked out."""
    found = set()
    landmarks = ("tvm/ffi/c_api.h", "tvm/ffi/function.h")
    for header in (file for file in files if any(map(file.match, landmarks))):
        tree = header.parents[3] if header.match(f"{headers.ROOT}*") else Path()
        has_source = tree != Path() and (folder / tree / "src" / "ffi").is_dir()
        is_whole = has_source or tree.name == "tvm-ffi"
        found.add((tree if is_whole else header.parent).as_posix())
    if (modules := folder / ".gitmodules").is_file():
        for section in documents.read_text(modules).split("[submodule"):
            entries = dict(re.findall(r"(?m)^\s*(path|url)\s*=\s*(.*\S)", section))
            if re.search(r"[/:]tvm-ffi(\.git)?/?$", entries.get("url", "")) and "path" in entries:
                found.add(entries["path"])
    return tuple(sorted(found))


def _compiles_cuda(folder: Path, files: Sequence[Path]) -> bool:
    """Return whether a build file names CUDA. Other .cu files are data, for a JIT compiler."""
    scripts = (folder / file for file in files if _BUILD_FILE.fullmatch(file.name))
    return any(file.suffix == ".cu" for file in files) and any(
        _COMPILES_CUDA.search(script.read_bytes()) for script in scripts if script.is_file()
    )
