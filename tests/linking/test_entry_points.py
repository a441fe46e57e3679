"""The statement that is said to load a library is run, as the control."""

import subprocess
import sys

import pytest

from tests.audit.packages import install
from tests.auditing import audit
from tests.pysource.packages import PRELUDE
from tests.wheels import make_wheel
from tvmbuild.audit.findings import Scenario
from tvmbuild.linking import entry_points

LOAD = "ctypes.CDLL(LIB)"
SETTING = "import json\nif json.load(open(HERE + '/build.json'))['{}']:\n    " + LOAD
CASES = {
    "the package": ({"__init__": LOAD}, "import host", "sure"),
    "a helper": ({"_helper": LOAD, "api": "from . import _helper"}, "import host.api", "sure"),
    "a function": (
        {"__init__": "from ._helper import start", "_helper": f"def start():\n    {LOAD}"},
        "import host; host.start()",
        "sure",
    ),
    "a function with arguments": (
        {"api": f"def start(n):\n    {LOAD}"},
        "import host.api",
        "unsure",
    ),
    "a handler": (
        {"__init__": f"try:\n    {LOAD}\nexcept OSError:\n    pass"},
        "import host",
        "caught",
    ),
    "a setting that is on": ({"__init__": SETTING.format("cpu")}, "import host", "sure"),
    "a setting that is off": ({"__init__": SETTING.format("gpu")}, None, None),
    "an example": ({"examples/use": LOAD.replace("LIB", "HERE + '/../libcore.so'")}, None, None),
}


@pytest.mark.parametrize("name", CASES)
def test_the_entry_point_of_a_library(name, compiler, tmp_path):
    modules, statement, kind = CASES[name]
    code = '#include <stdio.h>\n__attribute__((constructor)) void start(void) { puts("loaded"); }'
    library = compiler.hosted("libcore.so", str(compiler.snippet(code)), "-shared")
    members = {f"host/{m}.py": PRELUDE + text for m, text in ({"__init__": ""} | modules).items()}
    members |= {"host/libcore.so": library, "host/build.json": '{"cpu": true, "gpu": false}'}
    wheel = make_wheel(tmp_path, members, name="host")
    graph = audit([wheel], with_model=True).whole_model().graph

    entry = entry_points.find(graph, graph.packages[0].libraries[0])
    command = [sys.executable, "-S", "-c", statement or "import host"]
    site = install(tmp_path / "env", wheel)
    done = subprocess.run(command, cwd=site, capture_output=True, text=True, check=True)

    assert (entry and statement_of(entry)) == statement
    if entry:
        assert ("caught" if entry.is_caught else "sure" if entry.is_sure else "unsure") == kind
    assert ("loaded" in done.stdout) == (kind in ("sure", "caught"))


def statement_of(entry):
    """Return the `reproduce` of a finding that has this entry point."""
    calls = ((entry.module, entry.function),) if entry.function else ()
    return Scenario((entry.module,), calls=calls).statement
