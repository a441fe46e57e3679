import pytest

from tests.worlds.fixtures import builder  # noqa: F401


@pytest.fixture
def library(compiler):
    return lambda name, text, *link, **how: compiler.library(
        f"lib{name}.so", compiler.snippet(text), *link, **how
    )
