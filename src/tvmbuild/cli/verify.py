"""`tvmbuild verify`."""

import argparse
import sys
from pathlib import Path

from tvmbuild.errors import UsageError
from tvmbuild.report import scenarios
from tvmbuild.report.progress import StepLines
from tvmbuild.verify import running, verify


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets", nargs="+", type=Path, metavar="DIR", help="folders of wheels, or wheels"
    )
    parser.add_argument(
        "--scenario",
        action="append",
        default=[],
        metavar="PATTERN",
        help="run only the scenarios that match (repeatable)",
    )
    parser.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="NAME",
        help="also run opt-in scenarios; `torch` downloads several GB",
    )
    parser.add_argument(
        "--with",
        dest="requirements",
        action="append",
        default=[],
        metavar="REQUIREMENT",
        help="install this too, or pin a dependency (repeatable)",
    )
    parser.add_argument(
        "--python", default=sys.executable, help="the interpreter to use (default: this one)"
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=running.TIMEOUT,
        metavar="SECONDS",
        help="the limit for each scenario (default: %(default)g)",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(args: argparse.Namespace) -> int:
    if not 0 < args.timeout < float("inf"):
        raise UsageError("--timeout must be a positive number of seconds")
    outcomes = []
    with StepLines() as progress:
        for outcome in verify(
            args.targets,
            python=args.python,
            requirements=args.requirements,
            only=args.scenario,
            opt_in=args.include,
            timeout=args.timeout,
            announce=progress.step,
        ):
            progress.finish()
            outcomes.append(outcome)
            if args.format == "text":
                scenarios.write_outcome(outcome, sys.stdout)
    (scenarios.write_summary if args.format == "text" else scenarios.write_json)(
        outcomes, sys.stdout
    )
    return int(any(outcome.status == "failed" for outcome in outcomes))
