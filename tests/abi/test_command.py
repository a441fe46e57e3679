import json
import shutil
import zipfile

import pytest

from tests.audit.packages import install, package
from tvmbuild.cli import main

LOADS_ITS_LIBRARY = "import ctypes, tvm_ffi\nctypes.CDLL(__path__[0] + '/libdemo.so')\n"


@pytest.fixture
def compat(capsys):
    def run(*arguments):
        status = main(["compat", *map(str, arguments)])
        return status, *capsys.readouterr()

    return run


def test_json_keeps_the_contract(compat, wheel):
    status, out, _ = compat(wheel("0.1.11", ">=0.1.10,~=0.1.0"), "--format", "json")
    document = json.loads(out)

    assert status == 0
    assert document["schema"] == 1
    assert document["built_against"] == ["0.1.11"]
    assert document["declared"] == ">=0.1.10,~=0.1.0"
    assert document["recommended"] == ">=0.1.10,<0.1.13"
    assert document["releases"]["0.1.16"]["verdict"] == "broken"
    assert "Stringify" in document["releases"]["0.1.16"]["reasons"][0]


def test_several_wheels_get_one_constraints_file(compat, wheel, tmp_path):
    wheels = wheel("0.1.11", ">=0.1.9", name="one"), wheel("0.1.7", "<0.1.11", name="two")

    status, out, _ = compat(*wheels, "--constraints", tmp_path / "pins.txt")

    assert status == 0
    assert "suits them all: apache-tvm-ffi>=0.1.9,<0.1.11" in out
    assert (tmp_path / "pins.txt").read_text().splitlines()[-1] == "apache-tvm-ffi>=0.1.9,<0.1.11"


def test_constraints_keep_the_users_lines_and_replace_an_earlier_pin(compat, wheel, tmp_path):
    (pins := tmp_path / "pins.txt").write_text("# suits 'a.whl'\napache-tvm-ffi==0.1.1\nnumpy<3\n")

    for specifier in ("==0.1.9", "==0.1.11"):
        assert compat(wheel(None, specifier), "--constraints", pins)[0] == 0

    assert pins.read_text().splitlines()[::2] == ["numpy<3", "apache-tvm-ffi==0.1.11"]


def test_constraints_are_written_through_a_link(compat, wheel, tmp_path):
    (link := tmp_path / "link").symlink_to("pins.txt")

    assert compat(wheel(None, "==0.1.11"), "--constraints", link)[0] == 0
    assert (tmp_path / "pins.txt").read_text().endswith("apache-tvm-ffi==0.1.11\n")


def test_a_conflict_names_the_two_and_writes_nothing(compat, wheel, tmp_path):
    old, any_, new = (
        wheel("0.1.11", name="old"),
        wheel(None, name="any"),
        wheel("0.1.16", name="new"),
    )

    status, out, _ = compat(old, any_, new, "--format", "json", "--constraints", tmp_path / "pins")

    assert status == 1
    assert json.loads(out)["conflict"] == [old.name, new.name]
    assert not (tmp_path / "pins").exists()


def test_a_source_tree_is_ok_only_on_its_own_headers(compat, ffi, tmp_path):
    shutil.copytree(ffi("0.1.7") / "include", tmp_path / "tvm-ffi/include")

    document = json.loads(compat(tmp_path, "--format", "json")[1])

    assert document["built_against"] == ["0.1.7"]
    assert [v for v, cell in document["releases"].items() if cell["verdict"] == "ok"] == ["0.1.7"]


def test_text_from_a_wheel_stays_text(compat, wheel):
    members = {"demo/\x1b[31m##[error].py": "from tvm_ffi.dataclasses import Enum"}

    for options in ((), ("--format", "json")):
        out = compat(wheel(None, members=members), *options)[1]
        assert "31m" in out
        assert "\x1b" not in out
        assert "##[" not in out


def test_bad_input_names_its_cause(compat, wheel, library, tmp_path):
    good = wheel("0.1.11")
    (empty := tmp_path / "empty").mkdir()
    (loop := tmp_path / "loop").mkdir()
    (loop / "a.whl").symlink_to("a.whl")
    cut = wheel(None, members={"demo/lib.so": library("0.1.11").read_bytes()[:5000]}, name="cut")
    for arguments, cause in (
        ([tmp_path / "absent.whl"], "no such file"),
        ([empty], "no wheel and no copy"),
        ([loop], "link to nothing"),
        ([cut], "cannot read demo/lib.so"),
        ([wheel(None, requires=[], name="plain")], "nothing here uses"),
        ([good, "--constraints", good], "it is an input"),
        ([good, "--constraints", "."], "it is a folder"),
        ([good, "--ffi", "0.1.11"], "only apply to --run"),
        ([good, "--run", "--ffi", "newest"], "neither a version nor a range"),
        ([good, "--run", "--ffi", "0.1.99"], "no known tvm-ffi release"),
        ([library("0.1.11"), "--run"], "--run needs a wheel"),
        ([wheel("0.1.11", tag="py3-none-win_amd64"), "--run"], "not for this Python"),
    ):
        status, out, err = compat(*arguments)
        assert (status, out) == (2, "")
        assert cause in err


@pytest.mark.parametrize(
    ("tamper", "cause"),
    [(lambda _: None, "is not an ELF"), (lambda files: files.pop("demo/lib.so"), "is damaged")],
    ids=["replaced", "gone"],
)
def test_a_wheel_that_lost_its_library_is_not_judged(compat, wheel, tamper, cause):
    status, out, err = compat(wheel(None, members={"demo/lib.so": "<html>"}, tamper=tamper))

    assert (status, out) == (2, "")
    assert cause in err and "demo/lib.so" in err


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [("flag_bits", 1, "encrypted"), ("compress_type", 9, "compression method")],
)
def test_a_zipped_source_that_cannot_be_inflated(compat, tmp_path, field, value, cause):
    with zipfile.ZipFile(tmp_path / "source.zip", "w") as archive:
        archive.writestr("include/tvm/ffi/c_api.h", "")
        setattr(archive.filelist[0], field, value)

    status, _, err = compat(tmp_path / "source.zip")

    assert status == 2
    assert cause in err.removeprefix(f"error: cannot read {tmp_path}")


def test_a_run_confirms_the_prediction(compat, wheel):
    path = wheel("0.1.11", ">=0.1.11", {"demo/__init__.py": LOADS_ITS_LIBRARY})

    status, out, _ = compat(
        path, "--run", "--ffi", "0.1.11", "--ffi", ">=0.1.16,<0.1.17", "--format", "json"
    )
    cells = {v: c["measured"] for v, c in json.loads(out)["releases"].items() if "measured" in c}

    assert status == 0
    assert {v: cell["status"] for v, cell in cells.items()} == {
        "0.1.11": "passed",
        "0.1.16": "failed",
    }
    assert "undefined symbol" in cells["0.1.16"]["last_lines"][-1]


def test_a_run_marks_a_crash_that_was_not_predicted(compat, wheel):
    path = wheel(None, "==0.1.11", {"demo/__init__.py": "import os\nos.abort()\n"})

    status, out, _ = compat(path, "--run", "--ffi", "0.1.11")

    assert status == 1
    assert "failed <- differs" in out
    assert "predicted ok on 0.1.11, and it failed (killed by SIGABRT)" in out


def test_a_failure_on_every_release_is_shown_once(compat, wheel):
    path = wheel(None, members={"demo/__init__.py": "import undeclared_dependency\n"})

    status, out, _ = compat(path, "--run", "--ffi", "0.1.7", "--ffi", "0.1.11")

    assert status == 1
    assert "every run failed alike" in out
    assert out.count("No module named 'undeclared_dependency'") == 1


def test_an_environment_is_judged_by_what_is_installed(compat, wheel, ffi_wheel, tmp_path):
    install(tmp_path / "env", wheel("0.1.11", ">=0.1.11"), ffi_wheel("0.1.16"))
    status, out, _ = compat(tmp_path / "env", "--format=json")
    document = json.loads(out)

    assert (status, document["installed"]) == (1, "0.1.16")
    assert document["recommended"] == ">=0.1.11,<0.1.13"
    assert "which breaks demo 1.0" in compat(tmp_path / "env")[1]


def test_it_agrees_with_the_audit_of_the_set(compat, library, tmp_path):
    needs = {"requires": ["apache-tvm-ffi>=0.1.9,<0.1.12"]}
    one = package(tmp_path, "one", library("0.1.7"), mode="os.RTLD_GLOBAL", **needs)
    two = package(tmp_path, "two", library("0.1.11"), **needs)
    status, out, _ = compat(one, two, "--constraints", tmp_path / "pins.txt")

    assert status == main(["audit", "--together", str(one), str(two)]) == 1
    assert "error[symbol-collision]" in out and "suits them all" not in out
    assert not (tmp_path / "pins.txt").exists()


def test_it_goes_on_past_what_it_cannot_read(compat, wheel, tmp_path):
    status, out, err = compat(tmp_path / "a.whl", wheel("0.1.11", ">=0.1.11"), tmp_path / "b.whl")

    assert status == 2
    assert "a.whl" in err and "b.whl" in err and "recommended" in out
