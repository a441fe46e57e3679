"""Past each limit of the evaluator, a global load is found or is unknown, and is never lost."""

import pytest

from tests.pysource.packages import GLOBAL, LOCAL, analyses, foreseen, members
from tvmbuild.pysource.index import SMALL_DISTRIBUTION
from tvmbuild.pysource.loads import Tree, find_loads

WRAPPER = "--- util.py\ndef load(path, mode):\n    ctypes.CDLL(path, mode)\n"
SETTINGS = (
    "--- native.py\nshared = False\n"
    "def share():\n    global shared\n    shared = True\n"
    "def load():\n    ctypes.CDLL(LIB, os.RTLD_GLOBAL if shared else 0)\n"
)
FILLER = "# " + "x" * 600_000 + "\n"
BUSY = (
    "    for i in range(100):\n        for j in range(100):\n"
    "            for k in range(10):\n                spin()\n"
)


def chain(length, parameters, last):
    """Return functions f0, f1 and so on, each of which calls the next."""
    calls = (f"def f{n}({parameters}):\n    f{n + 1}({parameters})\n" for n in range(length))
    return "".join(calls) + f"def f{length}({parameters}):\n    {last}\n"


def modules(length, text, last):
    """Return modules m0, m1 and so on. NEXT in their text is the number of the next one."""
    links = (f"--- m{n}.py\n{text.replace('NEXT', str(n + 1))}\n" for n in range(length))
    return "".join(links) + f"--- m{length}.py\n{last}\n"


CASES = {
    "deep calls": chain(45, "", "ctypes.CDLL(LIB, NUMBER)") + "f0()",
    "deep calls that pass the mode": chain(45, "mode", "ctypes.CDLL(LIB, mode)") + "f0(NUMBER)",
    "deep calls that pass the loader": chain(45, "how", "how(LIB, NUMBER)") + "f0(ctypes.CDLL)",
    "deep calls that set the mode": "mode = 0\n"
    + chain(45, "", "global mode; mode = NUMBER")
    + "f0()\nctypes.CDLL(LIB, mode)",
    "calls that set the mode": "mode = 0\n"
    + chain(6, "", "global mode; mode = NUMBER")
    + "f0()\nctypes.CDLL(LIB, mode)",
    "deep calls under changed flags": chain(45, "", "from . import _ext")
    + "sys.setdlopenflags(2 | NUMBER)\nf0()\nsys.setdlopenflags(2)",
    "recursion": "def down(n, mode):\n"
    "    return down(n - 1, mode) if n else ctypes.CDLL(LIB, mode)\ndown(50, NUMBER)",
    "recursion that passes the loader": "def down(n, how):\n"
    "    return down(n - 1, how) if n else how(LIB, NUMBER)\ndown(50, ctypes.CDLL)",
    "no steps left for the load": "from .util import load\ndef spin(): pass\ndef start():\n"
    + BUSY
    + "    load(LIB, NUMBER)\nstart()\n"
    + WRAPPER,
    "no steps left to set the mode": "mode = 0\ndef spin(): pass\n"
    "def share():\n    global mode\n    mode = NUMBER\ndef start():\n"
    + BUSY
    + "    share()\nstart()\nctypes.CDLL(LIB, mode)",
    "no steps left for exec": "def spin(): pass\ndef start():\n"
    + BUSY
    + "    exec('ctypes.CDLL(LIB, NUMBER)')\nstart()",
    "a long loop": "n = mode = 0\nwhile n < 500:\n    n += 1\n"
    "    if n == 400:\n        mode = NUMBER\nctypes.CDLL(LIB, mode)",
    "a long list": "paths = [None] * 4000 + [None] * 4000 + [LIB]\n"
    "for path in paths:\n    ctypes.CDLL(path, NUMBER)",
    "a large table of settings": "import json\noptions = {"
    + "".join(f"'k{n}': {n}, " for n in range(100))
    + "'mode': 0}\noptions.update(json.loads('{\"mode\": %d}' % NUMBER))\n"
    "ctypes.CDLL(LIB, options['mode'])",
    "many choices of loader": "import shlex\nTABLE = {"
    + "".join(f"'k{n}': {n}, " for n in range(100))
    + "'open': ctypes.CDLL}\nTABLE[shlex.split('open')[0]](LIB, NUMBER)",
    "a loader far down a table": "from .table import TABLE\nTABLE[40][0][0][0](LIB, NUMBER)\n"
    "--- table.py\nTABLE = [" + "None, " * 40 + "[[[ctypes.CDLL]]]]\n",
    "a loader late in a list for unknown code": "import operator\n"
    "operator.getitem([None] * 40 + [ctypes.CDLL], 40)(LIB, NUMBER)",
    "a long chain of imports": "from . import m0\n"
    + modules(70, "from . import mNEXT", "ctypes.CDLL(LIB, NUMBER)"),
    "a long chain of wrappers": "from .m0 import load\nload(LIB, NUMBER)\n"
    + modules(
        9,
        "from . import mNEXT\ndef load(path, mode):\n    mNEXT.load(path, mode)",
        "def load(path, mode):\n    ctypes.CDLL(path, mode)",
    ),
    "a long chain of constants": "from .m0 import scope\nctypes.CDLL(LIB, scope)\n"
    + modules(70, "from .mNEXT import scope", "scope = NUMBER"),
    "a large caller": f"from .util import load\nload(LIB, NUMBER)\n{FILLER}{WRAPPER}",
    "a large module with the mode": "from .big import scope\nctypes.CDLL(LIB, scope)\n"
    f"--- big.py\nscope = NUMBER\n{FILLER}",
    "a large module under changed flags": "sys.setdlopenflags(2 | NUMBER)\nfrom . import big\n"
    f"sys.setdlopenflags(2)\n--- big.py\n__import__('host._ext')\n{FILLER}",
    "a huge module": FILLER * 4 + "ctypes.CDLL(LIB, NUMBER)",
    "a huge function": f"def load():\n{FILLER * 4}    ctypes.CDLL(LIB, NUMBER)\nload()",
    "a deep expression": "ctypes.CDLL(LIB, NUMBER" + " + 0" * 900 + ")",
    "a deep expression for exec": "exec('ctypes.CDLL(LIB, NUMBER)'" + " + ''" * 900 + ")",
    "a mode that a distant module assigns": "from .far import away\nfrom .native import load\n"
    "load()\n--- far/__init__.py\n--- far/away.py\nimport host.native\n"
    f"host.native.shared = WANTED\n{SETTINGS}",
    "a mode that a distant module sets by a call": "from .far import away\n"
    "from .native import load\nload()\n--- far/__init__.py\n--- far/away.py\n"
    f"from ..native import share\nif WANTED:\n    share()\n{SETTINGS}",
}


@pytest.mark.parametrize("name", CASES)
def test_a_global_load_past_a_limit_is_not_lost(name, really_global):
    shared = members(CASES[name], GLOBAL)
    marker = "ext" if "_ext" in CASES[name] else "core"

    for loads in analyses(shared):
        assert marker in foreseen(loads)
        assert all(load.unknown for load in loads if load.scope == "unknown")
        assert all(load.source in shared and load.line for load in loads)
    assert really_global(shared) == {marker}
    assert really_global(members(CASES[name], LOCAL)) == set()


@pytest.mark.parametrize(
    "text",
    [
        chain(45, "path", "ctypes.CDLL(path)") + "f0(LIB)",
        "def spin(): pass\ndef start():\n" + BUSY + "    ctypes.CDLL(LIB)\nstart()",
        f"from .util import load\nload(LIB)\n{FILLER}--- util.py\ndef load(p): ctypes.CDLL(p)",
    ],
    ids=["deep calls", "no steps left", "a large caller"],
)
def test_a_limit_casts_no_doubt_where_no_mode_can_be_passed(text):
    assert [foreseen(loads) for loads in analyses(members(text, LOCAL))] == [set(), set()]


@pytest.mark.parametrize("padding", [0, SMALL_DISTRIBUTION])
@pytest.mark.parametrize(
    "text",
    [
        b"import ctypes\n$ syntax of a later Python\nctypes.CDLL(LIB, 256)",
        b"from .util import load\n$ syntax of a later Python\nload(LIB, 256)",
        b"from .util import load\ndef use():\n    load(LIB, 256) $",
        b"from .util import load\n\nload(LIB, " + b"(" * 300 + b"256" + b")" * 300 + b")",
        b"from .util import load\n\nload(LIB, " + b"-" * 50_000 + b"256)",
    ],
    ids=["a loader", "a caller", "a function", "nested brackets", "a parser out of memory"],
)
def test_a_module_that_cannot_be_parsed_is_unknown_and_is_named(text, padding):
    sources = {
        "host/__init__.py": text,
        "host/util.py": b"import ctypes\ndef load(path, mode):\n    ctypes.CDLL(path, mode)",
        "host/padding.py": b"#" * padding,
    }

    (load,) = find_loads(Tree(sources, [*sources], ["host/libcore.so"], [], "elf"))

    assert (str(load), load.scope, load.libraries) == (
        "host/__init__.py:3",
        "unknown",
        ("host/libcore.so",),
    )
    assert load.unknown == "host/__init__.py cannot be parsed"
