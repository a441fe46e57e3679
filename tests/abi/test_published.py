"""Predictions for published wheels, against what happened when they were run."""

import csv
from functools import cache
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet

from tests.auditing import audit
from tvmbuild.abi import vendored
from tvmbuild.compare.survey import survey
from tvmbuild.dists.index.files import fetch

pytestmark = pytest.mark.real


def table(name):
    lines = Path(__file__).with_name(name).read_text().splitlines()
    return list(csv.DictReader(lines, delimiter="\t"))


def download(filename):
    return fetch(filename.partition("-")[0], filename)


@cache
def assessed(filename):
    return survey([download(filename)]).rows[0].compatibility


@pytest.mark.parametrize(
    ("name", "ok"), [("matrix.tsv", 28), ("held_out.tsv", 28), ("dependents.tsv", 91)]
)
def test_verdicts_agree_with_what_happened(name, ok):
    working = []
    for cell in table(name):
        row = assessed(cell["wheel"])
        verdict = row.judgements[cell["tvm_ffi"]].verdict
        if cell["result"] == "works":
            assert verdict != "broken", cell
            working.append(verdict)
        else:
            assert verdict == "broken" or (cell["declared"] == "no" and verdict != "ok"), cell
            assert cell["tvm_ffi"] not in SpecifierSet(row.recommended), cell

    assert working.count("ok") >= ok


@pytest.mark.parametrize("row", table("published.tsv"), ids=lambda r: f"{r['wheel']}:{r['check']}")
def test_expectation(row):
    if row["check"] == "built-against":
        assert assessed(row["wheel"]).consumer.headers.names == row["expect"].split()
        return
    found = [f for f in audit([download(row["wheel"])]).findings if f.rule == row["check"]]

    assert bool(found) == (row["expect"] != "absent")
    assert row["expect"] != "error" or found[0].severity == "error"


def test_the_error_cell_breaks_tilelang_0_1_9_on_macos():
    row = assessed("tilelang-0.1.9-cp38-abi3-macosx_11_0_arm64.whl")
    names = list(row.judgements)

    assert row.judgements["0.1.7"].verdict == "ok"
    for name in names[names.index("0.1.8") :]:
        assert row.judgements[name].verdict == "broken"
        assert any("56 bytes in its headers and 72" in r.text for r in row.judgements[name].reasons)


def test_an_sdist_vendors_the_headers_that_its_wheel_shows():
    (found,) = vendored.of_source(download("tilelang-0.1.16.tar.gz")).values()

    assert (found.names, found.exact) == (["0.1.11"], True)
