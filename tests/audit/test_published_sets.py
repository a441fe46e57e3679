"""Published wheels that were imported in one process, and what happened."""

import csv

import pytest

from tests.audit.packages import of_rule
from tests.audit.test_published import HERE, download
from tests.auditing import audit

pytestmark = pytest.mark.real

ROWS = list(csv.DictReader((HERE / "sets.tsv").read_text().splitlines(), delimiter="\t"))


def release(filename):
    return "-".join(filename.split("-")[:2])


@pytest.mark.parametrize("row", ROWS, ids=lambda r: f"{release(r['first'])}+{release(r['then'])}")
def test_set(row):
    result = audit([download(row[key]) for key in ("then", "first", "tvm_ffi")], together=True)
    errors = [finding for finding in of_rule(result, row["rule"]) if finding.severity == "error"]

    assert len(errors) == (row["result"] == "fails")
    assert of_rule(result, "ffi-mismatch") == []
    if errors and row["rule"] == "symbol-collision":
        assert (errors[0].artifact, errors[0].related) == (row["then"], (row["first"],))
        assert "The other order avoids it" in errors[0].detail
        assert errors[0].repairable
        assert row["first"] in str(errors[0].fix).partition(" -w ")[0]
