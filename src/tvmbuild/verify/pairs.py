"""Run one wheel on several tvm-ffi releases, to measure what `compat` predicts."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.tags import sys_tags
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from tvmbuild.abi.tvm_ffi.compatibility import Compatibility
from tvmbuild.abi.tvm_ffi.records import Release
from tvmbuild.abi.tvm_ffi.verdicts import Verdict
from tvmbuild.dists.index import venvs
from tvmbuild.dists.index.files import Index
from tvmbuild.errors import InputError, UsageError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.running import children
from tvmbuild.running.children import Outcome, scratch_folder
from tvmbuild.verify import wheel_sets
from tvmbuild.verify.selection import Scenario, listed_in

Measured = Mapping[str, Outcome]
"""By tvm-ffi release."""


def contradicts(verdict: Verdict, outcome: Outcome) -> bool:
    """Return whether a run disproves the verdict. `risky` and `unknown` allow either outcome."""
    return (verdict, outcome.status) in ((Verdict.OK, "failed"), (Verdict.BROKEN, "passed"))


def refutes(row: Compatibility, measured: Measured) -> bool:
    """Return whether a run went against its verdict, or failed within the recommended range."""
    recommended = {release.name for release in row.usable}
    return any(
        contradicts(row.judgements[name].verdict, outcome)
        or (outcome.status == "failed" and name in recommended)
        for name, outcome in measured.items()
    )


def require_installable(wheel: Path) -> None:
    try:
        tags = parse_wheel_filename(wheel.name)[3]
    except InvalidWheelFilename:
        raise InputError(f"cannot run {wheel.name}: installers refuse that file name") from None
    if tags.isdisjoint(sys_tags()):
        raise UsageError(
            f"cannot run {wheel.name}: it is not for this Python and machine",
            "leave out --run; the prediction works for any platform",
        )


def releases_to_run(
    known: Sequence[Release], ranges: Sequence[SpecifierSet], given: Container[str]
) -> list[str]:
    """Return the releases in `ranges`, or else each version's last post release and the `given`."""
    for wanted in ranges:
        if not any(wanted.contains(release.version, True) for release in known):
            raise UsageError(
                f"no known tvm-ffi release matches {wanted}", "name its wheel as a target"
            )
    if ranges:
        return [r.name for r in known if any(s.contains(r.version, True) for s in ranges)]
    last = {r.version.base_version: r.name for r in known if not r.yanked}.values()
    return [r.name for r in known if r.name in last or r.name in given]


def runtimes(versions: Sequence[str], given: Mapping[str, Path]) -> dict[str, Path]:
    """Return a tvm-ffi wheel for each version: the one given, or else the published one."""
    found = {}
    with Index() as index:
        for version in versions:
            if version in given:
                require_installable(given[version])
                found[version] = given[version].absolute()
            else:
                file = index.best_wheel(f"{FFI_DISTRIBUTION}=={version}")
                found[version] = index.fetch(FFI_DISTRIBUTION, file.filename, file.sha256)
    return found


def measure(
    wheel: Path,
    ffi_wheels: Mapping[str, Path],
    *,
    python: str,
    requirements: Sequence[str] = (),
    timeout: float = children.TIMEOUT,
    announce: Callable[[str], None] = lambda _: None,
) -> Iterator[tuple[str, Outcome]]:
    """Yield the outcome on each release, swapping only tvm-ffi within one environment."""
    (subject,) = wheel_sets.collect([wheel])
    scenario = _scenario_for(subject)
    with scratch_folder() as scratch:
        announce(f"install {wheel.name}")
        interpreter = venvs.create(scratch / "env", python)
        # The override lets a wheel install whose own range is the very thing that is wrong.
        venvs.install(
            interpreter,
            [subject.path, FFI_DISTRIBUTION, *requirements],
            overrides=[FFI_DISTRIBUTION],
        )
        for version, ffi_wheel in ffi_wheels.items():
            announce(f"run {subject.name} on tvm-ffi {version}")
            venvs.install_files(interpreter, [ffi_wheel])
            label = f"{subject.name} + tvm-ffi {version}"
            yield version, scenario.run(interpreter, label, timeout)


def _scenario_for(wheel: wheel_sets.Wheel) -> Scenario:
    for scenario in listed_in("pairs.toml"):
        if wheel.modules.issuperset(scenario.needs):
            return scenario
    if not wheel.modules:
        raise UsageError(f"cannot run {wheel.path.name}: it has no module to import")
    imports = (f"import:{module}" for module in ("tvm_ffi", *sorted(wheel.modules)))
    return Scenario("import", arguments=(*imports, "ffi.error"))
