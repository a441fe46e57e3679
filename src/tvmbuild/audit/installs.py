"""Audit what an install would give, as one process, with nothing installed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tvmbuild.audit import installers
from tvmbuild.audit.fixes import Installer
from tvmbuild.audit.pipeline import result_of
from tvmbuild.audit.request import Progress, Request
from tvmbuild.audit.results import FromSource, Installation, Origin, Result
from tvmbuild.dists.index.urls import as_url, local_file
from tvmbuild.dists.requirements import fetching, origins, reading
from tvmbuild.dists.requirements.pylock import LockedPackage
from tvmbuild.dists.requirements.resolution import Install, Resolver
from tvmbuild.dists.requirements.spec import InstallSpec, Location
from tvmbuild.dists.source import metadata, purity, stand_ins
from tvmbuild.redaction import redacted


@dataclass(frozen=True)
class Auditor:
    """Audits one request, under whatever further pins it is given."""

    resolver: Resolver
    request: Request
    progress: Progress
    on_download: fetching.OnDownload

    def result(self, pins: Sequence[str] = ()) -> Result:
        self.progress("resolving the requirements")
        return self.judge(self.resolver.install(pins))

    def judge(self, install: Install) -> Result:
        spec = self.resolver.spec
        files = [package for package in install.packages if _is_worth_fetching(package)]
        self.progress("")  # The downloads show their own progress.
        paths = fetching.fetch(files, self.resolver, self.on_download)
        wheels = {package.name: paths[package.name] for package in files if package.kind == "wheel"}
        requires = {name: origins.requires_dist(path) for name, path in wheels.items()}
        named, sources = origins.stated(spec), []
        for package in (package for package in install.packages if package.kind != "wheel"):
            source, requires[package.name] = _from_source(package, paths.get(package.name), spec)
            folder = local_file(package.url)
            is_named = folder in [project.resolve().parent for project in spec.projects]
            is_member = source.is_own and spec.projects and not source.hides_requirements
            if not (is_named or is_member):  # Like a lock, a project stands for what it needs.
                sources.append(source)
            for line in spec.lines:
                if line.place and as_url(line.place) == package.url:
                    named.setdefault(package.name, line.location)
        is_here, python = spec.interpreter.platform_tag is None, spec.interpreter.python
        installation = Installation(is_here, tuple(sources), tuple(sorted(named)), python)
        resolved = replace(
            self.request, requirements=(), targets=[*wheels.values()], installation=installation
        )
        result = result_of(resolved, self.progress)
        traced = origins.trace(spec, requires, named)
        places = {wheels.get(name, Path(name)): _origin(*why) for name, why in traced.items()}
        # A fix would otherwise name a file in the download cache.
        pins = {
            str(wheels[package.name]): _as_target(package, spec)
            for package in files
            if package.kind == "wheel"
        }
        result = result.with_fixes(lambda fix: fix.with_arguments(pins))
        artifacts = tuple(replace(own, origin=places.get(own.path)) for own in result.artifacts)
        result = replace(result, artifacts=artifacts, resolution_note=install.remark)
        return installers.worded(result, self._installer())

    def _installer(self) -> Installer:
        spec = self.resolver.spec
        if not (document := spec.document) or document.name not in ("pyproject.toml", "uv.lock"):
            return "uv" if self.resolver.installer.is_uv else "pip"
        is_uvs = self.resolver.installer.is_uv or document.with_name("uv.lock").exists()
        return "uv project" if is_uvs else "pip"


@contextmanager
def auditor(
    request: Request, progress: Progress, on_download: fetching.OnDownload = lambda *_: None
) -> Iterator[Auditor]:
    """Yield the auditor of what the request's files ask for, with its targets added."""
    spec = reading.read(
        request.requirements,
        [str(target) for target in request.targets],
        python=request.python,
        platform=request.platform,
        machine=request.target,
        extras=request.extras,
        groups=request.groups,
    )
    with Resolver(spec) as resolver:
        yield Auditor(resolver, request, progress, on_download)


def _as_target(package: LockedPackage, spec: InstallSpec) -> str:
    """Return the argument that gives another command this wheel."""
    if spec.interpreter.is_current and not (spec.is_lock or package.is_linked):
        return f"{package.name}=={package.version}"
    return str(local_file(package.url) or f"{package.name} @ {redacted(package.url)}")


def _is_worth_fetching(package: LockedPackage) -> bool:
    is_small = (package.size or 0) <= purity.MAX_SIZE
    return package.kind == "wheel" or (package.kind == "sdist" and is_small)


def _from_source(
    package: LockedPackage, archive: Path | None, spec: InstallSpec
) -> tuple[FromSource, list[str]]:
    """Return what can be told of a package that has no wheel, and its requirements."""
    folder, stated = local_file(package.url), None
    if package.kind == "vcs":
        source = FromSource(package.name, "it comes from version control")
    elif package.kind == "sdist":
        stated, doubt = purity.of_archive(archive) if archive else (None, "it is too large")
        form = "it is" if package.is_linked else f"release {package.version} is installed from"
        source = FromSource(package.name, doubt and f"{form} a source archive, and {doubt}")
    elif folder and _is_own(folder, spec):
        stated = metadata.read(folder)
        unknown = ", and only a build would tell its requirements" * (not stated.is_complete)
        reason = f"it is the project under audit{unknown}"
        source = FromSource(package.name, reason, is_own=True, hides_requirements=bool(unknown))
    else:
        stated, doubt = (
            purity.of_tree(folder) if folder and folder.is_dir() else (None, "it is gone")
        )
        source = FromSource(package.name, doubt and f"it is a source tree, and {doubt}")
    return source, [*stated.requires] if stated else []


def _is_own(folder: Path, spec: InstallSpec) -> bool:
    """Return whether a tree holds the files that were named, or is in their workspace."""
    homes = [path.resolve().parent if path.is_file() else Path.cwd() for path in spec.files]
    members = stand_ins.workspace_of(folder.resolve())
    return any(home.is_relative_to(tree) for home in (*homes, Path.cwd()) for tree in members)


def _origin(location: Location | None, required_by: Sequence[str]) -> Origin:
    if location is None:
        return Origin(None, 0, tuple(required_by))
    path, here = location.path, Path.cwd()
    # A forge finds a file only by its path in the repository.
    path = path.relative_to(here) if path.is_relative_to(here) else path
    return Origin(path, location.line, tuple(required_by))
