import dataclasses
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from tests.wheels import make_wheel
from tvmbuild.abi.tvm_ffi import consumers, differences, header_match, records
from tvmbuild.abi.tvm_ffi.verdicts import judge
from tvmbuild.compare.survey import survey
from tvmbuild.dists.scanning import read_loose


def first(row, version):
    judgement = row.judgements[version]
    return judgement.verdict, judgement.reasons[0].kind if judgement.reasons else None


def test_each_class_of_drift_in_a_compiled_library(assessed):
    row = assessed("0.1.11", ">=0.1.7")

    assert first(row, "0.1.7") == ("risky", "layout")
    assert first(row, "0.1.10") == ("ok", None), "it uses nothing that came later"
    assert first(row, "0.1.11") == ("ok", None)
    assert first(row, "0.1.12") == ("ok", None), "ErrorBuilder grew, but only its owner sees one"
    assert first(row, "0.1.14.post1") == ("broken", "symbol")
    assert "json::Stringify" in row.judgements["0.1.14.post1"].reasons[0].text
    assert (row.recommended, row.strict) == (">=0.1.7,<0.1.13", ">=0.1.9,<0.1.13")


def test_a_changed_callback_breaks_in_both_directions(assessed):
    def kinds(headers, version):
        return [
            r.kind for r in assessed(headers).judgements[version].reasons if r.verdict == "broken"
        ]

    assert "any-hash-callback" in kinds("0.1.16", "0.1.14.post1")
    assert "any-hash-callback" in kinds("0.1.11", "0.1.16")
    assert kinds("0.1.16", "0.1.15.post2") == []


@pytest.mark.parametrize(("runtime", "crashes"), [("0.1.7", False), ("0.1.11", True)])
def test_a_shared_deleter_is_broken_exactly_where_it_crashes(ffi, library, runtime, crashes):
    program = Path(__file__).with_name("load_after_testing_library.py")
    done = subprocess.run(
        [sys.executable, program, ffi(runtime) / "lib", library("0.1.7")],
        env=os.environ | {"MALLOC_PERTURB_": "165"},
        capture_output=True,
        check=False,
    )
    assert (done.returncode < 0, done.stdout) == (crashes, b"" if crashes else b"20\n")

    linux = consumers.of_distribution(read_loose(library("0.1.7"), [header_match.probe]))
    deleters = linux.deleters["linux-x86_64"]
    release = records.find(runtime)
    clashes = [
        name for name in deleters if differences.clash(name, linux.headers.releases, [release])
    ]
    assert bool(clashes) == crashes
    # On macOS the loader does by itself what the program above has to ask for.
    macos = dataclasses.replace(linux, deleters={"macos-aarch64": deleters})
    assert judge(linux, release).verdict == ("risky" if crashes else "ok")
    assert judge(macos, release).verdict == ("broken" if crashes else "ok")


ENUM = "from tvm_ffi.dataclasses import Enum"


@pytest.mark.parametrize(
    ("source", "verdict"),
    [
        (ENUM, "broken"),
        (f"\ufeff# saved on Windows\r\n{ENUM}\r\n", "broken"),
        ("from tvm_ffi.dataclasses import (\n    field,  # old\n    Enum as E,\n)", "broken"),
        ("import os, tvm_ffi\nclass A(tvm_ffi.dataclasses.Enum): ...", "broken"),
        ("import tvm_ffi.dataclasses as d\nif d:\n    d.Enum", "broken"),
        (
            "from tvm_ffi import libinfo\nlibinfo.load_lib_module(f(a=1), extra_lib_paths=[])",
            "broken",
        ),
        (f"def f():\n    {ENUM}", "risky"),
        (f"{ENUM}\nno Python at all", "risky"),
        (f"try:\n    {ENUM}\nexcept ImportError:\n    Enum = None", "ok"),
        (f"if TYPE_CHECKING:\n    {ENUM}", "ok"),
        (f'"""\n{ENUM}\n"""', "ok"),
        ("import tvm_ffi\ndef f(a: tvm_ffi.dataclasses.Enum): ...", "ok"),
        ("import tvm_ffi\ndef f():\n    tvm_ffi.in_no_release()", "ok"),
        ("from tvm_ffi import libinfo\nlibinfo.load_lib_module(f(extra_lib_paths=1))", "ok"),
        ("import tvm_ffi\ntvm_ffi._ffi_api.FilledAtImport", "ok"),
    ],
)
def test_python_that_needs_0_1_11(assessed, source, verdict):
    row = assessed(None, members={"demo/use.py": source})

    assert row.judgements["0.1.10"].verdict == verdict
    assert row.judgements["0.1.11"].verdict == "ok"


def test_a_use_on_import_outranks_one_in_a_function(assessed):
    members = {"demo/a.py": f"def f():\n    {ENUM}", "demo/b.py": f"if flag:\n\n\n\n    {ENUM}\n"}

    (reason,) = assessed(None, members=members).judgements["0.1.10"].reasons

    assert (reason.verdict, reason.member) == ("broken", "demo/b.py")


@pytest.mark.parametrize(("slots", "verdict"), [("", "broken"), ("__slots__ = ('_inst',)", "ok")])
def test_an_advisory_follows_the_source_and_not_the_name(assessed, slots, verdict):
    source = f"class TVMDerivedObject:\n    {slots}\n    def __init__(self): self._inst = 1\n"
    row = assessed(None, members={"demo/runtime/support.py": source})

    assert row.judgements["0.1.10"].verdict == verdict
    assert row.judgements["0.1.9"].verdict == "ok"


def test_headers_that_cannot_be_told_are_never_ok(assessed, compiler):
    library = compiler.library("libc_only.so", "throw_sites.c")
    row = assessed(None, members={"demo/libc_only.so": library})

    assert {judgement.verdict for judgement in row.judgements.values()} == {"unknown"}
    assert row.recommended is None


def test_a_release_without_a_record_is_analysed_and_never_ok(wheel, ffi_wheel, tmp_path):
    with zipfile.ZipFile(ffi_wheel("0.1.16")) as archive:
        members = {n: archive.read(n) for n in archive.namelist() if n.startswith("tvm_ffi/")}
    members = {n: content for n, content in members.items() if "/3rdparty/" not in n}
    members["tvm_ffi/include/tvm/ffi/error.h"] += b"// changed\n"
    future = make_wheel(tmp_path, members, name="apache-tvm-ffi", version="0.1.99", compression=0)

    old, new = survey([wheel("0.1.11", name="old"), wheel("0.1.16", name="new"), future]).rows

    assert first(old.compatibility, "0.1.99") == ("broken", "symbol")
    assert first(new.compatibility, "0.1.99") == ("unknown", "not-analysed")
    assert "0.1.99" not in SpecifierSet(new.compatibility.recommended)


@pytest.mark.parametrize(
    ("requires", "admitted"),
    [
        (["Apache_TVM.FFI>=0.1.11,<0.1.13"], ["0.1.11", "0.1.12"]),
        (["apache-tvm-ffi>=0.1.11", "apache-tvm-ffi<0.1.12"], ["0.1.11"]),
        (["apache-tvm-ffi>0.1.7,<0.1.8.post1"], ["0.1.8.post0"]),
        (["apache-tvm-ffi==0.1.8"], ["0.1.8"]),
        (["apache-tvm-ffi==0.1.11", "apache-tvm-ffi==0.1.7; sys_platform == 'darwin'"], ["0.1.11"]),
        (["apache-tvm-ffi==0.1.11", "apache-tvm-ffi; extra == 'dev'"], ["0.1.11"]),
        (["apache-tvm-ffi==0.1.11; extra == 'ffi'"], ["0.1.11"]),
        (
            [
                "apache-tvm-ffi==0.1.7; python_version < '3.10'",
                "apache-tvm-ffi==0.1.11; python_version >= '3.10'",
            ],
            ["0.1.7", "0.1.11"],
        ),
    ],
)
def test_what_requires_dist_admits(assessed, requires, admitted):
    declared = assessed(None, requires=requires).consumer.declared

    assert [release.name for release in records.releases() if declared.admits(release)] == admitted
