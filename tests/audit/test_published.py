"""Published wheels: measured expectations, llvm-nm as the oracle, and no false alarms."""

import csv
import zipfile
from functools import cache
from pathlib import Path

import pytest

from tests.auditing import audit
from tvmbuild import binary
from tvmbuild.dists.index.files import fetch

pytestmark = pytest.mark.real

HERE = Path(__file__).parent
ROWS = list(csv.DictReader((HERE / "published.tsv").read_text().splitlines(), delimiter="\t"))


def download(filename):
    return fetch(filename.partition("-")[0], filename)


@cache
def findings(filename):
    result = audit([download(filename)])
    assert result.failures == ()
    return result.findings


@pytest.mark.parametrize("row", ROWS, ids=lambda row: f"{row['wheel']}:{row['rule']}")
def test_expectation(row):
    found = [finding for finding in findings(row["wheel"]) if finding.rule == row["rule"]]

    assert bool(found) == (row["expect"] != "absent")
    if row["expect"] in ("error", "warning"):
        assert found[0].severity == row["expect"]
    if row["count"] != "-":
        assert found[0].count == pytest.approx(int(row["count"]), rel=0.02)


@pytest.mark.parametrize("filename", sorted({row["wheel"] for row in ROWS}))
def test_exports_agree_with_llvm(compiler, tmp_path, filename):
    compared = 0
    with zipfile.ZipFile(download(filename)) as archive:
        for name in archive.namelist():
            if not name.endswith((".so", ".dylib", ".dll")):
                continue
            path = tmp_path / "library"
            path.write_bytes(archive.read(name))
            (facts,) = binary.read(path.read_bytes())
            if facts.format == "elf":
                listed = compiler.nm(path, "-D", "--extern-only", "--defined-only")
                expected = {symbol.partition("@")[0] for symbol in listed}
                expected -= {symbol.version for symbol in facts.exports}
            elif facts.format == "macho":
                expected = {s[1:] for s in compiler.nm(path, "--extern-only", "--defined-only")}
            else:
                lines = compiler.run("llvm-readobj", "--coff-exports", path).splitlines()
                expected = {line.split()[1] for line in lines if line.startswith("  Name: ")}
            assert {symbol.name for symbol in facts.exports} == expected, name
            compared += 1
    assert compared


@pytest.mark.parametrize("filename", (HERE / "popular.txt").read_text().split())
def test_no_false_error(filename):
    rules = ("missing-library", "wheel-integrity", "platform-tag", "unbound-context")
    errors = [f for f in findings(filename) if f.rule in rules and f.severity == "error"]

    # A stray test program, whose run path does not reach torch/lib. ldd finds the same.
    broken = {"torch/bin/test_shim"} if filename.startswith("torch-") else set()
    assert {finding.member for finding in errors} == broken
