"""Crashes from public threads, with no environment. reports/ says how they were made."""

import tomllib
from pathlib import Path

import pytest

from tvmbuild.diagnose import diagnosis

REPORTS = [
    pytest.param(report, id=report["thread"].removeprefix("https://github.com/"))
    for path in sorted(Path(__file__).with_name("reports").glob("*.toml"))
    for report in tomllib.loads(path.read_text(encoding="utf-8"))["report"]
]


@pytest.mark.parametrize("report", REPORTS)
def test_the_kind_of_cause_is_right_and_no_other_package_is_blamed(report):
    result = diagnosis.of_text(report["text"], None, lambda _: None)
    kind = result.causes[0].key[0] if result.causes else "none"

    assert result.crashed
    assert (kind == report["kind"]) != report.get("is_missed", False), kind
    assert {cause.artifact for cause in result.causes} <= {"unknown", *report.get("packages", ())}
