"""The options that several commands share, each defined once."""

import argparse
import math
from collections.abc import Iterable
from typing import TypeAlias

Group: TypeAlias = "argparse._ActionsContainer"
"""A parser, or a group of its options."""


def add_format(group: Group, formats: Iterable[str], remark: str = "") -> None:
    group.add_argument(
        "--format", choices=tuple(formats), default="text", help=f"the format of stdout{remark}"
    )


def add_verbose(group: Group, what: str) -> None:
    group.add_argument("-v", "--verbose", action="store_true", help=f"list every {what}")


def add_platform(group: Group) -> None:
    group.add_argument(
        "--platform",
        metavar="TAG",
        help="for requirements: any part of the platform tag to fetch (default: this machine's)",
    )


def add_with(group: Group, dest: str, metavar: str, what: str) -> None:
    group.add_argument(
        "--with",
        dest=dest,
        action="append",
        default=[],
        metavar=metavar,
        help=f"{what} (repeatable)",
    )


def add_environment_options(group: Group) -> None:
    """Add the options of a command that installs wheels and runs them."""
    from tvmbuild.running.children import TIMEOUT

    what = "install this too, or pin a dependency such as torch"
    add_with(group, "requirements", "REQUIREMENT", what)
    group.add_argument(
        "--timeout",
        type=_seconds,
        default=TIMEOUT,
        metavar="SECONDS",
        help="the limit for each run (default: %(default)g)",
    )


def _seconds(text: str) -> float:
    try:
        if 0 < (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError("must be a positive number of seconds")
