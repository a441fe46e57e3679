"""`tvmbuild lock`."""

import argparse

from tvmbuild.cli import _recipe_options
from tvmbuild.report.progress import StepLines


def configure(parser: argparse.ArgumentParser) -> None:
    _recipe_options.add(parser)
    parser.add_argument(
        "--upgrade", action="store_true", help="resolve everything again, not only what is stale"
    )
    parser.add_argument(
        "--ffi", metavar="VERSION", help="move the stack to this tvm-ffi, and say what will break"
    )


def run(args: argparse.Namespace) -> int:
    _recipe_options.require_build_extra()
    from tvmbuild.rebuild import locking, moving
    from tvmbuild.rebuild.catalog import Catalog, host_target

    catalog, target = Catalog(args.recipes), args.target or host_target()
    stack = args.stack or "default"
    catalog.stack(stack)  # to report a mistake in it before anything is resolved
    with StepLines() as progress:
        moved = moving.move(catalog, stack, args.ffi, progress) if args.ffi else None
        written = [
            locking.lock_target(catalog, target, progress, upgrade=args.upgrade),
            locking.lock_stack(catalog, stack, target, progress, upgrade=args.upgrade, stack=moved),
        ]
        if moved:  # last, so that a move that cannot be resolved changes nothing
            written.append(moving.write_pin(catalog, stack, moved.tvm_ffi))
            own = catalog.stack_lock_name(stack, target)
            for other in sorted(catalog.stack_lock_names(stack) - {own}):
                progress.warn(f"{other} is now stale: run `tvmbuild lock` with its --target")
    print("\n".join(f"wrote {path}" for path in written if path) or "the locks are current")
    return 0
