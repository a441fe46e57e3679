import platform

import pytest

from tests.worlds import generator


@pytest.fixture(scope="session")
def builder(compiler, tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("worlds are assembled for x86-64")
    return generator.Builder(compiler, tmp_path_factory.mktemp("pieces"))
