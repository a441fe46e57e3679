import pytest

from tvmbuild import binary
from tvmbuild.binary.mangling import demangle
from tvmbuild.binary.symbol_patterns import in_namespace, matches, matches_shell, spellings

METHODS = ["lib::Result::get()", "lib::Result::operator()(int)", "int lib::Result::as<int>() const"]
OF_THE_CLASS = [f"{kind} for lib::Result" for kind in ("vtable", "typeinfo", "typeinfo name")]
TWICE, MAKE = "int lib::twice<int>(int)", "lib::Result* other::make<int>()"
STEP = "lib::lts_20240116::detail::step()"


@pytest.fixture
def exports(compiler):
    (library,) = binary.read(compiler.library("libx.so", "patterns.cc").read_bytes())
    return [symbol.name for symbol in library.exports]


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("lib::Res*", METHODS + OF_THE_CLASS),
        ("lib::Result::*", METHODS + OF_THE_CLASS),
        ("lib::Result::*(*)", METHODS[:2]),
        ("lib::*() const", METHODS[2:]),
        ("lib::Result::operator()", ["lib::Result::operator()(int)"]),
        ("vtable for lib::*", ["vtable for lib::Result"]),
        (
            "Global::*",
            ["Global::get()", *(n.replace("lib::Result", "Global") for n in OF_THE_CLASS)],
        ),
        ("lib::twice*", [TWICE]),
        ("lib::twice<int>", [TWICE]),
        ("int lib::twice<*>(*)", [TWICE]),
        ("long lib::twice*", []),
        ("lib::chooser*", ["int (*lib::chooser<int>())(int)"]),
        ("other::*(*)", [MAKE]),
        ("lib::Result* other::*", [MAKE]),
        ("unscoped*", ["lib::Result* unscoped<int>()"]),
        ("lib::label", ["lib::label[abi:cxx11]()"]),
        ("lib::detail::*", [STEP]),
        ("lib::detail::step", [STEP]),
        ("lib::detail::st*", [STEP]),
        ("lib::lts_20240116::detail::*", [STEP]),
        ("lib::lts_20250127::detail::*", []),
        ("_ZN3lib5twice*", [TWICE]),
    ],
)
def test_a_pattern_goes_by_where_a_symbol_is_declared(exports, pattern, expected):
    assert {demangle(name) for name in exports if matches(pattern, name)} == set(expected)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("lib::Res[a-z]l?*", METHODS + OF_THE_CLASS), ("lib::tw?ce<int>", [TWICE])],
)
def test_shell_wildcards_go_by_it_too(exports, pattern, expected):
    assert {demangle(name) for name in exports if matches_shell(pattern, name)} == set(expected)
    assert not any(matches(pattern, name) for name in exports)


def test_any_name_that_a_report_shows_matches_its_symbol(exports):
    for name in exports:
        assert {name, demangle(name), demangle(name).partition("(")[0]} <= spellings(name)
        assert all(matches(spelling, name) for spelling in spellings(name)), name


@pytest.mark.parametrize(
    ("namespace", "name", "expected"),
    [
        ("std::pmr", "_ZNSt3__13pmr4stepEv", True),
        ("std::pmr", "_ZNSt6__ndk13pmr4stepEv", True),
        ("std::filesystem", "_ZNSt3__14__fs10filesystem4stepEv", True),
        (
            "std::basic_string",
            "_ZNKSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE4sizeEv",
            True,
        ),
        ("std", "_ZNKSs4sizeEv", True),
        ("std", "_ZSt4swapIN4llvm5APIntEEvRT_S3_", True),
        ("fmt::detail", "_ZTVN3fmt3v116detail6bufferE", True),
        ("fmt::detail", "_ZZN3fmt3v116detail4stepEvE5count", True),
        ("absl::strings", "?step@strings@lts_20240116@absl@@YAHXZ", True),
        ("absl::strings", "?step@strings@other@absl@@YAHXZ", False),
        ("std::pmr", "_ZNSt8__detail3pmr4stepEv", False),
        ("detail", "_ZN3v116detail4stepEv", False),
        ("step", "_Z4stepv", False),
    ],
)
def test_inline_namespaces_may_be_left_out(namespace, name, expected):
    assert in_namespace(namespace, name) == expected


def test_a_name_that_is_too_long_to_demangle_for_its_parameters():
    name = "_ZN3lib3runE" + "PN3lib6ResultE" * 100

    assert (demangle(name), matches("lib::ru*", name)) == (name, True)


@pytest.mark.parametrize("pattern", ["f(A<A<A<int> > >)", "f(A<A<A<int>>>)", "f(*int> >*"])
def test_nested_templates_may_end_either_way(pattern):
    assert matches(pattern, "_Z1f1AIS_IS_IiEEE")


@pytest.mark.parametrize("pattern", ["lib::run", "lib::run(int)", "lib::r*", "?run@lib@@YAHH@Z"])
def test_an_msvc_name_matches_from_where_it_is_declared(pattern):
    assert matches(pattern, "?run@lib@@YAHH@Z")
    assert not matches(pattern, "?run@other@@YAHH@Z")
