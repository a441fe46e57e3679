"""Each case is put to glibc's loader too, and the model must agree with it."""

import shlex
import shutil
import subprocess

import pytest

from tests.audit.packages import OPENS, imported, install, of_rule, package
from tests.auditing import audit
from tests.compiling import MACOS, SOURCES, WINDOWS
from tvmbuild.cli import main
from tvmbuild.repair import repair

GLOBAL, LOCAL = "os.RTLD_GLOBAL", "os.RTLD_LOCAL"
ONE, TWO = (f"--version-script={SOURCES / name}.map" for name in ("one", "two"))
ORIGIN = ("-rpath", "$ORIGIN")


@pytest.fixture
def answering(compiler):
    def of(name, *link, value=None, attributes="", **options):
        defines = [f"ASK=ask_{name}", f"ATTRIBUTES={attributes}"]
        defines += [f"VALUE={value}"] if value else []
        return compiler.library(f"lib{name}.so", "answer.c", *link, defines=(*defines,), **options)

    return of


def collisions(*wheels, **options):
    return of_rule(audit(wheels, together=True, **options), "symbol-collision")


@pytest.mark.parametrize(
    ("mode", "first", "then", "crosses"),
    [
        (GLOBAL, {}, {}, True),
        (LOCAL, {}, {}, False),
        (GLOBAL, {"attributes": "weak"}, {}, True),
        (GLOBAL, {}, {"attributes": "weak"}, True),
        (GLOBAL, {"attributes": 'visibility("hidden")'}, {}, False),
        (GLOBAL, {"attributes": 'visibility("protected")'}, {}, True),
        (GLOBAL, {}, {"attributes": 'visibility("protected")'}, False),
        (GLOBAL, {}, {"attributes": 'visibility("hidden")'}, False),
        (GLOBAL, {}, {"link": ["-Bsymbolic"]}, False),
        (GLOBAL, {}, {"link": ["-Bsymbolic-functions"]}, False),
        (GLOBAL, {"link": [ONE]}, {"link": [TWO]}, False),
        (GLOBAL, {"link": [ONE]}, {"link": [ONE]}, True),
        (GLOBAL, {"link": [ONE]}, {}, True),
        (GLOBAL, {}, {"link": [TWO]}, True),
    ],
)
def test_binding_agrees_with_the_loader(answering, tmp_path, mode, first, then, crosses):
    def built(name, value, how):
        return answering(
            name, *how.get("link", ()), value=value, attributes=how.get("attributes", "")
        )

    one = package(tmp_path, "one", built("one", 1, first), mode=mode)
    two = package(tmp_path, "two", built("two", 2, then))
    site = install(tmp_path / "env", one, two)

    assert imported(site, "one", "two").stdout == ("1\n" if crosses else "2\n")
    assert [f.severity for f in collisions(two, one)] == ["error"] * crosses


def test_names_the_order_and_the_way_out(answering, tmp_path):
    one = package(tmp_path, "one", answering("one", value=1), mode=GLOBAL)
    two = package(tmp_path, "two", answering("two", value=2))
    (finding,) = collisions(one, two)

    assert finding.message.startswith("import one, then two: two/libtwo.so binds 1 symbol to one/")
    assert "RTLD_GLOBAL (one/__init__.py:2)" in finding.detail
    assert (finding.artifact, finding.related, finding.evidence) == (
        two.name,
        (one.name,),
        ("answer",),
    )
    assert str(finding.fix).startswith("import two before one")
    assert not finding.repairable
    assert imported(install(tmp_path / "env", one, two), "two", "one").stdout == "2\n"
    assert of_rule(audit([one, two]), "symbol-collision") == []
    assert collisions(one, dependencies=[two])[0].artifact == one.name


def test_a_loader_in_the_syntax_of_a_later_python_is_a_warning(answering, tmp_path):
    source = OPENS.format(file="libone.so", mode=GLOBAL) + "future syntax\n"
    one = package(tmp_path, "one", answering("one", value=1), source=source)
    (finding,) = collisions(one, package(tmp_path, "two", answering("two", value=2)))

    assert finding.severity == "warning"
    assert "one/__init__.py:2" in finding.detail


def test_no_order_helps_where_both_are_global(answering, tmp_path):
    wheels = [
        package(tmp_path, name, answering(name, value=value), mode=GLOBAL)
        for name, value in (("one", 1), ("two", 2))
    ]
    (finding,) = collisions(*wheels)

    assert "no better" in finding.detail
    assert "before" not in str(finding.fix)


def test_needed_libraries_take_part_on_both_sides(answering, tmp_path):
    ours, theirs = answering("ours", value=1), answering("theirs", value=2)
    one = package(tmp_path, "one", answering("one", ours, *ORIGIN), ours, mode=GLOBAL)
    two = package(tmp_path, "two", answering("two", theirs, *ORIGIN), theirs)
    (finding,) = collisions(one, two)

    assert imported(install(tmp_path / "env", one, two), "one", "two").stdout == "1\n"
    assert "to one/libours.so" in finding.message
    assert finding.severity == "error"


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-gnu"])
@pytest.mark.parametrize("value", [1, 2])
def test_the_same_code_is_no_finding(answering, tmp_path, target, value):
    one = package(tmp_path, "one", answering("one", value=1, target=target), mode=GLOBAL)
    two = package(tmp_path, "two", answering("two", value=value, target=target))

    assert len(collisions(one, two)) == (value != 1)


def test_the_standard_librarys_inline_code_is_no_finding(compiler, tmp_path):
    one, two = (
        compiler.hosted(f"lib{name}.so", "strings.cc", "-shared", f"-DASK=ask_{name}", *flags)
        for name, flags in (("one", ["-fstack-protector-all"]), ("two", []))
    )
    wheels = package(tmp_path, "one", one, mode=GLOBAL), package(tmp_path, "two", two)

    assert len(compiler.nm(one, "-D", "--defined-only") & compiler.nm(two, "-D")) > 20
    assert collisions(*wheels) == []


@pytest.mark.skipif(not shutil.which("g++"), reason="only GCC emits STB_GNU_UNIQUE")
def test_unique_symbols_cross_between_local_libraries(tmp_path):
    wheels = []
    for name, value in (("one", 1), ("two", 2)):
        library = tmp_path / f"lib{name}.so"
        flags = ["-shared", "-fPIC", f"-DVALUE={value}", f"-DASK=ask_{name}"]
        subprocess.run(["g++", *flags, SOURCES / "table.cc", "-o", library], check=True)
        wheels.append(package(tmp_path, name, library))
    (finding,) = collisions(*wheels)

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == "1\n"
    assert (finding.severity, finding.evidence) == ("error", ("_ZZ5tablevE5cells",))


def llvm(compiler, name, **options):
    return compiler.library(name, "registry.cc", defines=("ASK=ask_two",), **options)


def test_two_identical_llvms_crash(compiler, tmp_path):
    one = package(tmp_path, "one", llvm(compiler, "libone.so"), mode=GLOBAL)
    two = package(tmp_path, "two", llvm(compiler, "libtwo.so"))
    site = install(tmp_path / "env", one, two)
    (finding,) = collisions(one, two)

    assert imported(site, "one", "two").returncode < 0
    assert imported(site, "two", "one").returncode == 0
    assert (finding.severity, finding.count) == ("error", 2)


@pytest.mark.parametrize("name", ["libone.so", "libLLVM.so.17"])
def test_the_printed_repair_ends_the_crash(compiler, tmp_path, monkeypatch, name):
    """A shared LLVM cannot be sealed, so there the library that it would harm is."""
    one = package(tmp_path, "one", llvm(compiler, name), mode=GLOBAL)
    two = package(tmp_path, "two", llvm(compiler, "libtwo.so"))
    sealed, other = (one, two) if name == "libone.so" else (two, one)
    (finding,) = collisions(one, two)
    command = shlex.split(str(finding.fix), comments=True)
    monkeypatch.chdir(tmp_path)

    assert imported(install(tmp_path / "before", one, two), "one", "two").returncode < 0
    assert finding.repairable
    assert command[:3] == ["tvmbuild", "repair", str(sealed)]
    assert main(command[1:]) == 0
    (fixed,) = tmp_path.glob("fixed/*")
    assert imported(install(tmp_path / "after", fixed, other), "one", "two").stdout == "2\n"
    assert collisions(fixed, other) == []


def test_no_repair_is_promised_where_the_symbols_must_stay(compiler, tmp_path):
    """Each side has a second library that imports LLVM from the first."""
    wheels = []
    for name, mode in (("one", GLOBAL), ("two", LOCAL)):
        host = compiler.library(f"libhost_{name}.so", "registry.cc", defines=("ONLY_HOST",))
        plugin = compiler.library(f"lib{name}.so", "registry_user.cc", host, *ORIGIN)
        wheels.append(package(tmp_path, name, plugin, host, mode=mode))
    (finding,) = collisions(*wheels)

    assert (finding.severity, finding.repairable) == ("error", False)
    assert "tvmbuild repair" not in str(finding.fix)
    one, two = (repair(wheel, tmp_path / "fixed").wheel for wheel in wheels)
    for index, pair in enumerate([(one, wheels[1]), (wheels[0], two)]):
        assert imported(install(tmp_path / f"env{index}", *pair), "one", "two").returncode < 0


def test_a_shared_llvm_of_the_machines_takes_part(compiler, answering, tmp_path):
    shared = llvm(compiler, "libLLVM.so.17")
    user = answering("one", shared, "-rpath", str(shared.parent), value=1)
    one = package(tmp_path, "one", user, mode=GLOBAL)
    two = package(tmp_path, "two", llvm(compiler, "libtwo.so"))
    (finding,) = collisions(one, two)

    assert imported(install(tmp_path / "env", one, two), "one", "two").returncode < 0
    assert "to libLLVM.so.17" in finding.message
    assert finding.severity == "error"


def test_what_is_not_seen_to_be_loaded_is_no_error(compiler, answering, tmp_path):
    leaky, plugin = llvm(compiler, "libone.so"), llvm(compiler, "libplugin.so")
    one = package(tmp_path, "one", leaky, mode=GLOBAL)
    two = package(tmp_path, "two", answering("two", value=2), plugin)
    assert imported(install(tmp_path / "env", one, two), "one", "two").returncode == 0
    assert [finding.severity for finding in collisions(one, two)] == ["note"]

    one = package(tmp_path, "one", leaky, source="CDLL(sys.argv[1], RTLD_GLOBAL)")
    two = package(tmp_path, "two", plugin)
    assert [finding.severity for finding in collisions(one, two)] == ["warning"]


@pytest.mark.parametrize("test", ['os.getenv("ONE_GLOBAL")', 'sys.platform == "darwin"'])
def test_a_global_load_that_is_not_taken(answering, tmp_path, test):
    load = OPENS.format(file="libone.so", mode=GLOBAL).splitlines()
    source = f"{load[0]}, sys\nif {test}:\n    {load[1]}\n"
    one = package(tmp_path, "one", answering("one", value=1), source=source)
    two = package(tmp_path, "two", answering("two", value=2))

    assert imported(install(tmp_path / "env", one, two), "one", "two").stdout == "2\n"
    assert collisions(one, two) == []


def test_loose_libraries_are_taken_as_global(answering):
    (finding,) = collisions(answering("one", value=1), answering("two", value=2))

    assert finding.severity == "error"


@pytest.mark.parametrize(("target", "other"), [(MACOS, MACOS), (WINDOWS, WINDOWS), (MACOS, "")])
def test_strong_symbols_do_not_interpose_elsewhere(compiler, tmp_path, target, other):
    first = compiler.library("libone.so", "leaky.cc", target=target)
    then = compiler.library("libtwo.so", "leaky.cc", **({"target": other} if other else {}))
    wheels = package(tmp_path, "one", first, mode=GLOBAL), package(tmp_path, "two", then)

    assert collisions(*wheels) == []
