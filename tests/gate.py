"""Fixtures for the audit as a merge gate: the command, a project's folder and its wheels."""

import json
from pathlib import Path

import pytest

from tests.compiling import SOURCES
from tests.wheels import make_wheel
from tvmbuild.cli import main

SEALED = f"--version-script={SOURCES / 'sealed.map'}"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """`tvmbuild audit`, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        try:
            status = main(["audit", *map(str, arguments)])
        except SystemExit as refusal:
            status = refusal.code
        return status, *capsys.readouterr()

    return command


@pytest.fixture
def report(run):
    """The JSON document, with all the evidence."""

    def document(*arguments):
        status, out, err = run(*arguments, "--format", "json", "--verbose")
        assert out, err
        content = json.loads(out)
        assert content["passed"] == (status == 0)
        return content

    return document


@pytest.fixture
def wheel_of(compiler, tmp_path):
    """A wheel with one library, in a folder of its own."""
    made = []

    def of(source, *link, member="demo/libx.so", defines=(), **options):
        library = compiler.library("libx.so", source, *link, defines=defines)
        made.append(make_wheel(tmp_path / f"dist{len(made)}", {member: library}, **options))
        return made[-1]

    return of


def write_policy(body: str, name: str = "tvmbuild.toml") -> Path:
    path = Path(name)
    path.write_text(f"schema = 1\n{body}\n", "utf-8")
    return path


def ignore(rule: str, **keys: str) -> str:
    keys = {"rule": rule, "reason": "it is upstream's", **keys}
    return "[[ignore]]\n" + "".join(f"{key} = {json.dumps(keys[key])}\n" for key in keys)


def graded(document) -> list[tuple[str, str, int]]:
    return [(f["rule"], f["severity"], f["count"]) for f in document["findings"]]
