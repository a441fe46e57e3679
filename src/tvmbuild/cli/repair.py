"""`tvmbuild repair`."""

import argparse
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from tvmbuild.audit import Severity
from tvmbuild.cli import _options, _policy_options
from tvmbuild.errors import UsageError
from tvmbuild.repair import STEPS, repair
from tvmbuild.report import repair_json, repair_text
from tvmbuild.report.progress import SlowSteps

_FORMATS = {"text": repair_text.write, "json": repair_json.write}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", metavar="WHEEL", help="a wheel, or NAME==VERSION")
    parser.add_argument("-w", "--wheel-dir", metavar="DIR", help="where to write the result")
    parser.add_argument("--dry-run", action="store_true", help="show the plan and write nothing")
    _options.add_with(
        parser,
        "neighbours",
        "TARGET",
        "a wheel or binary that imports from this one, or supplies it a library",
    )
    parser.add_argument(
        "--keep",
        action="append",
        default=[],
        metavar="PATTERN",
        help="leave matching exports visible, such as 'LLVMGet*' or 'llvm::sys::*' (repeatable)",
    )
    parser.add_argument(
        "--library-path",
        action="append",
        default=[],
        metavar="DIR",
        help="look here first for libraries to bundle (repeatable)",
    )
    parser.add_argument(
        "--skip", action="append", default=[], choices=STEPS, help="leave a step out (repeatable)"
    )
    _options.add_format(parser, _FORMATS)
    parser.add_argument(
        "--keep-version",
        action="store_true",
        help="mark the result by a build tag, and not by `+repaired` in its version",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="import and load all of the original and of the result, and write nothing if the "
        "result does worse; this executes the wheel's code",
    )
    parser.add_argument(
        "--check-command",
        metavar="CMD",
        help="a shell command that tests both too, in a copy of this folder; implies --check",
    )
    _policy_options.add(parser)
    _options.add_verbose(parser, "symbol that stays visible")


def run(args: argparse.Namespace) -> int:
    if not args.wheel_dir and not args.dry_run:
        raise UsageError("there is no folder to write to", "add -w DIR, or --dry-run")
    if args.dry_run and (args.check or args.check_command is not None):
        raise UsageError("--dry-run makes no wheel for --check to run", "leave out one of them")
    policy = _policy_options.chosen(args)
    can_install_tools = find_spec("rattler") and sys.platform == "linux"
    with SlowSteps() as progress:
        outcome = repair(
            args.wheel,
            None if args.dry_run else args.wheel_dir,
            neighbours=args.neighbours,
            keep=args.keep,
            skip=args.skip,
            library_path=args.library_path,
            keep_version=args.keep_version,
            policy=policy,
            check=args.check,
            check_command=args.check_command,
            toolchain=partial(_llvm_programs, progress) if can_install_tools else None,
            progress=progress,
        )
    fail_on = Severity(args.fail_on or policy.settings.fail_on)
    _FORMATS[args.format](outcome, sys.stdout, fail_on=fail_on, verbose=args.verbose)
    return outcome.exit_status(fail_on)


def _llvm_programs(progress: SlowSteps) -> Path:
    from tvmbuild.rebuild.recipes import plans
    from tvmbuild.rebuild.recipes.catalog import Catalog, host_target
    from tvmbuild.rebuild.toolchain import prefixes

    progress("installing the locked toolchain, for its Mach-O tools")
    return prefixes.install(plans.load_target(Catalog(), host_target())).tools / "bin"
