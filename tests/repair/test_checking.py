"""`repair --check` and `--check-command`, which run the original and the result."""

import sys
from pathlib import Path

import pytest

from tests.sealing.test_safety import OPEN
from tests.wheels import make_wheel
from tvmbuild.cli import main

HIDDEN = "import demo; eval('esaeleRteGMVLL.bil.omed'[::-1])"


@pytest.fixture
def checked(with_llvm, tmp_path, capsys, monkeypatch):
    """Repair from a checkout that has the unrepaired package, both at its top and in `src`."""
    files = {"demo/lib1.so": with_llvm(1).read_bytes(), "demo/__init__.py": OPEN.encode()}
    for folder in (tmp_path / "checkout", tmp_path / "checkout/src"):
        (folder / "demo").mkdir(parents=True)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    monkeypatch.chdir(tmp_path / "checkout")

    def run(modules, *options):
        wheel = make_wheel(tmp_path, files | modules)
        status = main(["repair", str(wheel), "-w", str(tmp_path / "out"), "--no-policy", *options])
        return status, "".join(capsys.readouterr()), (tmp_path / "out").exists()

    return run


def test_without_the_check_nothing_is_run(checked, tmp_path):
    _, said, _ = checked({"demo/mark.py": f"open({str(tmp_path / 'ran')!r}, 'w')"})

    assert "nothing was run" in said and not (tmp_path / "ran").exists()


def test_what_fails_with_both_is_no_regression(checked):
    broken = {"demo/a.py": "import os; os.abort()", "demo/b.py": "import absent", "demo/c.py": ""}
    status, said, written = checked(broken, "--check")

    assert (status, written) == (0, True)
    assert "no worse in 5 " in said and "import demo.a: SIGABRT" in said and "executed both" in said


@pytest.mark.parametrize(
    ("modules", "option"),
    [
        ({"demo/x.py": HIDDEN}, "--check"),
        ({}, f'--check-command=python -c "{HIDDEN}"'),
        ({}, f'--check-command=PYTHONPATH=src python -c "{HIDDEN}"'),
    ],
)
def test_a_result_that_does_worse_is_not_written(checked, modules, option):
    status, said, written = checked(modules, option)

    assert (status, written) == (2, False)
    assert "does worse than the original" in said and "LLVMGetRelease" in said


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("no-such-runner -q", "exit status 127"),
        ("python -c 'import demo; assert False'", "AssertionError"),
        ("python -c 'import demo; assert False' | tee log", "AssertionError"),
        (f"PYTHONPATH=src {sys.executable} -c 'import demo'", "without using the installed wheel"),
    ],
)
def test_a_command_that_shows_nothing_is_no_pass(checked, command, cause):
    status, said, written = checked({}, "--check-command", command)

    assert (status, written) == (2, False)
    assert "shows nothing" in said and cause in said


def test_a_check_in_which_the_sealed_library_never_loads_is_no_pass(checked, with_llvm):
    needy = with_llvm(1, "--no-as-needed", with_llvm(2))
    members = {"demo/lib1.so": needy, "demo/__init__.py": ""}
    status, said, written = checked(members, "--check", "--skip", "graft")

    assert (status, written) == (2, False)
    assert "shows nothing" in said and "lib2.so" in said


def test_the_users_home_and_folder_stay_untouched(checked, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    for name in ("HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, str(home))
    monkeypatch.setenv("TVMBUILD_CACHE_DIR", str(tmp_path / "cache"))
    litter = (
        "import os\nfor folder in ('.', '~', os.environ.get('XDG_DATA_HOME', '.')):\n"
        "    open(os.path.expanduser(folder + '/litter'), 'w')\n"
    )
    Path("smoke.py").write_text("import demo.setup_helper")

    status, said, _ = checked({"demo/setup_helper.py": litter}, "--check-command=python smoke.py")

    assert status == 0 and "fail with both" not in said
    assert [*tmp_path.rglob("litter")] == []
