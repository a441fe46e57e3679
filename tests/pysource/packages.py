"""Small packages that load a library, written as the cases in spellings/ are.

A case starts with `=== its name` and the text of host/__init__.py, and `--- PATH` starts another
file. Every module starts with `PRELUDE`. The words in `GLOBAL` and `LOCAL` are filled in.
"""

import re
from pathlib import Path
from posixpath import normpath

import pytest

from tvmbuild.pysource.index import SMALL_DISTRIBUTION
from tvmbuild.pysource.loads import Tree, find_loads

HERE = Path(__file__).parent
PRELUDE = """import ctypes, os, sys
HERE = os.path.dirname(__file__)
LIB = os.path.join(HERE, "libcore.so")
"""
GLOBAL = {"MODE": "os.RTLD_GLOBAL", "FLAG": "RTLD_GLOBAL", "NUMBER": "0x100", "WANTED": "True"}
LOCAL = {"MODE": "os.RTLD_LOCAL", "FLAG": "RTLD_LOCAL", "NUMBER": "0x0", "WANTED": "False"}
MARKERS = {"host/libcore.so": "core", "host/libother.so": "other", "host/_ext.so": "ext"}
RECORD = "".join(f"{member},,\n" for member in MARKERS)


def cases(*kinds):
    for kind in kinds:
        _, *parts = re.split(r"(?m)^=== (.*)\n", (HERE / "spellings" / f"{kind}.txt").read_text())
        for name, text in zip(parts[::2], parts[1::2], strict=True):
            yield pytest.param(name, text, id=f"{kind}: {name.partition(':')[0]}")


def members(text, words):
    text = re.sub(rf"\b({'|'.join(GLOBAL)})\b", lambda word: words[word[0]], text)
    parts = ["__init__.py", *re.split(r"(?m)^--- (.*)\n", text)]
    return {"host-1.dist-info/RECORD": RECORD} | {
        normpath(f"host/{name}"): PRELUDE * name.endswith(".py") + source
        for name, source in zip(parts[::2], parts[1::2], strict=True)
    }


def analyses(files):
    return map(find_loads, trees(files))


def trees(files):
    """Yield the package, and then a copy that is too large to run whole."""
    sources = {name: text.encode() for name, text in files.items() if name.endswith(("py", "pth"))}
    for padding in ({}, {"host/padding.py": b"#" * SMALL_DISTRIBUTION}):
        yield Tree(sources | padding, [*files], [*MARKERS], ["host/_ext.so"], "elf")


def foreseen(loads):
    """Return the markers of the libraries that are not said to stay local."""
    shared = [load for load in loads if load.scope != "local"]
    lasting = {"ext" for load in shared if "*" in load.names}
    return lasting | {MARKERS[member] for load in shared for member in load.libraries}
