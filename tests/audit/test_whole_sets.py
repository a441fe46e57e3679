"""Failures that take the whole set to see. The real loader is each case's control."""

import json
import shutil

import pytest

from tests.audit.packages import OPENS, executed, imported, install, of_rule, package
from tests.auditing import audit
from tests.wheels import make_wheel
from tvmbuild.cli import main

GLOBAL, ORIGIN = "os.RTLD_GLOBAL", ("-rpath", "$ORIGIN")
STEP = "int next_stage(void) { return %d; }"
ASK = "int next_stage(void); int ask_two(void) { return next_stage(); }"


@pytest.fixture
def library(compiler):
    return lambda name, text, *link, **how: compiler.library(
        f"lib{name}.so", compiler.snippet(text), *link, **how
    )


def graded(wheels, rule):
    return [f.severity for f in of_rule(audit(wheels, together=True), rule) if f.severity != "note"]


@pytest.mark.parametrize(
    "case",
    [
        *("REGISTRY", "STATIC_REGISTRY", "SINGLETON", "INLINE_COUNTER", "DESTROYED_TWICE"),
        *("STATIC_POOL", "GUARDED_INLINE", "STATIC_TABLE", "STATELESS", "STANDARD_VECTOR"),
    ],
)
def test_identical_copies_are_an_error_where_they_change_the_answer(compiler, tmp_path, case):
    def built(name):
        flags = ("-shared", "-O1", "-std=c++17", f"-D{case}", f"-DASK=ask_{name}")
        return compiler.hosted(f"lib{name}.so", "shared_state.cc", *flags)

    one, two = (
        package(tmp_path, "one", built("one"), mode=GLOBAL),
        package(tmp_path, "two", built("two")),
    )
    site = install(tmp_path / "env", one, two)
    alone = imported(site, "two")
    beside = executed(site, "import one, two; one.library.ask_one(); print(two.library.ask_two())")
    is_harmed = (beside.returncode, beside.stdout) != (0, alone.stdout)

    assert graded([one, two], "symbol-collision") == ["error"] * is_harmed


@pytest.mark.parametrize(
    "limit",
    [
        "inline int limit = VALUE; static int get() { return limit; }",
        "thread_local int limit = VALUE; static int get() { return limit; }",
        "static const int all[] = {0, 7, 8, VALUE}; int get(int at = 3) { return all[at]; }",
    ],
)
def test_a_variable_with_another_value_is_an_error(compiler, tmp_path, limit):
    def built(name, value):
        text = f'#define VALUE {value}\n{limit} extern "C" int ask_{name}() {{ return get(); }}'
        source = str(compiler.snippet(text, ".cc"))
        return package(
            tmp_path,
            name,
            compiler.hosted(f"lib{name}.so", source, "-shared", "-std=c++17"),
            mode=GLOBAL,
        )

    wheels = built("one", 1), built("two", 2)

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == "1\n"
    assert set(graded(wheels, "symbol-collision")) == {"error"}


def test_a_global_dlopen_may_promote_a_library_that_python_has_loaded(compiler, library, tmp_path):
    text = "#include <dlfcn.h>\nvoid promote(char *path) { dlopen(path, RTLD_NOW | RTLD_GLOBAL); }"
    opener = compiler.hosted("libone.so", str(compiler.snippet(text)), "-shared", "-ldl")
    source = OPENS.format(file="libcore.so", mode=0) + "core = library\n"
    source += OPENS.format(file="libone.so", mode=0) + "library.promote(os.fsencode(core._name))\n"
    one = package(tmp_path, "one", opener, library("core", STEP % 1), source=source)
    two = package(tmp_path, "two", library("two", STEP % 2 + ASK))

    assert imported(install(tmp_path / "env", one, two), "one", "two").stdout == "1\n"
    assert graded([one, two], "symbol-collision") == ["warning"]


def test_a_unique_symbol_is_shared_under_local_loads(compiler, library, tmp_path):
    text = """__asm__(".data; .type count, @gnu_unique_object; count: .long 0; .text");
    extern int count; static int id;
    __attribute__((constructor)) static void enter(void) { id = ++count; }
    int ask_%s(void) { return id; }"""
    wheels = [package(tmp_path, name, library(name, text % name)) for name in ("one", "two")]

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == "2\n"
    assert graded(wheels, "symbol-collision") == ["error"]


@pytest.mark.parametrize("mode", [GLOBAL, "os.RTLD_LOCAL"])
def test_a_third_package_takes_the_engines_place(library, tmp_path, mode):
    engine = package(tmp_path, "engine", library("engine", STEP % 1), mode=GLOBAL)
    source = "import engine\n" + OPENS.format(file="libtwo.so", mode=0)
    two = package(tmp_path, "two", library("two", ASK), source=source, requires=["engine"])
    third = package(tmp_path, "third", library("third", STEP % 3), mode=mode)
    answer = imported(install(tmp_path / "env", engine, two, third), "third", "two").stdout
    found = of_rule(audit([engine, two, third], together=True), "symbol-collision")

    assert [f.message.partition(":")[0] for f in found if f.artifact == two.name] == (
        ["import third, then two"] if answer == "3\n" else []
    )
    assert (answer == "3\n") == (mode == GLOBAL)


def test_deepbind_keeps_a_library_its_own_copy(library, tmp_path):
    one = package(tmp_path, "one", library("one", STEP % 1), mode=GLOBAL)
    two = package(tmp_path, "two", library("two", STEP % 2 + ASK), mode="os.RTLD_DEEPBIND")

    assert imported(install(tmp_path / "env", one, two), "one", "two").stdout == "2\n"
    assert graded([one, two], "symbol-collision") == []


def test_an_unknown_mode_is_a_warning_that_says_what_is_unknown(library, tmp_path):
    one = package(tmp_path, "one", library("one", STEP % 1), mode='__import__("json").loads("256")')
    two = package(tmp_path, "two", library("two", STEP % 2 + ASK))
    (finding,) = of_rule(audit([one, two], together=True), "symbol-collision")

    assert imported(install(tmp_path / "env", one, two), "one", "two").stdout == "1\n"
    assert finding.severity == "warning"
    assert "the mode comes from json.loads(...) (one/__init__.py:2)" in finding.detail


@pytest.mark.parametrize("optimisation", ["-O0", "-O2"])
@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ('dlopen("libcore.so", RTLD_NOW | RTLD_GLOBAL)', ["error"]),
        ('dlopen("libcore.so", RTLD_NOW)', []),
        ('dlmopen(LM_ID_BASE, "libcore.so", RTLD_NOW | RTLD_GLOBAL)', ["error"]),
        ("0; for (char *volatile *name = names; *name; name++) dlopen(*name, 0x102)", None),
        ('dlopen("libcore.so", mode)', ["warning"]),
        ('dlopen("libcore.so", !mode ? (path[0] = 1, RTLD_NOW) : 0x102)', None),
        ('dlopen(strcat(strcpy(path, "libco"), rest), RTLD_LAZY | RTLD_GLOBAL)', ["warning"]),
    ],
)
def test_a_dlopen_in_native_code(compiler, library, tmp_path, call, expected, optimisation):
    text = f"""#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <string.h>
    char *names[] = {{"libm.so.6", "lib{"core" if "names" in call else "c"}.so", 0}};
    volatile int mode = RTLD_NOW | RTLD_GLOBAL; char path[32], *volatile rest = "re.so";
    void *handle; __attribute__((constructor)) static void start(void) {{ handle = {call}; }}"""
    flags = ("-shared", optimisation, "-Wl,-rpath,$ORIGIN", "-ldl")
    opener = compiler.hosted("libone.so", str(compiler.snippet(text)), *flags)
    one = package(tmp_path, "one", opener, library("core", STEP % 1))
    two = package(tmp_path, "two", library("two", STEP % 2 + ASK))

    answer = imported(install(tmp_path / "env", one, two), "one", "two").stdout
    found = graded([one, two], "symbol-collision")
    assert answer == ("2\n" if expected == [] else "1\n")
    # Which side of a condition is traced depends on the compiler, but neither passes.
    assert found in ([["error"], ["warning"]] if expected is None else [expected])


@pytest.mark.parametrize(
    ("defined", "expected"), [("next_stage", []), ("next_stage_v2", ["error"])]
)
def test_a_dependency_that_lacks_a_symbol_is_named(library, tmp_path, defined, expected):
    frame = package(tmp_path, "frame", library("frame", f"int {defined}(void) {{ return 1; }}"))
    user = library("two", ASK, library("frame", STEP % 1), "-rpath", "$ORIGIN/../frame")
    two = package(tmp_path, "two", user, requires=["frame"])
    done = imported(install(tmp_path / "env", frame, two), "two")
    found = of_rule(audit([frame, two], together=True), "undefined-symbol")

    assert ("undefined symbol" in done.stderr) == bool(expected)
    assert [finding.severity for finding in found] == expected
    assert all("frame 1.0 lacks" in f.message and f.evidence == ("next_stage",) for f in found)


@pytest.mark.parametrize("files", [("libcore.so", "libtwo.so"), ("libtwo.so", "libcore.so")])
def test_a_package_that_loads_its_libraries_in_the_wrong_order(library, tmp_path, files):
    source = "".join(OPENS.format(file=file, mode=GLOBAL) for file in files)
    two = package(tmp_path, "two", library("two", ASK), library("core", STEP % 1), source=source)
    fails = "undefined symbol" in executed(install(tmp_path / "env", two), "import two").stderr

    assert graded([two], "undefined-symbol") == ["warning"] * fails
    assert fails == (files[0] == "libtwo.so")


def test_an_import_that_nothing_supplies(library, tmp_path):
    two = package(tmp_path, "two", library("two", ASK))

    assert "undefined symbol" in imported(install(tmp_path / "env", two), "two").stderr
    assert graded([two], "undefined-symbol") == ["error"]


@pytest.mark.parametrize(("name", "expected"), [("getpid", []), ("arc4random", ["error"])])
def test_an_import_with_no_version_must_be_in_the_oldest_system(library, tmp_path, name, expected):
    text = f"int {name}(void); int ask_two(void) {{ return {name}(); }}"
    found = of_rule(audit([package(tmp_path, "two", library("two", text))]), "undefined-symbol")

    assert [finding.severity for finding in found] == expected


@pytest.mark.parametrize("soname", [True, False])
def test_only_a_soname_makes_one_library_stand_in_for_another(compiler, tmp_path, soname):
    def built(name, text):
        path = tmp_path / name / "libcore.so"
        path.parent.mkdir()
        code = compiler.object(compiler.snippet(text))
        compiler.run("ld.lld", "-shared", *["-soname=libcore.so"] * soname, code, "-o", path)
        return path

    core = built("theirs", STEP % 2)
    user = compiler.library(
        "libtwo.so", compiler.snippet(ASK), f"-L{core.parent}", "-lcore", *ORIGIN
    )
    one = package(tmp_path, "one", built("ours", "int other(void) { return 1; }"))
    two = package(tmp_path, "two", user, core)

    assert (imported(install(tmp_path / "env", one, two), "one", "two").returncode != 0) == soname
    assert graded([one, two], "duplicate-library") == ["error"] * soname


def test_a_library_that_no_import_loads_is_a_note(library, tmp_path):
    plugin = library("plugin", ASK, library("absent", STEP % 1))
    two = package(tmp_path, "two", library("two", STEP % 2 + ASK), plugin)
    found = of_rule(audit([two], together=True), "missing-library")

    assert imported(install(tmp_path / "env", two), "two").stdout == "2\n"
    assert [finding.severity for finding in found] == ["note"]


@pytest.mark.parametrize(
    ("source", "expected"), [("", "warning"), ("from . import sound", "error")]
)
def test_a_submodule_that_the_package_does_not_import_is_optional(
    compiler, library, tmp_path, source, expected
):
    members = {"two/__init__.py": source}
    for name, needs in [("core", []), ("xml", []), ("sound", [library("pulse", STEP % 1)])]:
        code = compiler.snippet(f"void *PyInit_{name}(void) {{ return 0; }}")
        members[f"two/{name}.so"] = compiler.library(f"{name}.so", code, *needs)
    two = make_wheel(tmp_path, members, name="two")
    (finding,) = of_rule(audit([two], together=True), "missing-library")
    done = executed(install(tmp_path / "env", two), "import two")

    assert finding.severity == expected
    assert ("libpulse.so" in done.stderr) == (expected == "error")


@pytest.mark.parametrize("name", ["fake_stub", "stub_fake"])
def test_a_stub_that_a_search_takes_for_the_library(library, tmp_path, name):
    source = (
        "import ctypes\nmapped = [row.split()[-1] for row in open('/proc/self/maps')]\n"
        "alike = [path for path in mapped if path.rpartition('/')[2].startswith('libfake')]\n"
        "library = ctypes.CDLL(max(alike))"
    )
    real = package(tmp_path, "real", library("fake", STEP % 1 + ASK))
    stub = package(tmp_path, "stub", library(name, STEP % 1))
    wheels = [real, stub, make_wheel(tmp_path, {"two/__init__.py": source}, name="two")]
    fails = imported(install(tmp_path / "env", *wheels), "real", "stub", "two").returncode != 0

    assert graded(wheels, "lookalike-library") == ["warning"] * fails
    assert fails == (name == "fake_stub")


@pytest.mark.parametrize(("label", "expected"), [("maps", []), ("lite", ["note"])])
def test_a_copy_that_is_named_for_its_package_is_no_stub(library, tmp_path, label, expected):
    real = package(tmp_path, "real", library("geos", STEP % 1 + ASK))
    maps = package(tmp_path, "maps", library(f"geos-{label}-8ebcc106", STEP % 1))

    found = of_rule(audit([real, maps], together=True), "lookalike-library")
    assert [finding.severity for finding in found] == expected


def test_two_releases_of_a_versioned_library_may_trade_places(compiler, library, tmp_path):
    def release(name, value):
        text = "".join(f"int f{n}(void) {{ return {value}; }}" for n in range(80))
        script = compiler.snippet("OMP_1.0 { global: *; };", ".map")
        runtime = library(f"omp-{name}", text, f"--version-script={script}")
        user = library(
            name, f"int f0(void); int ask_{name}(void) {{ return f0(); }}", runtime, *ORIGIN
        )
        return package(tmp_path, name, user, runtime, mode=GLOBAL)

    wheels = [release("one", 1), release("two", 2)]

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == "1\n"
    assert graded(wheels, "symbol-collision") == []


def test_one_command_mends_an_environment_with_two_faults(library, tmp_path, capsys):
    def colliding(name, value, **options):
        return package(tmp_path, name, library(name, STEP % value + ASK), mode=GLOBAL, **options)

    wheels = [colliding("one", 1), colliding("two", 2), colliding("three", 3)]
    wheels.append(make_wheel(tmp_path, {"app.py": ""}, name="app", requires=["two"]))
    site = install(tmp_path / "env", *wheels)
    # The user asked for app alone, so the others are left over.
    (site / "app-1.0.dist-info/REQUESTED").touch()
    with (site / "app-1.0.dist-info/RECORD").open("a") as record:
        record.write("app-1.0.dist-info/REQUESTED,,\n")
    main(["audit", "--env", str(tmp_path / "env"), "--format", "json"])
    ((pip, verb, *names),) = json.loads(capsys.readouterr().out)["remedy"]["commands"]

    assert (pip, verb, sorted(names)) == ("pip", "uninstall", ["one", "three"])
    for name in names:
        shutil.rmtree(site / name)
        shutil.rmtree(site / f"{name}-1.0.dist-info")
    assert main(["audit", "--env", str(tmp_path / "env")]) == 0
    assert "to mend" not in capsys.readouterr().out


def test_the_order_for_a_whole_set_is_one_that_works(library, tmp_path, capsys):
    one = package(tmp_path, "one", library("one", STEP % 1), mode=GLOBAL)
    two = package(tmp_path, "two", library("two", STEP % 2 + ASK))
    main(["audit", "--together", str(one), str(two)])
    line = capsys.readouterr().out.splitlines()[-2]

    assert line.startswith("to mend the whole set: ") and line.endswith("'import two, one'")
    assert imported(install(tmp_path / "env", one, two), "two", "one").stdout == "2\n"


def test_a_set_that_no_order_mends_says_so(library, tmp_path):
    wheels = [
        package(tmp_path, name, library(name, STEP % value + ASK), mode=GLOBAL)
        for value, name in enumerate(["one", "two"])
    ]
    result = audit(wheels, together=True)

    assert str(result.remedy).startswith("no command does")
    assert not any("before" in str(finding.fix) for finding in result.findings)


@pytest.mark.parametrize(
    ("strings", "numpy", "expected"),
    [
        (["numpy.core._multiarray_umath", "_ARRAY_API"], "2.0.0", ["error"]),
        (["numpy.core._multiarray_umath", "_ARRAY_API"], "1.26.4", []),
        (
            ["numpy.core._multiarray_umath", "numpy._core._multiarray_umath", "_ARRAY_API"],
            "2.0.0",
            [],
        ),
        (["numpy._core", "_ARRAY_API", "module compiled against ABI version"], "2.0.0", []),
    ],
)
def test_the_strings_of_each_numpy(library, tmp_path, strings, numpy, expected):
    """neighbours.tsv has the control: a published extension that NumPy 2 refuses."""
    text = f"const char *names[] = {{{json.dumps(strings)[1:-1]}}};"
    text += "void PyImport_ImportModule(const char *);"
    text += "void PyInit_libext(void) { PyImport_ImportModule(names[0]); }"
    wheels = [
        package(tmp_path, "two", library("ext", text)),
        make_wheel(tmp_path, name="numpy", version=numpy),
    ]

    assert graded(wheels, "numpy-abi") == expected


def test_a_library_that_may_not_be_the_one_chosen_is_a_warning(compiler, tmp_path):
    supplier = compiler.library("libabsent.so", "supplier.c")
    builds = (
        compiler.library("libfor-cpu.so", "marker.c"),
        compiler.library("libfor-gpu.so", "user.c", supplier),
    )
    source = """import ctypes, pathlib, random
kind = random.choice(["cpu"])
ctypes.CDLL(pathlib.Path(__file__).parent / f"libfor-{kind}.so")
"""
    site = install(tmp_path / "env", package(tmp_path, "chooser", *builds, source=source))
    (found,) = of_rule(audit(environment=site), "missing-library")

    assert executed(site, "import chooser").returncode == 0
    assert (found.severity, found.member) == ("warning", "chooser/libfor-gpu.so")


def test_a_build_that_another_package_may_choose_is_not_certain_to_load(library, tmp_path):
    """tvm-ffi opens one of the builds of torch-c-dlpack-ext, and the others cannot load."""
    fits, needy = (
        library("addon1", STEP % 1),
        library("addon2", ASK, library("absent", STEP % 2)),
    )
    choose = (
        "import ctypes, os\n"
        "ctypes.CDLL(os.path.join({folder}, f'libaddon{{len(os.uname()) // 5}}.so'))"
    )
    beside = choose.format(folder="os.path.dirname(__file__)")
    elsewhere = "import addons\n" + choose.format(folder="addons.__name__.lower()")
    addons = package(tmp_path, "addons", fits, needy, source=beside)
    host = package(tmp_path, "host", library("host", STEP % 3), source=elsewhere)
    site = install(tmp_path / "env", addons, host)
    assert executed(site, "import addons, host").returncode == 0

    found = of_rule(audit([], environment=tmp_path / "env"), "missing-library")
    assert [finding.severity for finding in found] == ["warning"]
