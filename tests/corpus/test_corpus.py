"""The audit's verdict on each install of the corpus, against running it."""

from functools import cache

import pytest

from tests.corpus.cases import CASES
from tests.corpus.environments import Unavailable
from tests.corpus.verdicts import NATIVE_DISTRIBUTIONS_PER_WARNING, verdict_on

pytestmark = pytest.mark.real


@cache
def verdict_or_reason(name):
    try:
        return verdict_on(CASES[name])
    except Unavailable as reason:
        return str(reason)


@pytest.fixture(params=CASES)
def verdict(request):
    found = verdict_or_reason(request.param)
    if isinstance(found, str):
        pytest.skip(found)
    return found


def test_the_install_does_what_its_header_says(verdict):
    assert verdict.surprises == []


def test_imports_load_what_the_model_says(verdict):
    if verdict.case.misread and verdict.disagreements:
        pytest.xfail(verdict.case.misread)
    assert [str(disagreement) for disagreement in verdict.disagreements] == []


def test_each_error_is_borne_out_by_a_run(verdict):
    assert [str(claim) for claim in verdict.claims_of("error") if claim.is_true is False] == []


def test_each_failure_that_the_files_foretell_is_an_error(verdict):
    missed = [failure for failure, found in verdict.foretold.items() if found != "error"]
    if missed and all(failure.missed for failure in missed):
        pytest.xfail(" ".join(failure.missed for failure in missed))
    assert [failure.cause for failure in missed] == []


def test_an_install_that_works_has_no_error(verdict):
    errors = [str(claim) for claim in verdict.claims_of("error")]
    assert verdict.failures or errors == []


def test_warnings_are_rare():
    verdicts = [found for found in map(verdict_or_reason, CASES) if not isinstance(found, str)]
    warnings = [str(claim) for verdict in verdicts for claim in verdict.claims_of("warning")]
    native = sum(len(verdict.native) for verdict in verdicts)
    assert len(warnings) * NATIVE_DISTRIBUTIONS_PER_WARNING <= native, "\n".join(warnings)
