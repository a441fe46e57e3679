"""Resolve what one recipe needs for its build to exact wheels and conda packages."""

import platform
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace
from packaging.tags import Tag
from packaging.utils import canonicalize_name

from tvmbuild import documents, storage
from tvmbuild.dists.index import venvs
from tvmbuild.dists.index.files import Index
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.platforms.targets import Target, manylinux_platforms, wheel_tags
from tvmbuild.rebuild.recipes import locks
from tvmbuild.rebuild.recipes.locks import CondaPackages, RecipeLock, Wheels
from tvmbuild.rebuild.recipes.schema import Build, Recipe
from tvmbuild.rebuild.toolchain import conda, cuda

# These rewrite the wheel, so they are locked like the compiler.
_AUDITWHEEL, _DELOCATE = "auditwheel>=6.8", "delocate>=0.13"
_NEWEST_GLIBC = 39


def remembered(inputs: object, resolve_now: Callable[[], RecipeLock]) -> RecipeLock:
    """Return what these inputs resolved to before, so that a build with no lock works offline."""
    path = storage.cache_dir() / "resolved" / documents.digest(inputs)
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=RecipeLock)
    entry = resolve_now()
    with storage.whole_file(path) as partial:
        partial.write_bytes(msgspec.json.encode(entry))
    return entry


def resolve(
    recipe: Recipe,
    declared: Sequence[str],
    ffi: str,
    target: Target,
    pythons: Sequence[str],
    index: Index,
    kept: RecipeLock | None = None,
) -> RecipeLock:
    """Return a recipe's lock entry, without its source. Whatever `kept` has stays as it is."""
    requires = [*declared, *recipe.build.requires, _DELOCATE if target.macos else _AUDITWHEEL]
    if not recipe.is_ffi:
        # This locks tvm-ffi's own dependencies, and fails if the source rules that release out.
        requires.append(f"{FFI_DISTRIBUTION}=={ffi}")
    inputs = locks.recipe_inputs(recipe, target, ffi, pythons)
    entry = kept or sdks_and_tools(recipe.build, target, index)
    host, glibcs = platform.machine(), _glibcs(target)
    by_python = {
        python: entry.requires.get(python) or _closure(requires, python, host, glibcs, index)
        for python in pythons
    }
    if target.macos and not recipe.is_ffi:  # The build imports tvm_ffi, and cannot load the Mac's.
        for python in by_python.keys() - entry.requires.keys():
            by_python[python] |= _wheel(requires[-1], python, host, glibcs, index)
    return replace(entry, inputs=inputs, requires=by_python)


def with_published_ffi(entry: RecipeLock, ffi: str, target: Target, index: Index) -> RecipeLock:
    """Return the entry with tvm-ffi's wheels: the target's to link, and this machine's to run."""
    pin, glibcs = f"{FFI_DISTRIBUTION}=={ffi}", _glibcs(target)
    requires, published = dict(entry.requires), dict(entry.published_ffi)
    for python in [python for python in requires if python not in published]:
        published[python] = (
            _locked(pin, replace(target, python=(python,)).tags(), python, index)
            if target.macos
            else _wheel(pin, python, target.arch, glibcs, index)
        )
        requires[python] = requires[python] | _wheel(pin, python, platform.machine(), glibcs, index)
    return replace(entry, requires=requires, published_ffi=published)


def sdks_and_tools(build: Build, target: Target, index: Index) -> RecipeLock:
    """Return the part of a lock entry that is the same for every Python."""
    host, python = platform.machine(), target.python[-1]
    if target.macos:
        return _for_macos(build, target, index)
    # An SDK is only linked against, so one that needs a newer glibc will do when no other exists.
    glibcs = [*_glibcs(target), *range(target.policy_minor + 1, _NEWEST_GLIBC + 1)]
    toolkit: Wheels = {}
    for pin in _pins(cuda.requirements(build.cuda), python, host, glibcs):
        arch = host if pin.startswith(cuda.PROGRAMS) else target.arch
        toolkit |= _wheel(pin, python, arch, glibcs, index)
    return RecipeLock(
        inputs=documents.digest(build),
        sdks=_closure(build.sdks, python, target.arch, glibcs, index),
        conda_sdks=_conda(build.conda_sdks, target.arch, target),
        tools=_conda(build.tools, host, target),
        cuda=toolkit,
    )


def _for_macos(build: Build, target: Target, index: Index) -> RecipeLock:
    """Return the SDKs and tools of a lock entry for macOS, which has no CUDA toolkit."""
    assert target.macos
    python, machine = target.python[-1], f"{target.arch}-apple-darwin"
    tags = [*replace(target, python=(python,)).tags()]
    sdks: Wheels = {}
    if build.sdks:
        for pin in venvs.resolve(build.sdks, python, machine):
            sdks |= _locked(str(pin), tags, python, index)
    specs = build.conda_sdks
    return RecipeLock(
        inputs=documents.digest(build),
        sdks=sdks,
        conda_sdks=conda.resolve_for_macos(specs, target.arch, target.macos) if specs else {},
        tools=_conda(build.tools, platform.machine(), target),
    )


def _glibcs(target: Target) -> Sequence[int]:
    """Return the minor versions of glibc that a wheel for the target may need, best first."""
    return range(target.policy_minor, 4, -1)


def _conda(specs: Sequence[str], arch: str, target: Target) -> CondaPackages:
    return conda.resolve(specs, arch, f"2.{target.policy_minor}") if specs else {}


def _pins(requires: Sequence[str], python: str, arch: str, glibcs: Iterable[int]) -> list[str]:
    """Return exact pins of the requirements and their dependencies, but for tvm-ffi itself."""
    machine = f"{arch}-manylinux_2_{max(glibcs)}"
    pins = venvs.resolve(requires, python, machine) if requires else []
    return [str(pin) for pin in pins if canonicalize_name(pin.name) != FFI_DISTRIBUTION]


def _closure(
    requires: Sequence[str], python: str, arch: str, glibcs: Sequence[int], index: Index
) -> Wheels:
    wheels: Wheels = {}
    for pin in _pins(requires, python, arch, glibcs):
        wheels |= _wheel(pin, python, arch, glibcs, index)
    return wheels


def _wheel(pin: str, python: str, arch: str, glibcs: Sequence[int], index: Index) -> Wheels:
    return _locked(pin, wheel_tags(python, manylinux_platforms(arch, glibcs)), python, index)


def _locked(pin: str, tags: Iterable[Tag], python: str, index: Index) -> Wheels:
    file = index.best_wheel(pin, tags, python)
    return {
        file.filename: file.sha256 or storage.sha256_of(index.fetch(file.project, file.filename))
    }
