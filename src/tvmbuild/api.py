"""tvmbuild from Python. What `__all__` names is public and stays; every other module may change.

Nothing here prints or looks for a policy, and only `confirm=True` runs code from a wheel.
"""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from msgspec import Struct, convert, to_builtins

from tvmbuild import audit as _audit
from tvmbuild import redaction as _redaction
from tvmbuild.abi.tvm_ffi import compatibility as _compatibility
from tvmbuild.audit.policy import settings as _policy
from tvmbuild.compare import survey as _survey
from tvmbuild.errors import InputError, TvmbuildError, UsageError
from tvmbuild.platforms import targets as _machines
from tvmbuild.report import json as _json
from tvmbuild.report.json import Artifact, ExportChange, Failure, Finding, Report, Waiver

__all__ = [
    "Artifact",
    "Compatibility",
    "ExportChange",
    "Failure",
    "Finding",
    "Repair",
    "Report",
    "TvmbuildError",
    "Verdict",
    "Waiver",
    "WheelCompatibility",
    "audit",
    "compat",
    "repair",
]

_Path = str | os.PathLike[str]
_Paths = _Path | Iterable[_Path]
_FailOn = Literal["error", "warning"]
_Step = Literal["graft", "seal", "pin"]


class Verdict(Struct, frozen=True, kw_only=True):
    """On one wheel with one tvm-ffi release."""

    verdict: Literal["ok", "risky", "unknown", "broken"]
    reasons: tuple[str, ...]


class WheelCompatibility(Struct, frozen=True, kw_only=True):
    artifact: str
    built_against: tuple[str, ...]
    """The releases whose headers it may have been compiled with."""
    declared: str | None
    recommended: str | None
    releases: Mapping[str, Verdict]


class Compatibility(Struct, frozen=True, kw_only=True):
    recommended: str | None
    """The specifier that suits all the wheels, or None if no release does."""
    wheels: tuple[WheelCompatibility, ...]


class Repair(Struct, frozen=True, kw_only=True):
    wheel: Path | None
    """What was written. None if the wheel fails for reasons that repair cannot touch."""
    changed: bool
    notes: tuple[str, ...]
    audit: Report
    """What is left to find in the result."""


def audit(
    targets: _Paths = (),
    *,
    dependencies: _Paths = (),
    together: bool = False,
    environment: _Path | None = None,
    target: str | None = None,
    platform: str | None = None,
    policy: _Path | None = None,
    baseline: _Paths = (),
    fail_on: _FailOn | None = None,
    cache: bool = True,
    requirements: _Paths = (),
    python: str | None = None,
    extras: str | Iterable[str] = (),
    groups: str | Iterable[str] = (),
    confirm: bool = False,
) -> Report:
    """As `tvmbuild audit`. A target that cannot be read is one of the report's `failures`."""
    if fail_on not in (None, "error", "warning"):
        raise UsageError(f"fail_on is {fail_on!r}, and must be 'error' or 'warning'")
    if environment == "":
        raise UsageError("environment is an empty string")
    files, extras, groups = [*map(Path, _listed(requirements))], _listed(extras), _listed(groups)
    if (extras or groups) and not files:
        raise UsageError("extras and groups need requirements")
    with _one_kind_of_error():
        chosen = _policy.Policy() if policy is None else _policy.load(Path(policy))
        request = _audit.Request(
            _listed(targets),
            dependencies=_listed(dependencies),
            together=together,
            environment=None if environment is None else Path(environment),
            requirements=files,
            extras=extras,
            groups=groups,
            target=None if target is None else _machines.load(target, []),
            platform=platform,
            python=python,
            policy=chosen,
            baseline=_listed(baseline) or None,
            cache=cache,
            confirm=confirm,
        )
        result = _audit.audit(request)
    return _report(result, fail_on or chosen.settings.fail_on)


def compat(targets: _Paths, *, platform: str | None = None) -> Compatibility:
    """As `tvmbuild compat`, without `--run`. Targets that do not use tvm-ffi are left out."""
    with _one_kind_of_error():
        found = _survey.survey(_listed(targets), platform)
    if found.failures:
        raise InputError(found.failures[0].message, found.failures[0].remedy)
    return Compatibility(recommended=found.pin, wheels=tuple(map(_wheel, found.assessed)))


def repair(
    wheel: _Path,
    wheel_dir: _Path,
    *,
    dependencies: _Paths = (),
    keep: str | Iterable[str] = (),
    skip: _Step | Iterable[_Step] = (),
    library_path: _Paths = (),
    keep_version: bool = False,
    policy: _Path | None = None,
) -> Repair:
    """As `tvmbuild repair`, without `--check`. If it raises, it has written nothing."""
    from tvmbuild.repair import repair as run

    if wheel_dir == "":
        raise UsageError("wheel_dir is an empty string")
    with _one_kind_of_error():
        chosen = _policy.Policy() if policy is None else _policy.load(Path(policy))
        outcome = run(
            os.fspath(wheel),
            os.fspath(wheel_dir),
            neighbours=_listed(dependencies),
            keep=_listed(keep),
            skip=[skip] if isinstance(skip, str) else [*skip],
            library_path=_listed(library_path),
            keep_version=keep_version,
            policy=chosen,
        )
    assert outcome.audit is not None
    return Repair(
        wheel=outcome.wheel,
        changed=outcome.changes is not None,
        notes=outcome.notes,
        audit=_report(outcome.audit, chosen.settings.fail_on),
    )


def _wheel(row: _compatibility.Compatibility) -> WheelCompatibility:
    consumer = row.consumer
    return WheelCompatibility(
        artifact=consumer.name,
        built_against=tuple(consumer.headers.names),
        declared=str(consumer.declared) if consumer.declared.specifiers else None,
        recommended=row.recommended,
        releases={
            name: Verdict(verdict=j.verdict.value, reasons=tuple(r.text for r in j.reasons))
            for name, j in row.judgements.items()
        },
    )


def _report(result: _audit.Result, fail_on: str) -> Report:
    report = _json.report(result, _audit.Severity(fail_on))
    return convert(_redaction.map_strings(_redaction.redacted, to_builtins(report)), Report)


def _listed(paths: _Paths) -> list[str]:
    return [os.fspath(p) for p in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


@contextmanager
def _one_kind_of_error() -> Iterator[None]:
    _redaction.remember_variables(os.environ)
    try:
        yield
    except OSError as error:
        raise TvmbuildError(str(error)) from error
    except MemoryError as error:
        raise TvmbuildError("there is not enough memory") from error
