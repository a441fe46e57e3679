"""The severity of a collision follows its evidence. Each case is run too, beside its twin."""

from textwrap import indent

import pytest

from tests.audit.packages import OPENS, executed, imported, install, of_rule, package
from tests.auditing import audit
from tests.wheels import make_wheel

GLOBAL, ORIGIN = "os.RTLD_GLOBAL", "-Wl,-rpath,$ORIGIN"
STEP = "int stage(void) { return %d; }"
ASK = "int stage(void); int ask_two(void) { return stage(); }"
FILLER = "".join(f"int f{number}(void) {{ return {number}; }}" for number in range(60))


@pytest.fixture
def library(compiler):
    def build(file, text, *flags, suffix=".c"):
        source = str(compiler.snippet(text, suffix))
        return compiler.hosted(file, source, "-shared", f"-Wl,-soname,{file}", *map(str, flags))

    return build


@pytest.fixture
def bundling(library, tmp_path):
    """A package whose library needs another that lies beside it."""

    def of(name, bundled, user=ASK, **options):
        own = library(f"lib{name}.so", user, bundled, ORIGIN)
        return package(tmp_path, name, own, bundled, **options)

    return of


def findings(wheels, rule="symbol-collision"):
    return of_rule(audit(wheels, together=True, rules=[rule]), rule)


def severities(wheels, rule="symbol-collision"):
    return [finding.severity for finding in findings(wheels, rule)]


@pytest.mark.parametrize(
    ("body", "alone", "expected"),
    [
        ('return find("libreal.so", "stage")();', "1\n", "note"),
        ('return find("libreal.so", "other")();', "7\n", "error"),
        ('find("libreal.so", "other"); return __builtin_strlen(__func__);', "5\n", "error"),
    ],
)
def test_a_stub_that_forwards(library, bundling, tmp_path, body, alone, expected):
    text = f"""#include <dlfcn.h>
    __attribute__((noinline)) static int (*find(const char *file, const char *name))(void) {{
      return dlsym(dlopen(file, RTLD_LAZY), name);
    }}
    int stage(void) {{ {body} }}"""
    real = library("libreal.so", STEP % 1 + "int other(void) { return 7; }")
    two = bundling("two", library("libthin.so", text))
    local = package(tmp_path, "one", real)
    assert imported(install(tmp_path / "local", local, two), "one", "two").stdout == alone

    one = package(tmp_path, "one", real, mode=GLOBAL)
    assert imported(install(tmp_path / "global", one, two), "one", "two").stdout == "1\n"
    assert severities([one, two]) == [expected]


@pytest.mark.parametrize(("name", "expected"), [("dgemm_", "warning"), ("multiply_", "error")])
def test_another_blas_may_stand_in(library, bundling, tmp_path, name, expected):
    plain = f"int {name}(void) {{ return 6; }}"
    tuned = f"int {name}(void) {{ volatile int factor = 2; return factor * 3; }}"
    user = f"int {name}(void); int ask_two(void) {{ return {name}(); }}"
    one = package(tmp_path, "one", library("libsimulator.so", tuned), mode=GLOBAL)
    two = bundling("two", library("libreference.so", plain), user)

    assert imported(install(tmp_path / "env", one, two), "one", "two").stdout == "6\n"
    assert severities([one, two]) == [expected]


@pytest.mark.parametrize("is_opened", [False, True])
def test_a_plugin_counts_only_if_an_import_opens_it(library, tmp_path, is_opened):
    core = library("libcore.so", "int hook(void) { return 7; }")
    plugin = library("libplugin.so", "int hook(void); int run(void) { return hook(); }", core)
    files = ["libcore.so", *["libplugin.so"] * is_opened]
    source = "".join(OPENS.format(file=file, mode=0) for file in files)
    two = package(tmp_path, "two", core, plugin, source=source)
    fork = package(tmp_path, "fork", library("libcore.so", STEP % 1))
    site = install(tmp_path / "env", fork, two)
    (finding,) = findings([fork, two], "duplicate-library")

    assert ("undefined symbol" in executed(site, "import fork, two").stderr) == is_opened
    assert finding.severity == ("error" if is_opened else "note")
    assert finding.reproduce == ("import fork, two" if is_opened else None)


def test_a_failure_that_the_package_catches_is_a_note(library, bundling, tmp_path):
    source = f"try:\n{indent(OPENS.format(file='libtwo.so', mode=0), ' ')}except OSError:\n pass"
    two = bundling("two", library("libcore.so.1", STEP % 2), source=source)
    fork = package(tmp_path, "fork", library("libcore.so.1", FILLER))

    assert executed(install(tmp_path / "env", fork, two), "import fork, two").returncode == 0
    assert severities([fork, two], "duplicate-library") == ["note"]


@pytest.mark.parametrize(("start", "expected"), [("from . import _helper", "error"), ("", "note")])
def test_a_global_load_counts_only_if_an_import_reaches_it(library, tmp_path, start, expected):
    members = {
        "one/__init__.py": start,
        "one/_helper.py": OPENS.format(file="libone.so", mode=GLOBAL),
        "one/libone.so": library("libone.so", STEP % 1),
    }
    one = make_wheel(tmp_path, members, name="one")
    two = package(tmp_path, "two", library("libtwo.so", STEP % 2 + ASK))
    site = install(tmp_path / "env", one, two)
    (finding,) = of_rule(audit(environment=site), "symbol-collision")

    assert imported(site, "one", "two").stdout == ("1\n" if start else "2\n")
    assert finding.severity == expected


@pytest.mark.parametrize(
    ("version", "defined", "expected"),
    [("1.0.4", "stage", []), ("2.0.0", "stage", ["error"]), ("1.0.4", "stride", ["error"])],
)
def test_two_builds_of_a_c_library(library, bundling, tmp_path, version, defined, expected):
    """`start` and `stage` agree on a token only if both come from one build."""
    text = "int start(void) { return %d; } int %s(int token) { return %s == token; }"
    first = library(f"libcodec-0123abcd.so.{version}", text % (1, defined, "start() * start()"))
    then = library("libcodec-4567abcd.so.1.0.6", text % (2, "stage", "2"))
    # A new ABI version has changed what the callers must pass.
    token = "start()" if version < "2" else "2"
    user = f"int start(void), stage(int); int ask_two(void) {{ return stage({token}); }}"
    one = bundling("one", first, "int start(void); int ask(void) { return start(); }", mode=GLOBAL)
    two = bundling("two", then, user)
    site = install(tmp_path / "env", one, two)

    assert imported(site, "two").stdout == "1\n"
    assert imported(site, "one", "two").stdout == ("0\n" if expected else "1\n")
    assert severities([one, two]) == expected


@pytest.mark.parametrize(
    ("storage", "start", "versioned", "expected"),
    [
        ("", "fill()", True, ["error"]),
        ("", "pthread_once(&once, fill)", False, ["error"]),
        ("static", "fill()", True, []),
    ],
)
def test_identical_copies_that_set_up_one_pool(
    compiler, library, bundling, tmp_path, storage, start, versioned, expected
):
    text = f"""#include <pthread.h>\n#include <stdlib.h>
    {storage} char *volatile pool; static pthread_once_t once;
    static void fill(void) {{ pool = malloc(64); }}
    __attribute__((constructor)) static void begin(void) {{ {start}; }}
    __attribute__((destructor)) static void end(void) {{ free(pool); }}
    int stage(void) {{ return pool != 0; }} {FILLER}"""
    script = compiler.snippet("POOL_1 { global: *; };", ".map")
    flags = [f"-Wl,--version-script={script}"] * versioned
    one = bundling("one", library("libpool-0123abcd.so.1", text, *flags), mode=GLOBAL)
    two = bundling("two", library("libpool-4567abcd.so.1", text, *flags))
    site = install(tmp_path / "env", one, two)

    assert (executed(site, "import one, two").returncode < 0) == bool(expected)
    assert executed(site, "import two, one").returncode == 0
    assert severities([one, two]) == expected


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize(
    ("test", "end", "expected"),
    [
        ("if (ready) return;", "", []),
        ("if (ready) abort();", "", ["error"]),
        ("if (ready) return;", "free(pool);", ["error"]),
        ("if (count > 8) return; if (count++) abort();", "", ["error"]),
    ],
)
def test_a_pool_that_is_set_up_only_once(library, tmp_path, test, end, expected, optimisation):
    text = f"""#include <stdlib.h>
    char *pool; static volatile int ready, count;
    __attribute__((noinline)) void fill(void) {{ {test} ready = 1; pool = malloc(64); }}
    __attribute__((constructor)) static void begin(void) {{ fill(); }}
    __attribute__((destructor)) static void end(void) {{ {end} }}"""
    one = package(tmp_path, "one", library("libone.so", text, optimisation), mode=GLOBAL)
    two = package(tmp_path, "two", library("libtwo.so", text, optimisation))
    done = executed(install(tmp_path / "env", one, two), "import one, two")

    assert (done.returncode < 0) == bool(expected)
    assert severities([one, two]) == expected


@pytest.mark.parametrize("is_caught", [False, True])
def test_inline_code_that_throws_what_the_other_cannot_catch(library, tmp_path, is_caught):
    """An older SWIG ends an iteration with an exception, and a newer one with a result."""
    inline = "struct stop {}; __attribute__((noinline)) inline int next(int at) { %s return at; }"
    asking = 'volatile int end; extern "C" int ask_%s() { %s }'
    catching = "try { return next(end); } catch (stop &) { return -1; }"
    older = inline % "if (!at) throw stop();" + asking % ("one", catching)
    newer = inline % "if (!at) return -1;"
    newer += "int fail(); int fail() { throw stop(); }" * is_caught
    newer += asking % ("two", catching if is_caught else "return next(end);")
    one = package(tmp_path, "one", library("libone.so", older, "-O0", suffix=".cc"), mode=GLOBAL)
    two = package(tmp_path, "two", library("libtwo.so", newer, "-O0", suffix=".cc"))
    (finding,) = findings([one, two])

    assert (imported(install(tmp_path / "env", one, two), "one", "two").returncode < 0) != is_caught
    assert finding.severity == ("warning" if is_caught else "error")
    assert finding.reproduce == "import one, two"


def test_a_binding_that_the_package_also_makes_alone(library, tmp_path):
    """Each package's `libfast` displaces what `libslow` defines, whoever has loaded it."""
    fast = library("libfast-0123abcd.so.1", STEP % 1)
    slow = library("libslow.so.1", STEP % 2 + ASK)
    flags = ("-Wl,--no-as-needed", fast, slow, ORIGIN)
    one = package(tmp_path, "one", fast)
    two = package(tmp_path, "two", library("libtwo.so", "", *flags), fast, slow)
    site = install(tmp_path / "env", one, two)

    assert imported(site, "two").stdout == imported(site, "one", "two").stdout == "1\n"
    assert severities([one, two]) == []


@pytest.mark.parametrize(("requirement", "expected"), [("one==1.0", []), ("one", ["error"])])
def test_the_wheels_of_one_release_share_what_they_like(library, tmp_path, requirement, expected):
    one = package(tmp_path, "one", library("libone.so", STEP % 1), mode=GLOBAL)
    two = package(tmp_path, "two", library("libtwo.so", STEP % 2 + ASK), requires=[requirement])

    assert severities([one, two]) == expected


@pytest.mark.parametrize(
    ("path", "use", "expected"),
    [
        ("/proc/self/maps", "find('libfake')", ["warning"]),
        ("/proc/self/maps", "print('libfake')", []),
        ("https://example.org/maps/", "find('libfake')", []),
    ],
)
def test_what_is_a_search_of_the_loaded_libraries(library, tmp_path, path, use, expected):
    stub = package(tmp_path, "stub", library("libfake_stub.so", STEP % 1))
    sources = {
        "two/__init__.py": f"def find(name):\n    return [n for n in open({path!r}) if name in n]",
        "two/user.py": f"from . import find\n{use}",
    }
    found = findings([stub, make_wheel(tmp_path, sources, name="two")], "lookalike-library")

    assert [finding.severity for finding in found] == expected
    assert all(finding.reproduce == "import stub, two" for finding in found)


def test_one_unknown_load_gives_one_warning(library, tmp_path):
    mode = '__import__("json").loads("256")'
    wheels = [package(tmp_path, "one", library("libone.so", STEP % 1), mode=mode)]
    wheels += [package(tmp_path, n, library(f"lib{n}.so", STEP % 2 + ASK)) for n in ("two", "six")]
    found = sorted(findings(wheels), key=lambda finding: finding.severity.rank)

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == "1\n"
    assert [finding.severity for finding in found] == ["note", "warning"]
    assert "one/__init__.py:2" in found[1].detail


def test_a_duplicate_is_headed_by_the_library_that_does_the_harm(library, tmp_path):
    def built(name, value, core):
        zlib = library("libz.so.1", f"int inflate(void) {{ return {value}; }}")
        needed = zlib, library("libcore.so.1", f"int {core}(void) {{ return 1; }}")
        text = (
            f"int inflate(void), {core}(void); int ask_two(void) {{ return inflate() + {core}(); }}"
        )
        return package(tmp_path, name, library(f"lib{name}.so", text, *needed, ORIGIN), *needed)

    wheels = built("one", 1, "solve"), built("two", 2, "solve_v2")
    (finding,) = findings(wheels, "duplicate-library")
    done = executed(install(tmp_path / "env", *wheels), finding.reproduce)

    assert "undefined symbol: solve" in done.stderr
    assert finding.severity == "error"
    assert finding.message.endswith("named libcore.so.1")
    assert "Also duplicated: libz.so.1." in finding.detail


OLD_SET_UP = """
void set_up(void **device) __asm__("_ZNSt13random_device7_M_initERK%s");
void set_up(void **device) { device[0] = 0; device[1] = (void *)8; }"""
STRINGS = {0: "Ss", 1: "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"}


@pytest.mark.parametrize(
    ("mode", "exported", "used", "expected"),
    [(GLOBAL, 1, 1, ["error"]), ("0", 1, 0, ["error"]), ("0", 1, 1, [])],
)
def test_an_old_copy_of_a_part_of_the_cxx_runtime(
    library, tmp_path, mode, exported, used, expected
):
    """An older libstdc++ leaves other things in a std::random_device, as `set_up` does here."""
    text = OLD_SET_UP % STRINGS[exported]
    old = library("libone.so", text, "-Wl,--no-as-needed", "-l:libstdc++.so.6")
    draw = '#include <random>\nextern "C" int ask_two() { return std::random_device()() * 0; }'
    user = library("libtwo.so", draw, f"-D_GLIBCXX_USE_CXX11_ABI={used}", suffix=".cc")
    wheels = package(tmp_path, "one", old, mode=mode), package(tmp_path, "two", user)
    site = install(tmp_path / "env", *wheels)

    assert (imported(site, "one", "two").returncode < 0) == bool(expected)
    assert imported(site, "two", "one").stdout == "0\n"
    assert severities(wheels) == expected


REGISTERS_A_TYPE = """#include <cstdlib>\n#include <typeinfo>
struct Params {};
struct Record {
  const std::type_info *type;
  bool first : 1, second : 1, third : 1, %s is_local : 1;
  __attribute__((noinline)) Record() : type(), first(), second(), third(), is_local() {}
};
__attribute__((noinline)) void initialize(const Record &record) {
  if (record.is_local) return;
  if (getenv(record.type->name())) { setenv(KEY, "type is already registered!", 1); abort(); }
  setenv(record.type->name(), KEY, 1);
}
extern "C" __attribute__((visibility("default"))) void PyInit_NAME() {
  Record record; record.type = &typeid(Params); %s initialize(record);
}"""


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize(("version", "more_flags"), [(4, "default_holder : 1,"), (11, "")])
def test_a_type_that_two_extensions_register(library, tmp_path, version, more_flags, is_local):
    """The extensions hold the core of pybind11 2 or 3. The corpus has published ones."""

    def built(name, option):
        text = (REGISTERS_A_TYPE % (more_flags, option)).replace("NAME", f"lib{name}")
        flags = "-O1", "-fvisibility=hidden", f'-DKEY="__pybind11_internals_v{version}__"'
        source = OPENS.format(file=f"lib{name}.so", mode=0) + f"library.PyInit_lib{name}()\n"
        return package(
            tmp_path, name, library(f"lib{name}.so", text, *flags, suffix=".cc"), source=source
        )

    wheels = built("one", ""), built("two", "record.is_local = true;" * is_local)
    done = executed(install(tmp_path / "env", *wheels), "import one, two")

    assert (done.returncode == 0) == is_local
    assert severities(wheels, "duplicate-registration") == ([] if is_local else ["error"])
