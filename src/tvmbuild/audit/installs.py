"""Audit what an install would give, as one process, with nothing installed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tvmbuild.audit.findings import Finding
from tvmbuild.audit.pipeline import result_of
from tvmbuild.audit.request import Progress, Request
from tvmbuild.audit.results import Artifact, Installation, Origin, Result
from tvmbuild.dists.requirements import reading
from tvmbuild.dists.requirements.request import Location
from tvmbuild.dists.requirements.resolution import Install, Resolver
from tvmbuild.platforms.interpreters import Interpreter


@dataclass(frozen=True)
class Auditor:
    """Audits one request, under whatever further pins it is given."""

    resolver: Resolver
    request: Request
    progress: Progress

    def result(self, pins: Sequence[str] = ()) -> Result:
        return self.judge(self.resolver.install(pins))

    def judge(self, install: Install) -> Result:
        request = self.resolver.request
        installation = Installation(
            on_this_machine=request.interpreter.platform_tag is None,
            unread=tuple((one.name, one.reason) for one in install.unaudited),
        )
        wheels = [package.wheel for package in install.packages]
        resolved = replace(self.request, requirements=(), targets=wheels, installation=installation)
        result = result_of(resolved, self.progress)
        origins = {one.wheel: _origin(one.location, one.required_by) for one in install.packages}
        origins |= {Path(one.name): _origin(one.location, ()) for one in install.unaudited}
        linked = {one.name for one in request.wanted if one.requirement.url}
        # A fix would otherwise name a file in the download cache.
        pins = {
            str(one.wheel): f"{one.name}=={one.version}"
            for one in install.packages
            if request.interpreter.is_current and not request.is_lock and one.name not in linked
        }

        def placed(artifact: Artifact) -> Artifact:
            findings = tuple(_with_arguments(found, pins.items()) for found in artifact.findings)
            return replace(artifact, findings=findings, origin=origins.get(artifact.path))

        return replace(result, artifacts=tuple(map(placed, result.artifacts)))


@contextmanager
def auditor(
    request: Request,
    progress: Progress,
    on_download: Callable[[str, int, int], None] = lambda *_: None,
) -> Iterator[Auditor]:
    """Yield the auditor of what the request's files ask for, with its targets added."""
    interpreter = Interpreter.chosen(request.python, request.platform, request.target)
    added = [str(target) for target in request.targets]
    wanted = reading.read(
        request.requirements, added, interpreter, extras=request.extras, groups=request.groups
    )
    with Resolver(wanted, on_download) as resolver:
        yield Auditor(resolver, request, progress)


def _origin(location: Location | None, required_by: tuple[str, ...]) -> Origin:
    if location is None:
        return Origin(None, 0, required_by)
    path, here = location.path, Path.cwd()
    # A forge finds a file only by its path in the repository.
    path = path.relative_to(here) if path.is_relative_to(here) else path
    return Origin(path, location.line, required_by)


def _with_arguments(finding: Finding, replacements: Iterable[tuple[str, str]]) -> Finding:
    fix = finding.fix
    for old, new in replacements:
        fix = fix.with_argument(old, new)
    return replace(finding, fix=fix)
