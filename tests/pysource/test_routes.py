"""Which public module leads to an extension. The real import of that module is the control."""

import subprocess
import sys

import pytest

from tvmbuild.pysource.loads import Tree, find_route

CAUGHT = "try:\n    from . import {}\nexcept ImportError:\n    pass\n"
CASES = {
    "a plain import": ("_ext", {"__init__": "from . import _ext"}, "host", "sure"),
    "a public extension": ("ext", {"__init__": ""}, "host.ext", "sure"),
    "a public submodule": (
        "_ext",
        {"_a": "import host._ext", "b": "from ._a import *"},
        "host.b",
        "sure",
    ),
    "a decided condition": (
        "_ext",
        {"__init__": "if __package__:\n    from . import _ext"},
        "host",
        "sure",
    ),
    "a function that is called": (
        "_ext",
        {"__init__": "def f():\n    from . import _ext\nf()"},
        "host",
        "sure",
    ),
    "an import by name": (
        "_ext",
        {"__init__": "import importlib\nimportlib.import_module('._ext', __name__)"},
        "host",
        "sure",
    ),
    "a handler that raises": (
        "_ext",
        {"__init__": CAUGHT.format("_ext").replace("pass", "raise")},
        "host",
        "sure",
    ),
    "another spelling": (
        "_ext",
        {"__init__": CAUGHT.format("_ext").replace("pass", "import _ext")},
        "host",
        "sure",
    ),
    "a handler": ("_ext", {"__init__": CAUGHT.format("_ext")}, "host", "caught"),
    "an optional public back end": ("ext", {"__init__": CAUGHT.format("ext")}, "host", "caught"),
    "a handler further up": (
        "_ext",
        {"__init__": CAUGHT.format("_a"), "_a": "from . import _ext"},
        "host",
        "caught",
    ),
    "suppress": (
        "_ext",
        {
            "__init__": "import contextlib\nwith contextlib.suppress(ImportError):\n"
            "    from . import _ext"
        },
        "host",
        "caught",
    ),
    "an undecided condition": (
        "_ext",
        {"__init__": "import random\nif random.random() > 2:\n    from . import _ext"},
        "host",
        "unknown",
    ),
    "a later call": ("_ext", {"__init__": "def f():\n    from . import _ext"}, "host", "unknown"),
    "only a test": ("_ext", {"test_it": "from . import _ext"}, "host", "unknown"),
}


@pytest.mark.parametrize("name", CASES)
def test_the_route_to_an_extension(name, tmp_path):
    stem, modules, module, kind = CASES[name]
    sources = {f"host/{m}.py": text.encode() for m, text in ({"__init__": ""} | modules).items()}
    extensions = [f"host/{stem}.so", "host/_other.so"]
    (tmp_path / "host").mkdir()
    for member, data in (sources | dict.fromkeys(extensions, b"no library")).items():
        (tmp_path / member).write_bytes(data)

    route = find_route(Tree(sources, sources, extensions, extensions, "elf"), extensions[0])
    command = [sys.executable, "-S", "-c", f"import {route.module}"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)

    found = "unknown" if route.unknown else "caught" if route.is_caught else "sure"
    assert (route.module, found) == (module, kind)
    assert bool(done.returncode) == (kind == "sure")
