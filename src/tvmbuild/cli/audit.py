"""`tvmbuild audit`."""

import argparse
import sys

from tvmbuild.audit import Severity, audit
from tvmbuild.report import json, text

_FORMATS = {"text": text.write, "json": json.write}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a wheel, a folder of wheels, a library, executable, .o or .a, or NAME==VERSION",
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
    result = audit(
        args.targets, dependencies=args.dependencies, platform=args.platform, progress=_progress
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
