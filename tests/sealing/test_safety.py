"""What repair must not break."""

import time

import pytest

from tests.repair.conftest import load
from tvmbuild.pysource.lookups.search import PythonNames

OPEN = "import ctypes, os\nlib = ctypes.CDLL(os.path.dirname(__file__) + '/lib1.so')\n"
NAMES = {"LLVMGetRelease", "LLVMInitializeX86Target", "_ZN4llvm7releaseEv"}
C_NAMES = {name for name in NAMES if name[0] != "_"}
CFFI = "import cffi\nffi = cffi.FFI()\nffi.cdef(open('api.h').read())"


def reached(sources, headers=()):
    texts = {member: text.encode() for member, text in sources.items()}
    return set(PythonNames(texts, ["lib1.so"], lambda: headers).looked_up(NAMES))


@pytest.mark.parametrize(
    ("use", "expected"),
    [
        ("def f(arch): return lib[f'LLVMInitialize{arch}Target']", {"LLVMInitializeX86Target"}),
        ("def f(what): return getattr(lib, 'LLVM' + what)", C_NAMES),
        ("def f(name): return getattr(lib, name)", NAMES),
        ("def _f(name): return getattr(lib, 'LLVMGet' + name)\n_f('Release')", {"LLVMGetRelease"}),
        ("def _f(name): return getattr(lib, name)\n_f('mine')", set()),
        ("def f(table, key): return table[key], getattr(table, key)", set()),
        ("def f(name): return ctypes.CDLL('libc.so.6')[name]", set()),
        ("from .tools import find\nfind(lib)", NAMES),
        ("class Proxy:\n def __getattr__(self, name): return getattr(lib, name)", C_NAMES),
    ],
)
def test_what_a_computed_lookup_can_reach(use, expected):
    tools = "def find(handle, name=input()): return handle[name]"
    sources = {"demo/base.py": OPEN, "demo/use.py": f"from .base import lib\n{use}"}

    assert reached(sources | {"demo/tools.py": tools}) == expected


@pytest.mark.parametrize(
    "use",
    [
        "operator.attrgetter(name)(lib)",
        "functools.partial(getattr, lib)(name)",
        "map(lib.__getitem__, [name])",
        "get = lambda handle, key: handle[key]\nget(lib, name)",
        "class Own(ctypes.CDLL):\n def find(self): return self[name]",
        "class Own(ctypes.CDLL): pass\nOwn(path)[name]",
        "from ctypes import CDLL as Open\nOpen(path)[name]",
        "Open = ctypes.WinDLL if windows else ctypes.CDLL\nOpen(path)[name]",
        "ctypes.cdll[path][name]",
        "ctypes.pythonapi[name]",
        "typing.cast(ctypes.CDLL, lib)[name]",
        "types.SimpleNamespace(handle=lib).handle[name]",
        "class Box:\n def __init__(self, *, own): own[name]\nBox(own=lib)",
        "class Cache:\n def get(self): return lib\nCache().get()[name]",
        "def _find(key): return lib[key]\n_find('mine')\nmap(_find, [name])",
        "class Other:\n def __init__(self): self.key = 'mine'\nlib[name.key]",
        "eval(f'lib.LLVMGet{name}()')",
        "somewhere.far(f'LLVMGet{name}')",
        "somewhere.far('LLVMGet' + name)",
    ],
)
def test_a_lookup_by_a_roundabout_way_is_in_reach(use):
    assert "LLVMGetRelease" in reached({"demo.py": f"{OPEN}name = input()\n{use}"})


@pytest.mark.parametrize(
    "use",
    [
        "def f(handle: ctypes.CDLL) -> ctypes.CDLL: return handle.mine()\nf(lib)",
        "print(isinstance(lib, ctypes.CDLL), lib.mine(ctypes.c_int(1)))",
        "class Box:\n def __init__(self, own): self.own = own\nBox(lib).own.mine()",
        "ctypes.cdll[input()].mine()",
    ],
)
def test_a_handle_that_stays_in_sight_protects_nothing(use):
    assert reached({"demo.py": OPEN + use}) == set()


@pytest.mark.parametrize("line", ["g(a{0}); a{0} = a{1}", "x = h{0}(); g(x)"])
def test_the_time_is_linear_in_the_number_of_calls(line):
    started = time.process_time()
    lines = "\n".join(line.format(index, index + 1) for index in range(2000))

    assert reached({"demo.py": f"{OPEN}{lines}\nx = a2000 = lib"}) == C_NAMES
    assert time.process_time() - started < 4


def test_what_cffi_reads_from_a_file():
    assert reached({"demo.py": CFFI}, [b"int LLVMGetRelease(void);"]) == {"LLVMGetRelease"}
    assert reached({"demo.py": CFFI}) == C_NAMES


@pytest.mark.parametrize("piece", ["0a1b", "getattr(x) ", "getattr(x, ", "{%("])
def test_the_time_is_linear_in_the_length_of_a_line(piece):
    started = time.process_time()
    source = f"{OPEN}cdef = lib.LLVMGetRelease\ngetattr(lib, '{piece * 100_000}' % cdef)"

    assert "LLVMGetRelease" in reached({"demo.py": source})
    assert time.process_time() - started < 2


@pytest.mark.parametrize(
    "parts", ['"LLVMGetRelease"', '"LLVMGet%s", "Release"', '"%sease", "LLVMGetRel"']
)
def test_a_name_that_native_code_asks_dlsym_for(compiler, repaired, with_llvm, parts):
    text = f"""void *dlsym(void *, const char *); int sprintf(char *, const char *, ...);
    int (*volatile spell)(char *, const char *, ...) = sprintf;
    int ask(void) {{ char name[32]; spell(name, {parts});
        return ((int (*)(void))dlsym(0, name))(); }}"""
    user = compiler.library("libuser.so", compiler.snippet(text), with_llvm(1), "-rpath", "$ORIGIN")
    case = repaired({"lib1.so": with_llvm(1), "libuser.so": user})

    assert load(f"local:{case.after}/libuser.so", "call:ask") == (0, [1])


def test_a_caller_of_dlsym_that_is_too_large_to_search_is_named(compiler, repaired, with_llvm):
    text = """void *dlsym(void *, const char *); const char padding[9 << 20] = {1};
    void *ask(const char *name) { return dlsym(0, name); }"""
    user = compiler.library("libuser.so", compiler.snippet(text))
    case = repaired({"lib1.so": with_llvm(1), "libuser.so": user})

    (note,) = case.outcome.notes
    assert "libuser.so calls dlsym, but is over 8 MiB" in note


def test_a_function_that_is_only_named_like_zlibs(compiler, repaired, visibility):
    text = "".join(f"int {n}(void) {{ return 7; }}" for n in ("inflate", "deflate", "inflate_mesh"))
    case = repaired({"libmesh.so": compiler.library("libmesh.so", compiler.snippet(text))})
    found = visibility(case.after / "libmesh.so")

    assert (found["inflate"], found["inflate_mesh"]) == ("HIDDEN", "DEFAULT")


def test_a_weak_hook_keeps_its_override(compiler, repaired):
    core = """namespace llvm { int release() { return 1; } }
    namespace demo { __attribute__((weak)) int threads() { return 1; } }
    extern "C" int plan() { return demo::threads(); }"""
    core = compiler.library("libcore.so", compiler.snippet(core, ".cc"))
    front = compiler.snippet("namespace demo { int threads() { return 8; } }", ".cc")
    front = compiler.library("libfront.so", front, core, "-rpath", "$ORIGIN")
    case = repaired({"libcore.so": core, "libfront.so": front})

    assert load(f"local:{case.after}/libfront.so", "call:plan") == (0, [8])
    assert case.outcome.exit_status() == 0


def test_an_inline_function_keeps_one_address(compiler, repaired):
    tag = "inline void tag() {}\n"
    core = 'namespace llvm { int release() { return 1; } } extern "C" auto theirs() { return tag; }'
    core = compiler.library("libcore.so", compiler.snippet(tag + core, ".cc"))
    front = 'extern "C" { decltype(&tag) theirs(); int same() { return theirs() == tag; } }'
    front = compiler.snippet(tag + front, ".cc")
    front = compiler.library("libfront.so", front, core, "-rpath", "$ORIGIN")
    case = repaired({"libcore.so": core, "libfront.so": front})

    assert load(f"local:{case.after}/libfront.so", "call:same") == (0, [1])
