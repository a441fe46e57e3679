import pytest

from tests.compiling import WINDOWS
from tvmbuild import binary


@pytest.mark.parametrize(
    ("target", "arch", "bits"),
    [
        (WINDOWS, "x86_64", 64),
        ("i686-pc-windows-msvc", "i686", 32),
        ("aarch64-pc-windows-msvc", "aarch64", 64),
    ],
)
def test_exports_and_imports(compiler, target, arch, bits):
    supplier = compiler.library("supplier.dll", "supplier.c", target=target)
    path = compiler.library("user.pyd", "user.c", supplier.with_suffix(".lib"), target=target)
    (facts,) = binary.read(path.read_bytes())

    assert (facts.format, facts.kind, facts.arch, facts.bits) == ("pe", "library", arch, bits)
    assert (facts.soname, facts.needed) == ("user.pyd", ("supplier.dll",))
    assert [symbol.name for symbol in facts.exports] == ["PyInit_user"]
    assert [(s.name, s.library) for s in facts.imports] == [("supplied", "supplier.dll")]


def test_delay_loaded_library_is_optional(compiler):
    supplier = compiler.library("supplier.dll", "supplier.c", target=WINDOWS)
    link = ("/delayload:supplier.dll", "/alternatename:__delayLoadHelper2=PyInit_user")
    path = compiler.library(
        "user.pyd", "user.c", supplier.with_suffix(".lib"), *link, target=WINDOWS
    )
    (facts,) = binary.read(path.read_bytes())

    assert (facts.needed, facts.optional) == ((), ("supplier.dll",))


def test_a_large_export_table_is_read_to_its_end(compiler, tmp_path):
    names = {f"alias{number}" for number in range(10_000)}
    definition = tmp_path / "many.def"
    definition.write_text("EXPORTS\n" + "".join(f"{name}=supplied\n" for name in names))
    link = (f"/def:{definition}", "/noimplib")
    path = compiler.library("many.dll", "supplier.c", *link, target=WINDOWS)
    (facts,) = binary.read(path.read_bytes())

    assert {symbol.name for symbol in facts.exports} == names | {"supplied"}
