import pytest

from tests.auditing import audit
from tests.wheels import make_wheel


@pytest.fixture
def findings(tmp_path):
    """One rule's findings on a wheel with these members."""

    def of(rule, members, *, dependencies=(), **options):
        result = audit([make_wheel(tmp_path, members, **options)], dependencies=dependencies)
        assert result.failures == ()
        return [finding for finding in result.findings if finding.rule == rule]

    return of
