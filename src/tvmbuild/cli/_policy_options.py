"""The options that choose a policy, which `audit` and `repair` share."""

import argparse

from tvmbuild.audit.policy import settings
from tvmbuild.cli import _files, _options


def add(group: _options.Group) -> None:
    group.add_argument(
        "--fail-on",
        choices=("error", "warning"),
        help="the lowest severity that gives exit status 1 (default: the policy's, or error)",
    )
    exclusive = group.add_mutually_exclusive_group()
    exclusive.add_argument(
        "--policy",
        type=_files.path,
        metavar="FILE",
        help="the policy (default: this project's tvmbuild.toml or pyproject.toml)",
    )
    exclusive.add_argument("--no-policy", action="store_true", help="use no policy")


def chosen(args: argparse.Namespace) -> settings.Policy:
    if args.no_policy:
        return settings.Policy()
    return settings.load(args.policy) if args.policy else settings.find()
