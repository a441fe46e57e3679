"""A module that is shipped only as a .pyc file is read like its source, or else is unknown."""

import marshal
import random
from importlib.util import MAGIC_NUMBER

import pytest

from tests.audit.packages import imported, install
from tests.auditing import audit
from tests.pysource.packages import GLOBAL, LOCAL, MARKERS, PRELUDE, cases, foreseen, members
from tests.wheels import make_wheel
from tvmbuild.pysource.loads import Tree, find_loads

LOADER = (
    PRELUDE + "def load(path, mode=MODE):\n    if sys.platform == 'win32':\n        return\n"
    "    return ctypes.CDLL(f'{path}', mode=mode)\nlibrary = load(LIB)\n"
)


def compiled(text):
    return MAGIC_NUMBER + bytes(12) + marshal.dumps(compile(text, "module.py", "exec"))


def loads_of(sources, others=()):
    return find_loads(Tree(sources, [*sources, *others], [*MARKERS], ["host/_ext.so"], "elf"))


@pytest.mark.parametrize(("name", "text"), [*cases("loaders", "modes", "callers", "import_flags")])
def test_no_spelling_of_a_global_load_is_lost(name, text):
    files = members(text, GLOBAL)
    sources = {f"{m}c": compiled(source) for m, source in files.items() if m.endswith(".py")}
    sources |= {m: source.encode() for m, source in files.items() if m.endswith(".pth")}

    assert ("ext" if "_ext" in text else "core") in foreseen(loads_of(sources, files))


@pytest.mark.parametrize(("words", "expected"), [(GLOBAL, ["error"]), (LOCAL, [])])
def test_a_global_load_is_an_error(compiler, tmp_path, words, expected):
    def wheel(name, code, module):
        built = compiler.hosted(f"lib{name}.so", str(compiler.snippet(code)), "-shared")
        source = LOADER.replace("libcore", f"lib{name}").replace("MODE", module)
        files = {f"{name}/lib{name}.so": built, f"{name}/__init__.pyc": compiled(source)}
        return make_wheel(tmp_path, files, name=name)

    own_slot = "int *slot(void) { static int x; return &x; } int y;"
    start = "__attribute__((constructor)) static void start(void) { y = *slot(); }"
    wheels = (
        wheel("one", "int *slot(void) { return 0; }", words["MODE"]),
        wheel("two", own_slot + start, LOCAL["MODE"]),
    )
    findings = audit(wheels, together=True).findings
    done = imported(install(tmp_path / "env", *wheels), "one", "two")

    assert (done.returncode < 0) == bool(expected)
    assert [f.severity for f in findings if f.rule == "symbol-collision"] == expected


def test_bytecode_of_an_unknown_version_is_unknown():
    data = b"\xff\x0f" + compiled(LOADER.replace("MODE", "256"))[2:]

    (load,) = loads_of({"host/__init__.pyc": data})

    assert (load.scope, load.unknown) == ("unknown", "host/__init__.pyc cannot be parsed")


def test_damaged_bytecode_names_only_its_own_file():
    whole, chance = compiled(LOADER.replace("MODE", "256")), random.Random(0)
    for _ in range(300):
        data = bytearray(whole)
        data[chance.randrange(16, len(data))] = chance.randrange(256)
        loads = loads_of({"host/__init__.pyc": bytes(data)})
        assert {load.source for load in loads} <= {"host/__init__.pyc"}
