"""Sealing, judged by glibc's loader and by llvm-readelf."""

import shutil
import signal
import subprocess

import pytest

from tests.auditing import audit
from tests.compiling import MACOS
from tests.repair.conftest import SOURCES, load
from tests.wheels import make_wheel
from tvmbuild.errors import UsageError
from tvmbuild.repair import RefusalError, repair

ROUTES = [
    "by_function",
    "by_variable",
    "by_thread_local",
    "by_plain_global",
    "by_other_namespace",
    "by_c_api",
    "by_vtable",
    "by_unique",
]
TRAPS = (-signal.SIGILL, -signal.SIGTRAP)
RELEASE, TABLE, SPARE = "_ZN4llvm7releaseEv", "_ZN4llvm5tableE", "_ZN4llvm5spareEv"
BESIDE = ("-rpath", "$ORIGIN")


@pytest.fixture
def plugin(compiler, with_llvm):
    return compiler.library("libplugin.so", SOURCES / "plugin.cc", with_llvm(1), *BESIDE)


@pytest.mark.parametrize("route", ROUTES)
def test_a_sealed_library_neither_lends_nor_borrows(repaired, with_llvm, route):
    case, other = repaired({"lib1.so": with_llvm(1)}), with_llvm(2)

    def both_orders(folder):
        ours, call = folder / "lib1.so", f"call:{route}"
        return [
            load(f"global:{first}", call, f"local:{second}", call)
            for first, second in ((ours, other), (other, ours))
        ]

    assert all(status in TRAPS for status, _ in both_orders(case.before))
    assert both_orders(case.after) == [(0, [1, 2]), (0, [2, 1])]


def test_entry_points_slots_and_tvm_stay(repaired, with_llvm, visibility):
    case = repaired({"lib1.so": with_llvm(1)})
    visible = {name for name, how in visibility(case.after / "lib1.so").items() if how != "HIDDEN"}

    assert visible == {
        *ROUTES,
        *("PyInit_native", "__tvm_ffi_main", "__tvm_ffi__library_ctx", "mlirGetPassPluginInfo"),
        *("__TVMBackendParallelLaunch", "_ZN3tvm7codegen5buildEv"),
    }
    assert case.outcome.audit.findings == ()


@pytest.mark.parametrize(
    ("target", "link"),
    [
        ("aarch64-linux-gnu", ()),
        ("i686-linux-gnu", ()),
        ("powerpc64le-linux-gnu", ()),
        ("powerpc64-linux-gnu", ()),
        ("x86_64-linux-gnu", ("--hash-style=sysv",)),
        ("x86_64-linux-gnu", ("--version-script", SOURCES / "versions.map")),
    ],
)
def test_only_visibility_changes(repaired, with_llvm, visibility, target, link):
    library = with_llvm(1, "-z", "now", *link, target=target)
    case = repaired({"lib1.so": library}, skip=["graft"])
    before, after = library.read_bytes(), (case.after / "lib1.so").read_bytes()
    hidden = [name for name, how in visibility(case.after / "lib1.so").items() if how == "HIDDEN"]
    flipped = sorted(old ^ new for old, new in zip(before, after, strict=True) if old != new)

    assert {RELEASE, "EmitBBHash"} < set(hidden)
    assert flipped == [2] * len(hidden) + [8]  # STV_HIDDEN for each, and DF_1_NODELETE


def test_a_library_with_no_section_table(compiler, repaired, with_llvm, tmp_path):
    compiler.run("llvm-objcopy", "--strip-sections", with_llvm(1), tmp_path / "bare")
    ours = repaired({"lib1.so": tmp_path / "bare"}).after / "lib1.so"

    assert load(f"global:{with_llvm(2)}", f"local:{ours}", "call:by_function") == (0, [1])


@pytest.mark.parametrize("link", [("-z", "now"), ()], ids=["flags", "relocation-count"])
def test_hiding_unique_symbols_does_not_let_dlclose_unload(compiler, repaired, link):
    flags = ("-shared", "-nostdlib++", "-fno-rtti", "-DRELEASE=1", *link)
    case = repaired({"lib1.so": compiler.hosted("lib1.so", str(SOURCES / "compiler.cc"), *flags)})
    plain = compiler.library("libz.so", SOURCES / "zlib_like.c")

    assert load(f"local:{plain}", "reload:")[0] == 1
    for folder in (case.before, case.after):
        assert load(f"local:{folder}/lib1.so", "reload:", "call:by_vtable") == (0, [1])


def test_what_a_sibling_imports_is_protected(repaired, with_llvm, plugin, visibility):
    case = repaired({"lib1.so": with_llvm(1), "libplugin.so": plugin})
    ours, found = case.after / "lib1.so", visibility(case.after / "lib1.so")

    assert (found[RELEASE], found[SPARE]) == ("PROTECTED", "HIDDEN")
    assert load(f"local:{case.after}/libplugin.so", "call:plugin") == (0, [1])
    assert load(f"global:{with_llvm(2)}", f"local:{ours}", "call:by_function") == (0, [1])
    (left,) = case.outcome.audit.findings
    assert (left.severity, left.count, left.repairable) == ("warning", 1, False)


def test_a_protected_llvm_that_is_loaded_globally_still_fails(repaired, with_llvm, plugin):
    source = "import ctypes\nctypes.CDLL('lib1.so', ctypes.RTLD_GLOBAL)\n"
    case = repaired({"lib1.so": with_llvm(1), "libplugin.so": plugin, "demo.py": source})
    steps = (f"global:{case.after}/lib1.so", f"local:{with_llvm(2)}", "call:by_function")

    assert load(*steps)[0] in TRAPS
    assert case.outcome.exit_status() == 1


def test_a_neighbour_keeps_its_imports(repaired, with_llvm, plugin, tmp_path):
    downstream = make_wheel(tmp_path, {"libplugin.so": plugin}, name="downstream")

    def use(**options):
        case = repaired({"lib1.so": with_llvm(1)}, **options)
        again = repair(case.outcome.wheel, None)
        assert again.changes is None
        return load(f"global:{case.after}/lib1.so", f"local:{plugin}", "call:plugin")

    assert use() == (1, [])
    assert use(neighbours=[downstream]) == (0, [1])


def test_an_import_from_one_llvm_keeps_nothing_of_another(repaired, with_llvm, plugin, visibility):
    case = repaired({"lib1.so": with_llvm(1), "lib2.so": with_llvm(2), "libplugin.so": plugin})
    second = visibility(case.after / "lib2.so")

    assert second[RELEASE] == "HIDDEN"


@pytest.mark.parametrize("pattern", [SPARE, "_ZN4llvm5sp*", "llvm::spare", "llvm::sp*()"])
def test_keep(repaired, with_llvm, pattern):
    ours = repaired({"lib1.so": with_llvm(1)}, keep=[pattern]).after / "lib1.so"

    assert load(f"local:{ours}", f"call:{SPARE}", f"call:{RELEASE}") == (1, [0])


def test_a_pattern_that_keeps_nothing_is_an_error(repaired, with_llvm):
    with pytest.raises(UsageError, match="--keep LLVMGetRelase matches no export"):
        repaired({"lib1.so": with_llvm(1)}, keep=["LLVMGetRelase"])


@pytest.mark.parametrize(
    ("source", "kept"),
    [
        ("lib.LLVMGetRelease()", "LLVMGetRelease"),
        ("lib['LLVMGetRelease']", "LLVMGetRelease"),
        ("ctypes.c_int.in_dll(lib, 'EmitBBHash')", "EmitBBHash"),
        ("ffi.cdef('int LLVMGetRelease(void);')", "LLVMGetRelease"),
        ("getattr(lib, f'LLVMInitialize{arch}Target')", "LLVMInitializeX86Target"),
        ("print lib.LLVMGetRelease()", "LLVMGetRelease"),
        ("# LLVMGetRelease\n'''Unlike LLVMGetRelease().'''", None),
    ],
)
def test_names_in_python_source(repaired, with_llvm, visibility, source, kept):
    sources = {"base.py": "import ctypes", "use.py": "\ufeff" + source.replace("\n", "\r\n")}
    found = visibility(repaired({"lib1.so": with_llvm(1), **sources}).after / "lib1.so")

    assert [name for name, how in found.items() if how == "PROTECTED"] == [kept] * bool(kept)


def test_a_static_c_library_is_hidden_and_the_api_is_not(compiler, repaired, visibility):
    library = compiler.library("libx.so", SOURCES / "zlib_like.c")
    case = repaired({"libx.so": library, "x.py": "import ctypes, zlib\nzlib.inflate(lib.crc32_z)"})

    assert visibility(case.after / "libx.so") == {
        "inflate": "HIDDEN",
        "inflateEnd": "HIDDEN",
        "crc32_z": "PROTECTED",
        "own_api": "DEFAULT",
    }


def test_a_copy_relocation_stays_one_variable(compiler, repaired, with_llvm, visibility):
    flags = ("-DPROGRAM", "-fno-pic", "-no-pie", "-nostdlib++", with_llvm(1), "-Wl,-rpath,$ORIGIN")
    program = compiler.hosted("program", str(SOURCES / "plugin.cc"), *flags)
    case = repaired({"lib1.so": with_llvm(1), "program": program})

    assert "_COPY" in compiler.run("llvm-readelf", "--relocations", program)
    assert visibility(case.after / "lib1.so")[TABLE] == "DEFAULT"
    for folder in (case.before, case.after):
        (folder / "program").chmod(0o755)
        assert subprocess.run([folder / "program"]).returncode in TRAPS


def test_an_inline_variable_stays_shared(compiler, repaired, visibility):
    base = compiler.library("libbase.so", SOURCES / "counter.cc", defines=("BASE",))
    top = compiler.library("libtop.so", SOURCES / "counter.cc", base, *BESIDE)
    case = repaired({"libbase.so": base, "libtop.so": top})
    alone = repaired({"libbase.so": base}).after / "libbase.so"

    assert visibility(case.after / "libtop.so")["_ZN4llvm7counterEv"] == "HIDDEN"
    assert load(f"local:{case.after}/libtop.so", "call:count_twice") == (0, [2])
    assert not any(finding.repairable for finding in case.outcome.audit.findings)
    assert load(f"global:{alone}", f"local:{top}", "call:count_twice") == (0, [1])


def test_inline_tvm_ffi_is_hidden(compiler, repaired, visibility):
    old, new = (
        compiler.library(f"lib{size}.so", SOURCES / "deleter.cc", defines=(f"CELL={size}",))
        for size in (56, 72)
    )
    case = repaired({"lib56.so": old})

    def then_new(folder):
        return load(f"global:{folder}/lib56.so", f"local:{new}", "call:release_error")

    assert then_new(case.before)[0] in TRAPS
    assert then_new(case.after) == (0, [72])
    assert visibility(case.after / "lib56.so")["_ZN3tvm3ffi9extension3apiEv"] == "DEFAULT"


@pytest.fixture
def exceptions(compiler):
    source = str(SOURCES / "exceptions.cc")
    thrower = compiler.hosted("libthrower.so", source, "-shared", "-static-libstdc++", "-DTHROWER")
    link = ("-Wl,-rpath,$ORIGIN", f"-L{thrower.parent}", "-lthrower")

    def members(*flags):
        catcher = compiler.hosted("libcatcher.so", source, "-shared", *flags, *link)
        return {"libthrower.so": thrower, "libcatcher.so": catcher}

    return members


def test_two_libraries_that_run_on_one_cxx_runtime_keep_it(repaired, exceptions, visibility):
    case = repaired(exceptions("-nostdlib++", "-l:libstdc++.a"))
    found = visibility(case.after / "libthrower.so")

    assert (found["__cxa_throw"], found["_ZTIN4llvm7FailureE"]) == ("DEFAULT", "DEFAULT")
    assert load(f"local:{case.after}/libcatcher.so", "call:caught") == (0, [40])
    assert "run on one copy" in case.outcome.notes[0]


@pytest.mark.skipif(not shutil.which("g++"), reason="the locked libstdc++ does not show the crash")
def test_an_empty_string_of_the_old_abi_crosses_too(repaired, tmp_path):
    def build(name, *more):
        flags = ("-shared", "-fPIC", "-static-libstdc++", "-D_GLIBCXX_USE_CXX11_ABI=0", *more)
        subprocess.run(["g++", *flags, SOURCES / "strings.cc", "-o", tmp_path / name], check=True)
        return tmp_path / name

    user, maker = build("libuser.so"), build("libmaker.so", "-DMAKER")
    sealed = build("libsealed.so", "-DMAKER", "-Wl,--exclude-libs,ALL")
    case = repaired({"libmaker.so": maker}, skip=["graft"])

    assert load(f"global:{sealed}", f"local:{user}", "call:use")[0] < 0
    assert load(f"global:{case.after}/libmaker.so", f"local:{user}", "call:use") == (0, [0])


def test_a_borrowed_cxx_runtime_is_left_whole_and_said_to_be(repaired, exceptions, visibility):
    case = repaired(exceptions("-nostdlib++"))
    (left,) = [f for f in case.outcome.audit.findings if f.rule == "runtime-export"]

    assert visibility(case.after / "libthrower.so")["__cxa_throw"] == "DEFAULT"
    assert "libcatcher.so has none of its own" in case.outcome.notes[0]
    assert (left.repairable, case.outcome.exit_status()) == (False, 1)
    assert load(f"local:{case.after}/libcatcher.so", "call:caught") == (0, [40])


@pytest.mark.parametrize("kind", ["Mach-O", "musl", "shared LLVM"])
def test_what_cannot_be_sealed_is_refused(compiler, with_llvm, tmp_path, kind):
    if kind == "Mach-O":
        members = {"libx.dylib": compiler.library("libx.dylib", "leaky.cc", target=MACOS)}
        tag, reason = "py3-none-macosx_11_0_arm64", "only ELF"
    elif kind == "musl":
        members = {"lib1.so": with_llvm(1, compiler.library("libc.musl-x86_64.so.1", "supplier.c"))}
        tag, reason = "py3-none-musllinux_1_2_x86_64", "only glibc"
    else:
        members = {"libLLVM.so.19.1": with_llvm(1)}
        tag, reason = "py3-none-manylinux_2_28_x86_64", "its purpose"
    wheel = make_wheel(tmp_path, members, tag=tag)

    with pytest.raises(RefusalError, match=reason) as refusal:
        repair(wheel, tmp_path / "out")
    assert "rebuild it" in refusal.value.remedy
    assert not (tmp_path / "out").exists()
    assert "tvmbuild repair" not in str(audit([wheel]).findings[0].fix)
