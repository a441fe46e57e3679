import pytest
from msgspec.structs import replace

from tvmbuild import documents
from tvmbuild.abi.generate import headers
from tvmbuild.abi.tvm_ffi import advisories, changes, records
from tvmbuild.cli import main
from tvmbuild.errors import ConfigError


def test_one_compiler_gives_a_shipped_record_but_for_the_other_platforms(
    tmp_path, locked_toolchain
):
    assert (
        main(["records", "0.1.7", "-o", str(tmp_path), f"--compiler={locked_toolchain.cxx}"]) == 0
    )

    assert records.read(tmp_path / "0.1.7.json") == replace(
        records.find("0.1.7"), other_layouts=None
    )


@pytest.mark.real
def test_the_command_reproduces_a_shipped_record(tmp_path):
    assert main(["records", "0.1.7", "-o", str(tmp_path)]) == 0

    assert (tmp_path / "0.1.7.json").read_bytes() == (records.FOLDER / "0.1.7.json").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["0.1.7", "--compiler", "no-such-clang"], "cannot run no-such-clang"),
        (["0.1.7", "--compiler", "false"], "cannot lay out the headers"),
        (["0.0.99"], "no wheels of apache-tvm-ffi 0.0.99"),
        (["latest"], "not a version"),
    ],
)
def test_a_record_that_cannot_be_made_is_not_written(tmp_path, capsys, arguments, cause):
    assert main(["records", *arguments, "-o", str(tmp_path)]) == 2
    assert cause in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []


def test_every_record_is_complete():
    for release in records.releases():
        for platform in ("linux-x86_64", "linux-aarch64", "macos-aarch64", "windows-x86_64"):
            assert "TVMFFIBacktrace" in release.exports_on(platform), release.name
        assert release.layouts["TVMFFIAny"].size == 16
        assert release.headers["function.h"].throws and release.other_layouts
        assert release.c_api["kTVMFFIInt"] == "1"
        # It holds a std::ostringstream, which libc++ lays out in its own way.
        (name,) = (name for name in release.layouts if name.endswith("::ErrorBuilder"))
        assert release.layouts_on("macos-aarch64")[name] != release.layouts[name]
        assert "register_object" in release.python["tvm_ffi"]
    assert records.find("0.1.8").yanked
    assert not records.find("0.1.8.post2").yanked


def test_a_record_of_another_schema_is_refused(tmp_path):
    text = (records.FOLDER / "0.1.7.json").read_text().replace('"schema":1', '"schema":2')
    (path := tmp_path / "0.1.7.json").write_text(text)

    with pytest.raises(ConfigError, match="has schema 2"):
        records.read(path)


def test_throw_lines_follow_macros_and_skip_comments():
    text = b"""#define THROW(kind) Raise(__FILE__, __LINE__)
        #define CHECK(x) \\
          if (!(x)) THROW(Error)
        /* THROW(Error) */ const char* text = "CHECK(x)";
        void f() { CHECK(g(1,
                           2)); }
        void h() { OTHER(1); }
    """

    assert headers.describe({"a.h": text})["a.h"].throws == (5, 6)


@pytest.mark.parametrize(
    ("old", "new", "kind", "text"),
    [
        ("0.1.7", "0.1.11", "layout", "TVMFFIErrorCell is 56 bytes in 0.1.7 and 72 in 0.1.11"),
        ("0.1.11", "0.1.12", "layout", "ErrorBuilder is 448 bytes in 0.1.11 and 488 in 0.1.12"),
        ("0.1.11", "0.1.12", "dict-field", "__dict__"),
        ("0.1.12", "0.1.13.post3", "symbol", "json::Stringify"),
        ("0.1.14.post1", "0.1.16", "callback", "FCustomAnyHashPtr is int64_t (const Any&)"),
        ("0.1.14.post1", "0.1.16", "header", "base_details.h"),
        ("0.1.11", "0.1.10", "python-api", "tvm_ffi."),
    ],
)
def test_changes_between_releases(old, new, kind, text):
    found = changes.between(records.find(old), records.find(new))

    assert any(change.kind == kind and text in change.text for change in found)


def test_a_release_does_not_differ_from_itself():
    assert changes.between(records.find("0.1.11"), records.find("0.1.11")) == []


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        ('releases = ">=0.1"\n[trigger]', "needs `constants` or `file`"),
        ('releases = "soon"\n[trigger]\nconstants = ["x"]', "soon"),
        ('[trigger]\nconstants = ["x"]', "needs a `fix`"),
    ],
)
def test_an_advisory_needs_evidence_and_a_way_out(tmp_path, rest, cause):
    head = 'schema = 1\nsummary = "s"\nsource = "s"\nsymptom.messages = ["s"]'
    (path := tmp_path / "a.toml").write_text(f"{head}\n{rest}")

    with pytest.raises(ConfigError, match=cause):
        documents.load(path, advisories.Advisory)


def test_a_type_is_needed_by_its_key_whichever_header_spells_that():
    for release in records.releases():
        assert "ffi.Function" in release.needs["function.h"], release.name
