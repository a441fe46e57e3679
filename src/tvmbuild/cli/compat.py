"""`tvmbuild compat`."""

import argparse
import sys
from collections.abc import Sequence

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from tvmbuild.cli import _compilers, _files, _options
from tvmbuild.compare.survey import Survey, survey
from tvmbuild.errors import UsageError
from tvmbuild.linking.families.tvm_ffi import FFI_DISTRIBUTION
from tvmbuild.pin_files import Writer
from tvmbuild.report import compat_json, compat_page, compat_table, text
from tvmbuild.report.escaping import printable
from tvmbuild.report.progress import SlowSteps, StepLines
from tvmbuild.verify import pairs

_PINS = Writer("compat", rf"(?:# suits '.*'\n)+{FFI_DISTRIBUTION}[<>=!]\S+\n")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "targets",
        nargs="+",
        metavar="TARGET",
        help="a wheel, a folder of wheels, a library, NAME==VERSION, an environment, a source tree "
        "or an sdist; a tvm-ffi wheel adds its release to the table",
    )
    _options.add_platform(parser)
    _options.add_format(parser, ("text", "json", "html"))
    parser.add_argument(
        "--constraints",
        type=_files.path,
        metavar="FILE",
        help="add the pin that suits every target to FILE, for `pip install -c FILE`",
    )
    _options.add_verbose(parser, "reason")
    measuring = parser.add_argument_group("measuring")
    measuring.add_argument(
        "--run",
        dest="measure",
        action="store_true",
        help="also install each wheel and run it on each release; this executes the wheel's code",
    )
    measuring.add_argument(
        "--ffi",
        action="append",
        default=[],
        metavar="VERSION",
        help="a release or a range to run (repeatable; default: each release's last post release)",
    )
    _options.add_environment_options(measuring)


def run(args: argparse.Namespace) -> int:
    if not args.measure and (args.ffi or args.requirements):
        raise UsageError("--ffi and --with only apply to --run")
    ranges = [_range(text) for text in args.ffi]
    _files.check([args.constraints] if args.constraints else [], inputs=args.targets)
    with SlowSteps() as progress:
        found = survey(args.targets, args.platform, progress, _compilers.if_available)
    for failure in found.failures:
        text.write_failure(failure, sys.stderr)
    if not found.rows:
        return found.exit_status
    for name in found.unrelated:
        print(printable(f"note: {name} does not use an installed tvm-ffi"), file=sys.stderr)
    rows = [row.compatibility for row in found.rows]
    measured = _measure(found, ranges, args) if args.measure else [{} for _ in rows]

    if args.constraints and (pin := found.pin):
        reason = f"to suit {', '.join(ascii(row.consumer.name) for row in rows)}"
        content = _PINS.updated(args.constraints, [(f"{FFI_DISTRIBUTION}{pin}", reason)])
        _files.write_bytes(args.constraints, content)
    elif args.constraints:
        why = "not everything could be judged" if found.failures else "no release suits them all"
        print(f"{args.constraints} was not written: {why}", file=sys.stderr)
    if args.format == "json":
        compat_json.write(found, measured, sys.stdout)
    elif args.format == "html":
        compat_page.write(found, measured, sys.stdout)
    else:
        compat_table.write(found, measured, sys.stdout, args.verbose)

    status = found.exit_status or int(any(map(pairs.refutes, rows, measured)))
    skipped = [run for runs in measured for run in runs.values() if run.status == "skipped"]
    if skipped and not status:
        raise UsageError(f"{skipped[0].environment} was not run: {skipped[0].reason}")
    return status


def _range(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(f"=={text}" if text[:1].isdigit() else text)
    except InvalidSpecifier:
        raise UsageError(f"--ffi {text!r} is neither a version nor a range") from None


def _measure(
    found: Survey, ranges: Sequence[SpecifierSet], args: argparse.Namespace
) -> list[pairs.Measured]:
    for row in found.rows:
        if not row.is_wheel:
            raise UsageError(f"cannot run {row.path}: --run needs a wheel")
        pairs.require_installable(row.path)
    names = pairs.releases_to_run(found.rows[0].compatibility.releases, ranges, found.given)
    with StepLines() as progress:
        progress.step(f"fetch {len(names)} tvm-ffi releases")
        runtimes = pairs.runtimes(names, {name: wheel.path for name, wheel in found.given.items()})
        return [
            dict(
                pairs.measure(
                    row.path,
                    runtimes,
                    python=sys.executable,
                    requirements=args.requirements,
                    timeout=args.timeout,
                    announce=lambda step: progress.step(printable(step)),
                )
            )
            for row in found.rows
        ]
