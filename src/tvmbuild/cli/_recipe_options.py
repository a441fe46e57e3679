"""The options that choose a stack, a target and the folders that hold them."""

import argparse
from importlib.util import find_spec
from pathlib import Path

from tvmbuild.errors import UsageError


def add(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--stack", help="a tvm-ffi pin and its recipes (default: default)")
    add_target(parser, "the machine to build for (default: this one)")


def add_target(parser: argparse.ArgumentParser, what: str) -> None:
    """Add --target, and --recipes, whose folders may define targets."""
    parser.add_argument("--target", metavar="NAME", help=what)
    parser.add_argument(
        "--recipes",
        action="append",
        default=[],
        type=Path,
        metavar="DIR",
        help="a folder of your own recipes, stacks and targets, searched first",
    )


def require_build_extra() -> None:
    if not all(map(find_spec, ("build", "rattler"))):
        raise UsageError(
            "building needs packages that an audit-only install leaves out",
            "install tvmbuild with its `build` extra: pip install '.[build]' in a clone",
        )
