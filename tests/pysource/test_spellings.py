"""Each case in spellings/ is a package. It is analysed, and imported for real as the control.

A case starts with `=== its name` and the text of host/__init__.py, and `--- PATH` starts another
file. Every module starts with `PRELUDE`. The words in `GLOBAL` and `LOCAL` are filled in.
"""

import re
import subprocess
import sys
from importlib.util import find_spec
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
OPTIONAL = ["cffi", "numpy", "torch", "tvm_ffi"]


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
    """Yield the loads of the package, and then those of a copy that is too large to run whole."""
    sources = {name: text.encode() for name, text in files.items() if name.endswith(("py", "pth"))}
    for padding in ({}, {"host/padding.py": b"#" * SMALL_DISTRIBUTION}):
        yield find_loads(Tree(sources | padding, [*files], [*MARKERS], ["host/_ext.so"], "elf"))


def foreseen(loads):
    """Return the markers of the libraries that are not said to stay local."""
    shared = [load for load in loads if load.scope != "local"]
    lasting = {"ext" for load in shared if "*" in load.names}
    return lasting | {MARKERS[member] for load in shared for member in load.libraries}


@pytest.fixture
def really_global(compiler, tmp_path_factory):
    """Return a function that imports a package, and gives the markers that became global."""

    def run(files):
        specs = [find_spec(name) for name in OPTIONAL if name in "".join(files.values())]
        if None in specs:
            pytest.skip("the control needs a package that is not installed")
        site = tmp_path_factory.mktemp("site")
        for name, text in files.items():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).write_text(text)
        for member, marker in MARKERS.items():
            built = compiler.library(Path(member).name, "marker.c", defines=(f"MARKER={marker}",))
            (site / member).write_bytes(built.read_bytes())
        others = [Path(spec.origin).parents[1] for spec in specs]
        done = subprocess.run(
            [sys.executable, "-ISB", HERE / "control.py", site, *others],
            env={"CONTROL_MODE": "256", "CONTROL_FLAG": "RTLD_GLOBAL"},
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return set(done.stdout.split())

    return run


@pytest.mark.parametrize(
    ("name", "text"), [*cases("loaders", "modes", "paths", "callers", "import_flags", "later")]
)
def test_a_load_is_worked_out_exactly(name, text, really_global):
    shared, private = members(text, GLOBAL), members(text, LOCAL)
    is_later = "use" in re.findall(r"\w+", text)
    marker = "ext" if "_ext" in text else "core"

    for loads in analyses(shared):
        assert foreseen(loads) == {marker}
        assert [load for load in loads if load.unknown] == []
        # A large package is not run whole, so a load on import may be taken for a later one.
        assert not is_later or all(load.when == "later" for load in loads if foreseen([load]))
        assert is_later or any("." not in load.module for load in loads if foreseen([load]))
    assert is_later or any(load.when != "later" for load in next(analyses(shared)))
    for loads in analyses(private):
        assert [load for load in loads if load.scope != "local" or load.unknown] == []
        assert marker == "ext" or any("host/libcore.so" in load.libraries for load in loads)
    assert (really_global(shared), really_global(private)) == ({marker}, set())


@pytest.mark.parametrize(("name", "text"), [*cases("never")])
def test_a_mention_of_the_flag_is_no_global_load(name, text, really_global):
    files = members(text, GLOBAL)

    assert [foreseen(loads) for loads in analyses(files)] == [set(), set()]
    assert really_global(files) == set()


@pytest.mark.parametrize(("name", "text"), [*cases("unknown")])
def test_what_cannot_be_worked_out_is_not_called_local(name, text, really_global):
    files = members(text, GLOBAL)
    marker = "ext" if "_ext" in text else "core"

    for loads in analyses(files):
        (reason,) = {load.unknown for load in loads if marker in foreseen([load])}
        assert name.partition(": ")[2] in reason
    assert really_global(files) == {marker}
