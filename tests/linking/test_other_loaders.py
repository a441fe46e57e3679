"""Where the loader looks beyond the packages, and where musl and dyld differ from glibc.

glibc is the control of its own cases. Those of musl and dyld follow their source code.
"""

import shutil
import subprocess
import time

import pytest

from tests.audit.packages import OPENS, executed, install, of_rule, package
from tests.auditing import audit
from tests.compiling import MACOS
from tests.wheels import MANYLINUX
from tvmbuild.pysource.loads import Tree, find_loads

MUSL, MAC = "py3-none-musllinux_1_2_x86_64", "py3-none-macosx_11_0_arm64"
ASK = "int supplied(void); int ask_two(void) { return supplied(); }"


@pytest.fixture
def supplier(compiler):
    return compiler.library("libsupplier.so", "supplier.c")


@pytest.fixture
def user(compiler, supplier):
    return lambda *link: compiler.library("libtwo.so", compiler.snippet(ASK), supplier, *link)


def is_missing(*wheels, **options):
    found = of_rule(audit(wheels, **options), "missing-library")
    return any(finding.severity == "error" for finding in found)


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "aarch64-linux-gnu"])
def test_a_library_for_another_processor_is_passed_over(
    compiler, user, tmp_path, monkeypatch, target
):
    there = compiler.library("libsupplier.so", "supplier.c", target=target)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(there.parent), prepend=":")
    site = install(tmp_path / "env", package(tmp_path, "two", user()))

    fails = executed(site, "import two").returncode != 0
    assert is_missing(environment=tmp_path / "env") == fails == target.startswith("aarch64")


@pytest.mark.parametrize("tags", ["--disable-new-dtags", "--enable-new-dtags"])
def test_the_interpreters_rpath_serves_every_library(compiler, supplier, user, tmp_path, tags):
    text = "#include <dlfcn.h>\nint main(int n, char **v) { return !dlopen(v[1], RTLD_NOW); }"
    flags = ("-ldl", f"-Wl,{tags},-rpath,$ORIGIN/../lib")
    program = compiler.hosted("python3", str(compiler.snippet(text)), *flags)
    site = install(tmp_path / "env", package(tmp_path, "two", user()))
    (tmp_path / "env/bin").mkdir()
    for path, folder in ((program, "bin"), (supplier, "lib")):
        shutil.copy(path, tmp_path / "env" / folder)

    fails = subprocess.run([tmp_path / "env/bin/python3", site / "two/libtwo.so"]).returncode != 0
    assert is_missing(environment=tmp_path / "env") == fails == ("enable" in tags)


@pytest.mark.parametrize("soname", [True, False])
def test_a_preloaded_library_answers_only_by_its_soname(compiler, user, tmp_path, soname):
    path, flags = tmp_path / "libsupplier.so", ["-soname=libsupplier.so"] * soname
    compiler.run("ld.lld", "-shared", *flags, compiler.object("supplier.c"), "-o", path)
    source = "import one\n" + OPENS.format(file="libtwo.so", mode=0)
    one = package(tmp_path, "one", path)
    two = package(tmp_path, "two", user(), source=source, requires=["one"])

    fails = executed(install(tmp_path / "env", one, two), "import two").returncode != 0
    assert is_missing(one, two, together=True) == fails == (not soname)


@pytest.mark.parametrize("resolve", ["realpath", "abspath"])
def test_a_link_into_a_store_moves_the_origin(supplier, user, tmp_path, resolve):
    source = f"import ctypes, os\nctypes.CDLL(os.path.{resolve}(__path__[0] + '/libtwo.so'))"
    one = package(tmp_path, "one", supplier, source="#")
    two = package(
        tmp_path, "two", user("-rpath", "$ORIGIN/../one"), source=source, requires=["one"]
    )
    site = install(tmp_path / "env", one, two)
    (tmp_path / "store").mkdir()
    (link := site / "two/libtwo.so").symlink_to(link.rename(tmp_path / "store/libtwo.so"))

    fails = executed(site, "import two").returncode != 0
    assert is_missing(environment=tmp_path / "env") == fails == (resolve == "realpath")


@pytest.mark.parametrize("tag", [MANYLINUX, MUSL])
def test_musl_ignores_the_soname_of_a_preloaded_library(supplier, user, tmp_path, tag):
    source = "".join(OPENS.format(file=file, mode=0) for file in ("libsupplier.so", "libtwo.so"))

    assert is_missing(package(tmp_path, "two", user(), supplier, source=source, tag=tag)) == (
        tag == MUSL
    )


@pytest.mark.parametrize("tag", [MANYLINUX, MUSL])
def test_musl_hands_down_a_runpath(compiler, supplier, user, tmp_path, tag):
    top = compiler.library(
        "libtop.so", "kinds.c", user(), "--enable-new-dtags", "-rpath", "$ORIGIN"
    )

    assert is_missing(package(tmp_path, "two", top, user(), supplier, tag=tag)) == (tag != MUSL)


@pytest.mark.parametrize(("mode", "shared"), [("os.RTLD_LOCAL", False), ("os.RTLD_NOW", True)])
def test_dyld_shares_weak_definitions_unless_an_image_is_hidden(compiler, tmp_path, mode, shared):
    def built(name, value):
        copy = "namespace llvm { __attribute__((weak)) int f%d() { return %d; } }"
        text = "".join(copy % (number, value) for number in range(60))
        library = compiler.library(f"lib{name}.dylib", compiler.snippet(text, ".cc"), target=MACOS)
        return package(tmp_path, name, library, mode=mode, tag=MAC)

    found = of_rule(audit([built("one", 1), built("two", 2)], together=True), "symbol-collision")
    assert bool(found) == shared


@pytest.mark.parametrize("start", ["@rpath", "@loader_path"])
def test_dyld_reuses_only_an_rpath_name(compiler, tmp_path, start):
    def built(name, source):
        identity = ("-install_name", f"{start}/libcore.dylib")
        core = compiler.library("libcore.dylib", source, *identity, target=MACOS)
        top = compiler.library(
            f"{name}.so", "kinds.c", core, "-rpath", "@loader_path", target=MACOS
        )
        return package(tmp_path, name, top, core, tag=MAC)

    result = audit([built("one", "supplier.c"), built("two", "user.c")], together=True)
    assert bool(of_rule(result, "duplicate-library")) == (start == "@rpath")


def test_the_time_is_linear_in_the_number_of_load_sites():
    def seconds(count):
        site = "path = __path__[0] + '/lib.so'\nctypes.CDLL(path, ctypes.RTLD_GLOBAL)\n"
        sources = {"a/__init__.py": f"import ctypes\n{site * count}".encode()}
        started = time.process_time()
        assert find_loads(Tree(sources, ["a/lib.so"], ["a/lib.so"], [], "elf"))
        return time.process_time() - started

    assert seconds(3000) < 30 * seconds(300)
