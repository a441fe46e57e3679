"""`tvmbuild audit`."""

import argparse
import sys
from pathlib import Path

from tvmbuild.audit import Severity, audit
from tvmbuild.dists import machines
from tvmbuild.errors import UsageError
from tvmbuild.report import json, text

_FORMATS = {"text": text.write, "json": json.write}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="a wheel, a folder of wheels, a library, executable, .o or .a, or NAME==VERSION",
    )
    parser.add_argument(
        "--together", action="store_true", help="also judge the targets as one process"
    )
    parser.add_argument(
        "--env",
        metavar="DIR",
        help="judge an installed environment as one process, with any targets added to it",
    )
    parser.add_argument("--target", metavar="NAME", help="add a machine's rules, such as thor's")
    parser.add_argument(
        "--recipes",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="a folder with targets of your own, searched first",
    )
    parser.add_argument(
        "--with",
        dest="dependencies",
        action="append",
        default=[],
        metavar="TARGET",
        help="a dependency that supplies libraries and is not judged itself (repeatable)",
    )
    parser.add_argument(
        "--platform",
        metavar="TAG",
        help="for NAME==VERSION: any part of the platform tag to fetch (default: this machine's)",
    )
    parser.add_argument("--format", choices=_FORMATS, default="text")
    parser.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        default="error",
        help="the lowest severity that gives exit status 1 (default: error)",
    )
    parser.add_argument(
        "-v", "--verbose", action="store_true", help="list every symbol behind a finding"
    )


def run(args: argparse.Namespace) -> int:
    if args.env == "" or not (args.targets or args.env):
        raise UsageError("there is nothing to audit", "name a TARGET, or a folder with --env DIR")
    result = audit(
        args.targets,
        dependencies=args.dependencies,
        together=args.together,
        environment=Path(args.env) if args.env else None,
        target=None if args.target is None else machines.load(args.target, args.recipes),
        platform=args.platform,
        progress=_progress,
    )
    fail_on = Severity(args.fail_on)
    for failure in result.failures:
        text.write_failure(failure, sys.stderr)
    if result.artifacts or args.format != "text":
        try:
            _FORMATS[args.format](result, sys.stdout, fail_on=fail_on, verbose=args.verbose)
            sys.stdout.flush()
        except BrokenPipeError:
            # `| head` has seen enough. Without this, Python complains as it flushes on exit.
            sys.stdout = None
    return result.exit_status(fail_on)


def _progress(step: str) -> None:
    if sys.stderr.isatty():
        print(text.printable(step), file=sys.stderr)
