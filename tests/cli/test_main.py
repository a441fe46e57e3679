"""What every command shares: the version, start-up and completion."""

import importlib.metadata
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.wheels import make_wheel
from tvmbuild import api
from tvmbuild.cli import main, make_parser


def imported(*arguments):
    command = [sys.executable, "-X", "importtime", *arguments]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition(" ")[2] for line in lines}


def test_version(capsys):
    with pytest.raises(SystemExit) as done:
        main(["--version"])

    assert done.value.code == 0
    assert capsys.readouterr().out == f"tvmbuild {importlib.metadata.version('tvmbuild')}\n"


def test_help_imports_next_to_nothing():
    more = imported("-m", "tvmbuild", "--help") - imported("-c", "import argparse, json, zipfile")
    outside = {name for name in more if name.partition(".")[0] not in sys.stdlib_module_names}
    own = ("cli", "cli._streams", "errors", "redaction", "termination")

    assert outside == {"tvmbuild", *(f"tvmbuild.{name}" for name in own)}
    assert "importlib.metadata" not in more


def test_the_audits_options_stay_and_are_documented(capsys):
    with pytest.raises(SystemExit):
        make_parser(["audit"]).parse_args(["audit", "--help"])
    options = set(re.findall(r"(?m)^  (?:-\w(?: \w+)?, )?(--[\w-]+)", capsys.readouterr().out))
    page = (Path(__file__).parents[2] / "docs/reference/audit.md").read_text()

    assert options == {
        *("--help", "--together", "--env", "--target", "--recipes", "--with", "--platform"),
        *("--no-cache", "--fail-on", "--policy", "--no-policy", "--baseline", "--save-baseline"),
        *("--format", "--output", "--verbose", "--python"),
        *("--requirement", "--extra", "--group", "--constraints", "--each", "--confirm"),
    }
    assert {*re.findall(r"^\| (?:`-\w`, )?`(--[\w-]+)", page, re.MULTILINE), "--help"} == options


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("au", "audit"),
        ("ca", "cache"),
        ("audit --save", "--save-baseline"),
        ("audit --format sa", "sarif"),
        ("audit de", "demo.whl"),
        ("explain llvm-e", "llvm-export"),
    ],
)
def test_bash_completes(capsys, tmp_path, typed, offered):
    assert main(["completion", "bash"]) == 0
    (tmp_path / "script").write_text(capsys.readouterr().out)
    (tmp_path / "demo.whl").touch()
    press_tab = """
        source ./script
        COMP_WORDS=(tvmbuild "$@") COMP_CWORD=$# COMP_LINE="tvmbuild $*"
        COMP_POINT=${#COMP_LINE}
        [[ $(complete -p tvmbuild) =~ -F\\ ([^ ]+) ]] && "${BASH_REMATCH[1]}"
        echo "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", press_tab, "bash", *typed.split()]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    assert done.stdout.split() == [offered]


@pytest.mark.parametrize(("shell", "hook"), [("zsh", "#compdef tvmbuild"), ("fish", "-c tvmbuild")])
def test_other_shells_get_their_own_script(capsys, shell, hook):
    assert main(["completion", shell]) == 0
    script = capsys.readouterr().out

    assert hook in script
    assert "save-baseline" in script


def test_a_usage_error_quotes_a_files_name_as_text(run):
    status, _, err = run("x.whl", "--\x1b[2J\n::error::x.whl")

    assert status == 2
    assert "--\\x1b[2J\\n::error::x.whl" in err


def test_running_out_of_memory_is_an_error(capsys, monkeypatch, tmp_path):
    def exhausted(*_):
        raise MemoryError

    monkeypatch.setattr("tvmbuild.compare.survey.intact", exhausted)
    wheel = make_wheel(tmp_path)

    assert main(["compat", str(wheel)]) == 2
    assert capsys.readouterr().err == "error: there is not enough memory\n"
    with pytest.raises(api.TvmbuildError, match="memory"):
        api.compat(wheel)
