"""Time `tvmbuild audit --env` beside importing what the environment holds, and print the ratios.

python bench/environment.py [DIR] [--rounds N]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import timing
from timing import TVMBUILD, Sample, ratio, row

from tvmbuild.dists.index import venvs

sys.path.insert(0, str(Path(__file__).parent.parent))
from tests.audit.packages import package

# Which build of torch this is depends on the user's index. Point it at the CPU one.
REQUIREMENTS = ("torch==2.13.0", "triton==3.7.1", "tilelang==0.1.16")
IMPORTS = "import torch, triton, tilelang"


def audit(environment: Path, *options: str) -> Sample:
    return timing.once([*TVMBUILD, "audit", f"--env={environment}", *options], statuses=(0, 1))


def against_importing(environment: Path, scratch: Path, rounds: int) -> None:
    print(f"An environment, beside `{IMPORTS}`")
    importing = partial(timing.once, [environment / "bin/python", "-c", IMPORTS])
    importing()
    (small,) = environment.glob("lib/python*/site-packages/typing_extensions.py")

    def with_an_empty_cache() -> Sample:
        os.environ["TVMBUILD_CACHE_DIR"] = tempfile.mkdtemp(dir=scratch)
        return audit(environment)

    def after_a_change() -> Sample:
        small.touch()
        return audit(environment)

    runs = importing, with_an_empty_cache, partial(audit, environment), after_a_change
    peer, first, again, changed = timing.medians(runs, rounds)
    row("importing", peer, memory=True)
    row("a first audit", first, f"times as long: {ratio(first, peer)} (target: 0.5)", memory=True)
    row("the same again", again, f"times as long: {ratio(again, peer)} (target: 0.1)")
    row("one package changed", changed, f"times as long: {ratio(changed, peer)} (target: 0.25)")


def generated(folder: Path, count: int) -> Path:
    """Each package loads a library globally, with 200 exports of its own and one that all have."""
    site = folder / "lib/python3.11/site-packages"
    site.mkdir(parents=True)
    for number in range(count):
        names = ["common", *(f"function_{number}_{each}" for each in range(200))]
        source = "".join(f".globl {n}\n.type {n}, %function\n{n}: ret\n" for n in names)
        library = folder / f"lib{number}.so"
        link = ["cc", "-shared", "-nostdlib", "-xassembler", "-", "-o", library]
        subprocess.run(link, input=source, text=True, check=True)
        wheel = package(folder, f"package{number}", library, mode="os.RTLD_GLOBAL")
        zipfile.ZipFile(wheel).extractall(site)
    return folder


def scaling(scratch: Path, rounds: int) -> None:
    print("Ten times the native packages")
    folders = [generated(scratch / str(count), count) for count in (30, 300)]
    one, ten = timing.medians([partial(audit, folder, "--no-cache") for folder in folders], rounds)
    row("30 packages", one)
    row("300 packages", ten, f"times as long: {ratio(ten, one)} (target: 12)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("environment", nargs="?", type=Path, help="default: a temporary one")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 20), metavar="N")
    args = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Otherwise importing tvm_ffi beside torch compiles an extension.
    os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        environment = args.environment or Path(scratch, "env")
        if args.environment is None:
            venvs.install(venvs.create(environment, sys.executable), REQUIREMENTS)
        against_importing(environment, Path(scratch), args.rounds)
        scaling(Path(scratch), args.rounds)


if __name__ == "__main__":
    main()
