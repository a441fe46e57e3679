"""`tvmbuild toolchain`."""

import argparse

from tvmbuild.cli import _recipe_options
from tvmbuild.report.progress import StepLines


def configure(parser: argparse.ArgumentParser) -> None:
    _recipe_options.add_target(parser, "the machine to compile for (default: this one)")


def run(args: argparse.Namespace) -> int:
    _recipe_options.require_build_extra()
    from tvmbuild.rebuild.recipes.catalog import Catalog, host_target
    from tvmbuild.rebuild.toolchain.prefixes import install_target

    host = host_target()
    with StepLines() as progress:
        toolchain = install_target(Catalog(args.recipes), args.target or host, None, progress)
    print(toolchain.cc, toolchain.cxx, sep="\n")
    return 0
