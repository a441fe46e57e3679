import pytest

from tests.compiling import Compiler

pytest_plugins = ["tests.index_server", "tests.toolchain"]


@pytest.fixture(scope="session")
def compiler(toolchain, tmp_path_factory):
    return Compiler(toolchain / "bin", tmp_path_factory.mktemp("compiled"))
