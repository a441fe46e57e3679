"""The ways in which a test of machine code has its library compiled."""

import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest

from tests.compiling import SOURCES
from tvmbuild import binary
from tvmbuild.binary.code.call_graph import CallGraph
from tvmbuild.binary.code.layout import Layout

ARM = ("--target=aarch64-linux-gnu",)
HARDENED = ("-fno-plt", "-Wl,-z,pack-relative-relocs", "-s")
BUILDS = {
    "clang-O0": ("clang", "-O0"),
    "clang-O3-hardened": ("clang", "-O3", "-fcf-protection", "-mavx2", *HARDENED),
    "clang-O2-no-unwind-tables": ("clang", "-O2", "-fno-asynchronous-unwind-tables", "-s"),
    "clang-aarch64-O0": ("clang", "-O0", *ARM),
    "clang-aarch64-O2-hardened": ("clang", "-O2", *ARM, "-mbranch-protection=standard", *HARDENED),
    "gcc-O0": ("gcc", "-O0"),
    "gcc-O2-stripped": ("gcc", "-O2", "-s"),
    "gcc-aarch64-O2": ("aarch64-linux-gnu-gcc", "-O2"),
}


@cache
def build(compiler, how, source, *defines):
    """Return the call graph of a library that needs no C library."""
    driver, *flags = BUILDS[how]
    flags = ["-funwind-tables" if "unwind" not in how else "-fno-unwind-tables", *flags]
    flags += ["-shared", "-fPIC", "-fno-exceptions", *(f"-D{d}" for d in defines)]
    output = compiler.folder / "-".join((how, Path(source).name, *defines, "lib.so"))
    if driver == "clang":
        own = ("--no-default-config", "-fuse-ld=lld", "-nostdlib")
        compiler.run("clang", *own, *flags, SOURCES / source, "-o", output)
    elif shutil.which(driver):
        subprocess.run([driver, *flags, SOURCES / source, "-o", output], check=True)
    else:
        pytest.skip(f"{driver} is not installed")
    return call_graph_of(output.read_bytes())


def call_graph_of(image):
    return CallGraph(Layout(binary.read(image)[0], image))


def definitions(layout):
    return {symbol.name: symbol for symbol in layout.binary.exports if symbol.type != "tls"}
