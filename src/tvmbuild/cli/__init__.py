"""A module per command: parse, call, render.

Each command module has `configure(parser)` and `run(args) -> int`, and is imported only when its
command is chosen, so that start-up stays fast and an audit needs none of the build's packages.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from tvmbuild.errors import TvmbuildError

_COMMANDS = {
    "audit": "judge wheels and binaries without running them",
    "compat": "which tvm-ffi releases the wheels work with, and the pin that suits them all",
    "build": "build wheels from pinned recipes",
    "verify": "install wheels in a throwaway environment and run the crash scenarios",
    "lock": "resolve recipes to exact files and hashes",
    "explain": "what a rule means, the crash behind it, and the fix",
    "records": "generate the records of tvm-ffi releases from their published wheels",
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    try:
        return _dispatch(arguments)
    except TvmbuildError as error:
        print(f"error: {error}", file=sys.stderr)
        if error.remedy:
            print(f"  fix: {error.remedy}", file=sys.stderr)
        return error.exit_status
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


def _dispatch(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tvmbuild", description="Audit, repair and rebuild the wheels of the TVM ecosystem."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:
            module = importlib.import_module(f"{__name__}.{name}")
            module.configure(command)
            command.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    status: int = args.run(args)
    return status
