"""`tvmbuild toolchain`."""

import argparse

from tvmbuild.cli import _recipe_options
from tvmbuild.report.progress import StepLines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", help="the machine to compile for (default: this one)")
    _recipe_options.add_recipes(parser)


def run(args: argparse.Namespace) -> int:
    _recipe_options.require_build_extra()
    from tvmbuild.rebuild import jobs, toolchain
    from tvmbuild.rebuild.catalog import Catalog, host_target

    host = host_target()
    machine = jobs.machine_for(Catalog(args.recipes), args.target or host)
    with StepLines() as progress:
        progress.step(f"{machine.name}: toolchain")
        locked = toolchain.install(machine)
    print(locked.cc, locked.cxx, sep="\n")
    return 0
