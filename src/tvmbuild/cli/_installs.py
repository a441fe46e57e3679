"""The part of `tvmbuild audit` that serves `-r` and `--constraints`."""

from collections.abc import Callable, Iterable
from pathlib import Path

from tvmbuild.audit import Request, Result, Severity, installs
from tvmbuild.cli import _files
from tvmbuild.dists.requirements import reading
from tvmbuild.report.escaping import printable
from tvmbuild.report.progress import Downloads, SlowSteps, StepLines


def run(
    request: Request,
    pins_file: Path | None,
    fail_on: Severity,
    check_outputs: Callable[[Iterable[Path]], None],
) -> tuple[Result, str | None]:
    """Return the result to report, and a line to print after it."""
    with (
        StepLines() as lines,
        SlowSteps() as progress,
        installs.auditor(request, progress, Downloads(lines)) as auditor,
    ):
        check_outputs(auditor.resolver.spec.files)
        is_lock = auditor.resolver.is_fixed
        if not pins_file:
            result = auditor.result()
            failing = {f.rule for f in result.findings if f.severity.rank >= fail_on.rank}
            may_help = failing and "not-audited" not in failing and not (is_lock or result.failures)
            hint = "to search for pins under which it passes, add --constraints constraints.txt"
            return result, hint if may_help else None
        from tvmbuild.audit import pin_search
        from tvmbuild.report import constraints

        text = constraints.AUDIT.users_text(pins_file)
        kept = reading.constraints_in(pins_file, text, auditor.resolver.spec)
        outcome = pin_search.search(
            auditor, fail_on, lambda step: lines.step(printable(step)), kept
        )
    if outcome.pins is not None:
        _files.write_bytes(pins_file, constraints.with_pins(pins_file, outcome))
    return outcome.result, constraints.summary(outcome, pins_file, is_lock=is_lock)
