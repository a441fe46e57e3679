"""The Python that runs an audit's statements: the environment's, or that of a throwaway install."""

import os
import shutil
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import platform_tags

from tvmbuild.audit.request import Progress
from tvmbuild.audit.subjects import Run
from tvmbuild.dists.distribution import Distribution, installed_path
from tvmbuild.dists.index import venvs
from tvmbuild.dists.installed import site_folders
from tvmbuild.errors import FetchError, UsageError
from tvmbuild.platforms import roots
from tvmbuild.running import children

_THERE = "run `tvmbuild audit --confirm` on that machine, or leave --confirm out"


@dataclass(frozen=True)
class Python:
    program: Path
    sites: Sequence[Path]
    """Folders of packages that it would not import from by itself."""
    libraries: Mapping[str, str]
    """The installed path of each library, by the real path of its file."""

    def arguments(self, statement: str) -> list[str]:
        if not self.sites:
            return ["-c", statement]
        setup = "import site, sys; [*map(site.addsitedir, sys.argv[1:])]; del sys.argv[1:]"
        return ["-S", "-c", f"{setup}\n{statement}", *map(str, self.sites)]

    def installed_path(self, path: str) -> str:
        return self.libraries.get(os.path.realpath(path), path)


def require_this_machine(run: Run, environment: Path | None) -> None:
    """Raise UsageError unless the packages are for the machine that runs the audit."""
    here = {*platform_tags(), "any"}
    if environment and (root := roots.root_of(environment)) != root.parent:
        raise UsageError(f"--confirm cannot run what is in another system's root, {root}", _THERE)
    if run.installation and not run.installation.on_this_machine:
        raise UsageError("--confirm cannot run an install for another machine", _THERE)
    for package in run.graph.packages:
        metadata = package.distribution.metadata
        if metadata and metadata.platforms and here.isdisjoint(metadata.platforms):
            raise UsageError(f"--confirm cannot run {package}: it is for another machine", _THERE)


def for_run(run: Run, environment: Path | None, stack: ExitStack, progress: Progress) -> Python:
    """Return a Python that has the run's packages. `stack` removes what was made for it."""
    distributions = [package.distribution for package in run.graph.packages]
    if environment:
        return _of_environment(environment, distributions)
    progress("installing the packages, to run them")
    folder = stack.enter_context(children.scratch_folder())
    program = venvs.create(folder, run.installation.python if run.installation else sys.executable)
    (site,) = site_folders.site_folders(folder)
    wheels = [found.path for found in distributions if found.path.is_file() and not found.loose]
    if wheels and (run.installation or not _install_with_dependencies(program, wheels)):
        venvs.install_files(program, wheels)
    for unpacked in (found for found in distributions if found.path.is_dir()):
        _copy(unpacked, site)
    paths = (native.installed_path for found in distributions for native in found.natives)
    return Python(program, (), {os.path.realpath(site / path): path for path in paths})


def _of_environment(environment: Path, distributions: Sequence[Distribution]) -> Python:
    libraries = {
        os.path.realpath(distribution.contents.path(native.member)): native.installed_path
        for distribution in distributions
        for native in distribution.natives
    }
    sites = site_folders.site_folders(environment)
    # lib/python3.X/site-packages, and Debian's local/lib/python3.X/dist-packages
    for prefix in sites[0].parents[2:4]:
        for name in (f"bin/{sites[0].parent.name}", "bin/python3", "bin/python"):
            if (prefix / name).is_file() and sites[0].parent.name.startswith("python"):
                return Python(prefix / name, (), libraries)
    return Python(Path(sys.executable), sites, libraries)


def _install_with_dependencies(program: Path, wheels: Sequence[Path]) -> bool:
    """Install the wheels with what they require. Return False if that cannot be resolved."""
    try:
        venvs.install(program, wheels)
    except FetchError:
        return False
    return True


def _copy(unpacked: Distribution, site: Path) -> None:
    """Install a wheel from the installer's cache, which the run must not be able to change."""
    for member in unpacked.members:
        destination = site / installed_path(member)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(unpacked.contents.path(member), destination)
