"""The audit that stands between a build and the output folder."""

from pathlib import Path

from tvmbuild.audit import Result, Severity, audit

# Stricter than the audit's default: in a wheel that we built, a warning is ours to fix.
FAIL_ON = Severity.WARNING


def audit_wheel(wheel: Path, ffi_wheel: Path | None) -> Result:
    return audit([wheel], dependencies=[ffi_wheel] if ffi_wheel else [])


def passes(result: Result) -> bool:
    return result.exit_status(FAIL_ON) == 0
