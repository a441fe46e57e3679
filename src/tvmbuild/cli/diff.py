"""`tvmbuild diff`."""

import argparse
import sys

from tvmbuild.cli import _compilers, _options
from tvmbuild.compare.diff import diff
from tvmbuild.report import diff as report
from tvmbuild.report import text
from tvmbuild.report.progress import SlowSteps

_FORMATS = {"text": report.write_text, "json": report.write_json, "markdown": report.write_markdown}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a wheel, a library or NAME==VERSION")
    parser.add_argument("new", metavar="NEW", help="the release that is to follow it")
    _options.add_with(
        parser,
        "consumers",
        "CONSUMER",
        "a wheel, a folder of wheels, a library or NAME==VERSION that uses it; "
        "by default none, or for tvm-ffi its known dependents",
    )
    _options.add_platform(parser)
    _options.add_format(parser, _FORMATS)
    _options.add_verbose(parser, "change in full")


def run(args: argparse.Namespace) -> int:
    with SlowSteps() as progress:
        compilers = _compilers.if_available
        found = diff(args.old, args.new, args.consumers, args.platform, compilers, progress)
    for failure in found.failures:
        text.write_failure(failure, sys.stderr)
    _FORMATS[args.format](found, sys.stdout, args.verbose)
    return found.exit_status
