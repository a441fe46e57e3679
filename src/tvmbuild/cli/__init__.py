"""A module per command: parse, call, render.

Each command module has `configure(parser)` and `run(args) -> int`, and is imported only when its
command is chosen, so that start-up stays fast and an audit needs none of the build's packages.
"""

import argparse
import importlib
import os
import sys
from collections.abc import Container, Sequence
from typing import NoReturn

from tvmbuild import __version__, redaction
from tvmbuild.cli import _streams
from tvmbuild.errors import TvmbuildError

INTERRUPTED = 130
"""The exit status of a command that was interrupted, as a shell gives it after Ctrl-C."""

_COMMANDS = {
    "audit": "judge wheels and binaries without running them",
    "diagnose": "go from a crash to its cause, the package at fault and the fix",
    "compat": "which tvm-ffi releases the wheels work with, and the pin that suits them all",
    "diff": "what a release changes for those who link it, and which of them break",
    "repair": "write a fixed wheel, with no source and no compiler",
    "build": "build sealed wheels from a project's source, or from pinned recipes",
    "verify": "install wheels in a throwaway environment and run the crash scenarios",
    "lock": "resolve a project or a stack to exact files and hashes",
    "toolchain": "install a target's locked compilers, and print their paths",
    "explain": "what a rule means, the crash behind it, and the fix",
    "records": "generate the records of tvm-ffi releases from their published wheels",
    "cache": "show what the cache holds, or prune it",
    "completion": "print the completion script for a shell",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    redaction.remember_variables(os.environ)
    redaction.remember_addresses(" ".join(arguments))
    with _streams.guarded():
        return _status_of(arguments)


def _status_of(arguments: list[str]) -> int:
    try:
        return _dispatch(arguments)
    except TvmbuildError as error:
        _complain(str(error), error.remedy)
        return error.exit_status
    except OSError as error:
        _complain(str(error), None)
        return 2
    except MemoryError:
        _complain("there is not enough memory", None)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return INTERRUPTED


def _complain(message: str, remedy: str | None) -> None:
    from tvmbuild.report.escaping import inert

    # A message may quote a wheel or a compiler. Later lines get a bar, so that none can pass for
    # a command to a CI runner.
    first, *rest = message.split("\n")
    lines = [f"error: {first}", *(f"  | {line.removeprefix('  ')}" for line in rest)]
    for line in (*lines, *([f"  fix: {remedy}"] if remedy else [])):
        print(inert(line), file=sys.stderr)


def _dispatch(arguments: list[str]) -> int:
    try:
        args = _parsed(arguments)
        status: int = args.run(args)
    finally:
        sys.stdout.flush()
    return status


def _parsed(arguments: list[str]) -> argparse.Namespace:
    parser = make_parser(arguments[:1])
    if arguments[:1] != ["diagnose"] or "--" not in arguments:
        return parser.parse_args(arguments)
    # argparse drops the `--`, by which alone a program is told from a log.
    split = arguments.index("--")
    args = parser.parse_args(arguments[:split])
    args.program = arguments[split + 1 :]
    return args


def make_parser(configured: Container[str] = _COMMANDS) -> argparse.ArgumentParser:
    """Return the parser. Only the `configured` commands are imported and get their options."""
    parser = _Parser(
        prog="tvmbuild", description="Audit, repair and rebuild the wheels of the TVM ecosystem."
    )
    parser.add_argument("--version", action="version", version=f"tvmbuild {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in configured:
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    return parser


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        from tvmbuild.report.escaping import inert

        # It quotes the arguments, and a glob makes arguments of any file's name.
        super().error(inert(message))
