"""What is generated must be read back: symbols through real linkers, and names by the grammar."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiling import LINUX, MACOS, WINDOWS
from tvmbuild import binary
from tvmbuild.binary.mangling import demangle, owned_by, owner

SEEDED = settings(derandomize=True, database=None, deadline=None)

# Few letters, so that names share the prefixes and suffixes that tries and string tables merge.
SYMBOLS = st.dictionaries(
    st.text("ab_1", min_size=1, max_size=9).map("s{}".format),
    st.sampled_from(["global", "weak", "hidden"]),
    min_size=1,
    max_size=40,
)


@pytest.mark.parametrize("target", [LINUX, "powerpc-linux-gnu", MACOS, WINDOWS])
@settings(SEEDED, max_examples=6)
@given(symbols=SYMBOLS)
def test_a_library_exports_what_its_source_does(compiler, tmp_path_factory, target, symbols):
    on_windows = target == WINDOWS
    exported = "__declspec(dllexport)" if on_windows else ""
    attributes = {
        "global": exported,
        "weak": exported or "__attribute__((weak))",
        "hidden": "" if on_windows else '__attribute__((visibility("hidden")))',
    }
    source = tmp_path_factory.mktemp("generated") / "symbols.c"
    source.write_text("".join(f"{attributes[how]} int {s} = 1;\n" for s, how in symbols.items()))
    (facts,) = binary.read(compiler.library("x.so", str(source), target=target).read_bytes())

    assert {symbol.name: symbol.binding for symbol in facts.exports} == {
        name: "global" if on_windows else how for name, how in symbols.items() if how != "hidden"
    }


SCOPES = st.lists(
    st.sampled_from(["llvm", "mlir", "tvm", "llvmx", "x4llvm", "St", "N4llvm"])
    | st.text("lvmNE4", min_size=1, max_size=12).map("a{}".format),
    min_size=2,
    max_size=5,
)
ITANIUM = ["_ZN{}Ev", "_ZNK{}EPN4llvm5ValueE", "_ZTVN{}E", "_ZTIPKN{}E", "_ZThn8_N{}Ev"]
ITANIUM += ["_ZGVZN{}EvE1x", "_ZN{}IN4llvm5ValueEEEvv", "_ZTv0_n24_N{}Ev", "_ZTHN{}E"]


@SEEDED
@given(SCOPES, st.sampled_from(ITANIUM))
def test_an_itanium_name_is_its_outermost_scopes(scopes, form):
    name = form.format("".join(f"{len(scope)}{scope}" for scope in scopes))

    assert owner(name) == scopes[0]
    assert owned_by("llvm", "mlir")(name) == (scopes[0] in ("llvm", "mlir"))
    assert "::".join(scopes) in demangle(name)


@SEEDED
@given(SCOPES, st.sampled_from(["?{}@@YAXXZ", "?{}@@YAHPEAUValue@llvm@@@Z", "??_7{}@@6B@"]))
def test_an_msvc_name_is_its_outermost_scopes(scopes, form):
    name = form.format("@".join(reversed(scopes)))

    assert owner(name) == scopes[0]
    assert owned_by("llvm", "mlir")(name) == (scopes[0] in ("llvm", "mlir"))
