"""Read what a run names, and keep what could not be read apart from what could."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from tvmbuild.audit.findings import Failure
from tvmbuild.dists import targets
from tvmbuild.dists.distribution import Distribution, Probe
from tvmbuild.dists.machines import Target
from tvmbuild.errors import InputError, TvmbuildError


@dataclass
class Reader:
    probes: Sequence[Probe]
    platform: str | None
    target: Target | None
    progress: Callable[[str], None]
    cache: bool = True
    """False neither reads nor writes the cache of wheels' facts, as `--no-cache` asks."""
    failures: list[Failure] = field(default_factory=list)
    _seen: set[Path] = field(default_factory=set)

    def failed(self, name: str | Path, error: TvmbuildError | OSError) -> None:
        if isinstance(error, TvmbuildError):
            failure = Failure(str(name), str(error), error.remedy)
        else:
            what = error.filename or name
            failure = Failure(str(name), f"cannot read {what}: {error.strerror or error}")
        if failure not in self.failures:
            self.failures.append(failure)

    @contextmanager
    def reporting(self, name: str | Path) -> Iterator[None]:
        try:
            yield
        except (TvmbuildError, OSError) as error:
            self.failed(name, error)

    def targets(self, names: Iterable[str | Path]) -> list[Distribution]:
        paths: list[Path] = []
        for name in names:
            with self.reporting(name):
                if "==" in str(name):
                    self.progress(f"fetching {name}")
                paths += targets.locate(name, self.platform, self.target)
        distributions = []
        for path in paths:
            with self.reporting(path):
                if path.resolve() not in self._seen:
                    self._seen.add(path.resolve())
                    self.progress(f"reading {path.name}")
                    distributions.append(targets.read(path, self.probes))
        return distributions

    def environment(self, folder: Path, replaced_by: Sequence[Distribution]) -> list[Distribution]:
        from tvmbuild.dists import installed

        replaced = {wheel.metadata.name for wheel in replaced_by if wheel.metadata}
        distributions = []
        with self.reporting(folder):
            packages = installed.packages(folder, self.failed)
            if not packages and not replaced_by:
                raise InputError(f"no package is installed in {folder}")
            for package in packages:
                if not (package.metadata and package.metadata.name in replaced):
                    self.progress(f"reading {package.path.name}")
                    distributions.append(installed.read(package, self.probes))
        return distributions
