"""`tvmbuild diagnose`."""

import argparse
import shutil
import sys
from pathlib import Path

from tvmbuild.cli import _files, _options
from tvmbuild.diagnose import diagnosis
from tvmbuild.diagnose.text import logs
from tvmbuild.errors import InputError, UsageError
from tvmbuild.report import diagnosis as reports
from tvmbuild.report import text
from tvmbuild.report.progress import SlowSteps


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] [LOG]\n       %(prog)s [options] -- COMMAND..."
    parser.epilog = "With -- COMMAND, it runs the command and watches what the loader does."
    parser.set_defaults(program=None)
    parser.add_argument(
        "log", nargs="?", metavar="LOG", help="a file with the crash's text (default: -, for stdin)"
    )
    parser.add_argument(
        "--env",
        type=_files.path,
        metavar="DIR",
        help="the environment that crashed (default: none for a log, and a command's own)",
    )
    _options.add_format(parser, reports.WRITERS, "; markdown is for an upstream issue")
    _options.add_verbose(parser, "symbol, frame and library")


def run(args: argparse.Namespace) -> int:
    if args.program is None:
        with SlowSteps() as progress:
            result = diagnosis.of_text(_log(args.log), args.env, progress)
    elif args.log is not None or not args.program:
        raise UsageError("give either a LOG, or -- and a command")
    else:
        # Whoever asks for a document must find nothing else on stdout.
        out = sys.stdout if args.format == "text" else sys.stderr
        outputs = out.fileno(), sys.stderr.fileno()
        with SlowSteps() as progress:
            result = diagnosis.of_command(args.program, args.env, outputs, progress)
    for failure in result.failures:
        text.write_failure(failure, sys.stderr)
    reports.WRITERS[args.format](result, sys.stdout, args.verbose)
    # What could not be read may hold the cause.
    return 2 if result.failures and not result.causes else int(result.crashed)


def _log(name: str | None) -> str:
    if name is None and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError(
            "there is nothing to diagnose", "name a LOG, give - and paste it, or add -- COMMAND"
        )
    if name is None or name == "-":
        return logs.read(sys.stdin.buffer, "the input")
    try:
        with Path(name).open("rb") as stream:
            return logs.read(stream, name)
    except OSError as error:
        remedy = "to run a command, put -- before it" if shutil.which(name) else None
        raise InputError(f"cannot read {name}: {error.strerror}", remedy) from None
