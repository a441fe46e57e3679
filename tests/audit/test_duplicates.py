import pytest

from tests.audit.packages import imported, install, of_rule, package
from tests.auditing import audit
from tests.wheels import make_wheel


def duplicates(*wheels):
    return of_rule(audit(wheels, together=True), "duplicate-library")


@pytest.fixture
def pair(compiler, tmp_path):
    """Two packages, each with a library of this name that its own code needs."""

    def of(soname, ours):
        theirs = compiler.library(soname, "answer.c", defines=("VALUE=2",))
        user = compiler.library(
            "libtwo.so", "answer.c", theirs, "-rpath", "$ORIGIN", defines=("ASK=ask_two",)
        )
        first = compiler.library(soname, ours[0], defines=ours[1:])
        return package(tmp_path, "one", first), package(tmp_path, "two", user, theirs)

    return of


def test_the_first_library_of_a_name_is_taken(pair, tmp_path):
    wheels = pair("libcore.so.1", ("supplier.c",))
    site = install(tmp_path / "env", *wheels)
    (finding,) = duplicates(*wheels)

    assert "undefined symbol: answer" in imported(site, "one", "two").stderr
    assert imported(site, "two", "one").stdout == "2\n"
    assert (finding.severity, finding.evidence) == ("error", ("answer",))
    assert "After import one, two/libtwo.so" in finding.detail
    assert "import two before one" in str(finding.fix)


@pytest.mark.parametrize(
    ("soname", "value", "expected"),
    [("libcore.so", 1, ["error"]), ("libcore.so.1", 1, ["note"]), ("libcore.so", 2, [])],
)
def test_the_same_symbols(pair, tmp_path, soname, value, expected):
    wheels = pair(soname, ("answer.c", f"VALUE={value}"))

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == f"{value}\n"
    assert [finding.severity for finding in duplicates(*wheels)] == expected


def test_one_build_with_two_run_paths_is_one_library(compiler, tmp_path):
    first, then = (
        compiler.library("libcore.so", "answer.c", "-rpath", folder, defines=("VALUE=2",))
        for folder in ("$ORIGIN/a", "$ORIGIN/b")
    )
    user = compiler.library(
        "libtwo.so", "answer.c", then, "-rpath", "$ORIGIN", defines=("ASK=ask_two",)
    )
    wheels = package(tmp_path, "one", first), package(tmp_path, "two", user, then)

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == "2\n"
    assert duplicates(*wheels) == []


def test_extension_modules_may_share_a_name(compiler, tmp_path):
    modules = (compiler.library("user.so", "user.c", *flags) for flags in ((), ("-znow",)))

    assert duplicates(*(package(tmp_path, n, m) for n, m in zip("ab", modules, strict=True))) == []


def test_so_may_any_libraries_that_are_opened_by_path(compiler, tmp_path):
    wheels = [
        package(tmp_path, name, compiler.library("_C.so", "answer.c", defines=defines))
        for name, defines in (("one", ("VALUE=1",)), ("two", ("VALUE=2", "ASK=ask_two")))
    ]

    assert imported(install(tmp_path / "env", *wheels), "one", "two").stdout == "2\n"
    assert duplicates(*wheels) == []


@pytest.mark.parametrize(("defines", "words"), [((), "each hold a TVM"), (("FFI",), "C API")])
def test_a_second_runtime_under_any_name(compiler, tmp_path, defines, words):
    one, two = (
        compiler.library(f"lib{value}.so", "runtime.c", defines=(f"VALUE={value}", *defines))
        for value in (1, 2)
    )
    (finding,) = duplicates(package(tmp_path, "one", one), package(tmp_path, "two", two))

    assert finding.severity == "error"
    assert words in finding.message


def test_one_path_in_two_packages(compiler, tmp_path):
    wheels = [
        make_wheel(tmp_path, {"x/libx.so.1": compiler.library("libx.so.1", source)}, name=name)
        for name, source in (("one", "supplier.c"), ("two", "zstd_like.c"))
    ]
    app = make_wheel(tmp_path, {"app.py": ""}, name="app", requires=["two"])
    install(tmp_path / "env", *wheels, app)
    (finding,) = of_rule(audit(environment=tmp_path / "env"), "duplicate-library")

    assert "at one path" in finding.message
    assert "at one path" in duplicates(*wheels)[0].message
    assert str(finding.fix).startswith(
        "pip uninstall two && pip install --force-reinstall --no-deps one==1.0"
    )
    assert finding.fix.alternatives[1].commands[0][-1] == "one==1.0"  # its file is overwritten
