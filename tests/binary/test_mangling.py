import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.compiling import LINUX, WINDOWS
from tvmbuild import binary
from tvmbuild.binary.mangling import demangle, owned_by, owner


@pytest.mark.parametrize(("namespace", "expected"), [("llvm", "llvm"), ("tvm::llvm", "tvm")])
@pytest.mark.parametrize("target", [LINUX, WINDOWS])
def test_every_name_that_a_compiler_emits_has_its_owner(compiler, target, namespace, expected):
    link = ("/force:unresolved",) if target == WINDOWS else ()
    path = compiler.library(
        "o.so", "owners.cc", *link, target=target, defines=(f"NAME={namespace}",)
    )
    names = [symbol.name for symbol in binary.read(path.read_bytes())[0].exports]

    assert len(names) > 15
    assert {name: owner(name) for name in names} == dict.fromkeys(names, expected)
    assert set(map(owned_by("llvm"), names)) == {expected == "llvm"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("_ZNSt6vectorIPN4llvm5ValueESaIS2_EE5clearEv", "std"),
        ("_ZSt4swapIN4llvm5APIntEEvRT_S3_", "std"),
        ("_ZNKSs4sizeEv", "std"),
        ("_ZTIPKN4llvm5ValueE", "llvm"),
        ("_ZN5llvmx1fEv", "llvmx"),
        ("_Z4llvmv", None),
        ("_Z3usePN4llvm5ValueE", None),
        ("?use@@YAHPEAUValue@llvm@@@Z", None),
        ("LLVMContextCreate", None),
        ("_ZN", None),
    ],
)
def test_owner(name, expected):
    assert owner(name) == expected


PIECES = ["N", "Z", "K", "TV", "TI", "GV", "Th8_", "St", "4llvm", "3tvm", "4", "0", "E", "é", "@"]


@settings(derandomize=True, database=None, deadline=None)
@given(st.sampled_from(["_Z", "?", "??$", ""]), st.lists(st.sampled_from(PIECES), max_size=6))
def test_the_quick_check_agrees_with_owner(prefix, pieces):
    name = prefix + "".join(pieces) + "1fEv"

    assert owned_by("llvm")(name) == (owner(name) == "llvm")


def test_demangle():
    assert demangle("_ZN4llvm5parseEi") == "llvm::parse(int)"
    for name in ("i", "main", "_Znonsense", "?nonsense", "_Z1f\0", "_Zé"):
        assert demangle(name) == name


@pytest.mark.parametrize(
    ("name", "readable"),
    [
        ("?parse@llvm@@YAHH@Z", "int __cdecl llvm::parse(int)"),
        ("_Z1f1AIS_IS_IiEEE", "f(A<A<A<int> > >)"),
        ("_ZN1ArsEi", "A::operator>>(int)"),
        ("_ZlsIiEv1AT_", "void operator<< <int>(A, int)"),
        (
            "_ZZ1fvENKUlPFviEE0_clES0_",
            "f()::{lambda(void (*)(int))#2}::operator()(void (*)(int)) const",
        ),
        ("_Z1fDn", "f(decltype(nullptr))"),
        ("_ZGTtNSt11logic_errorD1Ev", "transaction clone for std::logic_error::~logic_error()"),
        ("_ZGTn1fv", "non-transaction clone for f()"),
    ],
)
def test_names_read_as_the_platforms_own_tools_show_them(name, readable):
    assert demangle(name) == readable


def test_a_name_that_doubles_at_each_step_is_left_mangled():
    digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    name = "_Z1f1AIiiE" + "".join(f"S_IS{digit}_S{digit}_E" for digit in digits)

    assert demangle(name) == name
