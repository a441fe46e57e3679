import subprocess
import sys
import zipfile
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pytest

from tests.compiling import LINUX
from tests.wheels import make_wheel
from tvmbuild.repair import Repair, repair

HERE = Path(__file__).parent
SOURCES = HERE / "sources"


@dataclass
class Repaired:
    outcome: Repair
    before: Path
    after: Path
    """The two wheels, unpacked."""


def load(*steps):
    """The real loader's verdict: the exit status, and what the calls returned."""
    command = [sys.executable, "-I", "-S", HERE / "programs" / "load.py", *steps]
    done = subprocess.run(command, capture_output=True, text=True)
    return done.returncode, [int(word) for word in done.stdout.split()]


def unpack(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture
def repaired(tmp_path):
    """Make a wheel of these members and repair it."""
    numbers = count()

    def of(members, *, wheel=(), **options):
        folder = tmp_path / f"case{next(numbers)}"
        source = make_wheel(folder, members, **dict(wheel))
        outcome = repair(source, folder / "out", **options)
        after = outcome.wheel and unpack(outcome.wheel, folder / "after")
        return Repaired(outcome, unpack(source, folder / "before"), after)

    return of


@pytest.fixture(scope="session")
def with_llvm(compiler):
    def library(release=1, *link, target=LINUX):
        defines = (f"RELEASE={release}",)
        name, source = f"lib{release}.so", SOURCES / "compiler.cc"
        code = compiler.object(source, "-fno-rtti", f"-D{defines[0]}", target=target)
        return compiler._once(name, "ld.lld", "-shared", "-soname", name, code, *link)

    return library


@pytest.fixture(scope="session")
def visibility(compiler):
    """Each name that a library defines with its visibility, according to llvm-readelf."""

    def of(path):
        rows = map(str.split, compiler.run("llvm-readelf", "--dyn-syms", path).splitlines())
        return {
            row[-1].partition("@")[0]: next(
                w for w in row if w in ("DEFAULT", "HIDDEN", "PROTECTED")
            )
            for row in rows
            if len(row) >= 8 and row[0][:-1].isdigit() and row[-2] != "UND"
        }

    return of
