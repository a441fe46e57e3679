"""`tvmbuild verify`."""

import argparse
import fnmatch
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tvmbuild.cli import _options, _recipe_options
from tvmbuild.errors import UsageError
from tvmbuild.report import scenarios
from tvmbuild.report.progress import StepLines
from tvmbuild.running.children import Outcome
from tvmbuild.verify import verify


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        type=Path,
        metavar="DIR",
        help="folders of wheels, or wheels; with --target, also a deploy archive",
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
        "--python", default=sys.executable, help="the interpreter to use (default: this one)"
    )
    parser.add_argument(
        "--project",
        type=Path,
        default=Path(),
        metavar="DIR",
        help="the source in which a wheel's own test command runs (default: this folder)",
    )
    _options.add_environment_options(parser)
    _recipe_options.add_target(
        parser, "run the scenarios of this machine instead, under QEMU if it is foreign"
    )
    parser.add_argument("--ssh", metavar="HOST", help="with --target: run them on this board")
    parser.add_argument(
        "--host-wheels",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="with --target: the TVM that compiles the models here (default: dist/THIS-MACHINE)",
    )
    _options.add_format(parser, ("text", "json"))


def run(args: argparse.Namespace) -> int:
    outcomes = []
    with StepLines() as progress:
        for outcome in (_on_target if args.target else _here)(args, progress):
            progress.finish()
            outcomes.append(outcome)
            if args.format == "text":
                scenarios.write_outcome(outcome, sys.stdout)
    (scenarios.write_summary if args.format == "text" else scenarios.write_json)(
        outcomes, sys.stdout
    )
    if any(outcome.status == "failed" for outcome in outcomes):
        return 1
    _require_complete(outcomes, args.scenario)
    return 0


def _require_complete(outcomes: Sequence[Outcome], patterns: Sequence[str]) -> None:
    """Raise UsageError unless what was skipped is only what this machine cannot run, unasked."""
    ran = [outcome.scenario for outcome in outcomes if outcome.status != "skipped"]
    if avoidable := next((outcome for outcome in outcomes if outcome.remedy), None):
        raise UsageError(
            f"{avoidable.scenario} was not run: {avoidable.reason}",
            f"{avoidable.remedy}, or choose the others with --scenario",
        )
    if not ran:
        raise UsageError("every scenario was skipped, so nothing was verified")
    if unmet := [pattern for pattern in patterns if not fnmatch.filter(ran, pattern)]:
        raise UsageError(f"every scenario that matches {unmet[0]!r} was skipped")


def _here(args: argparse.Namespace, progress: StepLines) -> Iterator[Outcome]:
    if args.ssh or args.host_wheels:
        raise UsageError("--ssh and --host-wheels need --target")
    return verify(
        args.paths,
        python=args.python,
        project=args.project,
        requirements=args.requirements,
        only=args.scenario,
        opt_in=args.include,
        timeout=args.timeout,
        announce=progress.step,
    )


def _on_target(args: argparse.Namespace, progress: StepLines) -> Iterator[Outcome]:
    _recipe_options.require_build_extra()
    from tvmbuild.rebuild.recipes.catalog import Catalog
    from tvmbuild.rebuild.toolchain.prefixes import install_target
    from tvmbuild.verify import wheel_sets
    from tvmbuild.verify.on_target import verify_on_target

    if args.include or args.requirements:
        raise UsageError("--include and --with do not apply to the scenarios of a --target")
    catalog = Catalog(args.recipes)
    if catalog.target(args.target).macos:
        raise UsageError("macOS cannot be emulated", "on a Mac, run this command without --target")
    python = wheel_sets.python_for(args.paths, catalog.target(args.target))
    return verify_on_target(
        args.paths,
        install_target(catalog, args.target, python, progress).verify_tools,
        host_wheels=args.host_wheels,
        host_python=args.python,
        project=args.project,
        ssh=args.ssh,
        only=args.scenario,
        timeout=args.timeout,
        announce=progress.step,
    )
