"""The Python that runs an audit's statements: the environment's, or that of a throwaway install."""

import os
import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from packaging.tags import platform_tags

from tvmbuild.audit.request import Progress
from tvmbuild.audit.subjects import Run
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.index import venvs
from tvmbuild.dists.installed import site_folders
from tvmbuild.errors import FetchError, UsageError
from tvmbuild.linking import search_path
from tvmbuild.platforms import roots
from tvmbuild.running import children

_FOR_ONE_PYTHON = re.compile(r"\.cpython-3(\d+t?)-[^/]*\.so$")
_THERE = "run `tvmbuild audit --confirm` on that machine, or leave --confirm out"


@dataclass(frozen=True)
class Python:
    program: Path
    sites: Sequence[Path]
    """Folders of packages that it would not import from by itself."""
    libraries: Mapping[str, Sequence[str]]
    """The installed paths of each library, by the real path of its file. Links give it several."""

    def arguments(self, statement: str) -> list[str]:
        if not self.sites:
            return ["-c", statement]
        setup = "import site, sys; [*map(site.addsitedir, sys.argv[1:])]; del sys.argv[1:]"
        return ["-S", "-c", f"{setup}\n{statement}", *map(str, self.sites)]

    def installed_paths(self, file: bytes) -> Sequence[str]:
        path = os.fsdecode(file)
        return self.libraries.get(os.path.realpath(path), [path])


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
    return Python(program, (), _libraries(distributions, lambda _, member: _place(member, site)))


def _of_environment(environment: Path, distributions: Sequence[Distribution]) -> Python:
    libraries = _libraries(distributions, lambda found, member: found.contents.path(member))
    sites = site_folders.site_folders(environment)
    if program := _own_python(sites[0]):
        return Python(program, (), libraries)
    matches = filter(None, map(_FOR_ONE_PYTHON.search, libraries))
    names = sorted({f"python3.{match[1]}" for match in matches})
    if not names or f"python3.{sys.version_info.minor}" in names:
        return Python(Path(sys.executable), sites, libraries)
    if not (other := shutil.which(names[-1])):
        raise UsageError(
            f"--confirm cannot run the packages in {environment}: they are for {names[-1]}",
            f"put {names[-1]} on the PATH, or leave --confirm out",
        )
    return Python(Path(other), sites, libraries)


def _own_python(site: Path) -> Path | None:
    """Return the Python that imports from a folder by itself. `pip install --prefix` makes none."""
    prefix = site.parent.parent.parent  # PREFIX/lib/python3.X/site-packages
    if site.name == "dist-packages":  # Debian's Python also imports from PREFIX/local.
        prefix = prefix.parent if prefix.name == "local" else prefix
    elif not ((prefix / "pyvenv.cfg").is_file() or site.with_name("os.py").is_file()):
        return None
    programs = (prefix / "bin" / name for name in (site.parent.name, "python3", "python"))
    return next(filter(Path.is_file, programs), None)


def _libraries(
    distributions: Sequence[Distribution], place: Callable[[Distribution, str], Path]
) -> dict[str, list[str]]:
    found = defaultdict(list)
    for distribution in distributions:
        for native in distribution.natives:
            file = os.path.realpath(place(distribution, native.member))
            found[file].append(native.installed_path)
    return found


def _place(member: str, site: Path) -> Path:
    """Return where an installer puts a wheel's member. Its data goes outside site-packages."""
    return site / os.path.relpath(search_path.location(member), search_path.SITE_PACKAGES)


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
        destination = _place(member, site)
        destination.parent.mkdir(parents=True, exist_ok=True)
        destination.unlink(missing_ok=True)  # bin/python is a link that leads out of the install.
        shutil.copy(unpacked.contents.path(member), destination)
