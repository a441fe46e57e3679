import pytest

from tests.compiling import SOURCES
from tvmbuild import binary

MACHINES = {
    "x86_64-linux-gnu": ("x86_64", 64, "little"),
    "i686-linux-gnu": ("i686", 32, "little"),
    "armv7-linux-gnueabihf": ("armv7l", 32, "little"),
    "aarch64-linux-gnu": ("aarch64", 64, "little"),
    "powerpc-linux-gnu": ("ppc", 32, "big"),
    "powerpc64-linux-gnu": ("ppc64", 64, "big"),
    "powerpc64le-linux-gnu": ("ppc64le", 64, "little"),
    "s390x-linux-gnu": ("s390x", 64, "big"),
}


def read(path):
    (facts,) = binary.read(path.read_bytes())
    return facts


def by_name(symbols):
    return {symbol.name: symbol for symbol in symbols}


@pytest.mark.parametrize("hash_style", ["gnu", "sysv"])
@pytest.mark.parametrize("target", MACHINES)
def test_agrees_with_llvm_nm(compiler, target, hash_style):
    path = compiler.library("libk.so", "kinds.c", f"--hash-style={hash_style}", target=target)
    facts = read(path)

    assert (facts.arch, facts.bits, facts.byte_order) == MACHINES[target]
    assert (facts.format, facts.kind, facts.soname) == ("elf", "library", "libk.so")
    assert by_name(facts.exports).keys() == compiler.nm(path, "-D", "--defined-only")
    assert by_name(facts.imports).keys() == compiler.nm(path, "-D", "--undefined-only")
    relocated = {symbol.name for symbol in facts.exports if symbol.relocated}
    assert relocated == {"called", "replaceable", "table"}


def test_section_headers_are_not_needed(compiler, tmp_path):
    path = compiler.library("libk.so", "kinds.c")
    compiler.run("llvm-objcopy", "--strip-sections", path, tmp_path / "bare")
    bare, whole = read(tmp_path / "bare"), read(path)

    assert b".dynsym" not in (tmp_path / "bare").read_bytes()
    assert (bare.exports, bare.imports) == (whole.exports, whole.imports)


def test_symbol_attributes(compiler):
    path = compiler.library("libk.so", "kinds.c")
    facts = read(path)
    exports, imports = by_name(facts.exports), by_name(facts.imports)

    assert (exports["table"].type, exports["table"].size) == ("data", 20)
    assert path.read_bytes()[facts.offset_of(exports["table"].address)] == 1
    assert (exports["replaceable"].type, exports["replaceable"].binding) == ("function", "weak")
    assert exports["guarded"].visibility == "protected"
    assert exports["per_thread"].type == "tls"
    assert (imports["maybe"].binding, imports["supplied"].binding) == ("weak", "global")
    assert "secret" not in exports


def test_symbolic_library_relocates_none_of_its_own(compiler):
    facts = read(compiler.library("libk.so", "kinds.c", "-Bsymbolic", "-z", "now"))

    assert facts.symbolic
    assert facts.bind_now
    assert not any(symbol.relocated for symbol in facts.exports)


@pytest.mark.parametrize(("flag", "field"), [("enable", "runpath"), ("disable", "rpath")])
def test_needed_and_run_paths(compiler, flag, field):
    supplier = compiler.library("libsupplier.so", "supplier.c")
    flags = (f"--{flag}-new-dtags", "-rpath", "$ORIGIN:/opt/lib")
    facts = read(compiler.library("user.so", "user.c", supplier, *flags))

    assert facts.needed == ("libsupplier.so",)
    assert getattr(facts, field) == facts.rpath + facts.runpath == ("$ORIGIN", "/opt/lib")


@pytest.mark.parametrize("linker", ["lld", "bfd"])
def test_symbol_versions(compiler, linker):
    script = f"-Wl,--version-script={SOURCES / 'versioned.map'},-soname,libv.so"
    supplier = compiler.hosted("libv.so", "versioned.c", "-shared", f"-fuse-ld={linker}", script)
    user = read(compiler.library("user.so", "user.c", supplier))

    versions = {(s.name, s.version, s.default_version) for s in read(supplier).exports}
    assert versions == {("supplied", "V1", False), ("supplied", "V2", True)}
    assert [(s.name, s.version, s.library) for s in user.imports] == [("supplied", "V2", "libv.so")]
    assert user.versions_needed == (("libv.so", "V2"),)


def test_imports_of_a_library_that_exports_nothing(compiler):
    flags = ("-shared", "-nostdlib", "-fvisibility=hidden", "-fuse-ld=bfd", "-Wl,--hash-style=gnu")
    facts = read(compiler.hosted("user.so", "user.c", *flags))

    assert (tuple(facts.exports), list(by_name(facts.imports))) == ((), ["supplied"])


@pytest.mark.parametrize("flag", ["-pie", "-no-pie", "-static"])
def test_executables(compiler, flag):
    assert read(compiler.hosted("program", "program.c", flag)).kind == "executable"


def test_debug_file_is_not_a_library(compiler, tmp_path):
    library = compiler.library("libk.so", "kinds.c")
    compiler.run("llvm-objcopy", "--only-keep-debug", library, tmp_path / "libk.debug")
    facts = read(tmp_path / "libk.debug")

    assert (facts.kind, tuple(facts.exports)) == ("object", ())


@pytest.mark.parametrize("target", ["x86_64-linux-gnu", "powerpc-linux-gnu"])
def test_object(compiler, target):
    path = compiler.object("kinds.c", target=target)
    facts = read(path)

    assert (facts.kind, list(by_name(facts.hidden))) == ("object", ["secret"])
    defined = by_name((*facts.exports, *facts.hidden))
    assert defined.keys() == compiler.nm(path, "--extern-only", "--defined-only")
