import pytest

from tests.auditing import audit
from tests.compiling import LINUX, MACOS, SOURCES, WINDOWS
from tvmbuild.linking.families.llvm import FEW

GLOBAL = 'import ctypes\nctypes.CDLL("{}", ctypes.RTLD_GLOBAL)\n'


@pytest.mark.parametrize(
    ("target", "severity", "count"),
    [
        (LINUX, "error", 5),
        ("powerpc-linux-gnu", "error", 5),
        (MACOS, "error", 5),
        (WINDOWS, "note", 3),
    ],
)
def test_only_what_llvm_owns_is_counted(compiler, findings, target, severity, count):
    library = compiler.library("x.so", "leaky.cc", target=target)
    (finding,) = findings("llvm-export", {"demo/data.bin": library})

    assert (finding.severity, finding.member, finding.count) == (severity, "demo/data.bin", count)


@pytest.mark.parametrize(
    ("target", "link"),
    [
        (LINUX, (f"--version-script={SOURCES / 'sealed.map'}",)),
        (MACOS, ("-exported_symbols_list", SOURCES / "sealed.exports")),
    ],
)
def test_the_fix_that_is_given_works(compiler, findings, target, link):
    (finding,) = findings(
        "llvm-export", {"x.so": compiler.library("x.so", "leaky.cc", target=target)}
    )
    sealed = compiler.library("x.so", "leaky.cc", *link, target=target)

    assert link[0].partition("=")[0] in str(finding.fix)
    assert findings("llvm-export", {"x.so": sealed}) == []


@pytest.mark.parametrize(("copies", "severity"), [(FEW, "warning"), (FEW + 1, "error")])
def test_a_few_weak_copies_are_a_warning(compiler, findings, copies, severity):
    library = compiler.library("x.so", "leaky.cc", defines=("INLINE_ONLY", f"COPIES={copies}"))
    (finding,) = findings("llvm-export", {"x.so": library})

    assert (finding.severity, finding.count) == (severity, copies)


def test_a_universal_file_is_one_finding_for_its_worst_part(compiler, findings, tmp_path):
    mild = compiler.library(
        "x.so", "leaky.cc", target="x86_64-apple-macos11", defines=("INLINE_ONLY",)
    )
    leaky = compiler.library("x.so", "leaky.cc", target=MACOS)
    compiler.run("llvm-lipo", "-create", mild, leaky, "-output", tmp_path / "both")
    (finding,) = findings("llvm-export", {"x.so": tmp_path / "both"})

    assert (finding.severity, finding.count) == ("error", 5)


@pytest.mark.parametrize(
    ("source", "account"),
    [
        (GLOBAL.format("libx.so"), "It is loaded RTLD_GLOBAL (demo/__init__.py:2)"),
        (GLOBAL.format("user.so"), "comes in with demo/user.so, which is loaded RTLD_GLOBAL"),
        ('CDLL("libx.so")', "It is loaded RTLD_LOCAL (demo/__init__.py:1)"),
        ("CDLL(find(), RTLD_GLOBAL)", "It may be loaded RTLD_GLOBAL: the path comes from find"),
        ("# RTLD_GLOBAL", "No Python source in the wheel loads it RTLD_GLOBAL"),
    ],
)
def test_says_how_the_library_is_loaded(compiler, findings, source, account):
    library = compiler.library("libx.so", "leaky.cc")
    user = compiler.library("user.so", "user.c", library)
    members = {"demo/libx.so": library, "demo/user.so": user, "demo/__init__.py": source}

    assert account in findings("llvm-export", members)[0].detail


def test_an_executable_leaks_only_what_it_exports(compiler):
    plain = compiler.hosted("program", "program.c", "-pie")
    exporting = compiler.hosted("program", "program.c", "-rdynamic")

    assert audit([plain]).findings == ()
    assert [finding.evidence for finding in audit([exporting]).findings] == [("LLVMContextCreate",)]


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("libLLVM.so.19.1", LINUX, 1),
        ("libLLVM-17-0a1b2c3d.so", LINUX, 1),
        ("libLLVMSupport.so", LINUX, 1),
        ("libLLVM.dylib", MACOS, 1),
        ("LLVM-C.dll", WINDOWS, 1),
        ("libllvmlite.so", LINUX, 0),
    ],
)
def test_shared_llvm(compiler, findings, name, target, expected):
    supplier = compiler.library(name, "supplier.c", target=target)
    link = supplier.with_suffix(".lib") if target == WINDOWS else supplier
    found = findings(
        "llvm-dynamic", {"u.so": compiler.library("u.so", "user.c", link, target=target)}
    )

    assert [(f.severity, name in f.message) for f in found] == [("error", True)] * expected
