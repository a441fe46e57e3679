import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.wheels import make_wheel
from tvmbuild.cli import main
from tvmbuild.dists.wheel import provenance
from tvmbuild.dists.wheel.provenance import Provenance
from tvmbuild.documents import encode_record
from tvmbuild.errors import UsageError
from tvmbuild.running.wheels import Importables
from tvmbuild.verify import installed, selection, wheel_sets
from tvmbuild.verify.selection import Scenario

PURE = "py3-none-any"


def outcome(tmp_path, code, timeout=30):
    (tmp_path / "program.py").write_text(code)
    scenario = Scenario("x", program=str(tmp_path / "program.py"))
    return scenario.run(Path(sys.executable), "env", timeout)


def wheel(name, *modules, together=()):
    return wheel_sets.Wheel(Path(name), name, Importables(packages=modules), together)


def test_a_crash_gives_its_signal_and_last_lines(tmp_path):
    result = outcome(tmp_path, "import ctypes\nprint('about to')\nctypes.string_at(0)")

    assert (result.status, result.signal) == ("failed", "SIGSEGV")
    assert result.last_lines[0] == "about to"
    assert any("program.py" in line and "line 3" in line for line in result.last_lines)


def test_a_hang_fails(tmp_path):
    result = outcome(tmp_path, "import time\ntime.sleep(60)", timeout=0.5)

    assert result.status == "failed"
    assert result.reason == f"no result within {result.seconds:.0f} s"


def test_a_skip_is_not_a_pass(tmp_path):
    result = outcome(tmp_path, "print('no GPU')\nraise SystemExit(77)")

    assert (result.status, result.reason) == ("skipped", "no GPU")


def test_groups_follow_the_stack():
    together = (("ffi", "tilelang", "xgrammar"), ("ffi", "tvm", "xgrammar"))
    ffi, tvm, tilelang = (wheel(name, together=together) for name in ("ffi", "tvm", "tilelang"))
    other = wheel("other")

    assert wheel_sets.groups([ffi, tvm, tilelang, other]) == [
        [ffi, tilelang, other],
        [ffi, tvm, other],
    ]
    assert wheel_sets.groups([ffi, tvm]) == [[ffi, tvm]]


def test_scenarios_follow_the_modules_and_torch_is_opt_in():
    def names(*opt_in):
        return {scenario.name for scenario in selection.applicable([wheel("any", "tvm")], opt_in)}

    assert {"tvm-llvm-kernel", "tvm-then-triton", "triton-then-tvm"} <= names()
    assert names("torch") - names() == {"tvm-then-torchmetrics", "torchmetrics-then-tvm"}
    assert not any("tilelang" in name or "ffi" in name for name in names())


def test_output_from_a_wheel_stays_text(index_server, tmp_path, capsys):
    pure = {"tag": "py3-none-any"}
    triton = make_wheel(tmp_path, {"triton.py": ""}, name="triton", version="3.7.1", **pure)
    index_server.publish("triton", triton)
    code = "print('\\x1b[2J'); print('::error::x'); raise SystemExit(3)"
    demo = make_wheel(tmp_path / "dist", {"demo/__init__.py": code}, **pure)

    assert main(["verify", str(demo.parent), "--scenario", "demo-*"]) == 1
    out = capsys.readouterr().out
    assert "exit status 3\n    | import:demo\n    | \\x1b[2J\n    | ::error::x\n" in out
    assert main(["verify", str(demo), "--format", "json"]) == 1
    assert len(json.loads(capsys.readouterr().out)["scenarios"]) == 2


@pytest.mark.parametrize(
    ("versions", "options", "message"),
    [
        ((), (), "there are no wheels in"),
        (("1", "2"), (), "cannot both be installed"),
        (("1",), (), "no scenario applies"),
        (("1",), ("--scenario", "nope"), "no scenario matches 'nope'"),
        (("1",), ("--include", "nope"), "no opt-in named 'nope'"),
    ],
)
def test_nothing_verified_is_never_a_pass(tmp_path, capsys, versions, options, message):
    for version in versions:
        make_wheel(tmp_path, version=version)

    assert main(["verify", str(tmp_path), *options]) == 2
    assert message in capsys.readouterr().err


def test_a_pattern_must_match_something_that_will_run():
    assert selection.matching(["a-1", "a-2", "b"], ["a-*"]) == {"a-1", "a-2"}
    with pytest.raises(UsageError, match=r"no scenario matches 'c'.* there are a-1, b"):
        selection.matching(["a-1", "b"], ["b", "c"])


@pytest.fixture
def verify(index_server, tmp_path, capsys):
    """Verify a pure wheel with these members, which may record a test command."""
    triton = make_wheel(tmp_path, {"triton.py": ""}, name="triton", version="3.7.1", tag=PURE)
    index_server.publish("triton", triton)

    def run(members, *options, test=None):
        record = Provenance(1, "tvmbuild", "demo", "0.1.11", (), {}, {}, {})
        record = replace(record, test=test and provenance.TestCommand(test))
        recorded = {f"demo-1.0.dist-info/{provenance.RECORD_NAME}": encode_record(record)}
        demo = make_wheel(tmp_path / "dist", members | recorded, tag=PURE)
        return main(["verify", str(demo), *map(str, options)]), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize("ending", ["sys.exit(0)", "os._exit(0)", "sys.exit(77)"])
def test_an_import_that_ends_the_process_fails(verify, ending):
    assert verify({"demo.py": f"import os, sys; {ending}"}, "--scenario=demo-then-*")[0] == 1


def test_a_namespace_package_is_imported(verify):
    status, said = verify({"space/demo/__init__.py": "raise ImportError('broken')"})

    assert status == 1 and "space.demo-then-triton" in said


def test_a_test_command_sees_the_wheel_and_must_be_run(verify, tmp_path):
    (project := tmp_path / "project/src").mkdir(parents=True)
    (project / "demo.py").write_text("works = True")
    test = "PYTHONPATH=src python -c 'import demo; assert demo.works'"
    options = ("--project", project.parent)

    status, said = verify({"demo.py": "works = True"}, *options, test=test)
    assert status == 2 and "demo-test was not run" in said
    (project.parent / "pyproject.toml").touch()
    options += ("--scenario", "*-test")
    assert verify({"demo.py": "works = True"}, *options, test=test)[0] == 0
    assert verify({"demo.py": "works = False"}, *options, test=test)[0] == 1
    assert verify({"demo.py": ""}, *options, test="exit 77")[0] == 1
    assert "without using the installed wheel" in verify({"demo.py": ""}, *options, test="true")[1]


@pytest.mark.parametrize(
    ("error", "status"), [("no NVIDIA driver", "skipped"), ("undefined symbol: f", "failed")]
)
def test_only_an_error_about_the_driver_excuses_an_import(tmp_path, error, status):
    failed = outcome(tmp_path, f"print('no NVIDIA driver')\nraise ImportError({error!r})")

    assert installed._excused(failed, SimpleNamespace(emulator=())).status == status
