"""Build the table of verdicts that `compat` prints, from the inputs that a user names."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from tvmbuild.abi import vendored
from tvmbuild.abi.generate import from_wheels
from tvmbuild.abi.tvm_ffi import compatibility, consumers
from tvmbuild.abi.tvm_ffi.compatibility import Compatibility
from tvmbuild.abi.tvm_ffi.consumers import Consumer
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Verdict
from tvmbuild.audit import Request
from tvmbuild.audit.findings import Finding, Severity
from tvmbuild.audit.locating import Failures, packages_in
from tvmbuild.audit.reading import Reader
from tvmbuild.audit.registry import SET_RULES
from tvmbuild.audit.results import Failure
from tvmbuild.compare.ffi_wheels import known_dependents, require_loadable
from tvmbuild.compare.reading import audited, intact
from tvmbuild.dists.distribution import Distribution
from tvmbuild.dists.installed.site_folders import is_environment
from tvmbuild.dists.wheel.folders import wheels_in
from tvmbuild.errors import InputError, UsageError
from tvmbuild.linking.families.tvm_ffi import is_ffi_distribution

_SDIST_ENDINGS = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar", ".zip")
_MOST_SETS = 8
"""Several wheels of one project are alternatives, and each choice among them is one set."""


@dataclass(frozen=True)
class Row:
    path: Path
    compatibility: Compatibility
    is_wheel: bool


@dataclass(frozen=True)
class Survey:
    rows: tuple[Row, ...]
    given: dict[str, Distribution]
    """The tvm-ffi wheels among the targets, or else the installed tvm-ffi, by their version."""
    unrelated: tuple[str, ...]
    """The targets that do not use tvm-ffi."""
    set_errors: tuple[Finding, ...] | None
    """Why the targets crash in one process on any tvm-ffi. None if there were too many sets,
    which is one of the `failures`."""
    failures: tuple[Failure, ...]
    of_known_dependents: bool = False
    """The rows are not the user's, and need not suit each other."""

    @property
    def assessed(self) -> list[Compatibility]:
        return [row.compatibility for row in self.rows]

    @property
    def pin(self) -> str | None:
        """Return the specifier under which all the targets work together, if there is one."""
        if self.failures or self.set_errors:
            return None
        return compatibility.common_pin(self.assessed)

    @property
    def installed(self) -> str | None:
        """Return the tvm-ffi release of the environment among the targets, if it has one."""
        return next((name for name, runtime in self.given.items() if runtime.installed), None)

    def broken_by(self, release: str) -> list[Compatibility]:
        return [row for row in self.assessed if row.judgements[release].verdict == Verdict.BROKEN]

    @property
    def exit_status(self) -> int:
        if self.failures:
            return 2
        broken = [(row, name) for name in self.given for row in self.broken_by(name)]
        if self.of_known_dependents:
            given = {release.name: release for release in self.assessed[0].releases}
            return int(any(row.consumer.declared.admits(given[name]) for row, name in broken))
        return int(self.pin is None or bool(broken))


def survey(
    targets: Iterable[str | Path],
    platform: str | None = None,
    progress: Callable[[str], None] = lambda _: None,
    compilers: from_wheels.Compilers = lambda _: None,
) -> Survey:
    """Return the verdicts. A tvm-ffi wheel among the targets is judged against, as a release.

    If the targets are only wheels of tvm-ffi, its known dependents are the consumers.
    """
    with Reader(Request(platform=platform), Failures(), progress) as reader:
        return _survey(targets, compilers, reader)


def _survey(
    targets: Iterable[str | Path], compilers: from_wheels.Compilers, reader: Reader
) -> Survey:
    distributions, sources = _read(targets, reader)
    are_runtimes = all(
        is_ffi_distribution(distribution) and not distribution.installed
        for distribution in distributions
    )
    is_survey = bool(distributions) and are_runtimes and not (sources or reader.failures)
    if is_survey:
        distributions += known_dependents(distributions[0], reader)

    given: dict[str, Distribution] = {}
    also: list[Release] = []
    for runtime in filter(is_ffi_distribution, distributions):
        with reader.failures.of(runtime.path):
            if not runtime.installed:
                require_loadable(runtime, distributions, reader)
            also.append(
                from_wheels.release_of(runtime, _no_compiler if runtime.installed else compilers)
            )
            given[also[-1].name] = runtime
    rows, unrelated = [], []
    for distribution in distributions:
        with reader.failures.of(distribution.path):
            if consumer := consumers.of_distribution(distribution, also):
                is_wheel = not (distribution.loose or distribution.installed)
                rows.append(Row(distribution.path, compatibility.assess(consumer, also), is_wheel))
            elif not (distribution.installed or is_ffi_distribution(distribution)):
                unrelated.append(distribution.artifact)
    for source in sources:
        with reader.failures.of(source):
            rows += _source_rows(source, also)
    if not rows and not reader.failures:
        raise UsageError(
            f"nothing here uses an installed tvm-ffi: {', '.join(unrelated) or 'no package does'}",
            "name a wheel, a library, an environment or a source tree that is built on "
            "apache-tvm-ffi",
        )
    errors = () if is_survey else _set_errors(distributions, rows, given, reader)
    return Survey(tuple(rows), given, tuple(unrelated), errors, tuple(reader.failures), is_survey)


def _no_compiler(platform: str) -> None:
    """Return no compiler: a look at an environment should not begin with a large download."""


def _read(targets: Iterable[str | Path], reader: Reader) -> tuple[list[Distribution], list[Path]]:
    """Return the distributions among the targets, and the source trees and sdists."""
    files, environments, sources = [], [], []
    for target in targets:
        with reader.failures.of(target):
            path = Path(target)
            if not str(target) or (path.is_dir() and wheels_in(path)):
                files.append(target)
            elif is_environment(path):
                environments.append(path)
            elif path.is_dir() or (path.is_file() and path.name.lower().endswith(_SDIST_ENDINGS)):
                sources.append(path)
            else:
                files.append(target)
    if environments[1:]:
        raise UsageError(
            f"{environments[0]} and {environments[1]} are both environments, and share no process",
            "judge one at a time",
        )
    distributions = reader.named(files)
    for environment in environments:
        packages = packages_in(environment, reader.failures, is_alone=not distributions)
        distributions += reader.installed(packages, replaced_by=distributions)
    return intact(distributions, reader), sources


def _source_rows(source: Path, also: list[Release]) -> Iterator[Row]:
    copies = vendored.of_source(source)
    if not copies:
        raise InputError(f"{source} holds no wheel and no copy of tvm-ffi's headers")
    for folder, headers in copies.items():
        name = source.resolve().name + (f":{folder}" if len(copies) > 1 else "")
        yield Row(source, compatibility.assess(Consumer(name, headers), also), is_wheel=False)


def _set_errors(
    distributions: Sequence[Distribution],
    rows: Sequence[Row],
    given: dict[str, Distribution],
    reader: Reader,
) -> tuple[Finding, ...] | None:
    """Return the errors of the audit's set rules in which a user of tvm-ffi has a part."""
    by_project = defaultdict(list)
    for distribution in distributions:
        by_project[
            distribution.metadata.name if distribution.metadata else str(distribution.path)
        ].append(distribution)
    if not rows or len(by_project) < 2:
        return ()
    if (count := math.prod(map(len, by_project.values()))) > _MOST_SETS:
        projects = ", ".join(name for name, wheels in by_project.items() if len(wheels) > 1)
        message = (
            f"the targets were not judged as one process: the wheels of {projects} combine into "
            f"{count:,} sets, and the limit is {_MOST_SETS}"
        )
        remedy = "name fewer wheels of each project, such as those for one Python and platform"
        reader.failures.append(Failure("the set", message, remedy))
        return None
    users = {row.compatibility.consumer.name: row.compatibility for row in rows}
    # Where the table says that a release breaks a wheel, another release is the cure.
    tabled = [
        {name, runtime.artifact}
        for release, runtime in given.items()
        for name, row in users.items()
        if row.judgements[release].verdict == Verdict.BROKEN
    ]
    sets = product(*by_project.values())
    errors = {
        (finding.artifact, finding.message): finding
        for request in (Request(chosen, together=True, rules=SET_RULES) for chosen in sets)
        for finding in audited(request, reader.failures).findings
        if finding.severity == Severity.ERROR
        if (parties := {finding.artifact, *finding.related}) & users.keys()
        # Two wheels that install one file are alternatives, and are never in one process.
        if not any(pair <= parties for pair in tabled) and finding.key[:1] != ("path",)
    }
    return tuple(errors.values())
