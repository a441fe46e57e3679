"""`tvmbuild audit`."""

import argparse
import importlib
import sys
from functools import partial
from pathlib import Path
from typing import TextIO

from tvmbuild.audit import Failure, Request, Result, Severity, audit
from tvmbuild.cli import _files, _options, _policy_options, _recipe_options
from tvmbuild.errors import TvmbuildError, UsageError
from tvmbuild.report import recognition, text
from tvmbuild.report.escaping import inert
from tvmbuild.report.progress import SlowSteps

FORMATS = ("text", "json", "sarif", "github", "junit", "markdown")
"""Each is a module of `report`, imported when it is asked for."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="*",
        metavar="TARGET",
        help="a wheel, a folder of wheels, a library, executable, .o or .a, or a requirement",
    )
    parser.add_argument(
        "--together", action="store_true", help="also judge the targets as one process"
    )
    parser.add_argument(
        "--env",
        metavar="DIR",
        help="judge an installed environment as one process, with any targets added to it; "
        "or each environment under a container's root folder",
    )
    _recipe_options.add_target(parser, "add a machine's rules, such as thor's")
    _options.add_with(
        parser,
        "dependencies",
        "TARGET",
        "a dependency that supplies libraries and is not judged itself",
    )
    _options.add_platform(parser)
    parser.add_argument(
        "--python", metavar="X.Y", help="for requirements: the Python version (default: this one)"
    )
    parser.add_argument(
        "--no-cache", action="store_true", help="read every wheel anew, and keep nothing about it"
    )

    parser.add_argument(
        "--confirm",
        action="store_true",
        help="run the statement of each error and warning to settle it; this runs the packages",
    )

    install = parser.add_argument_group("before an install")
    install.add_argument(
        "-r",
        "--requirement",
        dest="requirements",
        action="append",
        default=[],
        type=_files.path,
        metavar="FILE",
        help="judge as one process what an install would give, with any targets added to it: "
        "a requirements file, pyproject.toml, uv.lock or pylock.toml (repeatable)",
    )
    for flag, what in (("--extra", "extra"), ("--group", "dependency group")):
        install.add_argument(
            flag,
            action="append",
            default=[],
            metavar="NAME",
            help=f"also install this {what} of the project or the lock (repeatable)",
        )
    install.add_argument(
        "--constraints",
        type=_files.path,
        metavar="OUT",
        help="add to OUT the fewest pins under which the install passes, for `pip install -c OUT`",
    )
    install.add_argument(
        "--each",
        action="store_true",
        help="take each TARGET as a file for -r, and as an install of its own (for pre-commit)",
    )

    gate = parser.add_argument_group("what fails the audit")
    _policy_options.add(gate)
    gate.add_argument(
        "--baseline",
        action="append",
        default=[],
        metavar="TARGET",
        help="count only what is new since this saved baseline or earlier wheel (repeatable)",
    )
    gate.add_argument(
        "--save-baseline",
        type=_files.path,
        metavar="FILE",
        help="save the findings and exports for a later --baseline",
    )

    output = parser.add_argument_group("output")
    _options.add_format(output, FORMATS)
    output.add_argument(
        "--output",
        action="append",
        default=[],
        type=_output,
        metavar="FORMAT=FILE",
        help="also write a report to a file (repeatable)",
    )
    _options.add_verbose(output, "symbol behind a finding")


def run(args: argparse.Namespace) -> int:
    if args.env == "" or not (args.targets or args.env or args.requirements):
        raise UsageError(
            "there is nothing to audit", "name a TARGET, a file with -r, or a folder with --env DIR"
        )
    if args.each:
        return _run_each(args)
    if not args.requirements and (args.extra or args.group or args.constraints):
        raise UsageError("--extra, --group and --constraints need -r FILE")
    chosen = _policy_options.chosen(args)
    # A baseline that is being saved again does not excuse what goes into it.
    saved = args.save_baseline and args.save_baseline.resolve()
    baseline = args.baseline or [name for name in chosen.baselines if Path(name).resolve() != saved]
    outputs = [*(path for _, path in args.output), args.save_baseline, args.constraints]
    check_outputs = partial(_files.check, [*filter(None, outputs)])
    check_outputs([*args.targets, *args.dependencies, *baseline, chosen.path or ""])
    for _, path in args.output:
        _files.require_replaceable(path, recognition.is_report, "a report")
    if args.save_baseline:
        _files.require_replaceable(args.save_baseline, recognition.is_baseline, "a baseline")
    target = None
    if args.target is not None:
        from tvmbuild.platforms import targets

        target = targets.load(args.target, args.recipes)
    fail_on = Severity(args.fail_on or chosen.settings.fail_on)
    request = Request(
        args.targets,
        dependencies=args.dependencies,
        together=args.together,
        environment=Path(args.env) if args.env else None,
        requirements=args.requirements,
        extras=args.extra,
        groups=args.group,
        target=target,
        platform=args.platform,
        python=args.python,
        policy=chosen,
        baseline=baseline,
        cache=not args.no_cache,
        confirm=args.confirm,
        with_snapshot=args.save_baseline is not None,
    )
    remark = None
    if args.requirements:
        from tvmbuild.cli import _installs

        result, remark = _installs.run(request, args.constraints, fail_on, check_outputs)
    else:
        with SlowSteps() as progress:
            result = audit(request, progress)

    def write(name: str, stream: TextIO) -> None:
        module = importlib.import_module(f"tvmbuild.report.{name}")
        module.write(result, stream, fail_on=fail_on, verbose=args.verbose)

    for failure in result.failures:
        text.write_failure(failure, sys.stderr)
    if result.artifacts or not result.failures or args.format != "text":
        write(args.format, sys.stdout)
    for name, path in args.output:
        with _files.writing(path) as stream:
            # The other formats hold the failures; a terminal has had them on stderr.
            if name == "text":
                for failure in result.failures:
                    text.write_failure(failure, stream)
            write(name, stream)
    if args.save_baseline:
        _save(result, args.save_baseline)
    if remark:
        sys.stdout.flush()
        print(inert(remark), file=sys.stderr)
    return result.exit_status(fail_on)


def _run_each(args: argparse.Namespace) -> int:
    """Return the worst status. A file that cannot be audited does not stop the others."""
    writes = args.output or args.save_baseline or args.constraints
    if writes or args.requirements or args.format not in ("text", "github"):
        raise UsageError("--each prints a text report for each file, and takes no -r or output")
    worst = 0
    for name in args.targets:
        print(inert(f"{name}:"))
        own = {"each": False, "targets": [], "requirements": [Path(name)]}
        try:
            worst = max(worst, run(argparse.Namespace(**vars(args) | own)))
        except TvmbuildError as error:
            sys.stdout.flush()
            text.write_failure(Failure(name, str(error), error.remedy), sys.stderr)
            worst = 2
    return worst


def _save(result: Result, path: Path) -> None:
    from tvmbuild.audit.policy import baseline

    assert result.snapshot is not None
    if result.failures:
        raise UsageError(f"{path} was not written, since it would lack what could not be read")
    with _files.writing(path) as stream:
        stream.write(baseline.encode(result.snapshot))


def _output(argument: str) -> tuple[str, Path]:
    name, _, path = argument.partition("=")
    if name not in FORMATS or not path:
        raise argparse.ArgumentTypeError(
            f"{argument!r} is not FORMAT=FILE, with one of {', '.join(FORMATS)}"
        )
    return name, _files.path(path)
