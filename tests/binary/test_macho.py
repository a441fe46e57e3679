import pytest

from tests.compiling import MACOS, SOURCES
from tvmbuild import binary

INTEL = "x86_64-apple-macos11"


@pytest.mark.parametrize("fixups", ["-fixup_chains", "-no_fixup_chains"])
def test_agrees_with_llvm_nm(compiler, fixups):
    supplier = compiler.library("libsupplier.dylib", "supplier.c", target=MACOS)
    link = (supplier, fixups, "-rpath", "@loader_path")
    path = compiler.library("libk.dylib", "kinds.c", *link, target=MACOS)
    (facts,) = binary.read(path.read_bytes())
    exports = {symbol.name: symbol for symbol in facts.exports}

    assert (facts.format, facts.kind, facts.arch) == ("macho", "library", "aarch64")
    assert {f"_{name}" for name in exports} == compiler.nm(path, "-g", "--defined-only")
    assert {s.name for s in facts.imports} == {n.removeprefix("_") for n in compiler.nm(path, "-u")}
    assert (facts.soname, facts.rpath) == ("@rpath/libk.dylib", ("@loader_path",))
    assert (facts.needed, facts.minimum_os) == (("@rpath/libsupplier.dylib",), (11, 0))
    assert {s.name for s in facts.imports if s.library in facts.needed} == {"supplied"}
    assert {s.name for s in facts.exports if s.binding == "weak"} == {"replaceable"}
    assert path.read_bytes()[facts.offset_of(exports["table"].address)] == 1


def test_exports_come_from_the_trie_when_the_symbol_table_is_stripped(compiler, tmp_path):
    link = ("-exported_symbols_list", SOURCES / "sealed.exports")
    path = compiler.library("libk.dylib", "kinds.c", *link, target=MACOS)
    compiler.run("llvm-objcopy", "--strip-all", path, tmp_path / "bare")
    (facts,) = binary.read((tmp_path / "bare").read_bytes())

    assert [symbol.name for symbol in facts.exports] == ["entry"]


def test_weak_library_is_optional(compiler):
    supplier = compiler.library("libsupplier.dylib", "supplier.c", target=MACOS)
    path = compiler.library("user.so", "user.c", "-weak_library", supplier, target=MACOS)
    (facts,) = binary.read(path.read_bytes())

    assert (facts.needed, facts.optional) == ((), ("@rpath/libsupplier.dylib",))


@pytest.mark.parametrize("flags", [(), ("-fat64",)])
def test_universal(compiler, tmp_path, flags):
    thin = [compiler.library("libk.dylib", "kinds.c", target=target) for target in (INTEL, MACOS)]
    compiler.run("llvm-lipo", "-create", *flags, *thin, "-output", tmp_path / "both")
    image = (tmp_path / "both").read_bytes()
    parts = {facts.part: facts for facts in binary.read(image)}

    assert parts.keys() == {"x86_64", "aarch64"}
    for facts in parts.values():
        table = next(symbol for symbol in facts.exports if symbol.name == "table")
        assert image[facts.offset_of(table.address)] == 1


def test_32_bit_object(compiler):
    path = compiler.object("kinds.c", target="i386-apple-macos10.13")
    (facts,) = binary.read(path.read_bytes())

    assert (facts.kind, facts.bits) == ("object", 32)
    assert [symbol.name for symbol in facts.hidden] == ["secret"]
    assert {symbol.name for symbol in facts.exports} == {"table", "replaceable", "called", "entry"}
