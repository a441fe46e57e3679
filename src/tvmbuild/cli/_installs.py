"""The part of `tvmbuild audit` that serves `-r` and `--constraints`."""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

from tvmbuild.audit import Result, Severity, installs
from tvmbuild.cli import _files
from tvmbuild.platforms.interpreters import Interpreter
from tvmbuild.platforms.targets import Target
from tvmbuild.report.escaping import printable
from tvmbuild.report.progress import Downloads, StepLines


def run(
    args: argparse.Namespace,
    audit: Callable[..., Result],
    target: Target | None,
    fail_on: Severity,
    check_outputs: Callable[[Iterable[Path]], None],
) -> tuple[Result, str | None]:
    """Return the result to report, and a line to print after it."""
    with (
        StepLines() as lines,
        installs.auditor(
            args.requirements,
            args.targets,
            Interpreter.chosen(args.python, args.platform, target),
            audit,
            extras=args.extra,
            groups=args.group,
            on_download=Downloads(lines),
        ) as auditor,
    ):
        check_outputs(auditor.resolver.request.files)
        is_lock = auditor.resolver.is_fixed
        if not args.constraints:
            result = auditor.result()
            may_help = result.exit_status(fail_on) == 1 and not is_lock
            hint = "to search for pins under which it passes, add --constraints constraints.txt"
            return result, hint if may_help else None
        from tvmbuild.audit import pin_search
        from tvmbuild.report import constraints

        outcome = pin_search.search(auditor, fail_on, lambda step: lines.step(printable(step)))
    if outcome.pins is not None:
        _files.write_bytes(args.constraints, constraints.with_pins(args.constraints, outcome.pins))
    return outcome.result, constraints.summary(outcome, args.constraints, is_lock=is_lock)
