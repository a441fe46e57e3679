"""Find the files that a request names, and keep what could not be found or read apart."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tvmbuild.audit.request import Progress, Request
from tvmbuild.audit.results import Failure
from tvmbuild.dists import inputs
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.installed import containers, packages
from tvmbuild.dists.installed.packages import InstalledPackage
from tvmbuild.dists.located import Located
from tvmbuild.errors import InputError, TvmbuildError, UsageError

Input = Located | Distribution


class Failures(list[Failure]):
    """The inputs that could not be audited, each with its cause."""

    def add(self, name: str | Path, error: TvmbuildError | OSError) -> None:
        if isinstance(error, TvmbuildError):
            failure = Failure(str(name), str(error), error.remedy)
        else:
            what = error.filename or name
            failure = Failure(str(name), f"cannot read {what}: {error.strerror or error}")
        if failure not in self:
            self.append(failure)

    @contextmanager
    def of(self, name: str | Path) -> Iterator[None]:
        """Turn an error within the block into a failure of this input."""
        try:
            yield
        except (TvmbuildError, OSError) as error:
            self.add(name, error)
        except MemoryError:
            self.add(name, InputError(f"cannot audit {name}: there is not enough memory"))


class Inputs(NamedTuple):
    targets: Sequence[Input]
    dependencies: Sequence[Input]
    environments: Mapping[Path, Sequence[InstalledPackage]]
    """Each is a process of its own. A container's root can hold several."""


def inputs_of(request: Request, failures: Failures, progress: Progress) -> Inputs:
    seen: set[str] = set()
    targets, dependencies = (
        files_of(names, request, failures, progress, seen)
        for names in (request.targets, request.dependencies)
    )
    if request.environment is None:
        return Inputs(targets, dependencies, {})
    folders = [request.environment]
    with failures.of(request.environment):
        folders = containers.environments(request.environment)
    is_alone = not (request.targets or request.dependencies)
    if folders[1:] and not is_alone:
        raise UsageError(
            f"{request.environment} holds several environments: {', '.join(map(str, folders))}",
            "give --env one of them",
        )
    listed = {folder: packages_in(folder, failures, is_alone=is_alone) for folder in folders}
    return Inputs(targets, dependencies, listed)


def files_of(
    names: Iterable[str | Path | Distribution],
    request: Request,
    failures: Failures,
    progress: Progress,
    seen: set[str],
) -> list[Input]:
    """Return what the names stand for, less the files whose real path has been `seen`."""
    found: list[Input] = []
    for name in names:
        if isinstance(name, Distribution):
            found.append(name)
            continue
        paths = []
        with failures.of(name):
            if inputs.requirement_of(name):
                progress(f"fetching {name}")
            paths = inputs.locate(name, request.platform, request.target, request.python)
        for path in paths:
            # Path.resolve raises RuntimeError on a loop of links, which reading reports better.
            if (real := os.path.realpath(path)) not in seen:
                seen.add(real)
                with failures.of(path):
                    found.append(inputs.located(path))
    return found


def packages_in(environment: Path, failures: Failures, *, is_alone: bool) -> list[InstalledPackage]:
    """Return an environment's packages. It may have none only if other inputs are added to it."""
    found = []
    with failures.of(environment):
        found = packages.packages(environment, failures.add)
        if is_alone and not found:
            raise InputError(f"no package is installed in {environment}")
    return found
